"""Binning a sparse table by its stored values. It gets the bins that it would get if it were dense."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable

import numpy as np

from ..kernels.binning.edges import MAX_BINS, Edges, place_sparse_edges
from ..kernels.binning.sparse import BinTables, assign_sparse_bins
from ..kernels.jit import Array, Threads, frozen
from ..kernels.sparse import CompressedMatrix
from .binning import SAMPLE_ROWS, THREAD_CELLS, Binned, describe_columns, map_in_threads, with_weights
from .communicator import LOCAL, Communicator
from .schema import Schema
from .sparse import SparseMatrix, as_starts, look_up, transposed

BAND_COLUMNS = 1 << 16  # NumPy sorts numbers of 16 bits by radix.
NO_LIMIT = 1 << 40


def _place_band(
    stored: CompressedMatrix, weights: Array | None, fills: Array, totals: Array, max_bins: int, band: slice
) -> tuple[Array, ...]:
    """Some columns' counts of bins, and which are crowded: those with more values than bins.

    Then the values and the edges of the crowded columns' bins, and the values of the others'.
    """
    starts = stored.starts[band.start : band.stop + 1]
    cells, lengths = stored.cells[starts[0] : starts[-1]], np.diff(starts)
    order = np.argsort(cells)
    order = order[np.argsort(np.repeat(np.arange(len(lengths), dtype=np.uint16), lengths)[order], kind="stable")]
    edges = Edges(np.full(len(cells) + len(lengths), np.inf), np.empty(len(cells) + len(lengths)))
    counts, work = np.empty((2, len(lengths)), np.int64), np.empty((2, lengths.max() + 1))
    in_order = np.empty(0) if weights is None else weights[stored.indices[starts[0] : starts[-1]][order]]
    ordered = cells[order].astype(np.float64)
    place_sparse_edges(starts - starts[0], ordered, in_order, fills[band], totals[band], max_bins, work, edges, counts)
    n_bins, is_crowded = counts[0], counts[1] > max_bins
    has_edge = np.repeat(is_crowded, n_bins)
    upper, values = (array[: len(has_edge)] for array in edges)
    return n_bins, is_crowded, values[has_edge], upper[has_edge], values[~has_edge]


def _choose_bins(
    threads: Threads, sample: SparseMatrix, weights: Array | None, totals: Array, schema: Schema, max_bins: int | None
) -> BinTables:
    """`totals` has for each column the weight, or the number, of the rows that its stored values come from."""
    stored = transposed(sample.rows, schema.n_features, has_indices=weights is not None)
    by_entries = np.searchsorted(stored.starts, np.arange(0, sample.size, THREAD_CELLS // 4))
    bounds = np.unique([*by_entries, *range(0, schema.n_features, BAND_COLUMNS), schema.n_features]).tolist()
    fills = sample.fills.astype(np.float64)
    place = functools.partial(_place_band, stored, weights, fills, totals, max_bins or NO_LIMIT)
    bands = itertools.starmap(slice, itertools.pairwise(bounds))
    counts, crowded, *tables = zip(*map_in_threads(threads, sample.size, place, bands), strict=True)
    del stored, place
    n_bins, is_crowded = np.concatenate(counts), np.concatenate(crowded)
    spare = np.zeros(0 if max_bins is None else 1)  # Empty edges mean exact mode.
    values, edges = np.concatenate([spare, *tables[0], *tables[2]]), np.concatenate([spare, *tables[1]])
    first = np.empty_like(n_bins)
    first[is_crowded] = len(spare) + as_starts(n_bins[is_crowded])[:-1]
    first[~is_crowded] = len(edges) + as_starts(n_bins[~is_crowded])[:-1]
    never = np.zeros(schema.n_features, bool)
    return BinTables(describe_columns(schema, first, n_bins, never, never), values, edges)


def _with_whole_numbers(tables: BinTables, n_bins: Array) -> BinTables:
    """Where `n_bins` is not 0, a bin for each whole number below it."""
    chosen = np.flatnonzero(n_bins)
    if not len(chosen):
        return tables
    tables.features["first"][chosen] = len(tables.values) + as_starts(n_bins[chosen])[:-1]
    tables.features["n_bins"][chosen] = n_bins[chosen]
    numbers = np.arange(n_bins.sum()) - np.repeat(as_starts(n_bins[chosen])[:-1], n_bins[chosen])
    return tables._replace(values=np.append(tables.values, numbers))


def _assign(threads: Threads, tables: BinTables, matrix: SparseMatrix) -> SparseMatrix:
    dtype = np.uint8 if len(tables.edges) or tables.features["n_bins"].max() <= MAX_BINS else np.uint32
    default_bins, bins = np.empty(len(matrix.fills), dtype), np.empty(matrix.size, dtype)
    assign_sparse_bins(threads, tables, frozen(matrix.rows.indices), frozen(matrix.rows.cells), bins)
    is_omitted = matrix.count_by_column() < len(matrix)
    flagged = tables.features.copy()
    every_column = np.arange(len(matrix.fills), dtype=np.int32)
    assign_sparse_bins(
        threads, tables._replace(features=flagged), frozen(every_column), frozen(matrix.fills), default_bins
    )
    tables.features[is_omitted] = flagged[is_omitted]  # A fill that no cell holds sets no flag.
    return SparseMatrix(matrix.rows._replace(cells=bins), default_bins).keep(
        bins != look_up(default_bins, matrix.rows.indices)
    )


def bin_sparse(
    threads: Threads,
    read: Callable[[], Iterable[SparseMatrix]],
    weights: Array | None,
    sample: tuple[SparseMatrix, Array | None],
    n_rows: int,
    schema: Schema,
    max_bins: int | None,
    communicator: Communicator = LOCAL,
    are_bytes: bool = False,
) -> Binned:
    """`read` yields this process's part of the `n_rows`, as at least one matrix.

    `sample` is some rows with their weights; in exact mode, all.
    """
    n_whole = schema.code_counts if max_bins is None else schema.code_counts.clip(max=MAX_BINS)
    if are_bytes:
        n_whole = np.ones(schema.n_features, np.int64)
        for part in read():
            np.maximum.at(n_whole, part.rows.indices, part.rows.cells.astype(np.int64) + 1)
        n_whole = np.max(communicator.allgather(n_whole), axis=0)

    def bin_by(values: SparseMatrix, own_weights: Array | None, totals: Array) -> Binned:
        tables = _with_whole_numbers(_choose_bins(threads, values, own_weights, totals, schema, max_bins), n_whole)
        matrix = SparseMatrix.stack([_assign(threads, tables, part) for part in read()])
        for flag in "has_missing", "is_lossy":
            tables.features[flag] = communicator.allreduce_sum(tables.features[flag].astype(np.float64)) > 0
        return Binned(matrix, *tables)

    drawn, drawn_weights = sample
    total = float(len(drawn) if drawn_weights is None else drawn_weights.sum())
    binned = bin_by(drawn, drawn_weights, np.full(schema.n_features, total))
    # As in `rebin_rare_values`, a column whose rare values the sample missed gets its edges from all rows.
    is_missed = binned.features["is_lossy"] & (binned.features["n_bins"] < (max_bins or 0)) & (n_rows > SAMPLE_ROWS)
    if is_missed.any():
        del binned
        own = [(x.keep(look_up(is_missed, x.rows.indices))[rows], w) for x, rows, w in with_weights(read(), weights)]
        parts, lines = zip(*itertools.chain(*communicator.allgather(own)), strict=True)
        values = SparseMatrix.stack([drawn.keep(~look_up(is_missed, drawn.rows.indices)), *parts])
        all_weights = None if drawn_weights is None else np.concatenate([drawn_weights, *lines])
        binned = bin_by(values, all_weights, np.where(is_missed, sum(map(np.sum, lines)), total))
    return binned
