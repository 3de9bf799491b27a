"""The working arrays of boosting's grower, and the growing of one tree after another in them."""

from __future__ import annotations

import math

import numpy as np

from ...data.communicator import Communicator
from ...data.layouts import sorted_columns
from ...data.sparse import SparseMatrix, as_starts, take_major, transposed
from ...host import check_memory
from ...kernels.binning.layouts import AllDense, Bins
from ...kernels.boosting.bounds import AdjacentLeaves, Midpoints
from ...kernels.boosting.constraints import FeatureRules, draw_features
from ...kernels.boosting.gradients import SMALL_TERMS, SUM_BLOCK, Derivatives, Schedule
from ...kernels.boosting.grower import Stages, grow
from ...kernels.boosting.histogram import PARTIALS_PER_THREAD, Histograms
from ...kernels.boosting.partition import Partitioner
from ...kernels.boosting.precision import NO_PASS, LeafSums, count_small_terms, refine_leaves
from ...kernels.boosting.rare import CANDIDATE, TALLY, NoRareFeatures, RareFeatures
from ...kernels.boosting.routing import MOST_BYTE_NODES, TEST, ByBlocks, ByLevels, Router, Tests, find_leaves
from ...kernels.boosting.sampling import deal_sample
from ...kernels.boosting.scoring import Penalties, count_range
from ...kernels.boosting.sparse import NoSparseColumns, NoSparseRows, SparseColumns, SparseRows
from ...kernels.boosting.splitting import SplitCandidates, Splitter, category_sets
from ...kernels.boosting.state import (
    COUNTS,
    NODE,
    NONE,
    SET_WORDS,
    SIBLINGS,
    START,
    STOP,
    GrowerState,
    GrowthLimits,
    RowIndex,
)
from ...kernels.boosting.summing import BAND, BIN_SIZE, MOST_COPIED, ROUNDING, ROW_BLOCK, FeatureGroups, Terms
from ...kernels.jit import Array, BoundStep, Threads, frozen, per_thread
from ...kernels.jit.bits import BIT_TABLE, BYTE_BLOCK
from ...kernels.jit.simd import LANES
from ...kernels.matrix import Matrix
from .params import RoundParams
from .scores import Scores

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
        counts = self.communicator.allreduce_sum(np.diff(sparse.by_column.starts).astype(np.float64))[usable]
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
        columns = take_major(sparse.by_column, groups.features[places])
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
        """Make the stage for rare features.

        In a cluster every process scans the rare cells of all, and so needs all rows' terms and nodes.
        """
        if self.is_dense:
            return NoRareFeatures()
        columns, leaves = self.bins.sparse.by_column, tree.rows.leaves
        if self.communicator.size > 1 and len(self.rare):
            own = SparseMatrix(transposed(columns, self.bins.n_rows), self.bins.sparse.default_bins)
            whole = SparseMatrix.stack(self.communicator.allgather(own.keep(np.isin(own.rows.indices, self.rare))))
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


HISTOGRAM_BYTES = 1 << 28  # for nodes that wait; without room, both their children are summed from the rows
# Nodes that are split together, and their histograms' size per thread: more make fewer steps, fewer stay cached.
BATCH_NODES = 8
BATCH_BYTES = 1 << 20
RARE_BATCH_NODES = 64  # A batch costs a pass over the rare features, so it should be a whole level.
ROW_BYTES = 16  # of the row indices
WORK_PER_CALL = 400_000_000  # cells per thread between two returns to Python

PACKED_ROWS_PER_BIN = 2  # With fewer, unpacking a group's sums costs more than packing saves.
FEWEST_PACKED_ROWS = 30_000  # In a smaller table, the coarser rounding of packed terms might matter.


def count_most_nodes(params: RoundParams, n_rows: int) -> int:
    return 2 * min(n_rows, 2 ** min(params.max_depth, 30), params.max_leaf_nodes or 2**30) - 1


def leaf_type(n_nodes: int) -> np.dtype:
    return np.dtype(np.uint8 if n_nodes <= MOST_BYTE_NODES else np.uint32)


