"""Measuring a booster on held-out rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.communicator import LOCAL
from ...data.tables import ALL, MatrixTable
from ...kernels.jit import SERIAL, Array
from ...model.fitted import Model, apply_link, pick_classes
from ...model.predictor import Predictor
from ...model.trees import Trees
from ..categories.encoding import Encoding
from ..examples import Examples, Target
from .losses import Loss, class_loss
from .rounds import Rounds
from .scores import Scores


def area_under_curve(probabilities: Array, y: Array, weights: Array) -> float:
    """For more than two classes, the mean over each class against the rest."""
    areas = []
    for label in range(1 if probabilities.shape[1] == 2 else 0, probabilities.shape[1]):
        places = np.unique(probabilities[:, label], return_inverse=True)[1]
        hits = np.bincount(places, weights * (y == label))
        misses = np.bincount(places, weights * (y != label))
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


class EvalSet:
    """Held-out rows, their scores so far, and the metric after each round."""

    def __init__(self, held_out: Examples, start: Model, loss: Loss, metric: Any, encoding: Encoding) -> None:
        y, weights, n_classes, _ = held_out.target
        if y.min() < 0 < n_classes:
            raise ValueError(f"y_val has a class that y lacks, first in row {y.argmin()}")
        self.table = MatrixTable(held_out.table.cells(ALL))
        self.features = MatrixTable(np.ascontiguousarray(encoding.apply(self.table).cells(ALL)))
        self.weights = np.ones(len(y)) if weights is None else weights / weights.max()
        self.target = Target(y.astype(np.uint16) if n_classes else y, self.weights, n_classes)
        self.total_weight = len(y) if weights is None else float(weights.sum())
        self.start = start
        self.metric = metric
        self.loss = class_loss("log_loss", n_classes) if loss.function and metric == "logloss" else loss
        self.loss.check_targets(y)
        assert start.base is not None
        self.raw = np.tile(start.base, (len(y), 1))
        self.scores = Scores(SERIAL, self.loss, self.target, self.raw, LOCAL)  # which hold the last measured `raw`
        self.custom_loss = 0.0  # the user's loss, less its value before the first tree
        self.failure: Exception | None = None  # what the user's loss raised on these rows

    def after_earlier(self, trees: Trees) -> float:
        """Add a round of the model that is continued, and measure."""
        Predictor(trees, self.start.schema).add_values(self.table, 1, self.raw)
        return self.measure()

    def after(self, rounds: Rounds, first_tree: int) -> float:
        """Add the trees that were grown from `first_tree` on, and measure."""
        rounds.add_values(first_tree, self.features, self.raw)
        return self.measure()

    def measure(self) -> float:
        y = self.target.values
        if self.metric in ("loss", "logloss"):
            measured = self.scores.raw[:, : len(y)]
            if self.loss.function:
                self.custom_loss += self._change_in_custom_loss(measured.T)
            measured[:] = self.raw.T
            return self.custom_loss if self.loss.function else self.scores.evaluate()
        outputs = apply_link(self.loss.link, self.raw.copy())
        if not callable(self.metric):
            return float(METRICS[self.metric](outputs, y, self.weights))
        truth = self.start.classes[y] if self.target.n_classes else y.copy()
        value = float(self.metric(truth, outputs[:, -1] if outputs.shape[1] <= 2 else outputs))
        if value != value:
            raise ValueError("eval_metric returned NaN")
        return value

    def _change_in_custom_loss(self, before: Array) -> float:
        """The user gives only derivatives, so the gradient is integrated along the round's step (Gauss-Legendre).

        NaN if the function cannot take these rows, as when it reads arrays that belong to the training rows.
        """
        if self.failure:
            return math.nan
        step = (self.raw - before).T
        change = np.zeros(len(before))
        try:
            for point, mass in zip(*np.polynomial.legendre.leggauss(3), strict=True):
                gradients, _ = self.loss.call(self.target.values, before.T + (point + 1) / 2 * step)
                change += mass / 2 * (gradients * step).sum(axis=0)
        except Exception as error:
            self.failure = error
            return math.nan
        return float(np.average(change, weights=self.weights))


def raw_scores(model: Model, table: Any, n_jobs: int | None) -> Array:
    """`model.raw_outputs`, also for a model of no trees yet or a table of no rows."""
    assert model.base is not None
    if len(model.trees) and table.shape[0]:
        return model.raw_outputs(table, n_jobs)
    return np.tile(model.base, (table.shape[0], 1))
