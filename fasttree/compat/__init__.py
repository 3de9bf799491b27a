"""XGBoost's, LightGBM's and scikit-learn's boosters by their own names and parameters, on fasttree's booster.

None of those libraries is needed. A parameter that would change the model is honoured, or refused by name.
docs/migration.md lists both kinds.
"""

from .histogram import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from .lightgbm import (
    LGBMClassifier,
    LGBMRanker,
    LGBMRegressor,
    early_stopping,
    log_evaluation,
    record_evaluation,
    reset_parameter,
)
from .xgboost import XGBClassifier, XGBRanker, XGBRegressor

__all__ = [
    "HistGradientBoostingClassifier",
    "HistGradientBoostingRegressor",
    "LGBMClassifier",
    "LGBMRanker",
    "LGBMRegressor",
    "XGBClassifier",
    "XGBRanker",
    "XGBRegressor",
    "early_stopping",
    "log_evaluation",
    "record_evaluation",
    "reset_parameter",
]
