"""Choosing a recipe with quick boosters on few folds, growing it slowly on all, and averaging those."""

from __future__ import annotations

import dataclasses
import itertools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import SERIAL, Array, use_threads
from ...model.trees import Trees
from ..boosting.booster import History
from ..boosting.fitting import Fold, fit_boosting
from ..boosting.objectives.base import find_intercept
from ..boosting.scores import Scores
from ..boosting.training import EarlyStopping, Every, Training, time_limit
from ..categories import FEW_CATEGORIES
from ..examples import Split, Target, deal_folds, hold_out
from ..measures import least_by_golden_section
from ..storage import shifted
from .recipes import USUAL_DEPTH, Effort, Problem, Recipe, booster_settings, params_for

ROUNDS_PER_CHECK = 5
LEAST_PATIENCE = 1.3  # rounds × learning rate
PATIENCE_SHARE = 0.15  # of the rounds so far
LEAST_PROGRESS = 2e-4  # A smaller share of the loss does not renew the patience.


class Holdout:
    """Rows to train on and rows to test on. Categories are encoded from the former alone, once for all trials."""

    def __init__(self, problem: Problem, kept: Array, held: Array | None, seed: int) -> None:
        self.problem = problem
        self.kept = kept
        self.held = held
        self.dataset = problem.dataset.take(kept, seed)
        self.eval_sets = [] if held is None else problem.eval_sets or [problem.dataset.examples.take(held)]

    def fold_for(self, recipe: Recipe, most_rounds: int) -> Fold:
        problem = self.problem
        with use_threads(problem.params.n_jobs, self.dataset.n_cells) as threads:
            encoding, _ = self.dataset.boosting_features(threads, recipe.cat_encoding)
        params = params_for(recipe, most_rounds, len(encoding.sources), problem)
        return Fold(self.dataset, params, self.dataset.seed, self.eval_sets)


class Trial:
    """Boosters that grow until the loss stops falling, or the time is up.

    Folds without held-out rows grow all their rounds.
    `loss` is the least validation loss, or minus the highest score, after `best_rounds`.
    `best_raw` holds the held-out rows' scores there.
    """

    def __init__(
        self,
        folds: list[Holdout],
        recipe: Recipe,
        most_rounds: int,
        deadline: float,
        report: Callable[[Trial], None],
    ) -> None:
        self.recipe = recipe
        self.folds = folds
        self.report = report
        self.n_rounds = self.best_rounds = 0
        self.loss = math.inf
        self.best_raw = np.empty(0)
        self.history = History([], {})
        self.problem = problem = folds[0].problem
        self.stopping = EarlyStopping(
            LEAST_PATIENCE / recipe.learning_rate,
            problem.metric.is_maximised,
            period=ROUNDS_PER_CHECK,
            min_share=LEAST_PROGRESS,
            patience_share=PATIENCE_SHARE,
        )
        callbacks = [Every(ROUNDS_PER_CHECK, self._check), time_limit(deadline, ROUNDS_PER_CHECK)]
        stopping = self.stopping if folds[0].eval_sets else None
        own_folds = [fold.fold_for(recipe, most_rounds) for fold in folds]
        started = time.monotonic()
        models = fit_boosting(
            own_folds,
            problem.objective,
            [problem.metric],
            callbacks,
            start=problem.start,
            stopping=stopping,
            weighs_folds=True,
        )
        self.trees = [model.trees for model in models]
        self.params = own_folds[0].params
        self.seconds = time.monotonic() - started
        self.was_cut_short = time.monotonic() > deadline

    def _check(self, training: Training) -> None:
        self.n_rounds, self.history = training.n_rounds, training.history
        if self.folds[0].eval_sets:
            self._note_best(training)
        else:
            self.best_rounds = self.n_rounds
        self.report(self)

    def _note_best(self, training: Training) -> None:
        losses = training.history.watched
        if math.isnan(losses[-1]):
            raise ValueError("the loss function fails on the validation rows, so AutoBoost needs an eval_metric")
        self.stopping.look(losses)
        if self.stopping.best_round + 1 == self.n_rounds:
            self.best_rounds, self.loss = self.n_rounds, self.problem.sign * losses[-1]
            self.best_raw = np.concatenate([booster.eval_sets[-1].scores.raw for booster in training.boosters])


MOST_SCALE = 1.5
SEARCH_STEPS = 12


def calibrate(problem: Problem, held: Array, raw: Array) -> tuple[float, float, Array]:
    """The factor on the trees' values that gives the held-out rows their least loss, and the metric and scores there.

    For classes this is temperature scaling. The loss is convex in the factor, so a golden-section search finds it.
    """
    start = problem.first_scores(target := problem.validation.target.take(held))
    scores, steps = Scores(SERIAL, target, start), raw - start
    measure_loss, measure_metric = problem.objective.measure(scores), problem.metric.bind(scores, problem.objective)

    def loss_at(scale: float) -> float:
        scores.raw[:] = start + scale * steps
        return measure_loss()

    scale = least_by_golden_section(loss_at, 0.0, MOST_SCALE, SEARCH_STEPS)
    if math.isnan(loss_at(scale)):
        loss_at(scale := 1.0)
    return scale, measure_metric(), scores.raw


