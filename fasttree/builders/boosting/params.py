"""How boosted trees are grown."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...kernels.jit import Array


class DropStyle(NamedTuple):
    """How DART draws earlier rounds, and how it shares out their weight."""

    is_uniform: bool = False  # Else a round's chance follows its weight.
    drops_one: bool = False  # at least, unless the round skips dropping
    normalize: str = "count"  # The new round counts as one of the dropped; "tree" and "forest" are XGBoost's ways.


LIGHTGBM_DROPS = DropStyle()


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
    cat_l2: float = 0.0
    min_data_per_group: float = 1.0
    path_smooth: float = 0.0
    extra_trees: bool = False
    max_delta_step: float = math.inf
    subsample: float = 1.0
    subsample_freq: int = 1
    sampling_method: str = "uniform"
    top_rate: float = 0.0  # In GOSS `subsample` is this and the other rows' share.
    drop_rate: float = 0.0
    skip_drop: float = 0.0
    max_drop: int = 2**31 - 1
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    base_score: float | None = None
    directions: Any = None  # (columns,): the monotonic constraints
    interactions: Any = None  # (sets, columns) booleans: a path's columns must share a set
    max_per_path: int = 2**31 - 1  # the distinct columns on a path
    has_vector_leaves: bool = False
    zeroes_light_categories: bool = False  # XGBoost orders those below `min_child_weight` as if their value were 0.
    sets_rare_categories_aside: bool = False  # LightGBM does so with those of fewer rows than `cat_smooth`.
    max_cat_threshold: int = 2**30
    drop_style: DropStyle = LIGHTGBM_DROPS
    leaders: Any = None  # see `Encoding`
    rounds_columns: Callable[[float], int] = int  # from a share of the columns to their number

    def count_columns(self, share: float, n_columns: int) -> int:
        return max(1, self.rounds_columns(share * n_columns))

    def for_features(self, sources: Array, leaders: Array) -> BoostingParams:
        """The constraints on the user's columns, passed on to the features that come from them."""
        directions = np.zeros(len(sources)) if self.directions is None else self.directions[sources]
        interactions = np.zeros((0, len(sources)), bool) if self.interactions is None else self.interactions[:, sources]
        return dataclasses.replace(
            self, directions=directions, interactions=np.ascontiguousarray(interactions), leaders=leaders
        )
