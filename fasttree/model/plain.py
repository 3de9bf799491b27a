"""Labels and parameters as JSON, so that a model file needs no pickle.

None, booleans, ints, text and lists stand for themselves; anything else is an object with one key, its type.
"""

from __future__ import annotations

import datetime
import decimal
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.compiler import Array

_ARRAY_KINDS = "biufUSMmO"
MAX_LABEL_BYTES = 1 << 28  # of an array that is spelled out in JSON


def to_plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in _ARRAY_KINDS:
        items = value.view(np.int64) if value.dtype.kind in "Mm" else value
        return {"array": [value.dtype.str, to_plain(items.tolist())]}
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [[to_plain(key), to_plain(item)] for key, item in value.items()]}
    for kind in (tuple, set):
        if isinstance(value, kind):
            return {kind.__name__: to_plain(list(value))}
    for moment in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(value, moment):
            return {moment.__name__: value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, decimal.Decimal):
        return {"decimal": str(value)}
    if type(value).__module__.startswith("pandas") and hasattr(value, "closed"):
        return {"interval": to_plain([value.left, value.right, value.closed])}
    raise TypeError(
        f"a model file cannot hold {value!r} of type {type(value).__name__}; "
        "use text, numbers or dates as labels, or pickle the estimator"
    )


def _array(content: Any) -> Array:
    dtype, items = np.dtype(str(content[0])), from_plain(content[1])
    if dtype.kind not in _ARRAY_KINDS or dtype.itemsize * len(items) > MAX_LABEL_BYTES:
        raise ValueError(f"an array of {len(items)} × {dtype} is not allowed")
    return np.array(items, np.int64).view(dtype) if dtype.kind in "Mm" else np.fromiter(items, dtype, len(items))


def _interval(content: Any) -> Any:
    import pandas

    return pandas.Interval(*from_plain(content))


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
    "decimal": decimal.Decimal,
    "interval": _interval,
}


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _READERS[kind](content)
    return value
