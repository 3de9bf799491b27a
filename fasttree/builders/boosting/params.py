"""How boosted trees are grown."""

from __future__ import annotations

from dataclasses import dataclass

from ...kernels.jit import Array


@dataclass(frozen=True)
class BoostingParams:
    """The names are the estimator's."""

    learning_rate: float
    max_depth: int
    max_leaf_nodes: int | None
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    max_delta_step: float  # infinite if there is none
    subsample: float
    colsample_bytree: float
    colsample_bynode: float
    directions: Array
    interactions: Array
    max_per_path: int
