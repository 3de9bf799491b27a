"""XGBoost's estimators, `train` and `cv` on fasttree's booster. Every other name is XGBoost's own."""

import functools

from ..handing import from_original
from .estimators import XGBClassifier, XGBRanker, XGBRegressor
from .functions import cv, train

__all__ = ["XGBClassifier", "XGBRanker", "XGBRegressor", "cv", "train"]

__getattr__ = functools.partial(from_original, "xgboost")
