"""One booster on its way: its rounds, its held-out rows, and the history of both."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...model.fitted import Model
from ...model.trees import Trees
from ..categories.encoding import Encoding
from .eval_set import EvalSet
from .rounds import Rounds

History: TypeAlias = dict[str, dict[str, list[float]]]  # by set, metric and round


class Run:
    """The last metric of the last set is the one that is watched."""

    def __init__(self, start: Model, rounds: Rounds, encoding: Encoding, eval_sets: list[EvalSet]) -> None:
        self.start = start
        self.rounds = rounds
        self.encoding = encoding
        self.eval_sets = eval_sets
        self.train_loss = [*start.records.get("train_loss", ())][: rounds.n_done]
        self.history: History = {
            f"validation_{k}": {metric.name: [] for metric in eval_set.metrics} for k, eval_set in enumerate(eval_sets)
        }
        for trees in start.rounds() if eval_sets else ():  # The rows or the metrics may have changed since.
            self._validate(EvalSet.after_earlier, trees)

    def _validate(self, measure: Callable[..., list[float]], *arguments: Any) -> None:
        together = self.rounds.scores.communicator.together
        for eval_set, columns in zip(self.eval_sets, self.history.values(), strict=True):
            values = together(functools.partial(measure, eval_set, *arguments))
            for column, value in zip(columns.values(), values, strict=True):
                column.append(value)

    def advance(self) -> None:
        self.rounds.run_one()
        self.train_loss.append(self.rounds.train_loss)
        self._validate(EvalSet.after, self.rounds, self.rounds.n_trees - self.start.trees_per_round)

    def check_watchable(self) -> None:
        eval_set = self.eval_sets[-1]
        if eval_set.failure and eval_set.metrics[-1].name == "loss":
            raise ValueError(
                f"the loss function fails on the validation rows ({eval_set.failure}); stop on an eval_metric"
            ) from eval_set.failure

    def model_with(self, trees: Trees) -> Model:
        """Those are the trees of `rounds`."""
        records: dict[str, Any] = {"train_loss": np.array(self.train_loss, np.float64)}
        if self.eval_sets:
            records["validation_loss"] = np.array(watched(self.history))
            records["evals_result"] = {
                name: {metric: np.array(x) for metric, x in columns.items()} for name, columns in self.history.items()
            }
        trees = Trees.join([self.start.trees, self.encoding.decode(trees)])
        return dataclasses.replace(self.start, trees=trees, records=records)


def watched(history: History) -> list[float]:
    return [*[*history.values()][-1].values()][-1]


class Patience:
    """Early stopping after `n_rounds` without progress. Rounds before `first` cannot be the best."""

    def __init__(self, n_rounds: int | None, first: int, is_maximised: bool) -> None:
        self.n_rounds = n_rounds or math.inf
        self.sign = -1 if is_maximised else 1
        self._best = first

    def best_round(self, values: list[float]) -> int:
        """Each call looks only at the rounds from the last call's answer on."""
        recent = self.sign * np.array(values[self._best :])
        self._best += len(recent) - 1 if np.isnan(recent).all() else int(np.nanargmin(recent))
        return self._best

    def is_up(self, values: list[float]) -> bool:
        return len(values) - self._best > self.n_rounds and len(values) - self.best_round(values) > self.n_rounds
