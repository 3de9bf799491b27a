"""Giving each value the number of its bin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, Threads, allocating, choose, inline, int64, kernel, parallel_for
from ..matrix import Matrix
from .edges import Edges, count_bins
from .search_index import FAN, find_bin, make_search_index

INDEX_SIZE = FAN + FAN * FAN  # of one feature's search index
# Rows binned at a time: the block's input must stay in the cache while its columns are read in turn.
BLOCK_ROWS = 256


class Binner(NamedTuple):
    """What `assign_bins` looks up, and what it finds out."""

    indexes: Array  # (features × INDEX_SIZE,): the search indexes of the edges, in the input's float type
    values: Array  # (features, 256): as `Edges.values`, in that type
    n_bins: Array  # (features,); a missing value gets the bin of this number
    has_missing: Array  # (features,)
    is_lossy: Array  # (features,): some value differs from its bin's value


@allocating
def new_binner(edges: Edges) -> Binner:
    """For float64 input."""
    return Binner(
        indexes=make_search_index(edges.upper, 2).reshape(-1),
        values=edges.values,
        n_bins=count_bins(edges),
        has_missing=np.zeros(len(edges.upper), np.bool_),
        is_lossy=np.zeros(len(edges.upper), np.bool_),
    )


@inline
def _assign_block(block: int, worker: int, X: Matrix, n_rows: int, binner: Binner, out: Matrix) -> None:
    for feature in range(len(binner.n_bins)):
        missing_bin = int64(binner.n_bins[feature])
        has_missing = is_lossy = False
        for row in range(block * BLOCK_ROWS, min(n_rows, (block + 1) * BLOCK_ROWS)):
            value = X.at(row, feature)
            bin_index = find_bin(binner.indexes, feature * INDEX_SIZE, 2, value)
            is_missing = value != value
            has_missing |= is_missing
            is_lossy |= (value != binner.values[feature, bin_index]) & (not is_missing)
            out.cells[row * out.row_step + feature * out.column_step] = choose(is_missing, missing_bin, bin_index)
        # The flags are read before they are written, so that threads keep sharing their cache lines.
        if has_missing and not binner.has_missing[feature]:
            binner.has_missing[feature] = True
        if is_lossy and not binner.is_lossy[feature]:
            binner.is_lossy[feature] = True


@kernel
def assign_bins(threads: Threads, X: Matrix, n_rows: int, binner: Binner, out: Matrix) -> None:
    """Write the bins of the (n_rows, features) X to the uint8 `out`, and set the binner's flags."""
    parallel_for(threads, -(-n_rows // BLOCK_ROWS), _assign_block, (X, n_rows, binner, out))
