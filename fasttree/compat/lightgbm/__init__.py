"""LightGBM's own estimators, `train` and `cv`, on fasttree's rounds. Every other name is LightGBM's."""

import functools

from ...lazy import need

_original = need("lightgbm", "lightgbm")

from ..hosting import from_original  # noqa: E402
from .datasets import Dataset  # noqa: E402
from .estimators import LGBMClassifier, LGBMModel, LGBMRanker, LGBMRegressor, cv, train  # noqa: E402

__all__ = [*_original.__all__]
__all__ += ["Dataset", "LGBMClassifier", "LGBMModel", "LGBMRanker", "LGBMRegressor", "cv", "train"]
__getattr__ = functools.partial(from_original, _original)
