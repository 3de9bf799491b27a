"""Giving each value the number of its bin."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, Threads, allocating, choose, count_below, inline, int64, kernel, parallel_for, per_thread
from ..matrix import Matrix
from .edges import Edges, count_bins

# Finding a number's bin among sorted cuts, sixteen comparisons at a time.
#
# The last level of a search index holds all the cuts, the level before it every 16th of them, and so on. The levels
# follow one another in one array, padded with +inf.


FAN = 16


@inline
def find_bin(indexes: Array, start: int, n_levels: int, value: float) -> int:
    """How many cuts of the index at `indexes[start]` lie below the value."""
    place = 0
    width = FAN
    for _ in range(n_levels):
        place = FAN * place + count_below(indexes, start + FAN * place, FAN, value)
        start += width
        width *= FAN
    return place


def count_levels(n_cuts: int) -> int:
    return max(1, -(-n_cuts.bit_length() // 4))


@allocating
def make_search_index(cuts: Array, n_levels: int) -> Array:
    """An index for each line of the sorted (lines, cuts) array. Fewer than 16**n_levels cuts of a line are finite."""
    last_width = min(FAN**n_levels, (cuts.shape[1] // FAN + 1) * FAN)
    indexes = np.full((len(cuts), (FAN**n_levels - FAN) // (FAN - 1) + last_width), np.inf)
    start = 0
    for level in range(1, n_levels + 1):
        stride = FAN ** (n_levels - level)
        chosen = cuts[:, stride - 1 :: stride]
        indexes[:, start : start + chosen.shape[1]] = chosen
        start += FAN**level
    return indexes


def rounded_down(cuts: Array, dtype: np.dtype) -> Array:
    """Flat cuts in a narrower type that part its values exactly as the originals do. They start on a cache line."""
    narrow = per_thread(1, (len(cuts),), dtype)[0, : len(cuts)]
    with np.errstate(over="ignore"):
        narrow[:] = cuts
    return np.nextafter(narrow, -np.inf, out=narrow, where=narrow > cuts)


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
    """Make a binner for float64 input."""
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