class TreeGrower:
    """Grows one tree after another in the same arrays. `are_hessians_one` holds for rows without a weight."""

    def __init__(
        self,
        threads: Threads,
        bins: Bins,
        params: RoundParams,
        scores: Scores,
        derivatives: Derivatives,
        schedule: Schedule,
        are_hessians_one: bool,
        may_pause: bool,
    ) -> None:
        self.may_pause = may_pause
        self.threads = threads
        self.bins = bins
        self.params = params
        self.derivatives = derivatives
        self.communicator = scores.communicator
        self.is_distributed = scores.communicator.size > 1
        self.are_hessians_one = are_hessians_one and scores.weights is None
        self.counts_rows = params.min_samples_leaf > 1 and not self.are_hessians_one  # Else their sums count the rows.
        self.n_rows = sum(self.communicator.allgather(bins.n_rows))  # of all processes
        self.features = Features(bins, params, self.communicator)
        self.tree = self._new_state(self.features.histogram_size)
        self.stages = self._new_stages(Terms(derivatives.grad_hess, np.zeros(1, ROUNDING)))
        self.penalties = self._penalties(scores.weight_unit)

        tree, groups = self.tree, self.features.groups
        self.drawing = self.features.bind_draw(schedule)
        if params.subsample < 1:
            self.drawing.append(deal_sample.bind(threads, self.stages.histograms.terms, tree.rows))
        terms, n_shards = self.stages.histograms.terms, tree.rows.n_sampled_shards
        if self.penalties.may_pack:
            by_shard = per_thread(n_shards, (len(SMALL_TERMS),), np.float64)
            counting = count_small_terms.bind(threads, terms.grad_hess, self.penalties, derivatives.totals, by_shard)
            self.drawing.append(counting)
        self.growing = grow.bind(threads, tree, self.stages, groups, self.penalties, derivatives.totals, schedule)
        self.routing = []
        if not tree.params.notes_leaves:
            self.routing.append(self.bind_routing(threads, bins.by_column, tree.rows.leaves))
        self.leaf_sums = LeafSums(per_thread(n_shards, (2 * len(tree.nodes),), np.float64), np.array([NO_PASS]))
        self.refining = refine_leaves.bind(threads, tree, terms, self.penalties, derivatives.totals, self.leaf_sums)

    @property
    def nodes(self) -> Array:
        """The nodes of the last tree. Each row's leaf among them is in `tree.rows.leaves`."""
        return self.tree.nodes[: self.tree.counts["n_nodes"][0]]

    def _batch_size(self, histogram_bytes: int) -> int:
        """Processes must agree on it, since they add up each batch's histograms."""
        if self.params.max_leaf_nodes is not None:
            return 1
        if len(self.features.rare):
            return max(1, min(RARE_BATCH_NODES, HISTOGRAM_BYTES // (8 * histogram_bytes)))
        n_threads = max(2, *self.communicator.allgather(self.threads.n_threads))
        return max(
            1, min(max(BATCH_NODES, n_threads), min(n_threads * BATCH_BYTES, HISTOGRAM_BYTES // 8) // histogram_bytes)
        )

    def _new_state(self, histogram_size: int) -> GrowerState:
        params, n_rows = self.params, self.bins.n_rows
        n_nodes = count_most_nodes(params, self.n_rows)
        n_leaves = n_nodes // 2 + 1
        batch_size = min(self._batch_size(8 * histogram_size), max(1, n_leaves // 2))
        most_waiting = min(n_leaves, n_leaves if params.max_leaf_nodes else batch_size * (params.max_depth + 1))
        n_histograms = min(most_waiting, HISTOGRAM_BYTES // (8 * histogram_size)) + 2 * batch_size
        n_bytes = 8 * histogram_size * n_histograms + ROW_BYTES * n_rows
        job = f"boosting on {n_rows:,} rows with {histogram_size // 2:,} bins"
        self.communicator.run_or_fail_all(lambda: check_memory(n_bytes, job, "lower max_bins, or drop columns or rows"))
        columns = self.bins.by_column
        has_columns = self.features.is_dense and columns.row_step == 1 and columns.cells.dtype == np.uint8
        notes_leaves = not (has_columns and n_nodes <= MOST_BYTE_NODES and n_rows >= BYTE_BLOCK)
        return GrowerState(
            params=GrowthLimits(
                max_depth=params.max_depth,
                is_best_first=params.max_leaf_nodes is not None,
                batch_size=batch_size,
                max_work=WORK_PER_CALL * self.threads.n_threads if self.may_pause else 2**62,
                notes_leaves=notes_leaves,
                is_distributed=self.is_distributed,
            ),
            counts=np.zeros(1, COUNTS),
            nodes=np.empty(n_nodes, NODE),
            category_sets=np.empty((n_nodes, SET_WORDS), np.uint32),
            waiting=np.empty(n_leaves, np.int64),
            pairs=np.zeros(2 * batch_size, SIBLINGS),
            rows=_deal_rows(
                n_rows,
                n_nodes,
                max(1, min(self.threads.n_threads, n_rows // SUM_BLOCK)),
                params.subsample < 1 and notes_leaves,
            ),
            histogram_pool=per_thread(n_histograms, (histogram_size,), np.float64),
            free_histograms=np.empty(n_histograms, np.int64),
        )

    def _feature_rules(self) -> FeatureRules:
        params, features = self.params, self.features
        is_masked = not features.sums_drawn and len(features.drawn) < len(features.drawable)
        has_rules = (
            is_masked
            or params.colsample_bylevel * params.colsample_bynode < 1
            or len(params.interactions) > 0
            or params.max_per_path <= 2
        )
        n_per_level = params.count_columns(params.colsample_bylevel, len(features.drawn))
        return FeatureRules(
            n_per_level=n_per_level,
            n_per_node=params.count_columns(params.colsample_bynode, n_per_level),
            max_per_path=params.max_per_path,
            interactions=params.interactions,
            drawn=features.drawn,
            leaders=features.leaders,
            is_allowed=np.empty((2 * len(self.tree.pairs), len(features.n_bins) * has_rules), bool),
        )

    def _new_stages(self, terms: Terms) -> Stages:
        params, bins, features, n_threads = self.params, self.bins, self.features, self.threads.n_threads
        n_pairs, n_groups = len(self.tree.pairs), len(features.groups.starts) - 1
        n_bands = -(-n_groups // BAND) if features.is_dense else 1
        has_bands_enough = n_bands >= 2 * n_threads  # Threads then divide the features, and not the rows.
        n_partials = 0 if has_bands_enough else PARTIALS_PER_THREAD * (self.tree.rows.n_sampled_shards - 1)
        n_partials = min(n_partials, HISTOGRAM_BYTES // (8 * features.histogram_size))
        candidates = (per_thread(2 * n_pairs, (n_groups * LANES,), np.float64) for _ in SplitCandidates._fields)
        branches = np.empty((self.tree.params.batch_size, features.n_bins.max() + 1), np.uint8)
        partial_sums = per_thread(n_partials, (features.histogram_size,), np.float64)
        by_row = bins.by_row
        copies = per_thread(n_threads * (by_row.column_step == 1), (ROW_BLOCK * MOST_COPIED,), by_row.cells.dtype)
        return Stages(
            histograms=Histograms(
                bins.by_row, terms, features.sparse_rows(), partial_sums, copies, frozen(copies), PACKED_ROWS_PER_BIN
            ),
            splitter=Splitter(
                bins, self._feature_rules(), params.directions, SplitCandidates(*candidates), category_sets()
            ),
            partitioner=Partitioner(bins.by_column, bins.features, branches, features.sparse_columns()),
            rare=features.rare_features(n_threads, self.tree, terms),
            bounds=AdjacentLeaves(params.directions) if params.variant.bounds_by_neighbours else Midpoints(),
            bands_left=np.zeros(n_pairs, np.int64),
        )

    def _penalties(self, weight_unit: float) -> Penalties:
        params = self.params
        return Penalties(
            reg_lambda=params.reg_lambda / weight_unit,
            reg_alpha=params.reg_alpha / weight_unit,
            gamma=params.gamma / weight_unit,
            min_child_weight=params.min_child_weight / weight_unit,
            min_samples_leaf=int(params.min_samples_leaf),
            count_range=count_range(self.n_rows, int(params.min_samples_leaf)) if self.counts_rows else 1.0,
            max_delta_step=params.max_delta_step,
            cat_smooth=params.cat_smooth,
            cat_penalty=params.cat_penalty,
            path_smooth=params.path_smooth,
            cat_l2=params.cat_l2 / weight_unit,
            min_data_per_group=float(params.min_data_per_group),
            max_cat_threshold=params.variant.max_cat_threshold,
            most_one_hot=params.variant.most_one_hot,
            zeroes_light_categories=params.variant.zeroes_light_categories,
            sets_rare_categories_aside=params.variant.sets_rare_categories_aside,
            extra_trees=params.extra_trees,
            is_plain=not (params.reg_alpha or params.path_smooth or np.any(params.directions))
            and params.max_delta_step == math.inf,
            n_rows=self.n_rows,
            subsample=params.subsample,
            may_pack=self.n_rows >= FEWEST_PACKED_ROWS and len(self.bins.edges) > 0 and not self.counts_rows,
            are_hessians_one=self.are_hessians_one,
        )

    def grow(self, column: int) -> None:
        """Grow a tree for the present derivatives, and find each row's leaf."""
        if self.is_distributed:
            self._share_terms(column)
        while self.growing(column):  # It pauses for Ctrl-C, and in a cluster after each batch of histograms.
            if self.is_distributed:
                self._add_up_histograms()
        for step in self.routing:
            step(column)
        if self.is_distributed:
            self._add_up_counts()

    def bind_routing(self, threads: Threads, bins: Matrix, leaves: Array) -> BoundStep:
        """The step that finds the leaves of rows, from their column-major bytes. The training rows are counted."""
        tree = self.tree
        tests = Tests(np.empty(len(tree.nodes), TEST), np.zeros((len(tree.nodes), BIT_TABLE), np.uint8))
        method = ByBlocks() if len(tree.nodes) <= MOST_BYTE_NODES else ByLevels()
        n_rows = per_thread(threads.n_threads * (leaves is tree.rows.leaves), (len(tree.nodes),), np.int64)
        router = Router(method, bins, self.bins.features, tests, leaves, n_rows)
        return find_leaves.bind(threads, tree.counts, tree.nodes, tree.category_sets, router)

    def refine_leaves(self, column: int) -> None:
        """Take the leaves' values from exact sums, if the histograms' were too coarse."""
        while self.refining(column):
            self.communicator.allreduce_sum(self.leaf_sums.by_shard[0, : 2 * len(self.nodes)])

    def _share_terms(self, column: int) -> None:
        if self.penalties.may_pack:
            totals = self.derivatives.totals[column]
            sums = self.communicator.allreduce_sum(np.array([totals[name] for name in SMALL_TERMS]))
            for name, total in zip(SMALL_TERMS, sums, strict=True):
                totals[name] = total
        if len(self.features.rare):
            own = self.derivatives.grad_hess[: 2 * self.bins.n_rows]
            self.stages.rare.terms.grad_hess[:] = self.communicator.allgather_rows(own)

    def _add_up_histograms(self) -> None:
        tree = self.tree
        smaller_children = tree.pairs["smaller_child"][: tree.counts["n_pairs"][0]]
        built = tree.nodes["histogram"][smaller_children], slice(self.features.groups.starts[-1])
        tree.histogram_pool[built] = self.communicator.allreduce_sum(tree.histogram_pool[built])
        if len(self.features.rare):
            self.stages.rare.leaves[:] = self.communicator.allgather_rows(tree.rows.leaves)

    def _add_up_counts(self) -> None:
        self.nodes["n_rows"] = np.minimum(
            self.communicator.allreduce_sum(self.nodes["n_rows"].astype(np.float64)), 2**31 - 1
        )


def _deal_rows(n_rows: int, n_nodes: int, n_shards: int, is_sampled: bool) -> RowIndex:
    """Shards take blocks of rows in turn, as the threads do that compute their gradients."""
    rows = RowIndex(
        indices=np.empty((3, n_rows), np.uint32),
        # The spare spans keep shards off each other's cache lines.
        spans=np.empty((n_shards * (1 + is_sampled), n_nodes + 4, 2), np.int64),
        leaves=np.empty(n_rows, leaf_type(n_nodes)),
        n_sampled_shards=n_shards,
    )
    block = np.arange(SUM_BLOCK, dtype=np.uint32)
    n_dealt = 0
    for shard, root_span in enumerate(rows.spans[:n_shards, 0]):
        root_span[START] = n_dealt
        for first in range(shard * SUM_BLOCK, n_rows, n_shards * SUM_BLOCK):
            count = min(SUM_BLOCK, n_rows - first)
            rows.indices[0, n_dealt : n_dealt + count] = block[:count] + first
            n_dealt += count
        root_span[STOP] = n_dealt
    rows.spans[n_shards:, 0] = rows.spans[: n_shards * is_sampled, 0]
    return rows
