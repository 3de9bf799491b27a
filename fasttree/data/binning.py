"""Turning a table into codes: at most 255 bins per column, or in exact mode one code per distinct value."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels import binning
from ..kernels.binning import FEATURE, MAX_BINS, Binner, Bins, Matrix
from ..kernels.compiler import Array
from ..kernels.ladder import make_ladder, rounded_down
from ..kernels.parallel import Team
from .schema import Schema
from .tables import ALL, MatrixTable, Rows, Table, as_matrix

# Rows that edges are chosen from: about 400 per bin, which places an edge within 5% of a bin's width.
SAMPLE_ROWS = 100_000
SAMPLE_CELLS, THREAD_CELLS = 3_000_000, 200_000  # gathered at a time, and sorted at a time by each thread


@dataclass(eq=False)
class Codes:
    """A table as codes, with what each code stands for. See `kernels.binning.Bins`."""

    matrix: Array  # (rows, features), in either memory order
    features: Array
    values: Array
    edges: Array
    is_lean: bool = False  # the table lives on disk, so memory is short

    def take(self, rows: Rows) -> Codes:
        return Codes(self.matrix[rows], self.features, self.values, self.edges, self.is_lean)

    def as_bins(self, team: Team) -> Bins:
        """The growers' view. Bytes get a second copy in the other memory order, unless memory is short."""
        by_row = by_column = self.matrix
        if self.matrix.dtype == np.uint8 and not (self.is_lean or isinstance(self.matrix, np.memmap)):
            if self.matrix.flags.f_contiguous:
                by_row = _transposed(team, self.matrix.T)
            else:
                by_column = _transposed(team, np.ascontiguousarray(self.matrix)).T
        return Bins(as_matrix(by_row), as_matrix(by_column), len(self.matrix), self.features, self.values, self.edges)


def _transposed(team: Team, source: Array) -> Array:
    target = np.empty(source.shape[::-1], source.dtype)
    binning.transpose(team, as_matrix(source), len(source), target.reshape(-1))
    return target


class Edges(NamedTuple):
    """Each column's bins, as (features, 256) arrays. Upper edges are padded with +inf."""

    upper: Array
    values: Array

    @property
    def n_codes(self) -> Array:
        return (self.upper < np.inf).sum(axis=1) + 1


def _describe(schema: Schema, n_codes: Array, has_gaps: Array, is_lossy: Array | bool, first: Array) -> Array:
    features = np.zeros(schema.n_features, FEATURE)
    features["first"], features["n_codes"] = first, n_codes
    features["has_gaps"], features["is_lossy"] = has_gaps, is_lossy
    features["is_categorical"][list(schema.categories)] = True
    return features


def _whole_numbers(n_codes: Array) -> Edges:
    """One bin for each whole number below a column's `n_codes`."""
    codes = np.arange(256.0)
    return Edges(np.where(codes < n_codes[:, None] - 1, codes + 0.5, np.inf), np.tile(codes, (len(n_codes), 1)))


def place_edges(sample: Array, max_bins: int) -> Edges:
    """Bins for the columns of `sample`."""
    ordered = np.array(sample.T, order="C")
    ordered.sort(axis=1)
    edges = Edges(np.full((len(ordered), 256), np.inf), np.zeros((len(ordered), 256)))
    binning.place_edges(ordered, max_bins, np.empty((2, len(sample))), *edges)
    return edges


def sample_rows(n_rows: int) -> Rows:
    """The rows that bins are chosen from: one from each of so many equal runs."""
    if n_rows <= SAMPLE_ROWS:
        return ALL
    bounds = np.arange(SAMPLE_ROWS + 1) * n_rows // SAMPLE_ROWS
    return bounds[:-1] + np.random.default_rng(0).integers(0, 1 << 31, SAMPLE_ROWS) % np.diff(bounds)


