"""Reading Arrow arrays of every layout into columns. pyarrow is used only once the caller has loaded it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .columns import (
    Column,
    Labels,
    Numbers,
    factorize,
    from_array,
    from_integers,
    merge_equal_labels,
    settle,
    without_missing_labels,
)


def decoded(array: Any) -> Any:
    """The same values in a layout that Arrow's own functions all take: no dictionary, runs, views or half floats."""
    arrow = sys.modules["pyarrow"]
    kind = array.type
    if not isinstance(array, arrow.ChunkedArray):
        array = arrow.chunked_array([array])
    if arrow.types.is_dictionary(kind):
        chunks = [part for chunk in array.chunks for part in decoded(chunk.dictionary).take(chunk.indices).chunks]
    elif arrow.types.is_run_end_encoded(kind):
        chunks = [part for chunk in array.chunks for part in _expand_runs(chunk).chunks]
    elif arrow.types.is_float16(kind):
        return arrow.chunked_array([arrow.array(array.to_numpy().astype(np.float32), from_pandas=True)])
    elif str(kind) in ("string_view", "binary_view"):
        return array.cast(arrow.large_string() if str(kind) == "string_view" else arrow.large_binary())
    else:
        return array
    return arrow.chunked_array(chunks or [arrow.nulls(0)])


def _expand_runs(chunk: Any) -> Any:
    rows = np.arange(chunk.offset, chunk.offset + len(chunk))
    return decoded(chunk.values).take(np.searchsorted(chunk.run_ends.to_numpy(), rows, side="right"))


def _from_dictionaries(chunks: list[Any], is_declared: bool) -> Labels:
    """Each chunk has its own dictionary, which may hold nulls and repeat a label."""
    arrow = sys.modules["pyarrow"]
    labels: list[Any] = []
    codes = [np.empty(0, np.int32)]
    dictionary = None
    offset = 0
    for chunk in chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            offset = len(labels)
            labels += decoded(dictionary).to_pylist()
        codes.append(chunk.indices.cast(arrow.int32()).fill_null(-1 - offset).to_numpy() + offset)
    return without_missing_labels(merge_equal_labels(Labels(np.concatenate(codes), labels, is_declared)))


def decimals_as_floats(array: Any) -> Any:
    """Through text, since Arrow's direct cast can miss the nearest float."""
    arrow = sys.modules["pyarrow"]
    return array.cast(arrow.string()).cast(arrow.float64())


def from_arrow(array: Any, name: str) -> Column:
    arrow = sys.modules["pyarrow"]
    types = arrow.types
    is_declared = types.is_dictionary(array.type) and not types.is_nested(array.type.value_type)
    if is_declared:
        column = _from_dictionaries(getattr(array, "chunks", [array]), is_declared=True)
        return column._replace(is_ordered=array.type.ordered)
    array = decoded(array)
    kind = array.type
    if kind in (arrow.string(), arrow.large_string()):
        return _from_dictionaries(array.cast(arrow.large_string()).dictionary_encode().chunks, is_declared=False)
    if types.is_integer(kind) and array.null_count:
        return from_integers(array.fill_null(0).to_numpy(), array.is_null().to_numpy(), name)
    if types.is_decimal(kind) and kind.precision <= 15:  # float64 tells all such decimals apart.
        return Numbers(decimals_as_floats(array).to_numpy())
    if types.is_nested(kind) and not types.is_union(kind):
        raise ValueError(f"{name} has the nested type {kind}; give each of its parts a column")
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or _counts_time(kind):
        return from_array(array.to_numpy(), name)
    return settle(factorize(np.fromiter(array.to_pylist(), object, len(array)), name))


def _counts_time(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    return types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)
