"""From the boosters of several folds to one calibrated model."""

from __future__ import annotations

import math

import numpy as np

from ...kernels.jit import SERIAL, Array
from ...kernels.nodes import FIRST_NODE
from ...model.trees import Trees
from ..boosting.scores import Scores
from .problem import Problem

MOST_SCALE = 1.5
SEARCH_STEPS = 12


def calibrate(problem: Problem, held: Array, raw: Array) -> tuple[float, float, Array]:
    """The factor on the trees' values that gives the held-out rows their least loss, and the metric and scores there.

    For classes this is temperature scaling. The loss is convex in the factor, so a golden-section search finds it.
    """
    start = problem.first_scores(held)
    scores, steps = Scores(SERIAL, problem.dataset.target.take(held), start), raw - start
    measure_loss, measure_metric = problem.objective.measure(scores), problem.metric.bind(scores, problem.objective)

    def loss_at(scale: float) -> float:
        scores.raw[:] = start + scale * steps
        return measure_loss()

    low, high = 0.0, MOST_SCALE
    for _ in range(SEARCH_STEPS):
        width = (high - low) * (math.sqrt(5) - 1) / 2
        low, high = (low, low + width) if loss_at(high - width) < loss_at(low + width) else (high - width, high)
    scale = (low + high) / 2
    if math.isnan(loss_at(scale)):
        loss_at(scale := 1.0)
    return scale, measure_metric(), scores.raw


def average(members: list[Trees], scale: float) -> Trees:
    """Trees whose sum is `scale` times the members' mean. The members, all of one length, take turns."""
    trees = Trees.join(members)
    trees = trees.take(np.arange(len(trees)).reshape(len(members), -1).T.reshape(-1))
    return Trees(trees.nodes._replace(value=trees.nodes.value * (scale / len(members))), trees.starts)


def shifted(trees: Trees, shift: Array) -> Trees:
    """With a constant added to the first tree. Offsets take the place of a model's base, but not of that."""
    value = trees.nodes.value.copy()
    value[: trees.starts[1, FIRST_NODE]] += shift
    return trees.with_nodes(trees.nodes._replace(value=value))
