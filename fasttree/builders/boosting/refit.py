"""New leaf values for a booster's trees, from other rows."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ...data.communicator import LOCAL
from ...kernels.boosting.gradients import TOTALS, Derivatives, differentiate
from ...kernels.jit import SERIAL, Array
from ...kernels.nodes import FIRST_NODE
from ...kernels.structure import sum_over_leaves
from ...model.fitted import Model, apply_link
from ...model.predictor import Predictor
from ...model.trees import Tree
from ..dataset import Dataset
from ..examples import Target
from ..storage import shifted
from .leaves import average_upwards, keep_directions, values_by_leaf
from .objectives.base import Objective, find_intercept
from .objectives.classification import LEAST_SHARE
from .objectives.survival import SurvivalObjective
from .params import RoundParams
from .scores import Scores, new_schedule

# Under a log loss, tiny hessians can make a step of any length. A leaf may reach this, or its tree's largest value.
LONGEST_STEP = 4.0
# These describe predictions that the new model no longer makes.
HISTORY = ("validation_loss", "evals_result", "best_iteration", "best_score", "curves", "fingerprint", "is_finished")
STALE_RECORDS = (*HISTORY, "intercept", "oof_predictions", "error_ratios", "widths/")


class NewLeaves:
    """Finds the values that the present scores ask of a tree's leaves."""

    def __init__(self, scores: Scores, objective: Objective, params: RoundParams, has_vector_leaves: bool) -> None:
        self.scores = scores
        self.objective = objective
        self.params = params
        schedule = new_schedule()
        self.gradients = objective.gradients(scores, schedule)
        loss = (has_vector_leaves and self.gradients.joint_loss) or self.gradients.loss
        self.totals = np.zeros(objective.width, TOTALS)
        self.totals["gradient_unit"] = self.totals["hessian_unit"] = 1.0
        self.pairs = np.empty(2 * scores.n_padded, np.float32)
        out = Derivatives(self.pairs, np.zeros(scores.n_blocks, TOTALS), self.totals, is_distributed=False)
        self.differentiating = differentiate.bind(SERIAL, loss, scores.rows, schedule, out, np.empty(1))

    def start_round(self) -> None:
        for step in filter(None, (self.gradients.prepare, self.gradients.refresh)):
            step()

    def _sums(self, column: int, leaves: Array, n_nodes: int) -> tuple[Array, Array]:
        """Each leaf's sums of gradients and of hessians."""
        if self.differentiating(column):
            raise self.objective.overflow_error()
        gradients, hessians = (np.bincount(leaves, self.pairs[k::2][: len(leaves)], n_nodes) for k in (0, 1))
        units, weight_unit = self.totals[column], self.scores.weight_unit
        return gradients * units["gradient_unit"] * weight_unit, hessians * units["hessian_unit"] * weight_unit

    def values(self, tree: Tree, old: Array, leaves: Array, columns: slice, rate: float) -> Array:
        """(nodes, columns). A leaf that the rows would not have been allowed to make keeps its `old` value."""
        params, n_nodes = self.params, tree.node_count
        sums = np.array([self._sums(k, leaves, n_nodes) for k in range(self.objective.width)[columns]])
        gradients, hessians = sums[:, 0].T, sums[:, 1].T
        shrunk = gradients - gradients.clip(-params.reg_alpha, params.reg_alpha)
        steps = -shrunk / (hessians + params.reg_lambda).clip(1e-300)
        if self.objective.leaf_values:
            for leaf, own in values_by_leaf(self.objective, leaves, n_nodes, self.scores, columns):
                steps[leaf] = own
        values = rate * steps.clip(-params.max_delta_step, params.max_delta_step)
        if np.isfinite(self.objective.overshoot_threshold):
            limit = max(LONGEST_STEP, np.abs(old).max())
            values = values.clip(-limit, limit)
        weights = hessians.sum(axis=1)
        values = np.where(((weights > 0) & (weights >= params.min_child_weight * (1 - 1e-6)))[:, None], values, old)
        sum_over_leaves(tree.feature, tree.left, tree.right, weights)
        average_upwards(tree.left, weights, values)
        if params.directions is not None:
            keep_directions(tree.left, tree.feature, params.directions, values[:, 0])
        average_upwards(tree.left, tree.weight, values)
        return values


