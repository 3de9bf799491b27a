"""One schema and one set of bins for a table in any partitions: one array, chunks of files, or parts of a cluster."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels.binning.edges import MAX_BINS, Edges, count_bins, new_edges
from ..kernels.binning.layouts import describe_features
from ..kernels.jit import Array, Threads
from ..notices import warn
from . import binning
from .binning import Binned
from .columns import as_labels, in_order, kind_of
from .communicator import LOCAL, Communicator, Placement, place_rows
from .dates import check_zones, has_times
from .derived import Deriving, with_derived
from .frames import MAX_ROWS, Frame, column_title, find_order
from .layouts import is_binned_sparsely
from .schema import Schema, arrange_categories, chosen_columns, count_labels, learn_schema
from .sparse import SparseMatrix
from .sparse_binning import bin_sparse
from .tables import ALL, ColumnTable, Derived, DerivedTable, MatrixTable, SparseTable, Table, as_bytes, join_tables


@dataclass
class Survey:
    """What some rows show of the columns."""

    n_rows: int
    names: list[str] | None
    keys: list[str] | None
    kinds: list[str]
    counts: dict[int, Counter[Any]]
    declared: set[int]
    orders: dict[int, list[Any]]  # the labels of each column that has one order in all the rows
    empty: set[int]  # The kind of a column that is missing in every row gives way to that in other rows.
    n_stored: int  # cells
    fills: Array | None  # what the first sparse part omits
    zones: dict[int, str]
    timed: set[int]  # the columns of dates that are not all at midnight
    chosen: set[int]  # by `categorical_features`

    @classmethod
    def of(cls, frame: Frame, categorical_features: Any) -> Survey:
        schema = learn_schema(frame, categorical_features, pools=True)
        table = schema.encode(frame) if frame.is_sparse else None
        survey = cls(
            n_rows=frame.shape[0],
            names=frame.names,
            keys=frame.keys,
            kinds=[kind.replace("level", "category") for kind in schema.kinds],
            counts={},
            declared=set(schema.declared),
            orders={j: schema.categories[j] for j in schema.ordered} | schema.levels,
            empty=set(schema.empty),
            n_stored=table.n_stored if table else frame.shape[0] * frame.shape[1],
            fills=table.matrix.fills.astype(np.float64) if isinstance(table, SparseTable) else None,
            zones=schema.zones,
            timed={j for j, zone in schema.zones.items() if has_times(frame.column(j).values, zone)},  # type: ignore
            chosen=chosen_columns(frame, categorical_features),
        )
        for j in schema.categories | schema.levels:
            column = frame.column(j)
            survey.counts[j] = Counter(count_labels(as_labels(column, column_title(frame.names, j)), frame.is_counted))
        return survey

    def absorb(self, other: Survey) -> Survey:
        order = find_order(self.names or self.keys, other.names or other.keys)
        if not order and (self.names, len(self.kinds)) != (other.names, len(other.kinds)):
            found = [survey.names or f"{len(survey.kinds)} unnamed ones" for survey in (self, other)]
            raise ValueError(
                f"the parts of X have different columns: {found[0]}, and from row {self.n_rows} {found[1]}"
            )
        are_numbers = self.kinds == other.kinds and not (
            self.counts or other.counts or self.empty or other.empty or order or other.zones
        )
        for j, theirs in enumerate(() if are_numbers else order or range(len(self.kinds))):
            if theirs not in other.empty:
                self._take_order(j, other.orders.get(theirs))
                self._take_kind(j, other.kinds[theirs], other.counts.get(theirs, Counter()))
            if theirs in other.counts:
                self.counts.setdefault(j, Counter()).update(other.counts[theirs])
            if theirs in other.zones:
                title, zone = column_title(self.names, j), other.zones[theirs]
                check_zones(title, self.zones.setdefault(j, zone), zone, f"in the first {self.n_rows} rows")
                self.timed |= {j} if theirs in other.timed or zone != self.zones[j] else set()
            if theirs in other.declared:
                self.declared.add(j)
        self.n_rows += other.n_rows
        self.n_stored += other.n_stored
        if self.fills is None and other.fills is not None:
            self.fills = other.fills[order or ALL]
        return self

    def _take_order(self, j: int, labels: list[Any] | None) -> None:
        """Parts may differ in which booleans they hold, but not in their ordered types."""
        if j in self.empty and labels:
            self.orders[j] = labels
        elif j in self.orders and labels != self.orders[j] and not (labels and j not in self.declared):
            del self.orders[j]

    def _take_kind(self, j: int, kind: str, labels: Counter[Any]) -> None:
        title = column_title(self.names, j)
        if j in self.empty:
            self.empty.remove(j)
            self.kinds[j] = kind
        elif kind != self.kinds[j]:
            raise ValueError(f"{title} is of the kind {self.kinds[j]}, but from row {self.n_rows} {kind}")
        elif (
            kind == "category"
            and labels
            and self.counts[j]
            and {*map(kind_of, labels)}.isdisjoint(map(kind_of, self.counts[j]))
        ):
            first, later = next(iter(self.counts[j])), next(iter(labels))
            raise ValueError(f"{title} has categories such as {first!r}, but from row {self.n_rows} such as {later!r}")

    def schema(self, pools: bool, deriving: Deriving | None = None) -> Schema:
        levels = {j: x for j, x in self.orders.items() if len(x) > MAX_BINS}
        kinds = ["level" if j in levels else kind for j, kind in enumerate(self.kinds)]
        labels = {
            j: list(counts) if j in self.declared else in_order(counts)
            for j, counts in sorted(self.counts.items())
            if kinds[j] == "category"
        }
        ordered = frozenset(j for j in self.orders if 0 < len(labels.get(j, ())) <= MAX_BINS)
        found: Any = {"ordered": ordered, "declared": frozenset(self.declared), "zones": self.zones, "levels": levels}
        schema = Schema(self.names, kinds, labels, pools, self.keys, frozenset(self.empty), **found)
        if deriving and deriving.is_on:
            schema = with_derived(schema, deriving.sources(schema, self.counts, self.chosen), self.counts, self.timed)
        categories = {
            j: arrange_categories(own, self.counts[j].copy, column_title(self.names, j), pools)
            for j, own in schema.categories.items()
        }
        return dataclasses.replace(schema, categories=categories)


def survey_parts(
    frames: Iterable[tuple[int, Frame]], categorical_features: Any, communicator: Communicator
) -> tuple[Survey, Placement]:
    """Survey all processes' frames, which come with the numbers of their parts. Rows of no weight have no place."""
    surveys: dict[int, Survey] = {}
    sizes: Counter[int] = Counter()

    def read() -> None:
        for part, frame in frames:
            survey = Survey.of(frame, categorical_features)
            surveys[part] = surveys[part].absorb(survey) if part in surveys else survey
            sizes[part] += frame.shape[0] if frame.is_counted is None else int(frame.is_counted.sum())
            if surveys[part].n_rows > MAX_ROWS:
                raise ValueError(f"the chunks have more than the limit of {MAX_ROWS:,} rows")

    communicator.run_or_fail_all(read)
    every = dict(part for theirs in communicator.allgather(surveys) for part in theirs.items())
    placement = Placement.of_parts(sizes, communicator)
    if not placement.n_rows:
        raise ValueError(f"X has no rows{' of positive weight' * bool(every)} in any of its parts")
    return functools.reduce(Survey.absorb, (every[part] for part in sorted(every))), placement


