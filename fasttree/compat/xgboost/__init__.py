"""XGBoost's names, on fasttree's booster."""

from .estimators import XGBClassifier, XGBRanker, XGBRegressor

__all__ = ["XGBClassifier", "XGBRanker", "XGBRegressor"]
