"""Pickles, and what opens those of earlier releases.

Later pickles name only `unpickle`, so they outlive any move of a module or class. Those of the first release name each
class by its module of that time. Old model files need no code, since each format has only added optional fields.
"""

from __future__ import annotations

import copy
import importlib.util
import sys
from typing import Any

VERSION = 4
# Where each kind of object lives today. Estimators and `BinnedDataset` are found by their public names.
_HOMES = {"Tree": "model.trees", "Results": "estimators.base"}
_ORIGINALS = {"XGB": "xgboost", "LGBM": "lightgbm"}
# The first release's modules that are gone, and the names that have left its other modules, with where they are now.
_OLD_MODULES = ("fasttree.estimators.classic", "fasttree.estimators.forest", "fasttree.estimators.tree")
_OLD_NAMES = {
    "fasttree.data.binning.Codes": "fasttree.data.binning.Binned",
    "fasttree.estimators.base._not_fitted": "fasttree.estimators.base.not_fitted",
    "fasttree.estimators.boosting.GradientBoostingClassifier": "fasttree.GradientBoostingClassifier",
    "fasttree.estimators.boosting.GradientBoostingRegressor": "fasttree.GradientBoostingRegressor",
}


class HeldEstimator:
    """Up to format 3, an estimator of `compat` needed no original. Without one, it becomes the booster that it held."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        missing = state.get("missing")
        if "_booster" not in state or (missing is not None and missing == missing):
            raise ModuleNotFoundError("this pickle holds an estimator of compat, which needs LightGBM or XGBoost")
        booster = copy.copy(state["_booster"])
        if state.get("_best"):
            booster._fitted = booster._fitted.with_rounds(0, state["_best"][0] + 1)
        self.__class__, self.__dict__ = type(booster), vars(booster)


def unpickle(kind: str | type, version: int) -> Any:
    """An empty object, which pickle then gives its state. Only pickles need to call this."""
    if version > VERSION:
        raise ValueError(f"this pickle has format {version}, newer than this fasttree's {VERSION}; upgrade fasttree")
    if isinstance(kind, str):
        original = next((x for start, x in _ORIGINALS.items() if kind.startswith(start)), None)
        if original and version < 4 and not importlib.util.find_spec(original):
            return HeldEstimator()
        home = "compat" if original or kind.startswith("HistGradient") else _HOMES.get(kind)
        kind = getattr(importlib.import_module(f"fasttree.{home}" if home else "fasttree"), kind)
    return kind.__new__(kind)  # type: ignore[call-overload]


unpickle.__module__ = "fasttree"


def reduction(item: Any, state: dict[str, Any]) -> tuple[Any, ...]:
    """What `__reduce__` returns. `state` may hold only arrays, plain values and the user's own objects."""
    kind = type(item)
    is_own = kind.__module__.partition(".")[0] == "fasttree"
    return unpickle, (kind.__name__ if is_own else kind, VERSION), state


def serve_old_modules() -> None:
    """Let the package's root stand in for the modules of estimators that the first release had."""
    sys.modules.update(dict.fromkeys(_OLD_MODULES, sys.modules["fasttree"]))


def serve_old_names(module: str) -> None:
    """Let a module answer to the names that it had in the first release."""

    def find(name: str) -> Any:
        if f"{module}.{name}" not in _OLD_NAMES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        home, _, present = _OLD_NAMES[f"{module}.{name}"].rpartition(".")
        return getattr(importlib.import_module(home), present)

    vars(sys.modules[module])["__getattr__"] = find


def upgraded_dataset(state: dict[str, Any], feature_type: Any) -> dict[str, Any]:
    """The state of a `BinnedDataset` in today's form. In the first release, a feature's fields had other names."""
    if "_codes" not in state:
        return state
    fields = vars(state["_codes"])
    return fields | {"features": fields["features"].view(feature_type), "schema": state["_schema"].state()}


def upgraded_condition(state: dict[str, Any]) -> dict[str, Any]:
    """The state of a rule's `Condition` in today's form. In the first release, one field had another name."""
    return {name.replace("_names_gaps", "_names_missing"): x for name, x in state.items()}