def average(members: list[Trees], scale: float) -> Trees:
    """Trees whose sum is `scale` times the members' mean. The members, all of one length, take turns."""
    trees = Trees.join(members)
    trees = trees.take(np.arange(len(trees)).reshape(len(members), -1).T.reshape(-1))
    return Trees(trees.nodes._replace(value=trees.nodes.value * (scale / len(members))), trees.starts)


QUICK_RATE = 0.25
MOST_QUICK_ROUNDS = 200
AMPLE_HELD_ROWS = 3000  # Recipes are compared on as many folds as it takes to hold out so many rows,
MOST_QUICK_FOLDS = 3  # but on no more than these,
MOST_QUICK_ROWS = 100_000  # and on a sample of a larger fold.
SEARCH_SHARE = 0.35  # of a time limit
MOST_HELD_ROWS = 200_000
HELD_SHARE = 0.1
MOST_REFITS = 3


class SearchResult(NamedTuple):
    trees: Trees
    chosen: dict[str, Any]
    score: float  # the metric on the held-out rows
    trials: list[dict[str, Any]]
    held: list[Array]  # those rows, by fold
    held_raw: Array  # and their scores, each from the booster that did not see it
    settings: dict[str, Any]  # see `booster_settings`
    history: History  # of the folds' mean
    members: list[tuple[Array, Trees]]  # each fold's held-out rows, and its own booster

    def on_rows(self, is_kept: Array) -> SearchResult:
        """The result with only some of its held-out rows."""
        held_raw = self.held_raw[is_kept[np.concatenate(self.held)]]
        return self._replace(held=[rows[is_kept[rows]] for rows in self.held], held_raw=held_raw)


def usual_splits(target: Target, effort: Effort, seed: int, copies: Array | None, is_given: bool) -> list[Split]:
    """Deal stratified folds, in which rows of one number in `copies` stay together.

    Unless their number `is_given`, few rows get fewer folds.
    """
    if copies is not None:
        splits = usual_splits(target.take(np.unique(copies, return_index=True)[1]), effort, seed, None, is_given)
        return [(np.flatnonzero(np.isin(copies, a)), np.flatnonzero(np.isin(copies, b))) for a, b in splits]
    n_rows = len(target.values)
    if n_rows > effort.most_rows_in_folds:
        return [hold_out(target, min(HELD_SHARE, MOST_HELD_ROWS / n_rows), seed)]
    return deal_folds(target, effort.n_folds if is_given else min(effort.n_folds, n_rows), seed)[: effort.n_members]


def time_at(share: float, deadline: float) -> float:
    """When that share of the remaining time will have passed."""
    now = time.monotonic()
    return now + share * (deadline - now)


class RecipeSearch:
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

    def run(self, splits: list[Split], refits: bool, needs_all_folds: bool = False) -> SearchResult:
        """Choose a recipe on the splits, and average its boosters. With `refits`, they grow again on all rows.

        With `needs_all_folds`, every fold gets a booster even when the time is up.
        """
        folds = [self._fold(*split) for split in sorted(splits, key=lambda split: -len(split[0]))]
        trial = self._validate(folds, time_at(0.5, self.deadline) if refits else self.deadline)
        if needs_all_folds and trial.folds != folds:
            trial = self._try(folds, trial.recipe, trial.best_rounds, math.inf)
        held = tested = [fold.held for fold in trial.folds if fold.held is not None]
        raw = trial.best_raw
        if self.problem.eval_sets:  # All boosters have predicted the same rows, so their mean is known there.
            tested = [np.arange(len(raw) // len(held))]
            raw = raw.reshape(len(held), -1, self.problem.objective.width).mean(axis=0)
        scale, score, held_raw = calibrate(self.problem, np.concatenate(tested), raw)
        members = self._refit(trial) if refits else trial.trees
        trees = average(members, scale)
        shift = self._intercept(trees)
        return SearchResult(
            trees=shifted(trees, shift),
            chosen=trial.recipe._asdict() | {"n_rounds": len(members[0]), "n_boosters": len(members), "scale": scale},
            score=score,
            trials=self.trials,
            held=tested,
            held_raw=held_raw,
            settings=booster_settings(trial.params, self.problem),
            history=trial.history,
            members=[
                (rows, shifted(average([own], scale), self.problem.intercept))
                for rows, own in zip(held, trial.trees, strict=True)
                if needs_all_folds
            ],
        )

    def _intercept(self, trees: Trees) -> Array:
        """Fit the intercept of offsets again beside the trees, so that the predictions add up to the targets."""
        dataset, objective, start, *_ = self.problem
        if (offsets := dataset.target.offsets) is None or not objective.fits_mean:
            return self.problem.intercept
        raw = dataclasses.replace(start, trees=trees).raw_outputs(dataset.table, 1, offsets=offsets)
        return self.problem.intercept + find_intercept(objective, dataset.target, raw)

    def _fold(self, kept: Array, held: Array | None) -> Holdout:
        return Holdout(self.problem, kept, held, int(self.rng.integers(2**63)))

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
        quick = self._choose(self._quick_folds(folds), start, min(deadline, time_at(SEARCH_SHARE, self.deadline)))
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
