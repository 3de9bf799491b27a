"""Running an original's own Python on our Booster, and what its estimators then need."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from ..data.columns import is_missing
from ..estimators.base import fitted_model
from ..pickling import reduction


def rebound(function: Any, **names: Any) -> Any:
    """The same code, in which some global names mean our objects. The original's module stays as it is."""
    plain = inspect.unwrap(function)
    for name in names.keys() - set(plain.__code__.co_names):
        library = sys.modules[plain.__module__.partition(".")[0]]
        raise ImportError(
            f"fasttree.compat does not know {library.__name__} {library.__version__}, whose {plain.__qualname__} no "
            f"longer uses {name}; install a version that fasttree's {library.__name__!r} extra allows"
        )
    twin = types.FunctionType(plain.__code__, plain.__globals__ | names, None, plain.__defaults__, plain.__closure__)
    twin.__kwdefaults__ = plain.__kwdefaults__
    return functools.update_wrapper(twin, function)


def from_original(library: types.ModuleType, name: str) -> Any:
    """A module's `__getattr__`."""
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    return getattr(library, name)


def refuse(name: str, value: Any, remark: str = "") -> NoReturn:
    raise ValueError(f"fasttree.compat cannot honour {name}={value!r}{'; ' * bool(remark)}{remark}")


def all_or_nothing(fit: Callable[..., Any]) -> Any:
    """The originals change an estimator before they train. Undo that if the fit fails."""

    @functools.wraps(fit)
    def guarded(self: Any, *arguments: Any, **keywords: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *arguments, **keywords)
        except BaseException:
            self.__dict__ = before
            raise

    return guarded


def with_shortcut(method: Callable[..., Any]) -> Any:
    """A prediction without options skips the original's handling of parameters, which takes far longer than a row."""

    @functools.wraps(method)
    def predict(self: Hosted, X: Any, *arguments: Any, **keywords: Any) -> Any:
        if not (arguments or keywords) and (estimator := self._serving()) is not None:
            try:
                return getattr(estimator, method.__name__)(X)
            except (ValueError, TypeError):
                pass  # The original takes such a table, or says why not.
        return method(self, X, *arguments, **keywords)

    return predict


class Hosted:
    """What our subclasses of both libraries' estimators share. Their `_Booster` may hold a fasttree estimator."""

    _Booster: Any
    n_jobs: Any

    def _as_fasttree(self) -> Any:
        """Our estimator with these classes, and the rounds that predict. None if only the original has the trees."""
        raise NotImplementedError

    def _serving(self) -> Any:
        """That estimator, if its methods predict as this one's do. The Booster keeps it until it changes."""
        booster: Any = self.__dict__.get("_Booster")
        if getattr(booster, "_model", None) is None or not is_missing(self.__dict__.get("missing")):
            return None
        key = booster._model, booster._best, self.n_jobs
        if booster._served[0] != key:
            estimator = self._as_fasttree().set_params(**{"n_jobs": self.n_jobs} if self.n_jobs else {})
            classes = fitted_model(estimator).classes
            is_alike = isinstance(classes, np.ndarray) if hasattr(self, "classes_") else classes is None
            booster._served = key, estimator if is_alike else None
        return booster._served[1]

    def _restore(self, parts: Any) -> None:
        """Make the Booster from what its `_parts` gave."""
        raise NotImplementedError

    def _upgrade(self, state: dict[str, Any]) -> None:
        """Take the state of a pickle up to format 3, whose class did not derive from the original."""
        raise NotImplementedError

    @property
    def _held(self) -> Any:
        return getattr(vars(self).get("_Booster"), "_held", None)

    def __getstate__(self) -> dict[str, Any]:
        """For serialisers other than pickle, which know only the original's Booster."""
        return vars(self) | {"_parts": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_parts" not in state:
            return self._upgrade(state)
        vars(self).update(state)
        if parts := vars(self).pop("_parts"):
            self._restore(parts)

    def __reduce__(self) -> Any:
        """A pickle holds our model, so that it opens without a conversion and predicts as fast."""
        parts = {"_Booster": None, "_parts": self._Booster._parts()} if self._held else {}
        return reduction(self, self.__getstate__() | parts)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def _become(self, estimator: Any) -> None:
        """Turn into the fasttree estimator of an old pickle, which the original could not express."""
        self.__class__, self.__dict__ = type(estimator), vars(copy.copy(estimator))
