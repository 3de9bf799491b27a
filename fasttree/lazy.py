"""What is computed or imported only on first use: attributes, optional packages, and a notebook's drawing."""

from __future__ import annotations

import gc
import importlib
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """A cached property without the lock of `functools`, which in Python 3.11 can hang a forked child."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))


def without_garbage_collection(function: Callable[..., Any]) -> Callable[..., Any]:
    """Importing and compiling make millions of objects that all stay alive, so collecting meanwhile only costs time."""

    def run(*arguments: Any) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return function(*arguments)
        finally:
            if was_enabled:
                gc.enable()

    return run


def need(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        raise ModuleNotFoundError(f"this needs {package}; install it, or fasttree's {extra!r} extra") from error


# A notebook asks an estimator for its picture, which a higher layer draws. The package's root puts that here.


DRAWERS: dict[str, Callable[[Any], str]] = {}  # by format
