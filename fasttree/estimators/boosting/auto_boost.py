"""Boosting that chooses its own settings."""

from __future__ import annotations

import dataclasses
import math
import time
import warnings
from typing import Any, ClassVar, Self

import numpy as np

from ...builders.auto.recipes import EFFORTS, Effort, count_bins_for
from ...builders.auto.search import Search, usual_splits
from ...builders.auto.trials import Problem
from ...builders.boosting.objectives.classification import class_objective
from ...builders.boosting.objectives.regression import SquaredError
from ...builders.dataset import Dataset
from ...builders.examples import Examples, Target
from ...builders.folds import Split
from ...builders.progress import Progress
from ...kernels.jit import Threads, use_threads
from ...model.fitted import empty_booster
from ..base import adopt, recorded, with_parameters
from ..docstrings import AUTO, documented
from ..inputs import Rows, read_dataset
from ..parameters import ALLOWED, NONE, Allowed, draw_seed, is_whole
from .predicting import Boosted, BoostedClassifier, BoostedRegressor

LEAST_WEIGHT_SHARE = 1e-30  # of the largest; a smaller one would be 0 in float32
FEW_ROWS = 3  # at most, and one for each so many:
FEWEST_JUDGED_ROWS = 100
DOMINANT_SHARE = 0.9


@with_parameters
class AutoBoost(Boosted):
    _own_rules: ClassVar[dict[str, Allowed]] = {"cv": ALLOWED["cv"] | NONE}

    effort: str = "medium"
    time_limit: float | None = None
    cv: Any = None
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    best_params_ = recorded("best_params", "any parameters")
    best_score_ = recorded("best_score", "any parameters")
    trials_ = recorded("trials", "any parameters")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Rows with the same entry in `groups` stay in one fold. A splitter in `cv` is given them too."""
        started = time.monotonic()
        dataset = read_dataset(self, Rows(X, y, sample_weight), count_bins=count_bins_for)
        if dataset.is_exact:
            raise ValueError(f"{type(self).__name__} needs bins, but this BinnedDataset has max_bins=None")
        if dataset.n_rows < 2:
            raise ValueError(f"{type(self).__name__} needs rows to validate on, but X has 1 sample of positive weight")
        seed = draw_seed(self.random_state)
        effort = EFFORTS[self.effort]
        splits = self._splits(dataset, groups, effort, seed)
        _warn_of_dominance(dataset.target, [] if groups is None or hasattr(self.cv, "split") else splits)
        is_given = self.cv is not None and not is_whole(self.cv)
        refits = is_given and len(np.unique(np.concatenate([kept for kept, _ in splits]))) < dataset.n_rows
        with (
            use_threads(self.n_jobs, math.inf, as_team=True) as threads,
            Progress(self.verbose, effort.most_trials if len(effort.depths) > 1 else 1, "trial") as progress,
        ):
            problem = _pose(threads, dataset)
            search = Search(threads, problem, effort, seed, started + (self.time_limit or math.inf), progress.advance)
            result = search.run(splits, refits)
            records = {
                "best_params": result.chosen,
                "best_score": self._as_score(result.loss),
                "trials": [trial | {"loss": self._as_score(trial["loss"])} for trial in result.trials],
                "has_gaps": dataset.has_missing,
            }
            progress.finish(f"chose {result.chosen}, validation score {records['best_score']:.5g}")
        return adopt(self, dataclasses.replace(problem.start, trees=result.trees, records=records))

    def _splits(self, dataset: Dataset, groups: Any, effort: Effort, seed: int) -> list[Split]:
        if self.cv is None and groups is None:
            return usual_splits(dataset.target, effort, seed)
        if self.cv is None:
            return dataset.read_folds(effort.n_folds, seed, groups)[: effort.n_members]
        splits = dataset.read_folds(self.cv, seed, groups)
        if any(np.isin(held, kept).any() for kept, held in splits):
            raise ValueError("a fold of cv tests on a row that it trains on")
        return splits

    def _as_score(self, loss: float) -> float:
        """Log loss, or the root of the mean squared error."""
        return loss if self._estimator_type == "classifier" else math.sqrt(2 * loss)


def _warn_of_dominance(target: Target, group_splits: list[Split]) -> None:
    """Validation cannot choose where a few rows decide the loss, or where one group leaves little to train on."""
    n_rows = len(target.values)
    amounts = {"their weight": target.weights}
    if not target.n_classes:
        distances = np.abs(target.values - np.median(target.values))
        is_varied = np.count_nonzero(distances) > n_rows / 2
        amounts["their target, as outliers"] = (distances / distances.max()) ** 2 if is_varied else None
    n_few = min(n_rows // FEWEST_JUDGED_ROWS, FEW_ROWS)
    for cause, terms in amounts.items():
        if n_few and terms is not None and np.partition(terms, -n_few)[-n_few:].sum() > DOMINANT_SHARE * terms.sum():
            message = f"a few rows, such as row {terms.argmax()}, decide the validation loss by {cause}"
            warnings.warn(f"{message}, so the model may stay near a constant; check them, or clip them", stacklevel=3)
    if any(len(held) > DOMINANT_SHARE * n_rows for _, held in group_splits):
        warnings.warn("one group holds nearly all rows, so its fold has little to train on; check groups", stacklevel=3)


def _pose(threads: Threads, dataset: Dataset) -> Problem:
    """Weights get a mean of 1, which the recipes' penalties assume."""
    target = dataset.target
    if target.weights is not None:
        shares = np.maximum(target.weights / target.weights.max(), LEAST_WEIGHT_SHARE)
        target = target._replace(weights=shares / shares.mean())
    objective = class_objective(target) if target.n_classes else SquaredError()
    base = objective.start(target, None, dataset.communicator)
    start = empty_booster(dataset.schema, dataset.classes, base, objective.link, has_vector_leaves=True)
    scaled = dataclasses.replace(dataset, whole=Examples(dataset.table, target), whole_binned=dataset.bin(threads))
    return Problem(scaled, objective, start)


@documented(AUTO)
@with_parameters
class AutoBoostClassifier(BoostedClassifier, AutoBoost):
    """Boosted trees for classes, with settings chosen by validation."""


@documented(AUTO)
@with_parameters
class AutoBoostRegressor(BoostedRegressor, AutoBoost):
    """Boosted trees for numbers, with settings chosen by validation."""
