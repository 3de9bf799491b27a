"""How boosted trees are grown."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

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
    min_samples_leaf: int
    cat_penalty: float
    cat_smooth: float
    max_delta_step: float  # infinite if there is none
    subsample: float
    subsample_freq: int
    sampling_method: str
    colsample_bytree: float
    colsample_bylevel: float
    colsample_bynode: float
    directions: Array
    interactions: Array
    max_per_path: int
    has_vector_leaves: bool
    zeroes_light_categories: bool = False  # XGBoost orders those below `min_child_weight` as if their value were 0.

    def for_features(self, sources: Array) -> BoostingParams:
        """The constraints on the user's columns, passed on to the features that come from them."""
        interactions = np.ascontiguousarray(self.interactions[:, sources])
        return dataclasses.replace(self, directions=self.directions[sources], interactions=interactions)
