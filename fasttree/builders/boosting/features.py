"""How a booster reads each feature: from a dense column, from sparse rows, or, if it is rare, from its own column."""

from __future__ import annotations

import numpy as np

from ...data.communicator import Communicator
from ...data.layouts import sorted_columns
from ...data.sparse import SparseMatrix, as_starts, take_lines, transposed
from ...kernels.binning.layouts import AllDense, Bins
from ...kernels.boosting.constraints import draw_features
from ...kernels.boosting.rare import CANDIDATE, TALLY, NoRareFeatures, RareFeatures
from ...kernels.boosting.schedule import Schedule
from ...kernels.boosting.sparse import NoSparseColumns, NoSparseRows, SparseColumns, SparseRows
from ...kernels.boosting.state import NONE, GrowerState
from ...kernels.boosting.summing import BIN_SIZE, FeatureGroups, Terms
from ...kernels.jit import Array, BoundStep, frozen, per_thread
from ...kernels.jit.simd import LANES
from .params import RoundParams

RARE_CELLS_PER_BIN = 4  # With fewer stored cells, clearing and scanning a feature's bins costs more than its column.
RARE_TASK_CELLS = 30_000
NEAR_COLUMNS = 64  # one cache line


class Features:
    """`usable` are those that can split. `groups` holds those of the present tree that have a histogram."""

    def __init__(self, bins: Bins, params: RoundParams, communicator: Communicator) -> None:
        self.bins = bins
        self.communicator = communicator
        self.is_dense = isinstance(bins.sparse, AllDense)
        self.n_bins = bins.features["n_bins"] + bins.features["has_missing"]
        usable = np.flatnonzero(self.n_bins > 1) if self.n_bins.max() > 1 else np.zeros(1, np.int64)
        # A group is as wide as its widest feature, so those of like width go together, but stay near in a row's bins.
        self.usable = usable[np.lexsort((-self.n_bins[usable], np.arange(len(usable)) // NEAR_COLUMNS))]
        self.leaders = np.arange(len(self.n_bins)) if params.leaders is None else params.leaders
        self.drawable = self.usable[self.leaders[self.usable] == self.usable]
        self.drawn = self.drawable[: params.count_columns(params.colsample_bytree, len(self.drawable))].copy()
        self.sums_drawn = self.is_dense and len(self.drawable) == len(self.usable)  # Else all have histograms.
        self.rare = self.usable[:0]
        if self.is_dense:
            self.groups = self._group(*[self.drawn if self.sums_drawn else self.usable] * 2)
            widest = np.sort(self.n_bins)[::-1][: len(self.groups.starts) - 1]
            self.histogram_size = BIN_SIZE * int(widest.sum())
        else:
            self.groups = self._group_sparse(has_rare=not params.extra_trees)
            self.histogram_size = int(self.groups.starts[-1])

    def _group(self, features: Array, columns: Array) -> FeatureGroups:
        widths = np.maximum.reduceat(self.n_bins[features], np.arange(0, len(features), LANES))
        return FeatureGroups(features, columns, as_starts(BIN_SIZE * widths))

    def _group_sparse(self, has_rare: bool) -> FeatureGroups:
        """Sparse features of like width share a group. The groups serve every tree."""
        sparse, usable = self.bins.sparse, self.usable
        counts = self.communicator.add(np.diff(sparse.by_column.starts).astype(np.float64))[usable]
        is_dense = sparse.dense_columns[usable] >= 0
        is_rare = (
            ~is_dense
            & has_rare
            & (counts < RARE_CELLS_PER_BIN * self.n_bins[usable])
            & ~self.bins.features["is_categorical"][usable]
        )
        is_rare[counts.argmax()] = False  # The root's sums come from a histogram.
        self.rare = np.sort(usable[is_rare & (counts > 0)])
        dense, common = usable[is_dense], usable[~is_dense & ~is_rare]
        common = common[np.argsort(-self.n_bins[common], kind="stable")]
        return self._group(np.append(dense, common), sparse.dense_columns[dense].astype(np.int64))

    def bind_draw(self, schedule: Schedule) -> list[BoundStep]:
        """The step that draws the features of a tree, if it does not get all."""
        if len(self.drawn) == len(self.drawable):
            return []
        starts = self.groups.starts[: None if self.sums_drawn else 0]
        return [draw_features.bind(schedule, self.drawable, self.n_bins, self.drawn, starts)]

    def sparse_rows(self) -> SparseRows | NoSparseRows:
        if self.is_dense:
            return NoSparseRows()
        groups, sparse = self.groups, self.bins.sparse
        places = np.arange(len(groups.columns), len(groups.features))
        columns = take_lines(sparse.by_column, groups.features[places])
        offsets = (groups.starts[places // LANES] + 2 * (places % LANES)).astype(np.uint32)
        cells = np.repeat(offsets, np.diff(columns.starts)) + columns.cells * np.uint32(BIN_SIZE)
        starts, _, by_row = transposed(columns._replace(cells=cells), self.bins.n_rows, has_indices=False)
        return SparseRows(starts, by_row, sparse.default_bins)

    def sparse_columns(self) -> SparseColumns | NoSparseColumns:
        if self.is_dense:
            return NoSparseColumns()
        marks = np.zeros(self.bins.n_rows, self.bins.by_column.cells.dtype)
        return SparseColumns(self.bins.sparse, marks, frozen(marks))

    def rare_features(self, n_threads: int, tree: GrowerState, terms: Terms) -> RareFeatures | NoRareFeatures:
        """In a distributed fit every process scans the rare cells of all, and so needs all rows' terms and nodes."""
        if self.is_dense:
            return NoRareFeatures()
        columns, leaves = self.bins.sparse.by_column, tree.rows.leaves
        if self.communicator.size > 1 and len(self.rare):
            own = SparseMatrix(transposed(columns, self.bins.n_rows), self.bins.sparse.default_bins)
            whole = SparseMatrix.stack(self.communicator.gather(own.keep(np.isin(own.rows.indices, self.rare))))
            columns, leaves = sorted_columns(whole.rows, whole.shape[1]), np.zeros(len(whole), leaves.dtype)
            terms = terms._replace(grad_hess=np.empty(2 * len(whole), np.float32))
        lengths = np.diff(columns.starts)[self.rare]
        task_starts = np.unique(
            [*np.searchsorted(as_starts(lengths), np.arange(0, lengths.sum(), RARE_TASK_CELLS)), len(lengths)]
        )
        n_lines = 2 * len(tree.pairs)
        return RareFeatures(
            features=self.rare,
            columns=columns,
            terms=terms,
            leaves=leaves,
            task_starts=task_starts,
            lines=np.full(len(tree.nodes), NONE, np.int32),
            candidates=np.empty((len(task_starts) - 1, n_lines), CANDIDATE),
            tallies=np.zeros((n_threads, n_lines + 2), TALLY),
            touched=per_thread(n_threads, (n_lines,), np.int64),
            links=per_thread(n_threads, (int(lengths.max(initial=0)),), np.int64),
        )
