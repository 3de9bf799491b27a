"""Choosing a recipe with quick boosters on few folds, and then growing it slowly on all."""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import Array
from ...model.trees import Trees
from ..categories.encoding import FEW_CATEGORIES
from ..examples import Target
from ..folds import Split, deal_folds, hold_out
from .averaging import average, calibrate, shifted
from .problem import Problem, find_intercept
from .recipes import USUAL_DEPTH, Effort, Recipe
from .trials import Holdout, Trial

QUICK_RATE = 0.25
MOST_QUICK_ROUNDS = 200
AMPLE_HELD_ROWS = 3000  # Recipes are compared on as many folds as it takes to hold out so many rows,
MOST_QUICK_FOLDS = 3  # but on no more than these,
MOST_QUICK_ROWS = 100_000  # and on a sample of a larger fold.
SEARCH_SHARE = 0.35  # of a time limit
MOST_HELD_ROWS = 200_000
HELD_SHARE = 0.1
MOST_REFITS = 3


class Result(NamedTuple):
    trees: Trees
    chosen: dict[str, Any]
    score: float  # the metric on the held-out rows
    trials: list[dict[str, Any]]
    held: list[Array]  # those rows, by fold
    held_raw: Array  # and their scores, each from the booster that did not see it


def usual_splits(target: Target, effort: Effort, seed: int) -> list[Split]:
    n_rows = len(target.values)
    if n_rows > effort.most_rows_in_folds:
        return [hold_out(target, min(HELD_SHARE, MOST_HELD_ROWS / n_rows), seed)]
    return deal_folds(target, min(effort.n_folds, n_rows), seed)[: effort.n_members]