def bin_table(
    threads: Threads,
    table: Table,
    schema: Schema,
    max_bins: int | None,
    weights: Array | None = None,
    placement: Placement | None = None,
    rules: binning.BinRules | None = None,
) -> Binned:
    """Bin a table, exactly if `max_bins` is None.

    With a `placement`, the table is this process's part of a larger one, and gets the bins that the whole would get.
    """
    placement = placement or place_rows(None, table.shape[0], LOCAL)
    communicator = placement.communicator
    if max_bins is None and communicator.size > 1:
        return bin_table(threads, join_across(table, placement), schema, None).take(placement.numbers())
    own = table.holds_bytes or not table.shape[0], table.matrix.fills if isinstance(table, SparseTable) else None
    hold_bytes, all_fills = zip(*communicator.allgather(own), strict=True)
    are_bytes = all(hold_bytes) and max_bins in (None, MAX_BINS) and not rules
    fills = [x.astype(np.float64) if communicator.size > 1 else x for x in all_fills if x is not None]
    rows = PartitionedTable.of(table, schema, placement, weights if max_bins else None, rules)
    if fills and is_binned_sparsely((rows.n_rows, schema.n_features), sum(communicator.allgather(table.n_stored))):
        return rows.bin_sparse(threads, max_bins, fills[0], table.shape[0], are_bytes)
    if are_bytes:
        return binning.bin_bytes(as_bytes(table), schema, communicator)
    if max_bins is None:
        return binning.rank_dense(threads, table, schema)
    binned = rows.bin_dense(threads, max_bins, communicator.run_or_fail_all(lambda: binning.new_bins(table.shape)))
    binned.is_lean = table.is_on_disk
    return binned


