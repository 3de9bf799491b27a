"""Learning how large each row's error is, from the errors on held-out rows."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ...data.tables import ALL
from ...kernels.jit import Array
from ...model.fitted import apply_link
from ...model.intervals import interval_records, rank_ratios, ratio_for
from ..boosting.metrics import named_metric
from ..boosting.objectives.regression import Gamma
from ..boosting.params import BoostingParams
from ..dataset import Dataset
from ..examples import Examples, Target, deal_groups
from .recipes import EFFORTS, Problem, count_bins_for, pose
from .search import RecipeSearch, SearchResult, average

N_FOLDS = 5
EFFORT = EFFORTS["low"]._replace(rates=(0.06, 0.06))
LEAST_ERROR_SHARE = 0.02  # of the mean error, since the gamma loss takes no 0
POWERS = (0.5, 0.75, 1.0)  # of the predicted error. A lower one trusts it less.
USUAL_COVERAGE = 0.9


def fit_widths(
    problem: Problem, result: SearchResult, groups: Array | None, seed: int, deadline: float
) -> dict[str, Any]:
    """A second booster predicts the errors. It is cross-validated too, so no row's ratio has seen its own error."""
    held = np.concatenate(result.held)
    dataset, factor = problem.dataset, getattr(problem.objective.standard, "power", 0.0) / 2
    if problem.eval_sets:
        dataset, groups = Dataset(dataset.schema, None, problem.validation, count_bins_for(len(held))), None
        held = held[: dataset.n_rows]
        result = result._replace(held_raw=result.held_raw[ALL if dataset.kept is None else dataset.kept])
    dataset = dataset.take(held)
    y, weights, offsets = dataset.target.values, dataset.target.weights, dataset.target.offsets
    errors = np.abs(y - apply_link(problem.objective.link, result.held_raw)[:, 0])
    errors /= 1.0 if offsets is None else np.exp(factor * (offsets - problem.intercept)[:, 0])
    target = Target(errors + (LEAST_ERROR_SHARE * errors.mean() or 1.0), weights, 0)
    dataset = dataclasses.replace(dataset, whole=Examples(dataset.table, target))
    units = held if groups is None else groups[held]
    if len(result.held) > 2 and len(np.unique(held)) == len(held):
        units = np.arange(len(result.held)).repeat([*map(len, result.held)])
    if len(np.unique(units)) < 2:
        raise ValueError("intervals=True needs at least two held-out rows or groups")
    of_errors = pose(dataset, Gamma(), named_metric("loss"), BoostingParams(n_jobs=problem.params.n_jobs))
    search = RecipeSearch(of_errors, EFFORT, seed, deadline, lambda *_: None)
    found = search.run(deal_groups(units, N_FOLDS, seed), refits=False)
    rows, steps = np.concatenate(found.held), (found.held_raw - of_errors.start.base)[:, 0]
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    ranked = {power: rank_ratios(errors[rows] / np.exp(power * steps), weights) for power in POWERS}

    def mean_width(power: float) -> float:
        return ratio_for(ranked[power], USUAL_COVERAGE) * np.average(np.exp(power * steps), weights=weights)

    power = min(POWERS, key=mean_width)
    return interval_records(average([found.trees], power), ranked[power], factor)
