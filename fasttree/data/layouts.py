"""Choosing between dense and sparse bins: when a table is binned, and when a grower is to read it.

Both give the same trees.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ..host import is_short_of
from ..kernels.binning.layouts import AllDense, Bins, SparseBins, transpose
from ..kernels.jit import Array, Threads, frozen
from ..kernels.sorting import MAX_DIGIT_BITS
from ..kernels.sparse import CompressedMatrix, compress_rows, count_stored, sort_by_bin
from .binning import THREAD_CELLS, Binned
from .communicator import LOCAL, Communicator
from .sparse import SparseMatrix, look_up, read_only, transposed
from .tables import as_matrix

FEWEST_SPARSE_CELLS = 1_000_000  # A smaller table is always dense, which spares compiling further kernels.
# The most that may be stored, as shares of the cells:
SPARSE_INPUT_SHARE = 1 / 4  # of a table that is binned by its stored values,
SPARSE_TREE_SHARE = 1 / 16  # of one that trees and forests read by them,
SPARSE_COLUMN_SHARE = 1 / 8  # and of a column that boosting reads by them.
FEWEST_SPARSE_COLUMNS = 1 / 3  # For boosting, a smaller share of such columns saves less than it costs.
PROBED_ROWS = 63  # show whether a dense column is mostly constant


def is_binned_sparsely(shape: tuple[int, int], n_stored: int) -> bool:
    return shape[0] * shape[1] >= max(FEWEST_SPARSE_CELLS, n_stored / SPARSE_INPUT_SHARE)


def _transposed(threads: Threads, source: Array) -> Array:
    if source.size <= THREAD_CELLS // 8:  # Too small to repay loading a kernel.
        return source.T.copy()
    target = np.empty(source.shape[::-1], source.dtype)
    transpose(threads, as_matrix(source), len(source), target.reshape(-1))
    return target


def _as_bins(threads: Threads, binned: Binned, dense: Array, sparse: Any) -> Bins:
    """Bytes get a second copy in the other memory order, unless memory is short."""
    by_row = by_column = dense
    if dense.dtype == np.uint8 and not (binned.is_on_disk or is_short_of(2 * dense.size)):
        if dense.flags.f_contiguous:
            by_row = _transposed(threads, dense.T)
        else:
            by_column = _transposed(threads, np.ascontiguousarray(dense)).T
    return Bins(
        as_matrix(by_row), as_matrix(by_column), len(dense), binned.features, binned.values, binned.edges, sparse
    )


def dense_bins(threads: Threads, binned: Binned) -> Bins:
    return _as_bins(threads, binned, np.asarray(binned.matrix), AllDense())


def _probed_rows(n_rows: int) -> Array:
    return np.random.default_rng(0).integers(0, n_rows, PROBED_ROWS)


def _off_medians(rows: Array) -> tuple[Array, Array]:
    medians = np.sort(rows, axis=0, kind="stable")[PROBED_ROWS // 2]  # A bin that holds most rows is their median.
    return medians, (rows != medians).mean(axis=0)


def _probe(matrix: Array | SparseMatrix) -> tuple[Array, Array]:
    """Each column's default bin, and about what share of the rows lies in others."""
    if isinstance(matrix, SparseMatrix):
        return matrix.fills, matrix.count_by_column() / max(1, len(matrix))
    return _off_medians(np.asarray(matrix[_probed_rows(len(matrix))]))


def _count(matrix: Array | SparseMatrix, default_bins: Array) -> Array:
    if isinstance(matrix, SparseMatrix):
        return matrix.count_by_column()
    counts = np.zeros(len(default_bins), np.int64)
    count_stored(as_matrix(matrix), len(matrix), default_bins, counts)
    return counts


