"""From the boosters of several folds to one calibrated model."""

from __future__ import annotations

import math

import numpy as np

from ...kernels.jit import SERIAL, Array
from ...kernels.jit.programs import run_once
from ...model.trees import Trees
from ..boosting.scores import Scores
from .trials import Problem

MOST_SCALE = 1.5
SEARCH_STEPS = 12


def calibrate(problem: Problem, held: Array, raw: Array) -> tuple[float, float]:
    """The factor on the trees' values that gives the held-out rows their least loss, and that loss.

    For classes this is temperature scaling. The loss is convex in the factor, so a golden-section search finds it.
    """
    base = problem.start.base
    scores = Scores(SERIAL, problem.dataset.target.take(held), raw)
    measuring = problem.objective.measure(scores, loss := np.empty(1))
    steps = raw - base

    def loss_at(scale: float) -> float:
        scores.raw[:] = base + scale * steps
        run_once(measuring)
        return float(loss[0])

    low, high = 0.0, MOST_SCALE
    for _ in range(SEARCH_STEPS):
        width = (high - low) * (math.sqrt(5) - 1) / 2
        low, high = (low, low + width) if loss_at(high - width) < loss_at(low + width) else (high - width, high)
    return (low + high) / 2, loss_at((low + high) / 2)


def average(members: list[Trees], scale: float) -> Trees:
    """Trees whose sum is `scale` times the members' mean. The members, all of one length, take turns."""
    trees = Trees.join(members)
    trees = trees.take(np.arange(len(trees)).reshape(len(members), -1).T.reshape(-1))
    return Trees(trees.nodes._replace(value=trees.nodes.value * (scale / len(members))), trees.starts)
