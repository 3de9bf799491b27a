"""The parameters of CART's growth, which single trees and forests share."""

from __future__ import annotations

from typing import Any

from ..builders.workspace import Growth
from .base import Estimator, with_parameters
from .parameters import LARGEST, count_features, count_rows, one_of
from .training import Training

CLASSIFICATION_RULES = {"criterion": one_of("gini", "entropy", "log_loss")}
REGRESSION_RULES = {"criterion": one_of("squared_error")}


@with_parameters
class CartGrowth(Estimator):
    criterion: str = ""
    splitter: str = "best"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: str | float | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    max_bins: int | str | None = "auto"
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None

    def _growth(self, training: Training, **others: Any) -> Growth:
        return Growth(
            criterion=self.criterion,
            splitter=self.splitter,
            max_depth=min(self.max_depth or LARGEST, LARGEST),
            min_samples_split=count_rows(self.min_samples_split, training.n_rows),
            min_samples_leaf=count_rows(self.min_samples_leaf, training.n_rows),
            min_weight_fraction_leaf=self.min_weight_fraction_leaf,
            min_impurity_decrease=self.min_impurity_decrease,
            max_leaf_nodes=self.max_leaf_nodes,
            max_features=count_features(self.max_features, training.schema.n_features),
            **others,
        )