def _level_of_first_round(model: Model) -> Array:
    """The intercept that the first trees hold. They do where the base is 0: after offsets, and in LightGBM's models."""
    if np.any(model.base):
        return np.zeros(model.width)
    trees = (model.trees[t] for t in range(model.trees_per_round))
    return np.concatenate([np.average(x.value, 0, (x.weight + 1e-300) * (x.feature < 0)) for x in trees])


def _wanted_level(model: Model, objective: Objective, target: Target, base_score: float | None) -> Array | None:
    """The best constant to add to the first scores. None where the rows do not tell, as when they lack a class."""
    if target.offsets is not None and not (objective.fits_mean or objective.link in ("identity", "sorted")):
        return None
    best = objective.start(target._replace(offsets=None), base_score, LOCAL)
    if objective.link in ("logistic", "softmax") and apply_link(objective.link, best[None]).min() < 2 * LEAST_SHARE:
        return None
    return best - model.base if target.offsets is None else find_intercept(objective, target, target.offsets)


def _blend_curves(old: dict[str, Any], new: dict[str, Any], decay_rate: float) -> dict[str, Any]:
    """Blend the steps of Cox's baseline hazards. Beyond the new rows' last time, the old steps hold alone."""
    if "times" not in old:
        return new
    times = np.union1d(old["times"], new["times"])
    if "baseline" not in new:
        return {"times": times}
    before, now = (
        np.diff(np.append(0, x["baseline"])[x["times"].searchsorted(times, "right")], prepend=0) for x in (old, new)
    )
    before *= np.exp(new["baseline_score"] - old.get("baseline_score", 0.0))
    steps = np.where(times > new["times"][-1], before, decay_rate * before + (1 - decay_rate) * now)
    return new | {"times": times, "baseline": steps.cumsum()}


def refit_boosting(
    model: Model, dataset: Dataset, objective: Objective, params: RoundParams, decay_rate: float
) -> Model:
    """Boost again along the model's splits. Each leaf keeps `decay_rate` of its value, and takes the rest anew.

    The new values obey the monotonic constraints by themselves, so their mean with the old ones does too.
    """
    target, level = objective.weigh(dataset.target), _level_of_first_round(model)
    trees = shifted(model.trees, -level)
    if (wanted := _wanted_level(model, objective, target, params.base_score)) is not None:
        level = decay_rate * level + (1 - decay_rate) * wanted
    first_scores = np.tile(np.asarray(model.base), (dataset.n_rows, 1)) if target.offsets is None else target.offsets
    scores = Scores(SERIAL, target, first_scores + level)
    new_leaves = NewLeaves(scores, objective, params, trees.n_values > 1)
    measure, losses = objective.measure(scores), []
    rates = model.records.get("shrinkages", np.full(len(trees), params.learning_rate))
    value, table = trees.nodes.value.copy(), dataset.table.in_memory()

    for first in range(0, len(trees), model.trees_per_round):
        new_leaves.start_round()
        for place in range(model.trees_per_round):
            tree, columns = trees[first + place], slice(place, place + trees.n_values)
            leaves = Predictor(tree, model.schema).find_leaves(table, params.n_jobs)[:, 0]
            own = value[slice(*trees.starts[first + place : first + place + 2, FIRST_NODE])]
            own += (1 - decay_rate) * (new_leaves.values(tree, own, leaves, columns, rates[first + place]) - own)
            scores.raw[:, columns] += own[leaves]
        losses.append(measure())

    if not np.isfinite(value).all():
        raise objective.overflow_error()
    records = {name: x for name, x in model.records.items() if not name.startswith(STALE_RECORDS)}
    records |= objective.records() | {"train_loss": np.array(losses)}
    if isinstance(objective, SurvivalObjective):
        records |= _blend_curves(model.records, objective.curve_records(scores, scores.raw[:, 0]), decay_rate)
    trees, base = trees.with_nodes(trees.nodes._replace(value=value)), model.base
    if target.offsets is None and np.any(base):
        return dataclasses.replace(model, trees=trees, base=base + level, records=records)
    return dataclasses.replace(model, trees=shifted(trees, level), records=records)
