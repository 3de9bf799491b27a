"""Boosting that chooses its own settings."""

from __future__ import annotations

import dataclasses
import math
import time
from typing import Any, ClassVar, Self

import numpy as np

from ...builders.auto.recipes import EFFORTS, Effort, count_bins_for, pose
from ...builders.auto.search import RecipeSearch, usual_splits
from ...builders.auto.widths import fit_widths
from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.params import BoostingParams
from ...builders.dataset import Dataset
from ...builders.examples import Split, Target
from ...builders.params import copy_fields, is_whole, read_directions
from ...builders.reader import Rows
from ...data.targets import read_ids, read_offsets
from ...kernels.jit import Array
from ...model import intervals
from ...model.fitted import Model
from ...notices import Progress, warn
from ..base import adopt, encode_rows, n_jobs_of, read_input, recorded, with_parameters
from ..parameters import ALLOWED, AUTO, NONE, Allowed, check_parameter, documented, draw_seed, real
from .gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .predicting import Boosted, BoostedClassifier, BoostedRegressor
from .translation import objective_for, read_metrics

WIDTHS_SHARE = 0.2  # of a time limit, with intervals
FEW_ROWS = 3  # at most, and one for each so many:
FEWEST_JUDGED_ROWS = 100
DOMINANT_SHARE = 0.9


@with_parameters
class AutoBoost(Boosted):
    _own_rules: ClassVar[dict[str, Allowed]] = {"cv": ALLOWED["cv"] | NONE}

    effort: str = "medium"
    time_limit: float | None = None
    cv: Any = None
    eval_metric: Any = "loss"
    monotonic_cst: Any = None
    interaction_cst: Any = None
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0

    best_params_ = recorded("best_params", "any parameters")
    best_score_ = recorded("best_score", "any parameters")
    trials_ = recorded("trials", "any parameters")

    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, groups: Any = None, base_margin: Any = None
    ) -> Self:
        """Rows with the same entry in `groups` stay in one fold. A splitter in `cv` is given them too.

        `base_margin` gives rows their first scores, such as the logarithm of an exposure. An intercept is added to it.
        """
        started, has_intervals = time.monotonic(), getattr(self, "intervals", False)
        dataset, objective, params = self._read(Rows(X, y, sample_weight, base_margin))
        seed, effort, seconds = draw_seed(self.random_state), EFFORTS[self.effort], self.time_limit or math.inf
        splits = self._splits(dataset, groups, effort, seed)
        _warn_of_dominance(dataset.target, objective, [] if groups is None or hasattr(self.cv, "split") else splits)
        is_given = self.cv is not None and not is_whole(self.cv)
        refits = is_given and len(np.unique(np.concatenate([kept for kept, _ in splits]))) < dataset.n_rows
        with Progress(self.verbose, effort.most_trials if len(effort.depths) > 1 else 1, "trial") as progress:
            problem = pose(dataset, objective, read_metrics(self, dataset.classes)[-1], params)
            deadline = started + seconds * (1 - WIDTHS_SHARE * has_intervals)
            result = RecipeSearch(problem, effort, seed, deadline, progress.advance).run(splits, refits)
            is_rooted = (objective.name, problem.metric.name) == ("squared_error", "loss")

            def as_score(value: float) -> float:
                return math.sqrt(2 * value) if is_rooted else value

            records = {
                "best_params": result.chosen,
                "best_score": as_score(result.score),
                "trials": [trial | {"loss": as_score(trial["loss"])} for trial in result.trials],
                "has_gaps": dataset.has_missing,
            }
            if has_intervals:
                ids = None if groups is None else read_ids(groups, dataset.whole.table.shape[0], "groups")[1]
                ids = ids if ids is None or dataset.kept is None else ids[dataset.kept]
                records |= fit_widths(problem, result, ids, seed, started + seconds)
            progress.finish(f"chose {result.chosen}, validation score {records['best_score']:.5g}")
        return adopt(self, dataclasses.replace(problem.start, trees=result.trees, records=records))

    def _read(self, rows: Rows) -> tuple[Dataset, Objective, BoostingParams]:
        dataset = read_input(self, {0: rows}, max_bins=count_bins_for, objective_for=lambda y: objective_for(self, y))
        if dataset.is_exact:
            raise ValueError(f"{type(self).__name__} needs bins, but this BinnedDataset has max_bins=None")
        if dataset.n_rows < 2:
            raise ValueError(f"{type(self).__name__} needs rows to validate on, but X has 1 sample of positive weight")
        objective = objective_for(self, dataset.target)
        is_monotone = read_directions(self.monotonic_cst, dataset.schema) is not None
        if objective.link == "sorted" and (is_monotone or getattr(self, "intervals", False)):
            raise ValueError("a list in quantile_alpha goes with neither monotonic_cst nor intervals=True")
        return dataset, objective, copy_fields(self, BoostingParams, verbose=0)

    def _splits(self, dataset: Dataset, groups: Any, effort: Effort, seed: int) -> list[Split]:
        if self.cv is None and groups is None:
            return usual_splits(dataset.target, effort, seed)
        if self.cv is None:
            return dataset.read_folds(effort.n_folds, seed, groups)[: effort.n_members]
        splits = dataset.read_folds(self.cv, seed, groups)
        if any(np.isin(held, kept).any() for kept, held in splits):
            raise ValueError("a fold of cv tests on a row that it trains on")
        return splits


