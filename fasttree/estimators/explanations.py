"""SHAP values in the form that the shap package plots."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import ALL, Table, as_codes
from ..kernels.jit import Array
from ..model.fitted import Model
from ..optional import need

MISSING_LABEL = "missing"


def as_explanation(model: Model, table: Table, values: Array, base: Array) -> Any:
    """`values` is (rows, features, outputs), and `base` what they are measured from."""
    has_classes = isinstance(model.classes, np.ndarray) and len(model.classes) == len(base)
    if has_classes and len(base) == 2 and model.base is not None:  # The log odds, as from `decision_function`.
        values, base = np.diff(values), np.diff(base)
    outputs: Any = -1 if len(base) == 1 or (has_classes and len(base) == 2) else ALL
    cells = np.array(table.cells(ALL), np.float64)
    return need("shap", "explain").Explanation(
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
