"""SHAP values as an estimator offers them, and in the form that the shap package plots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import ALL, Table, as_codes
from ..kernels.jit import Array
from ..model.attribution import Explainer, expected_values
from ..optional import need

MISSING_LABEL = "missing"


class Explained:
    """A part of every estimator."""

    _model: Any
    _encode: Callable[[Any], Table]
    _n_jobs: Callable[[], int | None]
    _votes: Callable[[], bool]

    def _explainer(self, table: Table) -> Explainer:
        if self._votes():
            raise ValueError("SHAP values are not supported with voting='hard'; set voting='soft'")
        return Explainer(self._model, table, self._n_jobs())

    def shap_values(self, X: Any, *, background: Any = None, sparse: bool = False) -> Any:
        """Exact TreeSHAP: (rows, features), with a last axis for several classes or outputs.

        A row's values and `expected_value_` add up to its probabilities or values; in boosting, to its raw score.
        Given a `background` table they are interventional, and are measured from the mean output of its rows instead.
        With `sparse=True` they come as a SciPy matrix, or as a list with one for each class or output.
        """
        explainer = self._explainer(self._encode(X))
        values = (
            explainer.path_dependent() if background is None else explainer.interventional(self._encode(background))
        )
        outputs: Any = 0 if values.shape[2] == 1 else ALL
        return explainer.as_sparse(values)[outputs] if sparse else explainer.as_dense(values)[..., outputs]

    def shap_interaction_values(self, X: Any) -> Array:
        """(rows, features, features), with a last axis as for `shap_values`.

        Summed over either axis, they are those.
        """
        values = self._explainer(self._encode(X)).interactions()
        return values[..., 0] if values.shape[3] == 1 else values

    @property
    def expected_value_(self) -> Any:
        """What `shap_values` are measured from: the mean output over the training rows."""
        values = expected_values(self._model)
        return float(values[0]) if len(values) == 1 else values

    def explain(self, X: Any, *, background: Any = None) -> Any:
        """`shap_values` as a `shap.Explanation`, for shap's plots. Of two classes, it explains the second."""
        shap, model = need("shap", "explain"), self._model
        values = np.atleast_3d(self.shap_values(X, background=background))
        base = expected_values(model)
        if background is not None:
            base = model.raw_outputs(self._encode(background), self._n_jobs()).mean(axis=0)
        has_classes = isinstance(model.classes, np.ndarray) and len(model.classes) == len(base)
        outputs: Any = -1 if len(base) == 1 or (has_classes and len(base) == 2 and model.base is None) else ALL
        cells = np.array(self._encode(X).cells(ALL), np.float64)
        return shap.Explanation(
            values=values[..., outputs],
            base_values=np.tile(base, (len(cells), 1))[:, outputs],
            data=cells,
            display_data=_with_labels(cells, model.schema) if model.schema.categories else None,
            feature_names=[*map(model.schema.name_of, range(model.schema.n_features))],
            output_names=[*map(str, model.classes)] if has_classes and outputs == ALL else None,
        )


def _with_labels(cells: Array, schema: Schema) -> Array:
    """The rare categories that a single tree pools are named together."""
    shown = cells.astype(object)
    for j in schema.categories:
        groups = (schema.labels_of(j, code) for code in range(schema.n_codes(j)))
        names = [str(labels[0]) if len(labels) == 1 else f"{len(labels)} rare ones" for labels in groups]
        shown[:, j] = np.array([*names, MISSING_LABEL], object)[as_codes(cells[:, j])]
    return shown
