"""Giving each stored value of a sparse table the number of its bin."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Threads, choose, inline, kernel, parallel_for, prefetch
from .layouts import upper_edge

BLOCK_ENTRIES = 1 << 14
LOOKAHEAD = 8  # Rows name their columns at random, so these are fetched so many entries ahead.


class BinTables(NamedTuple):
    """What each bin stands for. The fields are those of `Bins`."""

    features: Array
    values: Array
    edges: Array


@inline
def _assign_block(block: int, worker: int, tables: BinTables, columns: Array, cells: Array, out: Array) -> None:
    for entry in range(block * BLOCK_ENTRIES, min(len(cells), (block + 1) * BLOCK_ENTRIES)):
        prefetch(tables.features, columns[min(entry + 2 * LOOKAHEAD, len(cells) - 1)])
        ahead = tables.features[columns[min(entry + LOOKAHEAD, len(cells) - 1)]]
        for quarter in range(1, 4):
            prefetch(tables.values, ahead.first + (quarter * ahead.n_bins >> 2))
        prefetch(tables.edges, min(len(tables.edges), ahead.first + (ahead.n_bins >> 1)))
        column, value = tables.features[columns[entry]], cells[entry]
        if value != value:
            out[entry] = column.n_bins
            column.has_missing = True
            continue
        low, high = 0, column.n_bins - 1
        while low < high:
            middle = (low + high) >> 1
            is_above = value > upper_edge(column, middle, tables.values, tables.edges)
            low = choose(is_above, middle + 1, low)
            high = choose(is_above, high, middle)
        out[entry] = low
        if not column.is_lossy and value != tables.values[column.first + low]:
            column.is_lossy = True


@kernel
def assign_sparse_bins(threads: Threads, tables: BinTables, columns: Array, cells: Array, out: Array) -> None:
    """Write the bins of values in the given columns, and set the features' flags `has_missing` and `is_lossy`."""
    parallel_for(threads, -(-len(cells) // BLOCK_ENTRIES), _assign_block, (tables, columns, cells, out))