class Search:
    """`report` takes the number of trials that have just ended, and a remark."""

    def __init__(
        self,
        problem: Problem,
        effort: Effort,
        seed: int,
        deadline: float,
        report: Callable[[int, str], None],
    ) -> None:
        self.problem = problem
        self.effort = effort
        self.rng = np.random.default_rng(seed)
        self.deadline = deadline
        self.report = report
        self.trials: list[dict[str, Any]] = []

    def run(self, splits: list[Split], refits: bool) -> Result:
        """With `refits`, the model is grown again on all rows, once the splits have settled everything."""
        folds = [self._fold(*split) for split in sorted(splits, key=lambda split: -len(split[0]))]
        trial = self._validate(folds, self._time_at(0.5) if refits else self.deadline)
        held = [fold.held for fold in trial.folds if fold.held is not None]
        scale, score, held_raw = calibrate(self.problem, np.concatenate(held), trial.best_raw)
        members = self._refit(trial) if refits else trial.trees
        chosen = trial.recipe._asdict() | {"n_rounds": len(members[0]), "n_boosters": len(members), "scale": scale}
        return Result(self._with_intercept(average(members, scale)), chosen, score, self.trials, held, held_raw)

    def _with_intercept(self, trees: Trees) -> Trees:
        """It is fitted again beside the trees, so that the predictions add up to the targets."""
        dataset, objective, start, *_ = self.problem
        if (offsets := dataset.target.offsets) is None:
            return trees
        shift = self.problem.intercept
        if objective.fits_mean:
            raw = dataclasses.replace(start, trees=trees).raw_outputs(dataset.table, 1, offsets=offsets)
            shift = shift + find_intercept(objective, dataset.target, raw)
        return shifted(trees, shift)

    def _fold(self, kept: Array, held: Array | None) -> Holdout:
        return Holdout(self.problem, kept, held, int(self.rng.integers(2**63)))

    def _time_at(self, share: float) -> float:
        """When that share of the remaining time will have passed."""
        now = time.monotonic()
        return now + share * (self.deadline - now)

    def _try(self, folds: list[Holdout], recipe: Recipe, most_rounds: int, deadline: float) -> Trial:
        title = f"depth {recipe.max_depth}, rate {recipe.learning_rate:.2g}"

        def report(trial: Trial) -> None:
            self.report(0, f"{title}, round {trial.n_rounds}, validation loss {trial.loss:.5g}")

        trial = Trial(folds, recipe, most_rounds, deadline, report)
        self.trials.append(
            recipe._asdict()
            | {"n_rounds": trial.best_rounds, "n_folds": len(folds), "loss": trial.loss * self.problem.sign}
        )
        self.report(1, f"{title}, {trial.best_rounds} rounds, validation loss {trial.loss:.5g}")
        return trial

    def _quick_folds(self, folds: list[Holdout]) -> list[Holdout]:
        kept, held = folds[0].kept, folds[0].held
        assert held is not None
        if len(kept) > MOST_QUICK_ROWS:
            sizes = (kept, MOST_QUICK_ROWS), (held, min(len(held), MOST_QUICK_ROWS // 4))
            return [self._fold(*(np.sort(self.rng.choice(rows, size, replace=False)) for rows, size in sizes))]
        return folds[: min(MOST_QUICK_FOLDS, -(-AMPLE_HELD_ROWS // len(held)))]

    def _choose(self, folds: list[Holdout], start: Recipe, deadline: float) -> Trial:
        """Vary one setting at a time, and keep what lowers the loss."""
        effort, schema = self.effort, self.problem.start.schema
        best = self._try(folds, start, MOST_QUICK_ROUNDS, deadline)

        def improves(**change: Any) -> bool:
            nonlocal best
            if time.monotonic() > deadline:
                return False
            trial = self._try(folds, best.recipe._replace(**change), MOST_QUICK_ROUNDS, deadline)
            best = min(best, trial, key=lambda each: each.loss)
            return best is trial

        place = effort.depths.index(USUAL_DEPTH)
        for depths in effort.depths[:place][::-1], effort.depths[place + 1 :]:
            if list(itertools.takewhile(lambda depth: improves(max_depth=depth), depths)):
                break
        if any(schema.n_codes(j) > FEW_CATEGORIES for j in schema.categories):
            for cat_encoding in effort.encodings[1:]:
                improves(cat_encoding=cat_encoding)
        for feature_share in effort.feature_shares[1:]:
            improves(feature_share=feature_share)
        return best

    def _slow_recipe(self, quick: Trial, folds: list[Holdout], deadline: float) -> Recipe:
        """Rounds × rate stays about the same at any rate. More rows bear deeper trees, and need more of them."""
        effort = self.effort
        growth = len(folds[0].kept) / len(quick.folds[0].kept)
        distance = QUICK_RATE * quick.best_rounds * math.sqrt(growth)
        round_seconds = quick.seconds / quick.n_rounds * growth * len(folds) / len(quick.folds)
        affordable_rounds = min(effort.most_rounds, (deadline - time.monotonic()) / (1.3 * round_seconds))
        rate = float(np.clip(distance / effort.aimed_rounds, *effort.rates))
        return quick.recipe._replace(
            learning_rate=round(min(QUICK_RATE, max(rate, distance / max(affordable_rounds, 1.0))), 3),
            max_depth=quick.recipe.max_depth + int(math.log(growth, 6)),
        )

    def _validate(self, folds: list[Holdout], deadline: float) -> Trial:
        effort = self.effort
        start = Recipe(USUAL_DEPTH, QUICK_RATE, effort.encodings[0], effort.feature_shares[0])
        if len(effort.depths) == 1:
            return self._try(folds, start._replace(learning_rate=effort.rates[0]), effort.most_rounds, deadline)
        quick = self._choose(self._quick_folds(folds), start, min(deadline, self._time_at(SEARCH_SHARE)))
        if time.monotonic() > deadline:
            return quick
        slow = self._try(folds, self._slow_recipe(quick, folds, deadline), effort.most_rounds, deadline)
        is_behind = slow.best_rounds * slow.recipe.learning_rate < 0.5 * quick.best_rounds * QUICK_RATE
        return quick if slow.was_cut_short and is_behind else slow

    def _refit(self, trial: Trial) -> list[Trees]:
        def report(again: Trial) -> None:
            self.report(0, f"all rows, round {again.n_rounds}")

        folds = [self._fold(np.arange(self.problem.dataset.n_rows), None) for _ in trial.folds[:MOST_REFITS]]
        again = Trial(folds, trial.recipe, trial.best_rounds, self.deadline, report)
        return trial.trees if 2 * again.n_rounds < trial.best_rounds else again.trees
