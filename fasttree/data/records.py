"""Records: a dict or a list of dicts in place of a table, as a server gets them."""

from __future__ import annotations

import datetime
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .frames import Frame, from_named_columns, is_instance, is_sparse, read_frame, spell_key
from .schema import Schema

ISO_READERS: dict[str, Any] = {"date": datetime.datetime.fromisoformat, "time": datetime.time.fromisoformat}


def are_records(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, Mapping) and not is_sparse(first)  # SciPy's DOK format is a dict.


def _cells_of(record: Any, names: Sequence[str], number: int) -> list[Any]:
    """A key may also be a number, or have the spaces that LightGBM replaces."""
    if not isinstance(record, Mapping):
        raise ValueError(f"record {number} is a {type(record).__name__}, but the first is a dict")
    if not all(name in record for name in names):
        record = {spell_key(key).replace(" ", "_"): cell for key, cell in record.items()} | dict(record)
        if absent := [name for name in names if name not in record]:
            raise ValueError(f"record {number} lacks the key(s) {absent[:10]}; write a missing value as None")
    return [record[name] for name in names]


def _as_column(cells: Sequence[Any], name: str, kind: str) -> Any:
    """JSON has no dates, so they may be ISO text."""
    if kind in ISO_READERS:
        try:
            cells = [ISO_READERS[kind](cell) if isinstance(cell, str) else cell for cell in cells]
        except ValueError as error:
            raise ValueError(f"column {name!r} held {kind}s in fit: {error}") from None
    return np.fromiter(cells, object, len(cells))


def frame_for(schema: Schema, X: Any, lists_unused: bool = True) -> Frame:
    """Read any input of a fitted model. A record's other keys are ignored, and a dict may hold whole columns."""
    if schema.names and is_instance(X, "pandas", "Series") and schema.names[0] in X.index:
        X = X.to_dict()
    if not are_records(X):
        return read_frame(X, schema.names or (), lists_unused)
    if not (names := schema.names or schema.keys):
        raise ValueError("a dict needs a model that was fitted on named columns; pass a list of rows")
    rows = [_cells_of(record, names, k) for k, record in enumerate([X] if isinstance(X, Mapping) else X)]
    columns: list[Any] = [*zip(*rows, strict=True)]
    if isinstance(X, Mapping) and all(
        isinstance(cell, list) or (np.ndim(cell) and hasattr(cell, "dtype")) for cell in rows[0]
    ):
        columns = rows[0]
        if len({*map(len, columns)}) > 1:
            raise ValueError("the columns of X differ in length")
    named = [
        (name, cells if hasattr(cells, "dtype") else _as_column(cells, name, kind))
        for name, cells, kind in zip(names, columns, schema.kinds, strict=False)
    ]
    return from_named_columns(columns[0], named)
