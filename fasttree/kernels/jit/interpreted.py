"""Running kernels as plain Python, for debuggers. Arrays behave as they do in compiled code, but check each index."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def uint64(x: Any) -> int:
    return int(x) % 2**64 if x == x else 0


def int64(x: Any) -> int:
    return (uint64(x) + 2**63) % 2**64 - 2**63


def _read(item: Any) -> Any:
    """Compiled arithmetic widens small integers and floats, and NumPy's scalars would not."""
    if isinstance(item, np.void):
        return RecordView(item)
    if isinstance(item, np.floating):
        return np.float64(item)
    return item.item() if isinstance(item, np.integer | np.bool_) else item


def _for_storing(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, RecordView):
        return vars(value)["item"]
    if dtype.kind in "iu" and not isinstance(value, np.ndarray):
        return np.uint64(uint64(value)).astype(dtype)
    return value


class RecordView:
    def __init__(self, item: np.void) -> None:
        vars(self)["item"] = item

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self)["item"].dtype.names:
            raise AttributeError(name)
        return _read(vars(self)["item"][name])

    def __setattr__(self, name: str, value: Any) -> None:
        item = vars(self)["item"]
        item[name] = _for_storing(value, item.dtype[name])

    def __repr__(self) -> str:
        item = vars(self)["item"]
        return repr(dict(zip(item.dtype.names, item.tolist(), strict=True)))


def _checked(index: Any) -> Any:
    if type(index) is tuple:
        return tuple(map(_checked, index))
    if type(index) is slice:
        if (index.start or 0) < 0 or (index.stop or 0) < 0:
            raise IndexError(f"a kernel took the slice {index}")
    elif isinstance(index, int | np.integer | np.bool_):
        if index < 0:
            raise IndexError(f"a kernel used the index {index}")
        return int(index)
    return index


class KernelArray(np.ndarray[Any, Any]):
    def __getitem__(self, index: Any) -> Any:
        return _read(super().__getitem__(_checked(index)))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(_checked(index), value if type(index) is str else _for_storing(value, self.dtype))

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))


def as_in_kernels(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.view(KernelArray)
    if isinstance(value, tuple):
        members = map(as_in_kernels, value)
        return type(value)(*members) if hasattr(value, "_fields") else tuple(members)
    return np.float64(value) if isinstance(value, float) else _read(value)


def kernel(function: Callable[..., Any]) -> Any:
    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(as_in_kernels, arguments), **keywords)

    return run
