"""What AutoBoost's boosters all learn, whatever their recipe."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from ...data.communicator import LOCAL
from ...kernels.jit import Array, use_threads
from ...model.fitted import Model, apply_link, empty_booster
from ..boosting.metrics import Metric
from ..boosting.objectives.base import Objective
from ..boosting.objectives.regression import AbsoluteError
from ..boosting.params import BoostingParams
from ..dataset import Dataset
from ..examples import Examples, Target

LEAST_WEIGHT_SHARE = 1e-30  # of the largest; a smaller one would be 0 in float32
INTERCEPT_STEPS = 200


class Problem(NamedTuple):
    dataset: Dataset  # binned; its offsets include the intercept
    objective: Objective
    start: Model  # of no trees
    metric: Metric
    params: BoostingParams  # those that all recipes share
    intercept: Array  # (columns,): zeros without offsets
    hessian_scale: float

    @property
    def sign(self) -> int:
        """The metric times this is minimised."""
        return -1 if self.metric.is_maximised else 1

    def first_scores(self, rows: Array) -> Array:
        offsets = self.dataset.target.offsets
        return np.tile(np.asarray(self.start.base), (len(rows), 1)) if offsets is None else offsets[rows]


def find_intercept(objective: Objective, target: Target, raw: Array) -> Array:
    """The constant to add to the scores. With a link, the mean prediction then equals the mean target."""
    standard, y, link = objective.standard, target.values, objective.link
    weights = np.ones(len(y)) if target.weights is None else target.weights
    if link in ("identity", "sorted"):
        is_of_residuals = standard.name not in ("mape", "squared_log_error")
        return (standard if is_of_residuals else AbsoluteError(1)).best_scores(y[:, None] - raw, weights, LOCAL)
    wanted, shift = standard.best_scores(y, weights, LOCAL), np.zeros(objective.width)
    for _ in range(INTERCEPT_STEPS):
        means = np.average(apply_link(link, raw + shift), axis=0, weights=weights).clip(1e-300)
        found = np.log(means) if link in ("exp", "softmax") else standard.score_of(min(means[-1], 1 - 1e-15))
        shift += (step := wanted - found)
        if np.abs(step).max() < 1e-10:
            break
    return shift


def pose(dataset: Dataset, objective: Objective, metric: Metric, params: BoostingParams) -> Problem:
    """Weights get a mean of 1, which the recipes' penalties assume."""
    target, intercept = dataset.target, np.zeros(objective.width)
    if target.weights is not None:
        shares = np.maximum(target.weights / target.weights.max(), LEAST_WEIGHT_SHARE)
        target = target._replace(weights=shares / shares.mean())
    if target.offsets is not None:
        intercept = find_intercept(objective, target, target.offsets)
        target = target._replace(offsets=target.offsets + intercept)
    base = objective.start(target, None, LOCAL)
    start = empty_booster(dataset.schema, dataset.classes, base, objective.link, has_vector_leaves=True)
    with use_threads(params.n_jobs, dataset.n_cells) as threads:
        scaled = dataclasses.replace(dataset, whole=Examples(dataset.table, target), whole_binned=dataset.bin(threads))
    params = dataclasses.replace(params, multi_strategy="multi_output_tree")
    scale = objective.hessian_scale(float(np.average(target.values, weights=target.weights)))
    return Problem(scaled, objective, start, metric, params, intercept, scale)
