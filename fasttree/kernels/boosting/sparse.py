"""Histograms and partitions for features that have most rows in one default bin. Only the other cells are visited."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import SparseBins
from ..jit import Array, Record, Threads, add_pair, inline, int64, parallel_for, prefetch, stack_array
from ..jit.simd import LANES, load, splat, store
from ..matrix import Matrix
from .state import START, STOP, GrowerState, line_for
from .summing import BIN_SIZE, GRADIENT, HESSIAN, FeatureGroups, Terms


class NoSparseRows(NamedTuple):
    """Stands in for `SparseRows` where all features are dense, so that it is not compiled."""

    @inline
    def spans_groups(self) -> bool:
        return False

    @inline
    def sum_rows(
        self, terms: Terms, tree: GrowerState, index: int, span: Any, groups: FeatureGroups, histogram: Array
    ) -> None:
        pass


class SparseRows(NamedTuple):
    starts: Array  # (rows + 1,)
    places: Array  # for each stored cell, row after row: where its bin is in a histogram
    default_bins: Array  # (features,)

    @inline
    def spans_groups(self) -> bool:
        return True

    @inline
    def sum_rows(
        self, terms: Terms, tree: GrowerState, index: int, span: Any, groups: FeatureGroups, histogram: Array
    ) -> None:
        """Add the rows' sparse cells, once `Histograms.sum_rows` has written the groups that have a dense feature."""
        for i in range(groups.starts[-(-len(groups.columns) // LANES)], groups.histogram_size(), LANES):
            store(histogram, i, 0.0)
        totals = stack_array(LANES, np.float64)
        store(totals, 0, 0.0)
        indices, spans = tree.rows.indices[line_for(tree.nodes[index].depth)], tree.rows.spans
        n_before = 0
        for shard in range(tree.rows.n_sampled_shards):
            own = indices[spans[shard, index, START] : spans[shard, index, STOP]]
            self.add_rows(terms, own[max(0, span.start - n_before) : max(0, span.stop - n_before)], histogram, totals)
            n_before += len(own)
        self.fill_default_bins(groups, histogram, totals)

    @inline
    def add_rows(self, terms: Terms, rows: Array, histogram: Array, totals: Array) -> None:
        """Add the rows' stored cells to the histogram, and the rows themselves to `totals`."""
        G = H = 0.0
        for i in range(len(rows)):
            prefetch(self.places, self.starts[rows[min(i + 4, len(rows) - 1)]])
            row = int64(rows[i])
            gradient, hessian = terms.of(row)
            for place in self.places[self.starts[row] : self.starts[row + 1]]:
                add_pair(histogram, place, gradient, hessian)
            G, H = G + gradient, H + hessian
        totals[GRADIENT] += G
        totals[HESSIAN] += H

    @inline
    def fill_default_bins(self, groups: FeatureGroups, histogram: Array, totals: Array) -> None:
        """A default bin holds what the feature's other bins lack of the totals."""
        stored = stack_array(BIN_SIZE, np.float64)
        for group in range(len(groups.columns) // LANES, groups.n_groups()):
            sums = histogram[groups.starts[group] : groups.starts[group + 1]]
            first_lanes = last_lanes = splat(0.0)
            for i in range(0, len(sums), BIN_SIZE):
                first_lanes += load(sums, i)
                last_lanes += load(sums, i + LANES)
            store(stored, 0, first_lanes)
            store(stored, LANES, last_lanes)
            for place in range(max(group * LANES, len(groups.columns)), min((group + 1) * LANES, len(groups.features))):
                lane = 2 * (place - group * LANES)
                at = int64(self.default_bins[groups.features[place]]) * BIN_SIZE + lane
                sums[at + GRADIENT] = totals[GRADIENT] - stored[lane + GRADIENT]
                sums[at + HESSIAN] = totals[HESSIAN] - stored[lane + HESSIAN]


class NoSparseColumns(NamedTuple):
    @inline
    def start_tree(self, tree: GrowerState) -> None:
        pass

    @inline
    def mark_rows(self, threads: Threads, tree: GrowerState, batch: Array, branches: Array) -> None:
        pass

    @inline
    def column(self, bins: Matrix, feature: int) -> Matrix:
        return Matrix(bins.cells[feature * bins.column_step :], bins.row_step, 0)

    @inline
    def note_children(self, tree: GrowerState, node: Record, spans: Array) -> None:
        pass


class SparseColumns(NamedTuple):
    """A split on a sparse feature marks the rows that part from the default bin. The marks then stand in for bins.

    `RowIndex.leaves` holds each row's present node all along, which tells whose a column's entries are.
    """

    bins: SparseBins
    marks: Array  # (rows,): 0 between uses
    marks_as_bins: Array  # the same memory, read-only as bins are

    @inline
    def start_tree(self, tree: GrowerState) -> None:
        for row in range(len(self.marks)):
            self.marks[row] = tree.rows.leaves[row] = 0

    @inline
    def mark_rows(self, threads: Threads, tree: GrowerState, batch: Array, branches: Array) -> None:
        parallel_for(threads, len(batch), _mark_rows, (self, tree, batch, branches))

    @inline
    def column(self, bins: Matrix, feature: int) -> Matrix:
        if self.bins.dense_columns[feature] < 0:
            return Matrix(self.marks_as_bins, 1, 0)
        return Matrix(bins.cells[self.bins.dense_columns[feature] * bins.column_step :], bins.row_step, 0)

    @inline
    def note_children(self, tree: GrowerState, node: Record, spans: Array) -> None:
        """After one shard of a node is partitioned."""
        for child in range(node.left, node.left + 2):
            for row in tree.rows.indices[line_for(node.depth + 1), spans[child, START] : spans[child, STOP]]:
                tree.rows.leaves[row] = child
                self.marks[row] = 0


@inline
def _mark_rows(
    place: int, worker: int, stage: SparseColumns, tree: GrowerState, batch: Array, all_branches: Array
) -> None:
    """Mark one node's rows, and turn its bins' branches into those of the marks 0 and 1."""
    index, branches, columns = batch[place], all_branches[place], stage.bins.by_column
    feature = tree.nodes[index].feature
    if stage.bins.dense_columns[feature] >= 0:
        return
    default_branch = branches[stage.bins.default_bins[feature]]
    for entry in range(columns.starts[feature], columns.starts[feature + 1]):
        row = columns.indices[entry]
        if tree.rows.leaves[row] == index:
            stage.marks[row] = branches[columns.cells[entry]] != default_branch
    branches[0], branches[1] = default_branch, 1 - default_branch
