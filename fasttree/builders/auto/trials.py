"""One recipe on several folds: a booster for each, all grown in step and stopped on their joint validation loss."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from ...kernels.jit import Array, Threads
from ...model.trees import Trees
from ..boosting.booster import Booster, check_room
from ..boosting.callbacks import EarlyStopping, Every, time_limit
from ..boosting.training import Training, divide_threads, train
from .problem import Problem
from .recipes import Recipe, params_for

ROUNDS_PER_CHECK = 5
LEAST_PATIENCE = 1.3  # rounds × learning rate
PATIENCE_SHARE = 0.15  # of the rounds so far
LEAST_PROGRESS = 2e-4  # A smaller share of the loss does not renew the patience.


class Fold:
    """Rows to train on and rows to test on. Categories are encoded from the former alone."""

    def __init__(self, problem: Problem, kept: Array, held: Array | None, seed: int) -> None:
        self.problem = problem
        self.kept = kept
        self.held = held
        self.dataset = problem.dataset.take(kept, seed)
        self.eval_sets = [] if held is None else [problem.dataset.examples.take(held)]

    def booster(self, threads: Threads, recipe: Recipe) -> Booster:
        problem, seed = self.problem, self.dataset.seed
        encoding, _ = self.dataset.boosting_features(threads, recipe.cat_encoding)
        params, metrics = params_for(recipe, len(encoding.sources), problem), [problem.metric]
        return Booster(threads, self.dataset, problem.objective, params, seed, self.eval_sets, metrics, problem.start)


def check_folds(folds: list[Fold], recipe: Recipe) -> None:
    whole, objective, *_ = folds[0].problem
    params = params_for(recipe, whole.schema.n_features, folds[0].problem)
    check_room([x.dataset for x in folds], [held for x in folds for held in x.eval_sets], objective.width, params)


class Trial:
    """It grows until the loss stops falling, or the time is up. Folds without held-out rows grow all their rounds.

    `loss` is the least validation loss, or minus the highest score, after `best_rounds`.
    `best_raw` holds the held-out rows' scores there.
    """

    def __init__(
        self,
        threads: Threads,
        folds: list[Fold],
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
        own_threads, shared_threads = divide_threads(threads, [fold.dataset for fold in folds])
        self.boosters = [fold.booster(own_threads, recipe) for fold in folds]
        self.eval_sets = [eval_set for booster in self.boosters for eval_set in booster.eval_sets]
        self.stopping = EarlyStopping(
            LEAST_PATIENCE / recipe.learning_rate,
            folds[0].problem.metric.is_maximised,
            period=ROUNDS_PER_CHECK,
            min_share=LEAST_PROGRESS,
            patience_share=PATIENCE_SHARE,
        )
        callbacks = [Every(ROUNDS_PER_CHECK, self._check), time_limit(deadline, ROUNDS_PER_CHECK)]
        shares = [x.scores.rows.total_weight * x.scores.weight_unit for x in self.eval_sets] or None
        started = time.monotonic()
        train(self.boosters, most_rounds, [self.stopping, *callbacks] if shares else callbacks, shared_threads, shares)
        self.seconds = time.monotonic() - started
        self.was_cut_short = time.monotonic() > deadline

    def _check(self, training: Training) -> None:
        self.n_rounds = training.n_rounds
        if not self.eval_sets:
            self.best_rounds = self.n_rounds
        elif math.isnan(training.history.watched[-1]):
            raise ValueError("the loss function fails on the validation rows, so AutoBoost needs an eval_metric")
        elif self.stopping.best_round + 1 == self.n_rounds:
            self.best_rounds, self.loss = self.n_rounds, self.folds[0].problem.sign * training.history.watched[-1]
            self.best_raw = np.concatenate([eval_set.scores.raw for eval_set in self.eval_sets])
        self.report(self)

    def trees(self) -> list[Trees]:
        return [booster.trees(self.best_rounds) for booster in self.boosters]
