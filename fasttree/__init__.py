"""Decision trees, random forests and gradient boosting as flat NumPy arrays and Numba kernels."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from .host import register_with_threadpoolctl
from .lazy import DRAWERS, without_garbage_collection
from .pickling import unpickle

__version__ = "0.2.0"

register_with_threadpoolctl()
DRAWERS["svg"] = lambda tree: importlib.import_module(".export.text", __name__).draw_svg(tree)

if TYPE_CHECKING:
    from . import compat, criteria, dask, embed, mpi
    from .data.archive import ModelFileError
    from .data.dataset import BinnedDataset
    from .estimators.base import NotFittedError
    from .estimators.boosting.auto_boost import AutoBoostClassifier, AutoBoostRegressor
    from .estimators.boosting.cross_validation import cv
    from .estimators.boosting.gradient_boosting import (
        GradientBoostingClassifier,
        GradientBoostingRanker,
        GradientBoostingRegressor,
        GradientBoostingSurvival,
    )
    from .estimators.forests import (
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
        RandomSurvivalForest,
        merge,
    )
    from .estimators.isolation import IsolationForest
    from .estimators.loading import load
    from .estimators.selection import select_features
    from .estimators.trees import C45Classifier, DecisionTreeClassifier, DecisionTreeRegressor, ID3Classifier
    from .export.lightgbm import to_lightgbm
    from .export.onnx import to_onnx
    from .export.plots import plot_importances, plot_loss, plot_pruning, plot_tree
    from .export.rules import export_rules
    from .export.splits import explain_split
    from .export.sql import to_sql
    from .export.text import export_graphviz, export_text
    from .export.treelite import to_treelite
    from .export.xgboost import to_xgboost
    from .importers.models import from_model

# Names load on first use, so that the command line's help does not wait for Numba.
_MODULES = ("compat", "criteria", "dask", "embed", "mpi")
_HOMES = {
    "data.archive": ["ModelFileError"],
    "data.dataset": ["BinnedDataset"],
    "estimators.base": ["NotFittedError"],
    "estimators.boosting.auto_boost": ["AutoBoostClassifier", "AutoBoostRegressor"],
    "estimators.boosting.cross_validation": ["cv"],
    "estimators.boosting.gradient_boosting": [
        "GradientBoostingClassifier",
        "GradientBoostingRanker",
        "GradientBoostingRegressor",
        "GradientBoostingSurvival",
    ],
    "estimators.forests": [
        "ExtraTreesClassifier",
        "ExtraTreesRegressor",
        "RandomForestClassifier",
        "RandomForestRegressor",
        "RandomSurvivalForest",
        "merge",
    ],
    "estimators.isolation": ["IsolationForest"],
    "estimators.loading": ["load"],
    "estimators.selection": ["select_features"],
    "estimators.trees": ["C45Classifier", "DecisionTreeClassifier", "DecisionTreeRegressor", "ID3Classifier"],
    "export.lightgbm": ["to_lightgbm"],
    "export.onnx": ["to_onnx"],
    "export.plots": ["plot_importances", "plot_loss", "plot_pruning", "plot_tree"],
    "export.rules": ["export_rules"],
    "export.splits": ["explain_split"],
    "export.sql": ["to_sql"],
    "export.text": ["export_graphviz", "export_text"],
    "export.treelite": ["to_treelite"],
    "export.xgboost": ["to_xgboost"],
    "importers.models": ["from_model"],
}

__all__ = [
    "AutoBoostClassifier",
    "AutoBoostRegressor",
    "BinnedDataset",
    "C45Classifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "ID3Classifier",
    "IsolationForest",
    "ModelFileError",
    "NotFittedError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "RandomSurvivalForest",
    "compat",
    "criteria",
    "cv",
    "dask",
    "embed",
    "explain_split",
    "export_graphviz",
    "export_rules",
    "export_text",
    "from_model",
    "load",
    "merge",
    "mpi",
    "plot_importances",
    "plot_loss",
    "plot_pruning",
    "plot_tree",
    "select_features",
    "to_lightgbm",
    "to_onnx",
    "to_sql",
    "to_treelite",
    "to_xgboost",
    "unpickle",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(without_garbage_collection(importlib.import_module)(f".{home}", __name__), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
