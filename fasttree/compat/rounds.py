"""Watching a fit in the originals' ways: their names for metrics and sets, their early stopping and their callbacks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..builders.boosting.callbacks import EarlyStopping as Stopping
from ..builders.boosting.training import Callback, Training


class Measure(NamedTuple):
    """One of the original's metrics."""

    title: str
    metric: Any  # our `eval_metric`
    is_maximised: bool = False
    power: int = 1  # of our metric's value


class Result(NamedTuple):
    """A metric after a round, as LightGBM's callbacks take it."""

    dataset_name: str
    metric_name: str
    metric_value: float
    maximize: bool

    @property
    def metric_std_dev(self) -> None:
        return None

    def is_cv_result(self) -> bool:
        return False


@dataclass
class EarlyStopping:
    stopping_rounds: int
    first_metric_only: bool = False
    verbose: bool = True
    min_delta: float = 0.0


def early_stopping(
    stopping_rounds: int, first_metric_only: bool = False, verbose: bool = True, min_delta: float = 0.0
) -> Any:
    """LightGBM's callback: stop when some metric on some validation set has not improved for so many rounds."""
    return EarlyStopping(stopping_rounds, first_metric_only, verbose, min_delta)


def log_evaluation(period: int = 1, show_stdv: bool = True) -> Any:
    """LightGBM's callback: print the metrics every so many rounds."""

    def log(env: Any) -> None:
        if period > 0 and env.evaluation_result_list and (env.iteration + 1) % period == 0:
            values = (f"{name}'s {metric}: {value:g}" for name, metric, value, _ in env.evaluation_result_list)
            print(f"[{env.iteration + 1}]", *values, sep="\t")

    return log


class Recorder(Callback):
    """Keeps the history of the new rounds by the original's names. It goes before the callbacks that read it."""

    def __init__(self, set_names: list[str], measures: list[Any], first_round: int) -> None:
        self.set_names = set_names
        self.measures = measures
        self.first_round = first_round  # Earlier ones are those of a model that is continued.
        self.n_rounds = 0
        self.history: dict[str, dict[str, list[float]]] = {}

    def rounds_until_due(self, training: Training) -> float:
        return math.inf if self.n_rounds else 1  # A user's metric tells its name in the first round.

    def __call__(self, training: Training) -> bool:
        for name, columns in zip(self.set_names, training.history.metrics.values(), strict=True):
            for measure, values in zip(self.measures, columns.values(), strict=False):
                new = [value**measure.power for value in values[self.first_round + self.n_rounds :]]
                self.history.setdefault(name, {}).setdefault(measure.title, []).extend(new)
        self.n_rounds = training.n_rounds - self.first_round
        return False

    def results(self, number: int) -> list[Result]:
        """Those of one of the new rounds."""
        return [
            Result(name, measure.title, columns[measure.title][number], measure.is_maximised)
            for name, columns in self.history.items()
            for measure in self.measures
        ]

    def stopping(self, result: Result, patience: int, min_delta: float) -> Stopping:
        """The rule for the set and the metric of a result. Its rounds count from the first new one."""
        values = self.history[result.dataset_name][result.metric_name]
        return Stopping(patience, result.maximize, lambda _: values, min_delta=min_delta)


def as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]
