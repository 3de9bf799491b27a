"""Labels and parameters as JSON, so that a model file needs no pickle.

None, booleans, ints, text and lists stand for themselves; anything else is an object with one key, its type.
"""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import importlib
import json
import math
import pathlib
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.jit import Array
from .archive import ModelFileError

_ARRAY_KINDS = "biufUSMmO"
MAX_LABEL_BYTES = 1 << 28  # of an array that is spelled out in JSON
# Types that are stored as their own spelling.
_SPELLED: dict[str, Any] = {
    "decimal": decimal.Decimal,
    "fraction": fractions.Fraction,
    "uuid": uuid.UUID,
    "path": pathlib.Path,
}


def to_plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in _ARRAY_KINDS:
        items = value.view(np.int64) if value.dtype.kind in "Mm" else value
        return {"array": [value.dtype.str, to_plain(items.tolist())]}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": to_plain(np.array([value]))}
    if isinstance(value, np.generic | np.ndarray):
        value = float(value) if isinstance(value, np.floating) else value.tolist()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, enum.Enum):
        return {"enum": [type(value).__module__, type(value).__qualname__, value.name]}
    if type(value).__module__.startswith("pandas") and (plain := _from_pandas(value)):
        return plain
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [[to_plain(key), to_plain(item)] for key, item in value.items()]}
    for kind in (tuple, set, frozenset):
        if isinstance(value, kind):
            return {kind.__name__: to_plain(list(value))}
    for moment in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(value, moment):
            return {moment.__name__: value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    for name, spelled in _SPELLED.items():
        if isinstance(value, spelled):
            return {name: str(value)}
    raise TypeError(f"a model file cannot hold {value!r} of type {type(value).__name__}")


def _from_pandas(value: Any) -> dict[str, Any] | None:
    """Those of pandas' scalars that no type of the standard library equals."""
    name = type(value).__name__
    if name == "Interval":
        return {"interval": to_plain([value.left, value.right, value.closed])}
    if name == "Period":
        return {"period": [value.ordinal, value.freqstr]}
    if name == "Timestamp" and value.nanosecond:
        return {"timestamp": value.isoformat()}
    if name == "Timedelta" and value.nanoseconds:
        return {"nanoseconds": value.value}
    return None


def check_storable(values: Any, owner: str) -> None:
    """Refuse labels, in a list or an array, that would not come back from a model file as they are."""
    if isinstance(values, list) and {*map(type, values)} <= {str, bool, float}:
        n_bytes = sum(len(json.dumps(values[first : first + 4096])) for first in range(0, len(values), 4096))
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biu":
        return
    else:
        try:
            text = json.dumps(to_plain(values))
            if list(from_plain(json.loads(text))) != list(values):
                raise ValueError("a model file would change some of them")
        except (TypeError, ValueError, LookupError) as error:
            raise ValueError(f"{owner} could not be saved: {error}; use text, numbers or dates") from None
        n_bytes = len(text)
    if n_bytes > MAX_LABEL_BYTES:
        raise ValueError(f"{owner} take {n_bytes:,} bytes, and a model file holds {MAX_LABEL_BYTES:,}")


def _array(content: Any) -> Array:
    dtype = np.dtype(str(content[0]))
    items = from_plain(content[1])
    if dtype.kind not in _ARRAY_KINDS or dtype.itemsize * len(items) > MAX_LABEL_BYTES:
        raise ValueError(f"an array of {len(items)} × {dtype} is not allowed")
    return np.array(items, np.int64).view(dtype) if dtype.kind in "Mm" else np.fromiter(items, dtype, len(items))


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _enum_member(content: Any) -> Any:
    """Only among the classes that the program has defined, since importing a module would run its code."""
    module, name, member = content
    pending = [enum.Enum]
    while pending:
        kind = pending.pop()
        if (kind.__module__, kind.__qualname__) == (module, name):
            return kind[member]
        pending += type.__subclasses__(kind)
    raise ModelFileError(f"its labels are members of {module}.{name}; import that first")


_READERS: dict[str, Callable[[Any], Any]] = {
    "array": _array,
    "float": float,
    "dict": lambda content: dict(from_plain(content)),
    "tuple": lambda content: tuple(from_plain(content)),
    "set": lambda content: set(from_plain(content)),
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda content: datetime.timedelta(*content),
    "bytes": bytes.fromhex,
    "frozenset": lambda content: frozenset(from_plain(content)),
    "scalar": lambda content: from_plain(content)[0],
    "enum": _enum_member,
    "interval": lambda content: _pandas().Interval(*from_plain(content)),
    "period": lambda content: _pandas().Period(ordinal=content[0], freq=content[1]),
    "timestamp": lambda content: _pandas().Timestamp(content),
    "nanoseconds": lambda content: _pandas().Timedelta(content),
    **_SPELLED,
}


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _READERS[kind](content)
    return value
