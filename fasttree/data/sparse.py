"""A matrix that stores only the cells that differ from their column's fill. It holds numbers, or bins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ..host import check_memory
from ..kernels.jit import Array, frozen
from ..kernels.sparse import CompressedMatrix, count_indices, transpose_lines

RowChoice: TypeAlias = slice | Array
MAX_COLUMNS = 2**31 - 1
LOOKUP_BLOCK = 1 << 16


def as_starts(lengths: Any) -> Array:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def look_up(table: Array, indices: Array) -> Array:
    """`table[indices]`, without NumPy's int64 copy of all the indices."""
    found = np.empty(len(indices), table.dtype)
    for first in range(0, len(indices), LOOKUP_BLOCK):
        found[first : first + LOOKUP_BLOCK] = table[indices[first : first + LOOKUP_BLOCK]]
    return found


def read_only(lines: CompressedMatrix) -> CompressedMatrix:
    return CompressedMatrix._make(map(frozen, lines))


def take_major(lines: CompressedMatrix, chosen: Array) -> CompressedMatrix:
    lengths = lines.starts[chosen + 1] - lines.starts[chosen]
    starts = as_starts(lengths)
    entries = np.repeat(lines.starts[chosen] - starts[:-1], lengths)
    entries += np.arange(len(entries))
    return CompressedMatrix(starts, lines.indices[entries], lines.cells[entries])


def transposed(lines: CompressedMatrix, n_lines: int, has_indices: bool = True) -> CompressedMatrix:
    """Rows as `n_lines` columns, or the other way round."""
    counts = np.zeros(n_lines, np.int64)
    count_indices(frozen(lines.indices), counts)
    target = CompressedMatrix(
        as_starts(counts), np.empty(len(lines.cells) * has_indices, np.int32), np.empty_like(lines.cells)
    )
    transpose_lines(read_only(lines), target.starts.copy(), target)
    return target


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    rows: CompressedMatrix  # Each row's columns ascend.
    fills: Array  # (columns,): what a cell holds that is not stored

    @classmethod
    def from_scipy(cls, matrix: Any, dtype: np.dtype[Any], fill: float) -> SparseMatrix:
        """Convert a SciPy matrix, which is never changed. The arrays of a CSR matrix that is in order are shared."""
        if matrix.shape[1] > MAX_COLUMNS:
            raise ValueError(f"X has {matrix.shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}")
        if matrix.format in ("csr", "csc"):  # SciPy trusts what it noted of a matrix before its arrays were changed.
            try:
                matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
                matrix.check_format()
            except ValueError as error:
                raise ValueError(f"X is no valid sparse matrix: {error}") from None
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        lines = CompressedMatrix(
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, dtype),
        )
        return cls(lines, np.full(matrix.shape[1], fill, dtype))

    @classmethod
    def from_dense(cls, block: Array, fills: Array) -> SparseMatrix:
        is_stored = (block != fills) & ~(np.isnan(block) & np.isnan(fills))
        columns = np.nonzero(is_stored)[1].astype(np.int32)
        return cls(
            CompressedMatrix(as_starts(is_stored.sum(axis=1)), columns, block[is_stored].astype(fills.dtype)), fills
        )

    @classmethod
    def stack(cls, parts: Sequence[SparseMatrix]) -> SparseMatrix:
        """Parts with the same fills, one below the other."""
        if len(parts) == 1:
            return parts[0]
        starts, indices, cells = zip(*(part.rows for part in parts), strict=True)
        lengths = np.concatenate([*map(np.diff, starts)])
        return cls(CompressedMatrix(as_starts(lengths), np.concatenate(indices), np.concatenate(cells)), parts[0].fills)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.fills)

    @property
    def size(self) -> int:
        """The cells that are stored."""
        return len(self.rows.cells)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.fills.dtype

    def __len__(self) -> int:
        return len(self.rows.starts) - 1

    def __getitem__(self, rows: RowChoice) -> SparseMatrix:
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            return SparseMatrix(take_major(self.rows, np.arange(len(self))[rows]), self.fills)
        first, stop, _ = rows.indices(len(self))
        starts = self.rows.starts[first : max(first, stop) + 1]
        entries = slice(starts[0], starts[-1])
        return SparseMatrix(
            CompressedMatrix(starts - starts[0], self.rows.indices[entries], self.rows.cells[entries]), self.fills
        )

    def keep(self, is_kept: Array) -> SparseMatrix:
        """Without the other entries."""
        if is_kept.all():
            return self
        starts, indices, cells = self.rows
        n_dropped = np.searchsorted(np.flatnonzero(~is_kept), starts)
        return SparseMatrix(CompressedMatrix(starts - n_dropped, indices[is_kept], cells[is_kept]), self.fills)

    def select(self, columns: Array) -> SparseMatrix:
        """Some columns, given in ascending order."""
        places = np.full(len(self.fills), -1, np.int32)
        places[columns] = np.arange(len(columns))
        renumbered = self.rows._replace(indices=look_up(places, self.rows.indices))
        return SparseMatrix(renumbered, self.fills[columns]).keep(renumbered.indices >= 0)

    def count_by_column(self) -> Array:
        counts = np.zeros(len(self.fills), np.int64)
        count_indices(frozen(self.rows.indices), counts)
        return counts

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        job = f"a dense copy of {len(self):,} × {len(self.fills):,} sparse cells"
        remedy = "drop columns, or the option that needs it; the reference lists those under Sparse tables"
        check_memory(len(self) * len(self.fills) * self.dtype.itemsize, job, remedy)
        dense = np.empty(self.shape, self.dtype)
        dense[:] = self.fills
        dense[np.repeat(np.arange(len(self)), np.diff(self.rows.starts)), self.rows.indices] = self.rows.cells
        return dense
