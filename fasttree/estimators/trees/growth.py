"""The parameters of CART's growth, which single trees and forests share."""

from __future__ import annotations

from typing import Any

from ...builders.tree.params import CartParams
from ..base import Estimator, with_parameters
from ..parameters import one_of

CLASSIFICATION_RULES = {"criterion": one_of("gini", "entropy", "log_loss")}
REGRESSION_RULES = {"criterion": one_of("squared_error", "friedman_mse", "absolute_error", "poisson")}


@with_parameters
class CartGrowth(Estimator, CartParams):
    _takes_outputs = True

    max_bins: int | str | None = "auto"
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None
