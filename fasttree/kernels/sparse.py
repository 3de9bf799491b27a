"""Sparse matrices as kernels see them, and the moves between their layouts."""

from __future__ import annotations

from typing import NamedTuple

from .jit import Array, inline, int64, kernel
from .matrix import Matrix
from .sorting import key_bin, key_position, make_key, sort_keys

NOT_STORED = -1


class CompressedMatrix(NamedTuple):
    """Compressed rows, or compressed columns. Line i has the entries from `starts[i]` to `starts[i + 1]`."""

    starts: Array  # (lines + 1,) int64
    indices: Array  # (entries,) int32: each entry's column, or its row
    cells: Array  # (entries,)

    @inline
    def length(self, line: int) -> int:
        return self.starts[line + 1] - self.starts[line]

    @inline
    def find(self, line: int, index: int) -> int:
        """The entry at `index` in a line whose indices ascend, or `NOT_STORED`."""
        low, high = self.starts[line], self.starts[line + 1]
        while low < high:
            middle = (low + high) >> 1
            if self.indices[middle] == index:
                return middle
            if self.indices[middle] < index:
                low = middle + 1
            else:
                high = middle
        return NOT_STORED


@kernel
def count_indices(indices: Array, counts: Array) -> None:
    """`numpy.bincount`, without its int64 copy of the indices."""
    for index in indices:
        counts[index] += 1


@kernel
def transpose_lines(source: CompressedMatrix, cursors: Array, target: CompressedMatrix) -> None:
    """`cursors` comes as a copy of `target.starts`.

    The target's indices ascend; if they are empty, they are skipped.
    """
    for line in range(len(source.starts) - 1):
        for entry in range(source.starts[line], source.starts[line + 1]):
            place = cursors[source.indices[entry]]
            cursors[source.indices[entry]] += 1
            target.cells[place] = source.cells[entry]
            if len(target.indices):
                target.indices[place] = line


@kernel
def sort_by_bin(columns: CompressedMatrix, keys: Array, counters: Array) -> None:
    """Order each column's entries by their bins. `keys` is (2, longest column)."""
    for column in range(len(columns.starts) - 1):
        first, n = columns.starts[column], columns.length(column)
        highest = 0
        for i in range(n):
            keys[0, i] = make_key(columns.cells[first + i], columns.indices[first + i])
            highest = max(highest, int64(columns.cells[first + i]))
        ordered = keys[sort_keys(keys, n, 0, highest, counters)]
        for i in range(n):
            columns.cells[first + i] = key_bin(ordered[i])
            columns.indices[first + i] = key_position(ordered[i])


@kernel
def count_stored(X: Matrix, n_rows: int, fills: Array, counts: Array) -> None:
    """Add to each column's count its cells that differ from its fill."""
    for row in range(n_rows):
        for column in range(len(fills)):
            counts[column] += X.at(row, column) != fills[column]


@kernel
def compress_rows(X: Matrix, columns: Array, fills: Array, out: CompressedMatrix) -> None:
    """Write the cells of some columns that differ from their fills. `out` has room for one more entry than that."""
    n = 0
    for row in range(len(out.starts) - 1):
        for column in columns:
            out.indices[n] = column
            out.cells[n] = X.at(row, column)
            n += out.cells[n] != fills[column]
        out.starts[row + 1] = n
