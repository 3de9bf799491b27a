"""XGBoost's own estimators, `train` and `cv`, on fasttree's rounds. Every other name is XGBoost's."""

import functools

from ...lazy import need

_original = need("xgboost", "xgboost")

from ..hosting import from_original  # noqa: E402
from .estimators import XGBClassifier, XGBModel, XGBRanker, XGBRegressor, cv, train  # noqa: E402

__all__ = [name for name in _original.__all__ if hasattr(_original, name)]
__all__ += ["XGBClassifier", "XGBModel", "XGBRanker", "XGBRegressor", "cv", "train"]
__getattr__ = functools.partial(from_original, _original)
