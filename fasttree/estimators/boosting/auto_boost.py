"""Boosting that chooses its own settings."""

from __future__ import annotations

import dataclasses
import math
import time
from typing import Any, ClassVar, Self

import numpy as np

from ...builders.auto.recipes import EFFORTS, Effort, count_bins_for, pose
from ...builders.auto.rows import are_reloaded, find_copies, without_outliers
from ...builders.auto.search import RecipeSearch, usual_splits
from ...builders.auto.widths import fit_widths
from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.params import BoostingParams
from ...builders.dataset import Dataset
from ...builders.examples import Split, deal_groups
from ...builders.params import LARGEST, copy_fields, is_whole, read_directions
from ...builders.reader import Rows
from ...data.communicator import LOCAL
from ...data.targets import read_ids, read_offsets
from ...kernels.jit import Array
from ...model import intervals
from ...model.fitted import Model
from ...notices import Progress
from ..base import adopt, encode_rows, n_jobs_of, read_input, recorded, with_parameters
from ..parameters import ALLOWED, AUTO, NONE, Allowed, check_parameter, documented, draw_seed, real
from .gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .predicting import Boosted, BoostedClassifier, BoostedRegressor
from .translation import objective_for, read_metrics

WIDTHS_SHARE = 0.2  # of a time limit, with intervals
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
    derived_features: Any = "auto"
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
        ids = self._groups(dataset, groups)
        splits = self._splits(dataset, groups, ids, effort, seed)
        is_given = self.cv is not None and not is_whole(self.cv)
        refits = is_given and len(np.unique(np.concatenate([kept for kept, _ in splits]))) < dataset.n_rows
        with Progress(self.verbose, effort.most_trials if len(effort.depths) > 1 else 1, "trial") as progress:
            problem = pose(
                without_outliers(dataset, objective), objective, read_metrics(self, dataset, objective)[-1], params
            )
            deadline = started + seconds * (1 - WIDTHS_SHARE * has_intervals)
            result = RecipeSearch(problem, effort, seed, deadline, progress.advance).run(splits, refits)
            is_rooted = (objective.name, problem.metric.name) == ("squared_error", "loss")

            def as_score(value: float) -> float:
                return math.sqrt(2 * value) if is_rooted else value

            records = (
                {
                    "best_params": result.chosen,
                    "best_score": as_score(result.score),
                    "trials": [trial | {"loss": as_score(trial["loss"])} for trial in result.trials],
                }
                | problem.dataset.column_records()
                | objective.records()
            )
            if objective.are_hessians_one and dataset.target.weights is not None:
                records["hessians_are_weights"] = True
            if has_intervals:
                if groups is None and ids is not None and not are_reloaded(ids):
                    result = result.on_rows(np.bincount(ids)[ids] == 1)  # Their errors are those of new rows.
                records |= fit_widths(problem, result, ids, seed, started + seconds)
            progress.finish(f"chose {result.chosen}, validation score {records['best_score']:.5g}")
        return adopt(self, dataclasses.replace(problem.start, trees=result.trees, records=records))

    def _read(self, rows: Rows) -> tuple[Dataset, Objective, BoostingParams]:
        dataset = read_input(self, {0: rows}, max_bins=count_bins_for, objective_for=lambda y: objective_for(self, y))
        if dataset.is_exact:
            raise ValueError(f"{type(self).__name__} needs bins, but this BinnedDataset has max_bins=None")
        if dataset.n_rows < 2:
            raise ValueError(f"{type(self).__name__} needs rows to validate on, but X has 1 sample of positive weight")
        objective = objective_for(self, dataset.target).adapted_to(dataset.target, LOCAL)
        is_monotone = read_directions(self.monotonic_cst, dataset.schema) is not None
        if objective.link == "sorted" and (is_monotone or getattr(self, "intervals", False)):
            raise ValueError("a list in quantile_alpha goes with neither monotonic_cst nor intervals=True")
        return dataset, objective, copy_fields(self, BoostingParams, verbose=0)

    def _groups(self, dataset: Dataset, groups: Any) -> Array | None:
        """Number the rows of positive weight by the user's groups, or else so that copies share a number."""
        if groups is None:
            return find_copies(dataset)
        ids = read_ids(groups, dataset.whole.table.shape[0], "groups")[1]
        return ids if dataset.kept is None else ids[dataset.kept]

    def _splits(self, dataset: Dataset, groups: Any, ids: Array | None, effort: Effort, seed: int) -> list[Split]:
        if self.cv is None or is_whole(self.cv):
            if self.cv is not None:
                effort = effort._replace(n_folds=int(self.cv), n_members=int(self.cv), most_rows_in_folds=LARGEST)
            if groups is None:
                copies = ids if ids is not None and are_reloaded(ids) else None
                return usual_splits(dataset.target, effort, seed, copies, is_given=self.cv is not None)
            assert ids is not None
            splits = deal_groups(ids, effort.n_folds, seed)
            # A fold that holds out a dominant group would have little to train on.
            return [x for x in splits if len(x[1]) <= DOMINANT_SHARE * dataset.n_rows][: effort.n_members]
        splits = dataset.read_folds(self.cv, seed, groups)
        if any(np.isin(held, kept).any() for kept, held in splits):
            raise ValueError("a fold of cv tests on a row that it trains on")
        return splits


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
    huber_slope: float | None = None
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
