"""What `booster_` and `get_booster()` give: our estimator, to a caller who may expect the original's Booster."""

from __future__ import annotations

import functools
import importlib.util
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from ..data.frames import is_instance
from ..estimators.base import fitted_model
from ..lazy import need

_EXPORTS: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by model
_OF_INSTANCES = ("best_iteration", "best_score", "params", "pandas_categorical")


class BoosterProxy:
    _library: str
    _estimator_type: str
    _export: Any

    def predict(self, X: Any, **options: Any) -> Any:
        """A `DMatrix`, or an option that only the original's Booster knows, goes to that."""
        if is_instance(X, "xgboost", "DMatrix") or options.keys() - {"base_margin", "iteration_range"}:
            return self._exported().predict(X, **options)
        if self._estimator_type == "classifier":
            message = "this is a fasttree estimator, whose predict gives classes; predict_proba gives probabilities"
            warnings.warn(message, stacklevel=2)
        return super().predict(X, **options)  # type: ignore[misc]

    def _exported(self) -> Any:
        model = fitted_model(self)
        if model not in _EXPORTS:
            _EXPORTS[model] = self._export()
        return _EXPORTS[model]

    def __getattr__(self, name: str) -> Any:
        """What our estimator lacks and the original's Booster has."""
        may_have = not name.startswith("_") and importlib.util.find_spec(self._library)
        if may_have and (hasattr(importlib.import_module(self._library).Booster, name) or name in _OF_INSTANCES):
            return getattr(self._exported(), name)
        return object.__getattribute__(self, name)


@functools.cache
def _handing_class(kind: type, library: str, export: Callable[[Any], Any]) -> type:
    """Make a proxy class with the name of our class, so that it is saved and pickled as one."""
    return type(
        kind.__name__, (BoosterProxy, kind), {"_library": library, "_export": export, "__module__": kind.__module__}
    )


def as_original(booster: Any, library: str, export: Callable[[Any], Any]) -> Any:
    """View the estimator as the original's Booster. Both share one state."""
    kind: Any = type(booster)
    view: Any = object.__new__(_handing_class(kind, library, export))
    view.__dict__ = vars(booster)
    return view


def from_original(library: str, name: str) -> Any:
    """A module's `__getattr__`."""
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    return getattr(need(library, library), name)
