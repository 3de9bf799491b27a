"""LightGBM's estimators, `train` and `cv` on fasttree's booster. Every other name is LightGBM's own."""

import functools

from ..handing import from_original
from .callbacks import early_stopping, log_evaluation, record_evaluation, reset_parameter
from .estimators import LGBMClassifier, LGBMRanker, LGBMRegressor
from .functions import cv, train

__all__ = [
    "LGBMClassifier",
    "LGBMRanker",
    "LGBMRegressor",
    "cv",
    "early_stopping",
    "log_evaluation",
    "record_evaluation",
    "reset_parameter",
    "train",
]

__getattr__ = functools.partial(from_original, "lightgbm")
