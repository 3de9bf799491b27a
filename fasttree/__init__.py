"""Decision trees, random forests and gradient boosting as flat NumPy arrays and Numba kernels."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .estimators.base import NotFittedError
    from .estimators.forest import (
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
    )
    from .estimators.loading import load
    from .estimators.tree import DecisionTreeClassifier, DecisionTreeRegressor
    from .model.archive import ModelFileError

# Names load on first use, so that the command line's help does not wait for Numba.
_HOMES = {
    "estimators.base": ["NotFittedError"],
    "estimators.forest": ["ExtraTreesClassifier", "ExtraTreesRegressor", "RandomForestClassifier", "RandomForestRegressor"],
    "estimators.loading": ["load"],
    "estimators.tree": ["DecisionTreeClassifier", "DecisionTreeRegressor"],
    "model.archive": ["ModelFileError"],
}

__all__ = [
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "ModelFileError",
    "NotFittedError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "load",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f".{home}", __name__), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
