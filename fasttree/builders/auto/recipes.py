"""What AutoBoost's boosters all learn, and the settings that it chooses among."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...data.communicator import LOCAL
from ...kernels.binning.edges import MAX_BINS
from ...kernels.jit import Array, use_threads
from ...kernels.jit.simd import LANES
from ...model.fitted import Model, empty_booster
from ..boosting.metrics import Metric
from ..boosting.objectives.base import Objective, find_intercept
from ..boosting.params import BoostingParams
from ..dataset import Dataset
from ..examples import Examples, Target

LEAST_WEIGHT_SHARE = 1e-30  # of the largest; a smaller one would be 0 in float32
WORD_SHARE = 0.25  # of a feature, that a word counts for. Words are many and weak, so more of them should get a turn.


class Problem(NamedTuple):
    dataset: Dataset  # binned; its offsets include the intercept
    objective: Objective
    start: Model  # of no trees
    metric: Metric
    params: BoostingParams  # those that all recipes share
    intercept: Array  # (columns,): zeros without offsets
    hessian_scale: float
    weight_unit: float  # the mean of the user's weights
    eval_sets: Sequence[Examples] = ()  # The last takes the place of each fold's held-out rows.

    @property
    def sign(self) -> int:
        """The metric times this is minimised."""
        return -1 if self.metric.is_maximised else 1

    @property
    def validation(self) -> Examples:
        """The rows among which a search counts those that it has tested on."""
        return self.eval_sets[-1] if self.eval_sets else self.dataset.examples

    def first_scores(self, target: Target) -> Array:
        base = np.asarray(self.start.base)
        return np.tile(base, (len(target.values), 1)) if target.offsets is None else target.offsets


def pose(
    dataset: Dataset, objective: Objective, metric: Metric, params: BoostingParams, eval_sets: Sequence[Examples] = ()
) -> Problem:
    """Weights get a mean of 1, which the recipes' penalties assume."""
    target, intercept, unit = dataset.target, np.zeros(objective.width), 1.0
    if target.weights is not None:
        shares = np.maximum(target.weights / target.weights.max(), LEAST_WEIGHT_SHARE)
        unit = float(target.weights.max() * shares.mean())
        target = target._replace(weights=shares / shares.mean())
    if target.offsets is not None:
        intercept = find_intercept(objective, target, target.offsets)
        target = target._replace(offsets=target.offsets + intercept)
        eval_sets = [Examples(table, x._replace(offsets=intercept + np.asarray(x.offsets))) for table, x in eval_sets]
    base = objective.start(target, None, LOCAL)
    start = empty_booster(dataset.schema, dataset.classes, base, objective.link, has_vector_leaves=True)
    with use_threads(params.n_jobs, dataset.n_cells) as threads:
        scaled = dataclasses.replace(dataset, whole=Examples(dataset.table, target), whole_binned=dataset.bin(threads))
    params = dataclasses.replace(params, multi_strategy="multi_output_tree")
    scale = objective.hessian_scale(target, LOCAL)
    return Problem(scaled, objective, start, metric, params, intercept, scale, unit, eval_sets)


class Recipe(NamedTuple):
    max_depth: int
    learning_rate: float
    cat_encoding: str
    feature_share: float  # of the features, what each node searches


class Effort(NamedTuple):
    depths: tuple[int, ...]  # ascending; the search starts at `USUAL_DEPTH`, and goes on while the loss falls
    encodings: tuple[str, ...]  # the first is the start, as for the feature shares
    feature_shares: tuple[float, ...]
    n_folds: int
    n_members: int  # the folds that get a booster
    most_rows_in_folds: int  # A larger table has one booster, and one set of held-out rows.
    aimed_rounds: int  # The learning rate is chosen for about so many, within `rates`.
    most_rounds: int
    rates: tuple[float, float]

    @property
    def most_trials(self) -> int:
        return len(self.depths) + len(self.encodings) + len(self.feature_shares) - 1


USUAL_DEPTH = 6
EFFORTS = {
    "low": Effort(
        depths=(USUAL_DEPTH,),
        encodings=("auto",),
        feature_shares=(0.5,),
        n_folds=5,
        n_members=3,
        most_rows_in_folds=100_000,
        aimed_rounds=100,
        most_rounds=600,
        rates=(0.15, 0.15),
    ),
    "medium": Effort(
        depths=(3, USUAL_DEPTH, 9),
        encodings=("both", "auto"),
        feature_shares=(0.5,),
        n_folds=5,
        n_members=5,
        most_rows_in_folds=200_000,
        aimed_rounds=200,
        most_rounds=1200,
        rates=(0.07, 0.14),
    ),
    "high": Effort(
        depths=(2, 3, 4, USUAL_DEPTH, 8, 10, 13),
        encodings=("both", "auto", "means"),
        feature_shares=(0.5, 0.25, 1.0),
        n_folds=8,
        n_members=8,
        most_rows_in_folds=1_000_000,
        aimed_rounds=800,
        most_rounds=5000,
        rates=(0.015, 0.06),
    ),
}


def count_bins_for(n_rows: int) -> int:
    """A small table gains nothing from fine bins, and searching them would be most of its cost."""
    return min(MAX_BINS, max(64, round(1.5 * math.sqrt(n_rows))))


def params_for(recipe: Recipe, most_rounds: int, n_features: int, problem: Problem) -> BoostingParams:
    """Features are drawn per tree as far as that saves whole groups of histograms, and the rest per node."""
    n_classes, scale = problem.dataset.target.n_classes, problem.hessian_scale
    row_share, feature_share = (0.7, recipe.feature_share) if problem.objective.bears_sampling else (1.0, 1.0)
    n_words = problem.dataset.schema.n_words * problem.objective.bears_sampling
    n_per_node = max(feature_share * (n_features - (1 - WORD_SHARE) * n_words), min(n_features, 2))
    n_per_tree = min(n_features, LANES * max(2, math.ceil(1.2 * n_per_node / LANES)))
    return dataclasses.replace(
        problem.params,
        n_estimators=most_rounds,
        learning_rate=recipe.learning_rate,
        max_depth=recipe.max_depth,
        reg_lambda=2.0 if n_classes else 5.0 * scale,
        min_child_weight=0.1 if n_classes else 2.0 * scale,
        cat_encoding=recipe.cat_encoding,
        subsample=row_share,
        colsample_bytree=min(1.0, (n_per_tree + 0.5) / n_features),
        colsample_bynode=min(1.0, (n_per_node + 0.5) / n_per_tree),
    )


def booster_settings(params: BoostingParams, problem: Problem) -> dict[str, Any]:
    """What a gradient booster needs beside a recipe to grow as `params` did, on the user's own weights."""
    shares = {name: getattr(params, name) for name in ("subsample", "colsample_bytree", "colsample_bynode")}
    penalties = {name: getattr(params, name) * problem.weight_unit for name in ("reg_lambda", "min_child_weight")}
    settings: dict[str, Any] = {name: float(x) for name, x in (shares | penalties).items()}
    return settings | {"max_bins": problem.dataset.max_bins or MAX_BINS}
