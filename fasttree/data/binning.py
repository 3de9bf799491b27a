"""Turning a table into bins: at most 255 per column, or in exact mode one for each distinct value."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..host import check_memory
from ..kernels.binning import assign
from ..kernels.binning import edges as edge_kernels
from ..kernels.binning.assign import Binner, new_binner, rounded_down
from ..kernels.binning.edges import MAX_BINS, Edges, count_bins, new_edges
from ..kernels.binning.layouts import describe_features
from ..kernels.jit import Array, Threads
from ..kernels.matrix import Matrix
from ..pickling import serve_old_names
from ..workers import map_threads
from .communicator import LOCAL, Communicator
from .schema import Schema
from .sparse import RowChoice, SparseMatrix, as_starts
from .tables import ALL, Table

# Rows that edges are chosen from: about 400 per bin, which places an edge within 5% of a bin's width.
SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 3_000_000  # gathered at a time
THREAD_CELLS = 200_000  # sorted at a time by each thread
WEIGHT_BITS = 22  # With 31 bits for the rows, a sum of weights is exact in float64.
COARSEST_ROUNDING = 0.02  # as a share of a bin's width, or of the distinct values
LIGHTGBM_ZERO = float(np.float32(1e-35))  # LightGBM takes numbers up to this size for 0.
EDGE_BYTES = 10_000  # for one column of a dense table: its edges, its values and its search index


class BinRules(NamedTuple):
    """LightGBM's choices. Ours are a sample of `SAMPLE_ROWS`, and bins for the rare values that it misses."""

    sample_rows: int
    least_rows: int  # of the sample, in a bin of a dense table


