"""The one function that pickles of fasttree's objects name, so that they outlive any move of a module or class."""

from __future__ import annotations

import importlib
from typing import Any

VERSION = 3
# Where each kind of object lives today. Estimators and `BinnedDataset` are found by their public names.
_HOMES = {"Tree": "model.trees", "Results": "estimators.base"}


def unpickle(kind: str | type, version: int) -> Any:
    """An empty object, which pickle then gives its state. Only pickles need to call this."""
    if version > VERSION:
        raise ValueError(f"this pickle has format {version}, newer than this fasttree's {VERSION}; upgrade fasttree")
    if isinstance(kind, str):
        home = "compat" if kind.startswith(("XGB", "LGBM", "HistGradient")) else _HOMES.get(kind)
        kind = getattr(importlib.import_module(f"fasttree.{home}" if home else "fasttree"), kind)
    return kind.__new__(kind)  # type: ignore[call-overload]


unpickle.__module__ = "fasttree"


def reduction(item: Any, state: dict[str, Any]) -> tuple[Any, ...]:
    """What `__reduce__` returns. `state` may hold only arrays, plain values and the user's own objects."""
    kind = type(item)
    is_own = kind.__module__.partition(".")[0] == "fasttree"
    return unpickle, (kind.__name__ if is_own else kind, VERSION), state
