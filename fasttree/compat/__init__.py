"""XGBoost's, LightGBM's and scikit-learn's boosters by their own names and parameters, on fasttree's rounds.

A parameter that would change the model is honoured, or refused by name. docs/migration.md lists both kinds.
"""

import importlib.util
from typing import Any

from ..lazy import need
from .histogram import HistGradientBoostingClassifier, HistGradientBoostingRegressor

__all__ = ["HistGradientBoostingClassifier", "HistGradientBoostingRegressor"]

_CALLBACKS = ("early_stopping", "log_evaluation", "record_evaluation", "reset_parameter")
_LIBRARIES = {
    **dict.fromkeys(("lightgbm", "LGBMClassifier", "LGBMRanker", "LGBMRegressor", *_CALLBACKS), "lightgbm"),
    **dict.fromkeys(("xgboost", "XGBClassifier", "XGBRanker", "XGBRegressor"), "xgboost"),
}
__all__ += [name for name, library in _LIBRARIES.items() if name != library and importlib.util.find_spec(library)]


def __getattr__(name: str) -> Any:
    """Each original is imported only when one of its names is used."""
    if name not in _LIBRARIES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    need(library := _LIBRARIES[name], library)
    module = importlib.import_module(f"{__name__}.{library}")
    return module if name == library else getattr(module, name)