@dataclass(eq=False)
class Binned:
    """A table as bins, with what each bin stands for. See `kernels.binning.layouts.Bins`."""

    matrix: Any  # (rows, features): an array in either memory order, or a `SparseMatrix`
    features: Array
    values: Array
    edges: Array
    is_lean: bool = False  # The table lives on disk, so memory is short.
    # The (rows,) codes of each column with more categories than bins. In `matrix` its rare ones share the last bin.
    codes: dict[int, Array] = dataclasses.field(default_factory=dict)

    @property
    def is_exact(self) -> bool:
        return not len(self.edges)

    @property
    def is_on_disk(self) -> bool:
        return self.is_lean or isinstance(self.matrix, np.memmap)

    def _quartiles(self) -> tuple[Array, Array, Array]:
        """The values of each column's bins at a quarter and at three quarters, and how many bins apart those are."""
        first, last = self.features["first"], np.maximum(self.features["n_bins"] - 1, 0)
        low, high = (self.values.take(first + k, mode="clip") for k in (last // 4, last - last // 4))
        return low, high, last - 2 * (last // 4)

    def finer_than_float32(self) -> list[int]:
        """The columns of which float32 would round a notable share of the rows into another bin, such as Unix times."""
        low, high, n_apart = self._quartiles()
        with np.errstate(all="ignore"):
            is_crowded = np.maximum(-low, high) * 2.0**-23 * n_apart > COARSEST_ROUNDING * (high - low)
        found = []
        for j in np.flatnonzero(is_crowded).tolist():
            values = self.values[self.features["first"][j] :][: self.features["n_bins"][j]]
            with np.errstate(all="ignore"):
                rounded, middles = values.astype(np.float32), values[1:] / 2 + values[:-1] / 2
            is_moved = (rounded[:-1] > middles) | (rounded[1:] <= middles)
            if self.features["is_lossy"][j] or is_moved.mean() > COARSEST_ROUNDING:
                found.append(j)
        return found

    def tiny_columns(self) -> list[int]:
        """The columns whose values LightGBM would mostly take for 0."""
        low, high, _ = self._quartiles()
        return np.flatnonzero((low < high) & (np.maximum(-low, high) <= LIGHTGBM_ZERO)).tolist()

    def take(self, rows: RowChoice) -> Binned:
        return dataclasses.replace(self, matrix=self.matrix[rows], codes={j: x[rows] for j, x in self.codes.items()})

    def dense(self) -> Binned:
        """Write out every cell and every edge of sparse bins."""
        if not isinstance(self.matrix, SparseMatrix):
            return self
        edges = self.edges
        if not self.is_exact:
            low, high = self.values[len(edges) :], np.roll(self.values[len(edges) :], -1)
            with np.errstate(invalid="ignore"):
                middle = 0.5 * low + 0.5 * high
            edges = np.append(edges, np.where((low <= middle) & (middle < high), middle, low))
            edges[self.features["first"] + self.features["n_bins"] - 1] = np.inf
        return dataclasses.replace(self, matrix=np.asarray(self.matrix), edges=edges)


serve_old_names(__name__)


def describe_columns(schema: Schema, first: Array, n_bins: Array, has_missing: Array, is_lossy: Array) -> Array:
    features = describe_features(first, n_bins, has_missing, is_lossy)
    features["is_categorical"][list(schema.categories)] = True
    return features


def _whole_numbers(n_bins: Array) -> Edges:
    """One bin for each whole number below a column's `n_bins`."""
    numbers = np.arange(256.0)
    upper = np.where(numbers < n_bins[:, None] - 1, numbers + 0.5, np.inf)
    return Edges(upper, np.tile(numbers, (len(n_bins), 1)))


def as_counts(weights: Array | None, communicator: Communicator = LOCAL) -> Array | None:
    """The rows' weights as whole numbers, whose sums do not depend on their order. None if all are equal."""
    if weights is None:
        return None
    lows, highs = zip(*communicator.allgather((weights.min(initial=np.inf), weights.max(initial=0))), strict=True)
    if min(lows) == max(highs):
        return None
    return np.maximum(np.rint(np.ldexp(weights, WEIGHT_BITS - math.frexp(max(highs))[1])), weights > 0)


def with_weights(parts: Iterable[Any], weights: Array | None) -> Iterator[tuple[Any, Array, Array]]:
    """Each of consecutive parts, with its rows of positive weight and their weights."""
    first = 0
    for part in parts:
        own = np.ones(part.shape[0]) if weights is None else weights[first : first + part.shape[0]]
        first += part.shape[0]
        yield part, np.flatnonzero(own), own[own > 0]


def place_edges(sample: Array, weights: Array | None, max_bins: int, rules: BinRules | None = None) -> Edges:
    """Bins for the columns of the (rows, features) sample."""
    ordered = np.array(sample.T, order="C")
    in_order = np.empty((len(ordered), 0)) if weights is None else weights[ordered.argsort(axis=1)]
    ordered.sort(axis=1)
    edges = new_edges(len(ordered), max(256, max_bins))
    total = float(len(sample) if weights is None else weights.sum())
    edge_kernels.place_edges(ordered, in_order, total, max_bins, np.empty((2, len(sample))), edges)
    if rules:
        edge_kernels.merge_light_bins(ordered, rules.least_rows, edges)
    return edges


def sample_rows(n_rows: int, rules: BinRules | None = None) -> RowChoice:
    """The rows that bins are chosen from: one from each of so many equal runs."""
    size = rules.sample_rows if rules else SAMPLE_ROWS
    if n_rows <= size:
        return ALL
    bounds = np.arange(size + 1) * n_rows // size
    return bounds[:-1] + np.random.default_rng(0).integers(0, 1 << 31, size) % np.diff(bounds)


def map_in_threads(threads: Threads, n_cells: int, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Map a function in Python threads, for work in NumPy, which gathers and sorts without the GIL."""
    if threads.n_threads == 1 or n_cells <= THREAD_CELLS:
        return [*map(function, items)]
    return map_threads(function, items, threads.n_threads)


def choose_edges(
    threads: Threads,
    table: Table,
    schema: Schema,
    max_bins: int,
    weights: Array | None = None,
    rules: BinRules | None = None,
) -> Edges:
    n_rows, n_features = table.shape
    rows = sample_rows(n_rows, rules)
    width = max(1, SAMPLE_CELLS // (n_rows if isinstance(rows, slice) else len(rows)))
    place = functools.partial(
        place_edges, weights=None if weights is None else weights[rows], max_bins=max_bins, rules=rules
    )
    parts = []
    for first in range(0, n_features, width):
        sample = table.cells(rows, slice(first, first + width) if width < n_features else ALL)
        bands = np.array_split(sample, -(-sample.size // THREAD_CELLS), axis=1)
        parts += map_in_threads(threads, sample.size, place, bands)
    edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
    if categorical := list(schema.categories):
        n_codes = np.array([min(schema.n_codes(j), MAX_BINS) for j in categorical])
        edges.upper[categorical], edges.values[categorical] = _whole_numbers(n_codes)
    return edges


def assign_bins(threads: Threads, table: Table, edges: Edges, out: Array) -> Binner:
    """Write the table's bins to the row-major `out`. The result tells which columns miss values or lose detail."""
    binner = new_binner(edges)
    with np.errstate(over="ignore"):
        values = edges.values.astype(table.dtype)
    values[values != edges.values] = np.nan  # No input can equal a value that its type cannot hold.
    binner = binner._replace(indexes=rounded_down(binner.indexes, table.dtype), values=values)
    for rows, block in table.blocks():
        target = Matrix(np.asarray(out[rows]).reshape(-1), out.shape[1], 1)
        assign.assign_bins(threads, block, rows.stop - rows.start, binner, target)
    return binner


def bin_like(threads: Threads, table: Table, binned: Binned) -> Array:
    """The (rows, features) bytes of other rows, by the edges of dense bins."""
    places = binned.features["first"][:, None] + np.arange(256)
    is_inner = np.arange(256) < binned.features["n_bins"][:, None] - 1
    upper = np.where(is_inner, binned.edges.take(places, mode="clip"), np.inf)
    assign_bins(threads, table, Edges(upper, np.zeros(upper.shape)), out := new_bins(table.shape))
    return out


def _tally(values: Array, weights: Array) -> tuple[Array, Array]:
    distinct = np.unique(values)
    sums = np.bincount(np.searchsorted(distinct, values), weights, len(distinct))
    return distinct.astype(np.float64), sums.astype(np.float64)


def rebin_rare_values(
    edges: Edges,
    is_lossy: Array,
    max_bins: int,
    n_rows: int,
    read: Callable[[], Iterable[Table]],
    weights: Array | None,
    communicator: Communicator,
) -> list[int]:
    """Place new edges, from all rows, in the columns whose rare values the sample missed, and return those columns.

    Such a column loses detail although it has bins to spare. `read` yields this process's part of the `n_rows`.
    """
    columns = np.flatnonzero(is_lossy & (count_bins(edges) < max_bins) & (n_rows > SAMPLE_ROWS)).tolist()
    if not columns:
        return []
    tallies = [
        [_tally(table.column(j)[rows], own) for j in columns] for table, rows, own in with_weights(read(), weights)
    ]
    parts = [part for theirs in communicator.allgather(tallies) for part in theirs]
    for j, own in zip(columns, zip(*parts, strict=True), strict=True):
        values, counts = map(np.concatenate, zip(*own, strict=True))
        is_known = ~np.isnan(values)
        new = new_edges(1)
        edge_kernels.place_edges_by_counts(*_tally(values[is_known], counts[is_known]), counts.sum(), max_bins, new)
        edges.upper[j] = new.upper[0]
        edges.values[j] = new.values[0]
    return columns


def describe_bins(matrix: Array, schema: Schema, edges: Edges, has_missing: Array, is_lossy: Array) -> Binned:
    features = describe_columns(schema, 256 * np.arange(schema.n_features), count_bins(edges), has_missing, is_lossy)
    return Binned(matrix, features, edges.values.reshape(-1), edges.upper.reshape(-1))


def new_bins(shape: tuple[int, int]) -> Array:
    remedy = "use fewer rows or columns, a sparse X, or BinnedDataset.from_chunks with a path"
    check_memory(shape[1] * (shape[0] + EDGE_BYTES), f"binning {shape[0]:,} × {shape[1]:,} cells", remedy)
    return np.empty(shape, np.uint8)


def bin_bytes(matrix: Array, schema: Schema, communicator: Communicator) -> Binned:
    """Take bytes as their own bins."""
    never = np.zeros(schema.n_features, bool)
    largest = np.max(communicator.allgather(matrix.max(axis=0, initial=0)), axis=0)
    return describe_bins(matrix, schema, _whole_numbers(largest + np.int64(1)), never, never)


def _rank_column(table: Table, schema: Schema, j: int) -> tuple[Array, Array, bool]:
    """A column's ranks in the narrowest type, the value of each rank, and whether any value is missing."""
    column = np.ascontiguousarray(table.column(j))
    is_missing = np.isnan(column)
    has_missing = bool(is_missing.any())
    if j in schema.categories:
        n_codes = max(1, schema.n_codes(j))
        return (
            np.where(is_missing, n_codes, column).astype(np.min_scalar_type(n_codes)),
            np.arange(n_codes),
            has_missing,
        )
    if has_missing:
        known = np.flatnonzero(~is_missing)
        order = known[np.argsort(column[known])]
    else:
        order = np.argsort(column)
    ordered = column[order]
    is_new = np.ones(len(order), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_new[1:])
    distinct = ordered[is_new] if len(order) else np.zeros(1)
    ranks = np.full(len(column), len(distinct), np.min_scalar_type(len(distinct)))
    ranks[order] = np.cumsum(is_new, dtype=np.uint32) - 1
    return ranks, distinct, has_missing


def rank_dense(threads: Threads, table: Table, schema: Schema) -> Binned:
    n_rows, n_features = table.shape
    check_memory(4 * n_rows * n_features, f"ranking {n_rows:,} × {n_features:,} cells", "use max_bins=255")
    rank = functools.partial(_rank_column, table, schema)
    columns, distinct, has_missing = map(
        list, zip(*map_in_threads(threads, n_rows * n_features, rank, range(n_features)), strict=True)
    )
    n_bins = np.array([len(values) for values in distinct])
    matrix = np.empty(table.shape, np.uint8 if n_bins.max() <= MAX_BINS else np.uint32, order="F")
    starts = as_starts(n_bins)
    values = np.empty(starts[-1])
    for j in reversed(range(n_features)):
        matrix[:, j] = columns.pop()  # Each column is freed once it is copied.
        values[starts[j] : starts[j + 1]] = distinct.pop()
    features = describe_columns(schema, starts[:-1], n_bins, np.array(has_missing), np.zeros(n_features, bool))
    return Binned(matrix, features, values, np.empty(0))
