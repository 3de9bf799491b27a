"""A fit in another library's ways, on the core that our own estimators use."""

from __future__ import annotations

import copy
import dataclasses
from typing import Any, NamedTuple

import numpy as np

from ..builders.boosting.booster import start_model
from ..builders.examples import Examples, Split
from ..builders.reader import Rows
from ..estimators.base import Estimator, adopt, fitted_model
from ..estimators.boosting.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
)
from ..estimators.boosting.translation import BoostingJob, Conventions
from ..estimators.parameters import draw_seed
from ..importers.models import from_model
from ..kernels.jit import Array
from .rounds import CallbackAdapter

BOOSTERS = {
    "classifier": GradientBoostingClassifier,
    "regressor": GradientBoostingRegressor,
    "ranker": GradientBoostingRanker,
    "survival": GradientBoostingSurvival,
}


def new_booster(task: str, parameters: dict[str, Any], earlier: Any) -> Any:
    """`earlier` is a model to go on from, for `n_estimators` further rounds: ours, the original's, or its file."""
    booster: Any = BOOSTERS[task](**parameters)
    if earlier is not None:
        earlier = vars(earlier).get("_booster", earlier) if hasattr(earlier, "_named") else earlier
        start = fitted_model(earlier if isinstance(earlier, Estimator) else from_model(earlier))
        adopt(booster.set_params(warm_start=True, n_estimators=booster.n_estimators + start.n_rounds), start)
    return booster


def count_earlier(booster: Any) -> int:
    """The rounds that a booster has before its fit."""
    return booster.n_estimators_ if booster.warm_start else 0


class Plan(NamedTuple):
    booster: Any  # one of our estimators
    rows: Rows
    conventions: Conventions
    watcher: CallbackAdapter
    adds_offsets: bool = False  # An evaluation set's offsets add to the base, and do not take its place.

    def _job(self) -> BoostingJob:
        job = BoostingJob(self.booster, {0: self.rows}, conventions=self.conventions)
        job.metrics = [x.metric._replace(name=str(k)) for k, x in enumerate(self.watcher.measures)] or job.metrics
        return job

    def fit(self, sets: list[tuple[str, Rows]]) -> Any:
        """`sets` are the evaluation sets with their names. Returns the fitted booster."""
        booster, watcher, job = self.booster, self.watcher, self._job()
        eval_sets = job.read_eval_sets([{0: rows} for _, rows in sets], needs_like_offsets=False)
        for k, (table, target) in enumerate(eval_sets):
            if self.adds_offsets and target.offsets is not None and job.dataset.target.offsets is None:
                start = job.start or start_model(job.dataset, job.objective, job.params)
                eval_sets[k] = Examples(table, target._replace(offsets=target.offsets + start.base))
        watcher.prepare([name for name, _ in sets], count_earlier(booster), booster)
        model = job.fit(eval_sets, [watcher])
        records = {name: x for name, x in model.records.items() if name != "evals_result"}
        if watcher.history:
            records["evals_result"] = watcher.curves()
        return adopt(booster, dataclasses.replace(model, records=records))

    def cross_validate(self, folds: Any, set_names: list[str]) -> list[Any]:
        """Two names measure the training rows too. Returns each fold's fitted booster."""
        booster, seed = self.booster, draw_seed(self.booster.random_state)
        job = self._job()
        self.watcher.prepare(set_names, count_earlier(booster), booster, is_cv=True)
        models = job.fit_folds(job.dataset.read_folds(list(folds), seed), seed, [self.watcher], len(set_names) > 1)
        return [adopt(copy.copy(booster), model) for model in models]


def deal_evenly(units: Array, n_folds: int, shuffles: bool, seed: int) -> list[Split]:
    """The originals' plain folds, given each row's number or its query's."""
    order = np.random.RandomState(seed).permutation(units[-1] + 1) if shuffles else np.arange(units[-1] + 1)
    return [(~is_held, is_held) for is_held in (np.isin(units, part) for part in np.array_split(order, n_folds))]