def _warn_of_dominance(target: Target, objective: Objective, group_splits: list[Split]) -> None:
    """Validation cannot choose where a few rows decide the loss, or where one group leaves little to train on."""
    n_rows = len(target.values)
    amounts = {"their weight": target.weights}
    if objective.name == "squared_error":
        distances = np.abs(target.values - np.median(target.values))
        is_varied = np.count_nonzero(distances) > n_rows / 2
        amounts["their target, as outliers"] = (distances / distances.max()) ** 2 if is_varied else None
    n_few = min(n_rows // FEWEST_JUDGED_ROWS, FEW_ROWS)
    for cause, terms in amounts.items():
        if n_few and terms is not None and np.partition(terms, -n_few)[-n_few:].sum() > DOMINANT_SHARE * terms.sum():
            message = f"a few rows, such as row {terms.argmax()}, decide the validation loss by {cause}"
            warn(f"{message}, so the model may stay near a constant; check them, or clip them")
    if any(len(held) > DOMINANT_SHARE * n_rows for _, held in group_splits):
        warn("one group holds nearly all rows, so its fold has little to train on; check groups")


@documented(AUTO)
@with_parameters
class AutoBoostClassifier(BoostedClassifier, AutoBoost):
    """Boosted trees for classes, with settings chosen by validation."""

    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoostingClassifier._own_rules | AutoBoost._own_rules

    loss: Any = "log_loss"


@documented(AUTO)
@with_parameters
class AutoBoostRegressor(BoostedRegressor, AutoBoost):
    """Boosted trees for numbers or quantiles, with settings chosen by validation."""

    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoostingRegressor._own_rules | AutoBoost._own_rules

    loss: Any = "squared_error"
    quantile_alpha: Any = 0.5
    huber_slope: float = 1.0
    tweedie_variance_power: float = 1.5
    intervals: bool = False

    def predict_interval(self, X: Any, coverage: float = 0.9, *, base_margin: Any = None) -> Array:
        """(rows, 2): bounds that hold y in that share of the rows. The fit needs `intervals=True`.

        The share is an average over new rows that are like the held-out ones. It is no promise for a single row, for a
        subgroup, or after the data has drifted.
        """
        check_parameter("coverage", coverage, real("(0, 1)"))
        model, table = self._model, encode_rows(self, X)
        offsets = read_offsets(base_margin, table.shape[0], model.width, model.link, "base_margin")
        return intervals.predict_interval(model, table, coverage, offsets, n_jobs_of(self))

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        if "error_ratios" in model.records:
            intervals.widths_of(model)