def _compress(matrix: Array | SparseMatrix, default_bins: Array, is_sparse: Array, counts: Array) -> CompressedMatrix:
    if isinstance(matrix, SparseMatrix):
        return matrix.keep(look_up(is_sparse, matrix.rows.indices)).rows
    room = counts[is_sparse].sum() + 1
    rows = CompressedMatrix(np.zeros(len(matrix) + 1, np.int64), np.empty(room, np.int32), np.empty(room, matrix.dtype))
    compress_rows(as_matrix(matrix), np.flatnonzero(is_sparse), default_bins, rows)
    return CompressedMatrix(rows.starts, rows.indices[:-1], rows.cells[:-1])


def sorted_columns(rows: CompressedMatrix, n_features: int) -> CompressedMatrix:
    columns = transposed(rows, n_features)
    keys = np.empty((2, np.diff(columns.starts).max()), np.uint64)
    sort_by_bin(columns, keys, np.empty(1 << MAX_DIGIT_BITS, np.uint32))
    return read_only(columns)


def is_mostly_constant(binned: Binned) -> bool:
    """Whether trees are best grown from the stored cells. The answer is the same for a sparse and a dense matrix."""
    matrix, (n_rows, n_features) = binned.matrix, binned.matrix.shape
    if n_rows * n_features < FEWEST_SPARSE_CELLS or binned.features["is_categorical"].any():
        return False
    if isinstance(matrix, SparseMatrix):
        sample = matrix[_probed_rows(len(matrix))]
        if sample.size <= SPARSE_TREE_SHARE * PROBED_ROWS * n_features:  # The cells off the medians are no more.
            return True
        return bool(_off_medians(np.asarray(sample))[1].mean() <= SPARSE_TREE_SHARE)
    return bool(_probe(matrix)[1].mean() <= SPARSE_TREE_SHARE)


def bins_for_trees(threads: Threads, binned: Binned, may_be_sparse: bool) -> Bins:
    """Lay out the bins for trees and forests, with all features dense or all sparse."""
    if not may_be_sparse or binned.is_on_disk or not is_mostly_constant(binned):
        return dense_bins(threads, binned)
    matrix, (n_rows, n_features) = binned.matrix, binned.matrix.shape
    default_bins = _probe(matrix)[0]
    rows = _compress(matrix, default_bins, np.ones(n_features, bool), _count(matrix, default_bins))
    sparse = SparseBins(read_only(rows), sorted_columns(rows, n_features), frozen(default_bins), np.empty(0, np.int32))
    return _as_bins(threads, binned, np.empty((n_rows, 0), matrix.dtype), sparse)


def bins_for_boosting(threads: Threads, binned: Binned, communicator: Communicator = LOCAL) -> Bins:
    """Each feature is dense or sparse by itself. All processes choose alike."""
    matrix, n_features = binned.matrix, binned.matrix.shape[1]
    sizes, on_disk = zip(*communicator.allgather((len(matrix), binned.is_on_disk)), strict=True)
    if sum(sizes) * n_features < FEWEST_SPARSE_CELLS or any(on_disk):
        return dense_bins(threads, binned)
    largest = sizes.index(max(sizes))
    default_bins, shares = communicator.allgather(_probe(matrix) if communicator.rank == largest else None)[largest]
    if np.mean(shares <= SPARSE_COLUMN_SHARE) < FEWEST_SPARSE_COLUMNS:
        return dense_bins(threads, binned)
    counts = _count(matrix, default_bins)
    is_sparse = communicator.allreduce_sum(counts.astype(np.float64)) <= SPARSE_COLUMN_SHARE * sum(sizes)
    columns = sorted_columns(_compress(matrix, default_bins, is_sparse, counts), n_features)
    chosen = np.flatnonzero(~is_sparse)
    dense = np.asarray(matrix.select(chosen)) if isinstance(matrix, SparseMatrix) else matrix.take(chosen, axis=1)
    dense_columns = np.where(is_sparse, -1, np.cumsum(~is_sparse) - 1).astype(np.int32)
    no_rows = CompressedMatrix._make(array[:0] for array in columns)
    return _as_bins(threads, binned, dense, SparseBins(no_rows, columns, frozen(default_bins), dense_columns))