def join_across(table: Table, placement: Placement) -> Table:
    """Give every process the whole table, in its order."""
    whole = join_tables(placement.communicator.allgather(table if table.holds_bytes else table.in_memory()))
    order = placement.order()
    return whole if isinstance(order, slice) else reordered(whole, order)


def reordered(table: Table, order: Array) -> Table:
    """Reorder the rows of a table that `join_tables` has made."""
    return MatrixTable(table.matrix[order]) if isinstance(table, MatrixTable) else table.take(order)


@dataclass
class PartitionedTable:
    """A process's rows, which `read` yields again and again. `placement` is that of those of positive weight."""

    read: Callable[[], Iterable[Table]]
    schema: Schema
    placement: Placement
    weights: Array | None = None  # from `as_counts`
    whole: Table | None = None  # the table itself, if it is all rows of all processes and each has weight
    rules: binning.BinRules | None = None

    def __post_init__(self) -> None:
        self.n_rows, self.communicator = self.placement.n_rows, self.placement.communicator

    @classmethod
    def of(
        cls,
        table: Table,
        schema: Schema,
        placement: Placement,
        weights: Array | None,
        rules: binning.BinRules | None = None,
    ) -> PartitionedTable:
        """Take this process's rows from one table."""
        is_whole = placement.communicator.size == 1 and table.shape[0] == placement.n_rows
        tables, counts = [table] if table.shape[0] else [], binning.as_counts(weights, placement.communicator)
        return cls(lambda: tables, schema, placement, counts, table if is_whole else None, rules)

    def sample(self) -> tuple[Table, Array | None]:
        """The rows that bins are chosen from, and their weights. They do not depend on the partitions."""
        numbers = binning.sample_rows(self.n_rows, self.rules)
        if self.whole:
            table = self.whole if isinstance(numbers, slice) else self.whole.take(numbers)
            return table, None if self.weights is None else self.weights[numbers]
        wanted = self.placement.find(np.arange(self.n_rows) if isinstance(numbers, slice) else numbers)
        found = self.communicator.allgather(self.communicator.run_or_fail_all(lambda: self._read_rows(wanted)))
        tables, weights = zip(*itertools.chain(*found), strict=True)
        return join_tables(list(tables)), None if self.weights is None else np.concatenate(weights)

    def _read_rows(self, wanted: Array) -> list[tuple[Table, Array]]:
        found, first = [], 0
        for table, rows, weights in binning.with_weights(self.read(), self.weights):
            chosen = wanted[slice(*np.searchsorted(wanted, [first, first + len(rows)]))] - first
            found.append((table.take(rows[chosen]).in_memory(), weights[chosen]))
            first += len(rows)
        _check_rows(sum(map(len, self.placement.runs)), first)
        return found

    def bin_sparse(
        self, threads: Threads, max_bins: int | None, fills: Array, n_own: int, are_bytes: bool = False
    ) -> Binned:
        """Bin the `n_own` rows by their stored values. `fills` is what the table omits."""

        def read() -> Iterator[SparseMatrix]:
            if not n_own:
                yield SparseMatrix.from_dense(np.empty((0, len(fills))), fills)
            yield from (table.as_sparse(fills) for table in self.read())

        table, weights = (self.whole, None) if self.whole and not max_bins else self.sample()
        sample, limit = (table.as_sparse(fills), weights), MAX_BINS if are_bytes else max_bins
        binned = bin_sparse(
            threads, read, self.weights, sample, self.n_rows, self.schema, limit, self.communicator, are_bytes
        )
        _check_rows(n_own, len(binned.matrix))
        return self._with_codes(binned) if max_bins else binned

    def bin_dense(self, threads: Threads, max_bins: int, out: Array) -> Binned:
        """Bin every cell, into the (own rows, features) bytes `out`."""
        sample, weights = self.sample()
        edges = binning.choose_edges(threads, sample, self.schema, max_bins, weights, self.rules)
        del sample
        flags = self._assign(threads, edges, out)
        has_missing, is_lossy = flags
        rare = binning.rebin_rare_values(
            edges, is_lossy & (not self.rules), max_bins, self.n_rows, self.read, self.weights, self.communicator
        )
        if rare:
            flags[:, rare] = self._assign(threads, Edges(edges.upper[rare], edges.values[rare]), out, rare)
        return self._with_codes(binning.describe_bins(out, self.schema, edges, has_missing, is_lossy))

    def _assign(self, threads: Threads, edges: Edges, out: Array, columns: list[int] | None = None) -> Array:
        """Write the bins of all columns or of some. Return which of those miss values, and which lose detail."""
        flags = np.zeros((2, len(edges.upper)))

        def write(table: Table, own: Array) -> None:
            if columns is None:
                binner = binning.assign_bins(threads, table, edges, own)
            else:
                chosen = ColumnTable([*map(table.column, columns)], [None] * len(columns))
                binner = binning.assign_bins(threads, chosen, edges, bins := np.empty(chosen.shape, np.uint8))
                own[:, columns] = bins
            flags[:] += binner.has_missing, binner.is_lossy

        def write_all() -> None:
            first = 0
            for table in self.read():
                if first + table.shape[0] <= len(out):
                    write(table, out[first : first + table.shape[0]])
                first += table.shape[0]
            _check_rows(len(out), first)

        self.communicator.run_or_fail_all(write_all)
        return self.communicator.allreduce_sum(flags) > 0

    def _with_codes(self, binned: Binned) -> Binned:
        for j in self.schema.wide_columns:
            binned.codes[j] = np.concatenate([np.empty(0, np.float32), *(table.column(j) for table in self.read())])
        return binned


