"""A 2-D array as kernels see it."""

from __future__ import annotations

from typing import Any, NamedTuple

from .jit import Array, inline, int64


class Matrix(NamedTuple):
    """Either memory order, and any slice of one, as a single type, so that kernels compile once."""

    cells: Array  # flat
    row_step: int
    column_step: int

    @inline
    def at(self, row: int, column: int) -> Any:
        return self.cells[int64(row) * self.row_step + int64(column) * self.column_step]
