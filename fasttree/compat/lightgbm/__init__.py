"""LightGBM's names, on fasttree's booster."""

from .callbacks import early_stopping, log_evaluation, record_evaluation, reset_parameter
from .estimators import LGBMClassifier, LGBMRanker, LGBMRegressor

__all__ = [
    "LGBMClassifier",
    "LGBMRanker",
    "LGBMRegressor",
    "early_stopping",
    "log_evaluation",
    "record_evaluation",
    "reset_parameter",
]
