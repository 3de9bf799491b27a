"""Encoded input: numbers and category codes, with NaN for missing values, handed out a block at a time.

A table never holds a converted copy of the whole input.
"""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..kernels.jit import Array, frozen
from ..kernels.matrix import Matrix
from ..kernels.sparse import CompressedMatrix
from ..lazy import cached_property
from .columns import SparseNumbers
from .sparse import RowChoice, SparseMatrix, as_starts, take_major, transposed

ALL = slice(None)
# Cells converted at a time: large enough to keep threads busy, small enough to go unnoticed in memory.
BLOCK_CELLS = 1 << 19
MOST_BLOCK_CELLS = 1 << 23  # A wide table has larger blocks, so that they have some rows.


@functools.lru_cache(64)
def float_type(*dtypes: Any) -> np.dtype[Any]:
    """float32 if it holds every value of these types, else float64."""
    return np.dtype(np.float32 if all(np.can_cast(dtype, np.float32) for dtype in set(dtypes)) else np.float64)


def as_matrix(block: Array) -> Matrix:
    """A kernel's view of a 2-D array. Any slice of a C- or Fortran-ordered one needs no copy."""
    if block.flags.c_contiguous and block.flags.aligned:
        return Matrix(frozen(block.reshape(-1)), block.shape[1], 1)
    if not block.flags.aligned or any(stride <= 0 or stride % block.itemsize for stride in block.strides):
        return as_matrix(block.copy())
    row_step, column_step = (stride // block.itemsize for stride in block.strides)
    extent = (block.shape[0] - 1) * row_step + (block.shape[1] - 1) * column_step + 1
    cells = np.lib.stride_tricks.as_strided(block, (extent,), (block.itemsize,), writeable=False)
    return Matrix(cells, row_step, column_step)


class Table(ABC):
    shape: tuple[int, int]
    dtype: np.dtype[Any]  # float32 or float64
    is_on_disk = False
    holds_bytes = False  # The user's matrix had bytes, which can be their own bins.

    @abstractmethod
    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        """Part of the table, in `dtype`. It may be a view of the user's array."""

    def column(self, j: int) -> Array:
        return self.cells(ALL, slice(j, j + 1))[:, 0]

    @property
    def n_stored(self) -> int:
        return self.shape[0] * self.shape[1]

    def in_memory(self) -> Table:
        """The table in a form that is quick to read again and again."""
        return MatrixTable(np.ascontiguousarray(self.cells(ALL)))

    def as_sparse(self, fills: Array) -> SparseMatrix:
        step = self.block_rows()
        blocks = (self.cells(slice(first, first + step)) for first in range(0, max(1, self.shape[0]), step))
        return SparseMatrix.stack([SparseMatrix.from_dense(block, fills) for block in blocks])

    def block_rows(self) -> int:
        return max(min(1024, MOST_BLOCK_CELLS // self.shape[1]), BLOCK_CELLS // self.shape[1], 1)

    def blocks(
        self, most_rows: int = 1 << 62, rows: slice = ALL, keeps_bytes: bool = False, n_times: int = 1
    ) -> Iterator[tuple[slice, Matrix]]:
        """Runs of rows as matrices, of at most `n_times` the usual size."""
        step = max(1, min(most_rows, n_times * self.block_rows()))
        first, stop, _ = rows.indices(self.shape[0])
        for start in range(first, stop, step):
            part = slice(start, min(start + step, stop))
            yield part, as_matrix(self.cells(part))

    def take(self, rows: Array) -> Table:
        return ChosenRows(self, rows)


class MatrixTable(Table):
    def __init__(self, matrix: Array) -> None:
        self.matrix = matrix
        self.shape = matrix.shape
        self.dtype = float_type(matrix.dtype)
        self.is_on_disk = isinstance(matrix, np.memmap)
        self.holds_bytes = matrix.dtype == np.uint8

    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        if isinstance(rows, np.ndarray) and columns == ALL and self.matrix.flags.c_contiguous:
            return self.matrix.take(rows, axis=0).astype(self.dtype, copy=False)  # quicker than indexing
        return self.matrix[rows, columns].astype(self.dtype, copy=False)

    def blocks(
        self, most_rows: int = 1 << 62, rows: slice = ALL, keeps_bytes: bool = False, n_times: int = 1
    ) -> Iterator[tuple[slice, Matrix]]:
        is_ready = self.matrix.dtype == self.dtype or (keeps_bytes and self.matrix.dtype == np.uint8)
        if is_ready and rows is ALL and 0 < self.shape[0] <= most_rows and self.matrix.flags.forc:
            return iter([(slice(0, self.shape[0]), as_matrix(self.matrix))])
        return super().blocks(most_rows, rows, n_times=n_times)

    def block_rows(self) -> int:
        return super().block_rows() * (64 if self.matrix.dtype == self.dtype else 1)  # views cost nothing


class SparseTable(Table):
    def __init__(self, matrix: SparseMatrix, holds_bytes: bool = False) -> None:
        self.matrix = matrix
        self.holds_bytes = holds_bytes
        self.shape = matrix.shape
        self.dtype = matrix.dtype

    @cached_property
    def by_column(self) -> CompressedMatrix:
        return transposed(self.matrix.rows, self.shape[1])

    @property
    def n_stored(self) -> int:
        return self.matrix.size

    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        if columns == ALL:
            return np.asarray(self.matrix[rows])
        chosen = np.arange(*columns.indices(self.shape[1]))
        lines = transposed(take_major(self.by_column, chosen), self.shape[0])
        return np.asarray(SparseMatrix(lines, self.matrix.fills[chosen])[rows])

    def in_memory(self) -> Table:
        return self

    def as_sparse(self, fills: Array) -> SparseMatrix:
        if not np.array_equal(fills, self.matrix.fills, equal_nan=True):
            return super().as_sparse(fills)
        return SparseMatrix(
            self.matrix.rows._replace(cells=self.matrix.rows.cells.astype(fills.dtype, copy=False)), fills
        )

    def take(self, rows: Array) -> Table:
        return SparseTable(self.matrix[rows], self.holds_bytes)


def sparse_table(columns: list[Any], n_rows: int) -> SparseTable:
    """Make a table of `SparseNumbers` and of dense arrays, whose zeros are left out."""
    parts = [
        x if isinstance(x, SparseNumbers) else SparseNumbers(n_rows, np.flatnonzero(x), x[x != 0], 0) for x in columns
    ]
    dtype = float_type(*(part.stored.dtype for part in parts))
    by_column = CompressedMatrix(
        starts=as_starts([len(part.rows) for part in parts]),
        indices=np.concatenate([part.rows for part in parts], dtype=np.int32),
        cells=np.concatenate([part.stored for part in parts], dtype=dtype),
    )
    return SparseTable(SparseMatrix(transposed(by_column, n_rows), np.array([part.fill for part in parts], dtype)))


def join_tables(tables: list[Table]) -> Table:
    """Put tables one below the other, in memory."""
    fills = next((table.matrix.fills for table in tables if isinstance(table, SparseTable)), None)
    holds_bytes = all(table.holds_bytes for table in tables if table.shape[0])
    if fills is not None:
        matrix = SparseMatrix.stack([table.as_sparse(fills.astype(np.float64)) for table in tables])
        return SparseTable(matrix, holds_bytes)
    return MatrixTable(np.concatenate([as_bytes(table) if holds_bytes else table.cells(ALL) for table in tables]))


def as_bytes(table: Table) -> Array:
    """The cells of a table that holds bytes."""
    cells = table.matrix if isinstance(table, MatrixTable) else table.cells(ALL)
    return cells.astype(np.uint8, copy=False)


def select_columns(table: Table, columns: Array) -> Table:
    """Some columns, given in ascending order."""
    if isinstance(table, SparseTable):
        return SparseTable(table.matrix.select(columns))
    return DerivedTable(table, [*map(Derived, columns.tolist())])


class ColumnTable(Table):
    """Separate columns. One with a lookup holds positions in it."""

    def __init__(self, columns: list[Array], lookups: list[Array | None]) -> None:
        self.columns = columns
        self.lookups = lookups
        self.shape = (len(columns[0]), len(columns))
        self.dtype = float_type(*((c if k is None else k).dtype for c, k in zip(columns, lookups, strict=True)))

    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        chosen = range(self.shape[1])[columns]
        n_rows = len(range(self.shape[0])[rows]) if isinstance(rows, slice) else len(rows)
        block = np.empty((len(chosen), n_rows), self.dtype)
        for line, j in zip(block, chosen, strict=True):
            values = self.columns[j][rows]
            lookup = self.lookups[j]
            line[:] = values if lookup is None else lookup.take(values)
        return block.T


class ChosenRows(Table):
    def __init__(self, table: Table, rows: Array) -> None:
        self.table = table
        self.rows = rows
        self.shape = (len(rows), table.shape[1])
        self.dtype = table.dtype
        self.is_on_disk = table.is_on_disk

    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        return self.table.cells(self.rows[rows], columns)


class Derived(NamedTuple):
    """A column that follows from the column `source` of another table."""

    source: int
    lookup: Array | None = None  # its value for each category code, and last for a missing value
    cells: Array | None = None  # (rows,): its values outright


def as_codes(column: Array) -> Array:
    """A categorical column as indices; -1 where it is missing."""
    return np.fmax(column, -1).astype(np.intp)


class DerivedTable(Table):
    def __init__(self, table: Table, columns: list[Derived]) -> None:
        self.table = table
        self.columns = columns
        self.shape = (table.shape[0], len(columns))
        self.dtype = table.dtype

    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        block = self.table.cells(rows)
        codes_of = functools.cache(lambda j: as_codes(block[:, j]))
        out = np.empty((len(self.columns[columns]), len(block)), self.dtype)
        for line, (j, lookup, cells) in zip(out, self.columns[columns], strict=True):
            if cells is not None:
                line[:] = cells[rows]
            else:
                line[:] = block[:, j] if lookup is None else lookup.take(codes_of(j))
        return out.T


class Shuffled(Table):
    """A table with some columns in one random order of the rows."""

    def __init__(self, table: Table, chosen: list[int], rng: np.random.Generator) -> None:
        self.table = table
        self.chosen = chosen
        self.rng = rng
        self.shape = table.shape
        self.dtype = table.dtype

    @cached_property
    def shuffled(self) -> Array:
        return self.rng.permutation(np.column_stack([*map(self.table.column, self.chosen)]))

    def cells(self, rows: RowChoice, columns: slice = ALL) -> Array:
        block = np.array(self.table.cells(rows))
        block[:, self.chosen] = self.shuffled[rows]
        return block[:, columns]


def with_sparse_columns(table: Table, parts: list[CompressedMatrix], n_features: int) -> SparseTable:
    """Widen a table to `n_features`. Each part has the rows' cells in some of the new columns, in ascending order."""
    own = table.matrix if isinstance(table, SparseTable) else table.as_sparse(np.zeros(table.shape[1], table.dtype))
    parts = [own.rows, *parts]
    starts = as_starts(sum(np.diff(part.starts) for part in parts))
    indices, cells, firsts = np.empty(starts[-1], np.int32), np.empty(starts[-1], own.dtype), starts[:-1].copy()
    for part in parts:
        places = np.repeat(firsts - part.starts[:-1], np.diff(part.starts)) + np.arange(len(part.indices))
        indices[places], cells[places] = part.indices, part.cells
        firsts += np.diff(part.starts)
    fills = np.pad(own.fills, (0, n_features - len(own.fills)))
    return SparseTable(SparseMatrix(CompressedMatrix(starts, indices, cells), fills))
