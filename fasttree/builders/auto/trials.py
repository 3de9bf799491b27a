"""One recipe on several folds: a booster for each, all grown in step and stopped on their joint validation loss."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from ...kernels.jit import Array, use_threads
from ..boosting.callbacks import EarlyStopping, Every, time_limit
from ..boosting.fitting import Fold, fit_boosting
from ..boosting.training import Training
from .problem import Problem
from .recipes import Recipe, params_for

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
        self.eval_sets = [] if held is None else [problem.dataset.examples.take(held)]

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
        self.seconds = time.monotonic() - started
        self.was_cut_short = time.monotonic() > deadline

    def _check(self, training: Training) -> None:
        self.n_rounds = training.n_rounds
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
            self.best_raw = np.concatenate([booster.eval_sets[0].scores.raw for booster in training.boosters])
