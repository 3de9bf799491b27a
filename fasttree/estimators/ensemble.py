"""What forests and boosting share."""

from __future__ import annotations

import dataclasses
from html import escape
from typing import Any

import numpy as np

from ..kernels.jit import Array
from ..model.fitted import Model
from .base import Estimator, encode_rows, fitted_model, n_jobs_of, with_parameters

SHOWN_FEATURES = 10
SHOWN_CLASSES = 10
BAR_PIXELS = 160
BAR_STYLE = "display:inline-block;height:0.8em;background:#d95f02"


def _facts(estimator: Any) -> dict[str, str]:
    model, records = estimator._model, estimator._model.records
    n_leaves = np.count_nonzero(model.trees.nodes.feature < 0)
    facts = {
        "trees": f"{len(model.trees):,}, with {n_leaves / len(model.trees):,.1f} leaves on average",
        "columns": f"{model.schema.n_columns:,}, of which {len(model.schema.categories):,} categorical",
    }
    if isinstance(model.classes, np.ndarray):
        facts["classes"] = ", ".join(map(str, model.classes[:SHOWN_CLASSES])) + ", …" * (
            len(model.classes) > SHOWN_CLASSES
        )
    if np.isfinite(last := np.asarray(records.get("train_loss", ()))[model.n_rounds - 1 : model.n_rounds]).any():
        facts["training loss"] = f"{last[0]:.5g}"
    for name, title in ("oob_score", "out-of-bag score"), ("best_score", "best validation score"):
        if name in records:
            facts[title] = f"{records[name]:.5g}"
    return facts


def summarise(estimator: Any) -> str:
    """An HTML table of the model's size and scores, and of its most important columns."""
    lines = {escape(title): escape(text) for title, text in _facts(estimator).items()}
    rows = [*lines.items()]
    if not estimator._model.trees.is_compact:
        shares = estimator.feature_importances_
        rows.append(("<b>column</b>", "<b>importance</b>"))
        for j in np.argsort(-shares, kind="stable")[: min(SHOWN_FEATURES, np.count_nonzero(shares))].tolist():
            style = f"{BAR_STYLE};width:{BAR_PIXELS * shares[j] / shares.max():.0f}px"
            rows.append((escape(estimator._model.schema.name_of(j)), f'<span style="{style}"></span> {shares[j]:.1%}'))
    cells = "".join(f'<tr><td>{title}</td><td style="text-align:left">{text}</td></tr>' for title, text in rows)
    return f"<div><code>{escape(repr(estimator))}</code><table>{cells}</table></div>"


class ManyTrees(Estimator):
    _pools_categories = False

    @property
    def estimators_(self) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __len__(self) -> int:
        return self._model.n_rounds

    def __bool__(self) -> bool:
        return True  # `__len__` needs a fit

    def _repr_html_(self) -> str | None:
        return summarise(self) if self.__sklearn_is_fitted__() else None

    def apply(self, X: Any) -> Array:
        """(rows, trees): the leaf that each row reaches in each tree."""
        return self._model.predictor.find_leaves(encode_rows(self, X), n_jobs_of(self))


@with_parameters
class Ensemble(ManyTrees):
    """An estimator that grows a given number of trees, and can go on from an earlier model."""

    n_estimators: int = dataclasses.field(default=100, kw_only=False)
    warm_start: bool = False
    checkpoint: Any = None
    verbose: int = 0


def earlier_model(estimator: Any) -> Model | None:
    """The model that `warm_start` continues."""
    if not (estimator.warm_start and estimator.__sklearn_is_fitted__()):
        return None
    fitted_model(estimator).trees.check_whole("warm_start")
    return fitted_model(estimator)
