"""How boosted trees are grown."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...kernels.jit import Array


@dataclass(frozen=True)
class BoostingParams:
    """The names are the estimator's."""

    learning_rate: float
    max_depth: int
    reg_lambda: float
    min_child_weight: float
    max_leaf_nodes: int | None = None
    reg_alpha: float = 0.0
    gamma: float = 0.0
    min_samples_leaf: int = 1
    cat_encoding: str = "auto"
    cat_penalty: float = 1.0
    cat_smooth: float = 10.0
    max_delta_step: float = math.inf
    subsample: float = 1.0
    subsample_freq: int = 1
    sampling_method: str = "uniform"
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    base_score: float | None = None
    directions: Any = None  # (columns,): the monotonic constraints
    interactions: Any = None  # (sets, columns) booleans: a path's columns must share a set
    max_per_path: int = 2**31 - 1  # the distinct columns on a path
    has_vector_leaves: bool = False
    zeroes_light_categories: bool = False  # XGBoost orders those below `min_child_weight` as if their value were 0.
    rounds_columns: Callable[[float], int] = int  # from a share of the columns to their number

    def count_columns(self, share: float, n_columns: int) -> int:
        return max(1, self.rounds_columns(share * n_columns))

    def for_features(self, sources: Array) -> BoostingParams:
        """The constraints on the user's columns, passed on to the features that come from them."""
        directions = np.zeros(len(sources)) if self.directions is None else self.directions[sources]
        interactions = np.zeros((0, len(sources)), bool) if self.interactions is None else self.interactions[:, sources]
        return dataclasses.replace(self, directions=directions, interactions=np.ascontiguousarray(interactions))
