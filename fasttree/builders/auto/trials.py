"""One recipe on several folds: a booster for each, all grown in step and stopped on their joint validation loss."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from ...data.binning import Binned
from ...data.communicator import LOCAL
from ...data.layouts import bins_for_boosting
from ...kernels.binning.layouts import Bins
from ...kernels.jit import Array, Threads
from ...model.fitted import Model
from ...model.trees import Trees
from ..boosting.eval_set import EvalSet
from ..boosting.losses import Loss
from ..boosting.metrics import Metric
from ..boosting.rounds import Rounds
from ..boosting.scores import Scores
from ..categories.encoding import BOOSTING_LABEL_ROWS, Encoding, derive_features
from ..examples import Examples
from .recipes import Recipe, params_for

ROUNDS_PER_CHECK = 5
LEAST_PATIENCE = 1.3  # rounds × learning rate
PATIENCE_SHARE = 0.15  # of the rounds so far
LEAST_PROGRESS = 2e-4  # A smaller share of the loss does not renew the patience.


class Problem(NamedTuple):
    examples: Examples
    binned: Binned
    loss: Loss
    start: Model  # of no trees


class Fold:
    """Rows to train on and rows to test on. Categories are encoded from the former alone."""

    def __init__(self, problem: Problem, kept: Array, held: Array | None, seed: int) -> None:
        self.problem = problem
        self.kept = kept
        self.held = held
        self.seed = seed
        self.examples = problem.examples.take(kept)
        self._encoded: dict[str, tuple[Encoding, Bins]] = {}

    def encoded(self, threads: Threads, cat_encoding: str) -> tuple[Encoding, Bins]:
        if cat_encoding not in self._encoded:
            schema, features = self.problem.start.schema, None
            if schema.categories:
                features = derive_features(self.examples, schema, cat_encoding, BOOSTING_LABEL_ROWS, self.seed)
            encoding = Encoding(self.problem.binned.take(self.kept), features)
            self._encoded = {cat_encoding: (encoding, bins_for_boosting(threads, encoding.binned))}
        return self._encoded[cat_encoding]


class Member:
    """The booster of one fold."""

    def __init__(self, threads: Threads, fold: Fold, recipe: Recipe, most_rounds: int) -> None:
        examples, _, loss, start = fold.problem
        self.encoding, bins = fold.encoded(threads, recipe.cat_encoding)
        scores = Scores(threads, loss, fold.examples.target, start.raw_outputs(fold.examples.table, 1), LOCAL)
        params = params_for(recipe, len(self.encoding.sources), examples.target.n_classes)
        seeds = np.random.default_rng(fold.seed).integers(0, 2**64, (most_rounds + ROUNDS_PER_CHECK, 1), np.uint64)
        self.rounds = Rounds(threads, bins, scores, params, seeds, 0)
        self.eval_set = None
        if fold.held is not None:
            self.eval_set = EvalSet(examples.take(fold.held), start, loss, [Metric("loss", None)], self.encoding)

    def advance(self, n_rounds: int) -> float:
        """Grow further, and return the validation loss."""
        for _ in range(n_rounds):
            self.rounds.run_one()
        return self.eval_set.after(self.rounds, self.rounds.n_trees - n_rounds)[0] if self.eval_set else math.nan

    def trees(self, n_rounds: int) -> Trees:
        return self.encoding.decode(self.rounds.view().slice(0, n_rounds))


class Trial:
    """`loss` is the least validation loss, after `best_rounds`. `best_raw` holds the held-out rows' scores there."""

    def __init__(self, threads: Threads, folds: list[Fold], recipe: Recipe, most_rounds: int) -> None:
        self.recipe = recipe
        self.folds = folds
        self.most_rounds = most_rounds
        self.members = [Member(threads, fold, recipe, most_rounds) for fold in folds]
        self.n_rounds = self.best_rounds = 0
        self.loss = math.inf
        self.best_raw = np.empty(0)
        self.seconds = 0.0
        self.was_cut_short = False

    def _patience(self) -> float:
        return max(LEAST_PATIENCE / self.recipe.learning_rate, PATIENCE_SHARE * self.n_rounds)

    def run(self, deadline: float, report: Callable[[Trial], None], each: Callable[..., Iterable[float]]) -> Self:
        """Grow until the loss stops falling, or the time is up. `each` is a `map`."""
        started = time.monotonic()
        eval_sets = [member.eval_set for member in self.members if member.eval_set]
        shares = np.array([eval_set.total_weight for eval_set in eval_sets])
        progress_loss, progress_rounds = math.inf, 0
        while self.n_rounds < min(self.most_rounds, progress_rounds + self._patience()):
            loss = float([*each(lambda member: member.advance(ROUNDS_PER_CHECK), self.members)] @ shares / shares.sum())
            self.n_rounds += ROUNDS_PER_CHECK
            if loss < self.loss:
                self.loss, self.best_rounds = loss, self.n_rounds
                self.best_raw = np.concatenate([eval_set.raw for eval_set in eval_sets])
            if loss < progress_loss * (1 - LEAST_PROGRESS):
                progress_loss, progress_rounds = loss, self.n_rounds
            report(self)
            if time.monotonic() > deadline:
                self.was_cut_short = True
                break
        self.seconds = time.monotonic() - started
        return self

    def trees(self) -> list[Trees]:
        return [member.trees(self.best_rounds) for member in self.members]
