"""Watching a fit in the originals' ways: their names for metrics and sets, their early stopping and their callbacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..estimators.watching import Round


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


class Stopper:
    """Follows one metric. `best_round` counts from 0."""

    def __init__(self, n_rounds: int, min_delta: float) -> None:
        self.n_rounds = n_rounds
        self.min_delta = min_delta
        self.best_round = 0
        self.best = -math.inf

    def is_up(self, iteration: int, value: float, is_maximised: bool) -> bool:
        standing = value if is_maximised else -value
        if standing > self.best + self.min_delta:
            self.best, self.best_round = standing, iteration
        return iteration - self.best_round >= self.n_rounds


class Watcher:
    """Our callback. It keeps the history by the original's names, and hands each round to `react`."""

    def __init__(self, set_names: list[str], measures: list[Any], react: Callable[[Round, list[Result]], bool]) -> None:
        self.set_names = set_names
        self.measures = measures
        self.react = react
        self.history: dict[str, dict[str, list[float]]] = {}

    def __call__(self, state: Round) -> bool:
        results = [
            Result(name, measure.title, value**measure.power, measure.is_maximised)
            for name, values in zip(self.set_names, state.metrics.values(), strict=True)
            for measure, value in zip(self.measures, values.values(), strict=False)
        ]
        for name, title, value, _ in results:
            self.history.setdefault(name, {}).setdefault(title, []).append(value)
        return self.react(state, results)


def as_list(items: Any) -> list[Any]:
    return [] if items is None else list(items) if isinstance(items, list | tuple) else [items]
