"""Watching a booster on held-out rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.peers import SOLO
from ..data.schema import Schema
from ..data.tables import ALL, MatrixTable
from ..kernels.compiler import Array
from ..kernels.losses import Draw
from ..kernels.parallel import ALONE
from ..model.fitted import Model, apply_link, pick_classes
from ..model.predictor import Predictor
from ..model.trees import Trees
from .boosting import Scores
from .losses import Loss, class_loss, value_loss
from .plans import Examples, Target


def area_under_curve(probabilities: Array, y: Array, weights: Array) -> float:
    """For more than two classes, the mean over each class against the rest."""
    areas = []
    for label in range(1 if probabilities.shape[1] == 2 else 0, probabilities.shape[1]):
        places = np.unique(probabilities[:, label], return_inverse=True)[1]
        hits, misses = np.bincount(places, weights * (y == label)), np.bincount(places, weights * (y != label))
        if hits.any() and misses.any():
            areas.append(hits @ (misses.cumsum() - misses / 2) / (hits.sum() * misses.sum()))
    if not areas:
        raise ValueError("eval_metric='auc' needs two classes among the validation rows")
    return float(np.mean(areas))


METRICS: dict[str, Callable[[Array, Array, Array], Any]] = {
    "error": lambda outputs, y, weights: np.average(pick_classes(outputs) != y, weights=weights),
    "auc": area_under_curve,
    "rmse": lambda outputs, y, weights: np.sqrt(np.average((outputs[:, 0] - y) ** 2, weights=weights)),
    "mae": lambda outputs, y, weights: np.average(np.abs(outputs[:, 0] - y), weights=weights),
}


class Watch:
    """Held-out rows, their scores so far, and the metric after each round."""

    def __init__(self, held_out: Examples, start: Model, loss: Loss, metric: Any, n_jobs: int | None) -> None:
        if held_out.target.values.min() < 0 < held_out.target.n_classes:
            raise ValueError(f"y_val has a class that y lacks, first in row {held_out.target.values.argmin()}")
        self.table, self.target, self.start, self.n_jobs = (
            MatrixTable(held_out.table.cells(ALL)),
            held_out.target,
            start,
            n_jobs,
        )
        if loss.function:  # its value is unknown, so the task's usual loss stands in
            loss = (
                class_loss("log_loss", self.target.n_classes)
                if self.target.n_classes
                else value_loss("squared_error", 0.5, 1, 1.5)
            )
        loss.check_targets(self.target.values)
        self.loss, self.metric, self.raw = loss, metric, raw_scores(start, self.table, n_jobs)

    def after(self, trees: Trees, schema: Schema) -> float:
        Predictor(trees, schema).add_values(self.table, self.n_jobs, self.raw)
        y, weights, n_classes, _ = self.target
        if self.metric in ("loss", "logloss"):
            target = Target(y.astype(np.uint16) if n_classes else y, weights, n_classes)
            return Scores(ALONE, self.loss, target, self.raw, SOLO).evaluate(Draw(1.0, np.uint64(0), 0))
        outputs = apply_link(self.loss.link, self.raw.copy())
        if not callable(self.metric):
            return float(METRICS[self.metric](outputs, y, np.ones(len(y)) if weights is None else weights))
        value = float(
            self.metric(
                self.start.classes[y] if n_classes else y.copy(), outputs[:, -1] if outputs.shape[1] <= 2 else outputs
            )
        )
        if value != value:
            raise ValueError("eval_metric returned NaN")
        return value


def raw_scores(model: Model, table: Any, n_jobs: int | None) -> Array:
    """`model.raw_outputs`, also for a model of no trees yet or a table of no rows."""
    assert model.base is not None
    if len(model.trees) and table.shape[0]:
        return model.raw_outputs(table, n_jobs)
    return np.tile(model.base, (table.shape[0], 1))