def _map_in_threads(team: Team, n_cells: int, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """For work in NumPy, which gathers and sorts without the GIL."""
    if team.n_threads == 1 or n_cells <= THREAD_CELLS:
        return [*map(function, items)]
    threads = ThreadPoolExecutor(team.n_threads)
    try:
        return [*threads.map(function, items)]
    finally:
        threads.shutdown(cancel_futures=True)


def choose_edges(team: Team, table: Table, schema: Schema, max_bins: int) -> Edges:
    (n_rows, n_features), rows = table.shape, sample_rows(table.shape[0])
    width, parts = max(1, SAMPLE_CELLS // min(n_rows, SAMPLE_ROWS)), []
    for first in range(0, n_features, width):
        sample = table.cells(rows, slice(first, first + width) if width < n_features else ALL)
        bands = np.array_split(sample, -(-sample.size // THREAD_CELLS), axis=1)
        parts += _map_in_threads(team, sample.size, functools.partial(place_edges, max_bins=max_bins), bands)
    edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
    if categorical := list(schema.categories):
        n_codes = np.array([schema.n_codes(j) for j in categorical])
        edges.upper[categorical], edges.values[categorical] = _whole_numbers(n_codes)
    return edges


def make_binner(edges: Edges, dtype: np.dtype) -> Binner:
    with np.errstate(over="ignore"):
        values = edges.values.astype(dtype)
    values[values != edges.values] = np.nan
    rungs = rounded_down(make_ladder(edges.upper, 2), dtype).reshape(-1)
    return Binner(rungs, values, edges.n_codes, np.zeros(len(values), bool), np.zeros(len(values), bool))


def assign_bins(team: Team, table: Table, edges: Edges, out: Array) -> Binner:
    """Write the table's codes to the row-major `out`. The result tells which columns have gaps or lose detail."""
    binner = make_binner(edges, table.dtype)
    for rows, block in table.blocks():
        codes = Matrix(np.asarray(out[rows]).reshape(-1), out.shape[1], 1)
        binning.assign_bins(team, block, rows.stop - rows.start, binner, codes)
    return binner


def binned_codes(matrix: Array, schema: Schema, edges: Edges, has_gaps: Array, is_lossy: Array) -> Codes:
    features = _describe(schema, edges.n_codes, has_gaps, is_lossy, 256 * np.arange(schema.n_features))
    return Codes(matrix, features, edges.values.reshape(-1), edges.upper.reshape(-1))


def _bin(team: Team, table: Table, schema: Schema, max_bins: int) -> Codes:
    edges, matrix = choose_edges(team, table, schema, max_bins), np.empty(table.shape, np.uint8)
    binner = assign_bins(team, table, edges, matrix)
    # A column with bins to spare that still loses detail has rare values which the sample missed.
    for j in np.flatnonzero(binner.is_lossy & (edges.n_codes < max_bins) & (table.shape[0] > SAMPLE_ROWS)).tolist():
        column, own_codes = table.column(j)[:, None], np.empty((table.shape[0], 1), np.uint8)
        own = place_edges(column, max_bins)
        binner.is_lossy[j] = assign_bins(team, MatrixTable(column), own, own_codes).is_lossy[0]
        edges.upper[j], edges.values[j], matrix[:, j] = own.upper[0], own.values[0], own_codes[:, 0]
    codes = binned_codes(matrix, schema, edges, binner.has_gaps, binner.is_lossy)
    codes.is_lean = table.is_on_disk
    return codes


def _rank_column(table: Table, schema: Schema, j: int) -> tuple[Array, Array, bool]:
    """A column's codes in the narrowest type, what they stand for, and whether it has gaps."""
    column = np.ascontiguousarray(table.column(j))
    gaps = np.isnan(column)
    if j in schema.categories:
        n_codes = max(1, schema.n_codes(j))
        return np.where(gaps, n_codes, column).astype(np.min_scalar_type(n_codes)), np.arange(n_codes), bool(gaps.any())
    known = np.flatnonzero(~gaps) if gaps.any() else None
    order = np.argsort(column) if known is None else known[np.argsort(column[known])]
    ordered, is_new = column[order], np.ones(len(order), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    distinct = ordered[is_new] if len(order) else np.zeros(1)
    codes = np.full(len(column), len(distinct), np.min_scalar_type(len(distinct)))
    codes[order] = np.cumsum(is_new, dtype=np.uint32) - 1
    return codes, distinct, known is not None


def _rank(team: Team, table: Table, schema: Schema) -> Codes:
    rank = functools.partial(_rank_column, table, schema)
    n_cells = table.shape[0] * table.shape[1]
    columns, distinct, has_gaps = map(
        list, zip(*_map_in_threads(team, n_cells, rank, range(table.shape[1])), strict=True)
    )
    n_codes = np.array([len(values) for values in distinct])
    matrix = np.empty(table.shape, np.uint8 if n_codes.max() <= MAX_BINS else np.uint32, order="F")
    while columns:
        matrix[:, len(columns)] = columns.pop()  # the pop comes first
    features = _describe(schema, n_codes, np.array(has_gaps), False, np.cumsum(n_codes) - n_codes)
    return Codes(matrix, features, np.concatenate(distinct, dtype=np.float64), np.empty(0))


def encode(team: Team, table: Table, schema: Schema, max_bins: int | None) -> Codes:
    """The table's codes; exact ones if `max_bins` is None."""
    if isinstance(table, MatrixTable) and table.matrix.dtype == np.uint8 and max_bins in (None, MAX_BINS):
        nothing = np.zeros(schema.n_features, bool)  # bytes are their own bins
        return binned_codes(
            table.matrix, schema, _whole_numbers(table.matrix.max(axis=0) + np.int64(1)), nothing, nothing
        )
    return _rank(team, table, schema) if max_bins is None else _bin(team, table, schema, max_bins)
