"""The cells of a DataFrame of one row. pandas' public ways to them take ten times as long as a prediction."""

from __future__ import annotations

from typing import Any

import numpy as np


class RowReader:
    """It remembers the names and the categories that it saw last, since rows of one table share them.

    If `typed` is given, it reads only rows in which just those columns have a categorical type.
    """

    def __init__(self, names: list[str] | None, typed: frozenset[int] | None = None) -> None:
        self.typed = typed
        self.names = names
        self.known_columns: Any = None
        self.known_labels: dict[int, tuple[Any, list[Any]]] = {}

    def _label(self, j: int, values: Any) -> Any:
        known = self.known_labels.get(j)
        if known is None or known[0] is not values.dtype:
            known = self.known_labels[j] = values.dtype, [*values.categories.tolist(), None]
        return known[1][values.codes[0]]

    def read(self, X: Any) -> list[Any] | None:
        """None if the columns are others than in fit, or if pandas stores them in a way that is not known here."""
        columns, blocks = X.columns, getattr(getattr(X, "_mgr", None), "blocks", None)
        if blocks is None or (columns is not self.known_columns and columns.tolist() != self.names):
            return None
        self.known_columns = columns
        cells: list[Any] = [None] * len(columns)
        typed = set()
        for block in blocks:
            values, places = block.values, block.mgr_locs.as_array.tolist()
            if type(values) is np.ndarray and values.dtype.kind in "fiubO":
                for j, (cell,) in zip(places, values.tolist(), strict=True):
                    cells[j] = cell
            elif values.dtype.name == "category":
                cells[places[0]] = self._label(places[0], values)
                typed.add(places[0])
            elif values.ndim == 1:
                cells[places[0]] = values[0]
            else:
                return None
        return cells if self.typed is None or (typed and typed == self.typed) else None
