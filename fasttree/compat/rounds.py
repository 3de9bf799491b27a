"""Watching a fit in the originals' ways: their names for metrics and sets, their early stopping and their callbacks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..builders.boosting.booster import Booster
from ..builders.boosting.metrics import Metric
from ..builders.boosting.objectives.base import Objective
from ..builders.boosting.scores import Scores
from ..builders.boosting.training import Callback, EarlyStopping, Training
from ..builders.examples import Target
from ..builders.reader import Rows
from ..data.targets import EVENT, TIME
from ..kernels.jit import Array
from .settings import LEAST_RATE

# A user's metric. It gives one or several results, each with its title, its value and whether it is maximised.
OwnMeasure = Callable[[Scores, Objective], Iterable[tuple[str, float, bool]]]


class TitledMetric(NamedTuple):
    """One of the original's metrics."""

    title: str
    metric: Metric
    power: int = 1  # of our metric's value


class EvalResult(NamedTuple):
    """A metric after a round, as LightGBM's callbacks take it."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool

    @property
    def metric_std_dev(self) -> float | None:
        return None

    def is_cv_result(self) -> bool:
        return False


class FoldsResult(NamedTuple):
    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool
    metric_std_dev: float

    def is_cv_result(self) -> bool:
        return True


class Curve(NamedTuple):
    """A metric on one set after each new round: the mean over the boosters, and the standard deviation."""

    set_name: str
    title: str
    is_maximised: bool
    values: list[float]
    deviations: list[float]

    def stopping(self, patience: int, min_delta: float, is_maximised: bool) -> EarlyStopping:
        """Make the early stopping that watches this curve. Its rounds count from the first new one."""
        return EarlyStopping(patience, is_maximised, lambda _: self.values, min_delta=min_delta)


class CallbackAdapter(Callback):
    """Keeps the history of the new rounds by the original's names. A subclass reacts to it as the original does."""

    def __init__(self, measures: list[TitledMetric], own_measures: list[OwnMeasure], rate_factor: float) -> None:
        self.measures = measures
        self.own_measures = own_measures
        self.rate_factor = rate_factor  # our learning rate over the original's
        self.stoppers: list[tuple[EarlyStopping, Curve]] = []
        self.is_due_each_round = bool(own_measures)
        self.n_rounds = 0  # the new ones so far
        self.best_round: int | None = None  # among those
        self._curves: dict[tuple[int, str], Curve] = {}
        self.training: Training | None = None

    def prepare(self, set_names: list[str], first_round: int, estimator: Any, is_cv: bool = False) -> None:
        self.is_cv = is_cv
        self.set_names = set_names
        self.first_round = first_round  # Earlier ones are those of a model that is continued.
        self.estimator = estimator
        self.stop_round = estimator.n_estimators

    @property
    def history(self) -> list[Curve]:
        return [*self._curves.values()]

    def curves(self, as_type: Callable[[list[float]], Any] = np.array) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for curve in self.history:
            found.setdefault(curve.set_name, {})[curve.title] = as_type(curve.values)
        return found

    def set_rate(self, rate: float) -> None:
        if not 0 <= rate < math.inf:
            raise ValueError(f"a callback set learning_rate to {rate!r}")
        assert self.training is not None
        self.training.learning_rate = max(rate, LEAST_RATE) * self.rate_factor

    def rounds_until_due(self, training: Training) -> float:
        if self.training is None:
            self.training = training
            return 0 if self.begin() else 1  # The first round tells the titles.
        if self.is_due_each_round:
            return 1
        return min((stopper.rounds_until_due(training) for stopper, _ in self.stoppers), default=math.inf)

    def __call__(self, training: Training) -> bool:
        new = range(self.n_rounds, training.n_rounds - self.first_round)
        for k, set_name in enumerate(self.set_names):
            for title, is_maximised, values in self._measure(training, k):
                curve = self._curves.setdefault((k, title), Curve(set_name, title, is_maximised, [], []))
                curve.values.extend(values[0] if len(values) == 1 else np.mean(values, axis=0).tolist())
                curve.deviations.extend(np.std(values, axis=0).tolist() if self.is_cv else ())
        self.n_rounds = new.stop
        return self.react(new)

    def _measure(self, training: Training, k: int) -> Iterable[tuple[str, bool, list[list[float]]]]:
        """Yield each booster's new values for each metric of a set."""
        first = self.first_round + self.n_rounds
        by_booster = [[*booster.history.metrics[f"validation_{k}"].values()] for booster in training.boosters]
        for j, (title, metric, power) in enumerate(self.measures):
            yield title, metric.is_maximised, [[x**power for x in columns[j][first:]] for columns in by_booster]
        for measure in self.own_measures:
            for results in zip(*(_call(measure, booster, k) for booster in training.boosters), strict=True):
                yield results[0][0], bool(results[0][2]), [[float(value)] for _, value, _ in results]

    def begin(self) -> bool:
        """Before the first round. True ends the training."""
        return False

    def react(self, new: range) -> bool:
        """To some of the new rounds, by their numbers among those. True ends the training."""
        raise NotImplementedError


def _call(measure: OwnMeasure, booster: Booster, k: int) -> Iterable[tuple[str, float, bool]]:
    return measure(booster.eval_sets[k].scores, booster.objective)


def margins_of(scores: Scores) -> Array:
    return scores.raw[:, 0].copy() if scores.raw.shape[1] == 1 else scores.raw.copy()


def labels_of(target: Target) -> Array:
    """XGBoost writes a censored time as a negative one."""
    y = target.values.astype(np.float64)
    return y[:, TIME] * (2 * y[:, EVENT] - 1) if target.is_censored else y


def sizes_of(queries: Array | None) -> Array | None:
    return None if queries is None else np.unique(queries, return_counts=True)[1].astype(np.int32)


@dataclass
class Labelled:
    """What the user's objective or metric gets for a `Dataset` or `DMatrix`, of which a fold is only a part.

    Other attributes are those of the given one with the same labels.
    """

    _sets: list[tuple[Any, Rows]]
    _nothing: Any
    _target: Target

    def get_label(self) -> Array:
        return labels_of(self._target).astype(np.float32)

    def get_weight(self) -> Any:
        return self._nothing if self._target.weights is None else self._target.weights.astype(np.float32)

    def get_group(self) -> Any:
        queries = self._target.queries
        return self._whole().get_group() if queries is None else sizes_of(queries)

    def num_data(self) -> int:
        return len(self._target.values)

    def _whole(self) -> Any:
        for given, rows in self._sets:
            if np.array_equal(getattr(rows.y, "codes", rows.y), self._target.values):
                return given
        raise AttributeError("a part of a dataset offers only get_label, get_weight and, in ranking, get_group")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._whole(), name)

    num_row = num_data
    label = property(get_label)
    weight = property(get_weight)
