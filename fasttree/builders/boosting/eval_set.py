"""Held-out rows, their scores so far, and their metrics after each round."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from ...data.communicator import LOCAL
from ...kernels.jit import SERIAL, Array
from ...model.fitted import Model, apply_link
from ...model.predictor import Predictor
from ...model.trees import Trees
from ..categories.encoding import Encoding
from ..examples import Examples
from .losses import Loss, class_loss
from .metrics import Metric, Standing
from .ranking import Ranking, scores_for
from .rounds import Rounds


class EvalSet:
    def __init__(self, held_out: Examples, start: Model, loss: Loss, metrics: list[Metric], encoding: Encoding) -> None:
        target = held_out.target
        y = target.values
        self.table = held_out.table.in_memory()
        self.features = encoding.apply(self.table).in_memory()
        self.weights = np.ones(len(y)) if target.weights is None else target.weights / target.weights.max()
        self.total_weight = len(y) if target.weights is None else float(target.weights.sum())
        self.target = target._replace(values=y.astype(np.uint16) if target.n_classes else y, weights=self.weights)
        self.schema = start.schema
        self.loss = loss
        self.metrics = metrics
        self.raw = np.empty((len(y), start.width))
        self.raw[:] = start.base if target.offsets is None else target.offsets
        self.ranking = None if target.queries is None else Ranking(self.target)
        if loss.function and loss.link != "identity":  # "logloss" does not follow the user's loss.
            loss = dataclasses.replace(class_loss(loss.link, target.n_classes or 2), width=loss.width)
        self.scores = scores_for(SERIAL, loss, self.target, self.raw, LOCAL)  # They hold the last measured `raw`.
        self.custom_loss = 0.0  # the user's loss, less its value before the first tree
        self.failure: Exception | None = None  # what the user's loss raised on these rows

    def after_earlier(self, trees: Trees) -> list[float]:
        """Add a round of the model that is continued, and measure."""
        Predictor(trees, self.schema).add_values(self.table, 1, self.raw)
        return self._measure()

    def after(self, rounds: Rounds, first_tree: int) -> list[float]:
        """Add the trees that were grown from `first_tree` on, and measure."""
        rounds.add_values(first_tree, self.features, self.raw)
        return self._measure()

    def _measure(self) -> list[float]:
        measured = self.scores.raw[:, : len(self.raw)]
        is_custom = [bool(self.loss.function) and metric == Metric("loss", None) for metric in self.metrics]
        if any(is_custom):
            self.custom_loss += self._change_in_custom_loss(measured.T)
        measured[:] = self.raw.T
        values, standing = [], None
        for metric, is_own in zip(self.metrics, is_custom, strict=True):
            if metric.measure is None:
                values.append(self.custom_loss if is_own else self.scores.evaluate())
                continue
            standing = standing or Standing(
                self.raw, apply_link(self.loss.link, self.raw), self.target.values, self.weights, self.ranking
            )
            values.append(metric.measure(standing))
            if math.isnan(values[-1]):
                raise ValueError(f"eval_metric returned NaN, as {metric.name!r}")
        return values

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
