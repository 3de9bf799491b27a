"""Columns of text as their distinct spellings. Many columns share one list, so cost follows the cells."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..kernels.jit import Array
from ..lazy import cached_property
from .source import arrow, compute, stack

BLOCK_CELLS = (
    1 << 18
)  # that share a list: more spread the cost of compiling a pattern, fewer keep its hash table cached


class Spellings:
    """The distinct texts of some columns. `places` is (columns, rows): each cell's text, or -1 if it is missing."""

    def __init__(self, columns: list[Any], missing: list[str]) -> None:
        if len({column.type for column in columns}) > 1:
            columns = [column.cast(arrow.large_string()) for column in columns]
        encoded = stack(columns).cast(arrow.large_string()).combine_chunks().dictionary_encode()
        is_missing = compute.is_in(encoded.dictionary, arrow.array(missing, arrow.large_string()))
        is_known = ~is_missing.to_numpy(zero_copy_only=False)
        renumbered = np.append(np.where(is_known, is_known.cumsum() - 1, -1), -1).astype(np.int32)
        self.texts = encoded.dictionary.filter(is_known)
        self.places = renumbered[encoded.indices.fill_null(-1).to_numpy()].reshape(len(columns), -1)
        self._derived: dict[Any, Any] = {}

    def derive(self, key: Any, make: Callable[[Any], Any]) -> Any:
        """What `make` finds for the texts, worked out once for all the columns."""
        if key not in self._derived:
            self._derived[key] = make(self.texts)
        return self._derived[key]


def matches(texts: Any, pattern: str) -> Array:
    return compute.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


class TextColumn:
    def __init__(self, name: str, spellings: Spellings, j: int, first_row: int) -> None:
        self.name = name
        self.spellings = spellings
        self.places = spellings.places[j]
        self.first_row = first_row

    @cached_property
    def _tally(self) -> tuple[Array, Array]:
        return np.unique(self.places[self.places >= 0], return_counts=True)

    @property
    def distinct(self) -> Array:
        """The places of this column's own spellings. The methods below answer for each of them."""
        return self._tally[0]

    @property
    def counts(self) -> Array:
        return self._tally[1]

    def texts(self) -> Any:
        return self.spellings.texts.take(self.distinct)

    def matches(self, pattern: str) -> Array:
        return self.spellings.derive(pattern, lambda texts: matches(texts, pattern))[self.distinct]

    def is_mostly(self, is_like: Array) -> bool:
        return bool(is_like.mean() > 0.5 or self.counts[is_like].sum() > 0.9 * self.counts.sum())

    def first(self, is_chosen: Array) -> tuple[int, str]:
        """The first row that has one of the chosen spellings, counted from 1, and its text."""
        row = int(np.isin(self.places, self.distinct[is_chosen]).argmax())
        return self.first_row + row + 1, self.spellings.texts[int(self.places[row])].as_py()

    def spread(self, values: Any, is_shared: bool = True) -> Any:
        """The column, given a value for each shared spelling, or else for each of its own."""
        places = self.places if is_shared else np.searchsorted(self.distinct, self.places)
        return values.take(arrow.array(places, mask=self.places < 0))


def spell_out(columns: dict[str, Any], missing: list[str], first_row: int) -> dict[str, TextColumn]:
    names = list(columns)
    found: dict[str, TextColumn] = {}
    width = max(1, BLOCK_CELLS // len(columns[names[0]])) if names else 1
    for start in range(0, len(names), width):
        block = names[start : start + width]
        spellings = Spellings([columns[name] for name in block], missing)
        found |= {name: TextColumn(name, spellings, j, first_row) for j, name in enumerate(block)}
    return found