def _check_rows(at_first: int, now: int) -> None:
    if now != at_first:
        raise ValueError(f"the chunks had {at_first:,} rows at first, and {now:,} when read again")


class FineBins(NamedTuple):
    """A feature for each of `columns`, and then one for each of `followers`, which repeat those."""

    columns: list[int]
    followers: list[int]
    edges: Edges
    matrix: Array
    has_missing: Array

    def written(self, binned: binning.Binned, places: list[Any]) -> binning.Binned:
        """Write them into the given columns of bins that nothing else holds."""
        firsts, is_lossy = len(binned.values) + 256 * np.arange(len(places)), np.ones(len(places), bool)
        binned.matrix[:, places] = self.matrix
        binned.features[places] = describe_features(firsts, count_bins(self.edges), self.has_missing, is_lossy)
        values, edges = np.append(binned.values, self.edges.values), np.append(binned.edges, self.edges.upper)
        return dataclasses.replace(binned, values=values, edges=edges)


def bin_finely(
    threads: Threads,
    binned: binning.Binned,
    max_bins: int,
    table: Table,
    weights: Array | None,
    schema: Schema,
    placement: Placement,
    rules: binning.BinRules | None,
) -> FineBins | None:
    """Give up to `max_bins` bins to the columns that lose detail in `binned`, if there are any."""
    columns = np.flatnonzero(binned.features["is_lossy"] & ~binned.features["is_categorical"]).tolist()
    if columns and isinstance(binned.matrix, SparseMatrix):
        warn(f"a large sparse table gets {MAX_BINS} bins for each column, and not {max_bins}")
    if not columns or isinstance(binned.matrix, SparseMatrix):
        return None
    sample, counts = PartitionedTable.of(table, schema, placement, weights, rules).sample()
    fine = {j: binning.place_edges(sample.column(j)[:, None], counts, max_bins, rules) for j in columns}
    n_parts = {j: -(-int(count_bins(fine[j])[0] - 1) // (MAX_BINS - 1)) for j in columns}
    if not (columns := [j for j in columns if n_parts[j] > 1]):
        return None
    turns = [(j, 0) for j in columns] + [(j, turn) for j in columns for turn in range(1, n_parts[j])]
    edges = new_edges(len(turns))
    for upper, values, (j, turn) in zip(*edges, turns, strict=True):
        n_edges = count_bins(fine[j])[0] - 1
        chosen = np.append(np.arange(turn, n_edges, n_parts[j]), n_edges)
        upper[: len(chosen)], values[: len(chosen)] = fine[j].upper[0, chosen], fine[j].values[0, chosen]
    sources, matrix = [j for j, _ in turns], binning.new_bins((table.shape[0], len(turns)))
    binning.assign_bins(threads, DerivedTable(table, [*map(Derived, sources)]), edges, matrix)
    return FineBins(columns, sources[len(columns) :], edges, matrix, binned.features["has_missing"][sources])
