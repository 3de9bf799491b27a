"""The working arrays of boosting's grower, and the growing of one tree after another in them."""

from __future__ import annotations

import math

import numpy as np

from ...kernels.binning.layouts import Bins
from ...kernels.boosting.categorical import LOG_FACTORIALS, CategorySets, NoCategories
from ...kernels.boosting.constraints import FeatureRules
from ...kernels.boosting.gradients import SUM_BLOCK
from ...kernels.boosting.grower import PAUSED, Stages, grow
from ...kernels.boosting.histogram import BAND, BIN_SIZE, HESSIAN, DenseHistograms, FeatureGroups
from ...kernels.boosting.objective import Objective
from ...kernels.boosting.partition import DensePartitioner
from ...kernels.boosting.row_limits import NoRowLimit, RowLimit
from ...kernels.boosting.splitting import SplitCandidates, Splitter
from ...kernels.boosting.state import (
    COUNTS,
    NODE,
    SET_WORDS,
    SIBLINGS,
    START,
    STOP,
    GrowerParams,
    GrowerState,
    RowIndex,
)
from ...kernels.jit import Array, Threads, per_thread
from ...kernels.jit.simd import LANES
from .params import BoostingParams
from .scores import Derivatives, Scores

HISTOGRAM_BYTES = 1 << 28  # for nodes that wait; without room, both their children are summed from the rows
# Nodes that are split together, and their histograms' size: more spread the cost of waking threads, fewer stay cached.
BATCH_NODES = 8
BATCH_BYTES = 1 << 21
LARGEST_PENALTY = 1e100  # in the histograms' units; it already outweighs any sum, and its square is finite
WORK_PER_CALL = 400_000_000  # cells per thread between two returns to Python


class TreeGrower:
    def __init__(self, threads: Threads, bins: Bins, params: BoostingParams, scores: Scores) -> None:
        self.threads = threads
        self.bins = bins
        self.params = params
        self.communicator = scores.communicator
        # Where every hessian is 1, their sums count the rows.
        self.counts_rows = params.min_samples_leaf > 1 and (params.has_vector_leaves or not scores.are_hessians_one)
        self.n_rows = sum(self.communicator.gather(bins.n_rows))  # of all processes
        self.n_parts = 1 + self.counts_rows
        self.n_bins = bins.features["n_bins"] + bins.features["has_missing"]
        self.usable = np.flatnonzero(self.n_bins > 1) if self.n_bins.max() > 1 else np.zeros(1, np.int64)
        self.n_per_tree = max(1, int(params.colsample_bytree * len(self.usable)))
        n_groups = -(-self.n_per_tree // LANES)
        size = self.n_parts * BIN_SIZE * int(np.sort(self.n_bins)[::-1][:n_groups].sum())
        self.tree = self._new_state(size)
        self.stages = self._new_stages(scores.rows.grad_hess, n_groups, size)
        self.groups = self._group(self.usable[: self.n_per_tree])
        self.is_plain = not params.reg_alpha and params.max_delta_step == math.inf and not params.directions.any()

    def _new_state(self, histogram_size: int) -> GrowerState:
        params, n_rows = self.params, self.bins.n_rows
        is_best_first = params.max_leaf_nodes is not None
        n_leaves = min(self.n_rows, 2 ** min(params.max_depth, 30), params.max_leaf_nodes or 2**30)
        n_nodes = 2 * n_leaves - 1
        batch_size = 1 if is_best_first else max(1, min(BATCH_NODES, BATCH_BYTES // (8 * histogram_size)))
        most_waiting = n_leaves if is_best_first else batch_size * (params.max_depth + 1)
        n_histograms = min(most_waiting, HISTOGRAM_BYTES // (8 * histogram_size)) + 2 * batch_size
        return GrowerState(
            params=GrowerParams(
                max_depth=params.max_depth,
                is_best_first=is_best_first,
                batch_size=batch_size,
                is_distributed=self.communicator.size > 1,
            ),
            counts=np.zeros(1, COUNTS),
            nodes=np.empty(n_nodes, NODE),
            category_sets=np.empty((n_nodes, SET_WORDS), np.uint32),
            waiting=np.empty(n_leaves, np.int64),
            pairs=np.zeros(2 * batch_size, SIBLINGS),
            rows=_deal_rows(n_rows, n_nodes, max(1, min(self.threads.n_threads, n_rows // SUM_BLOCK))),
            histogram_pool=per_thread(n_histograms, (histogram_size,), np.float64),
            free_histograms=np.empty(n_histograms, np.int64),
        )

    def _new_stages(self, grad_hess: Array, n_groups: int, histogram_size: int) -> Stages:
        params, bins = self.params, self.bins
        n_shards, n_pairs = len(self.tree.rows.spans), len(self.tree.pairs)
        divides_rows = n_groups < BAND * n_shards  # With more groups, each thread can take a band of them instead.
        shard_histograms = per_thread((n_shards - 1) * divides_rows, (n_pairs, histogram_size), np.float64)
        feature_rules = FeatureRules(
            n_per_node=max(1, int(params.colsample_bynode * self.n_per_tree)),
            max_per_path=params.max_per_path,
            interactions=params.interactions,
        )
        candidates = (per_thread(2 * n_pairs, (n_groups * LANES,), np.float64) for _ in SplitCandidates._fields)
        branches = np.empty((self.tree.params.batch_size, self.n_bins.max() + 1), np.uint8)
        row_limit = RowLimit(float(params.min_samples_leaf)) if self.counts_rows else NoRowLimit()
        categories = (
            CategorySets(LOG_FACTORIALS, row_limit) if bins.features["is_categorical"].any() else NoCategories()
        )
        directions = np.zeros(n_groups * LANES)
        return Stages(
            histograms=DenseHistograms(bins.by_row, grad_hess, np.zeros(2), shard_histograms),
            splitter=Splitter(bins, feature_rules, directions, SplitCandidates(*candidates), categories, row_limit),
            partitioner=DensePartitioner(bins.by_column, bins.features, branches),
            directions=params.directions,
            bands_left=np.zeros(n_pairs, np.int64),
        )

    def _group(self, features: Array) -> FeatureGroups:
        self.stages.splitter.directions[: len(features)] = self.params.directions[features]
        widths = np.maximum.reduceat(self.n_bins[features], np.arange(0, len(features), LANES))
        return FeatureGroups(features, np.append(0, self.n_parts * BIN_SIZE * widths.cumsum()), self.n_parts)

    def _objective(self, derivatives: Derivatives, least_hessian: float) -> Objective:
        """The penalties in the histograms' units. A child needs some hessian, however low `min_child_weight` is."""
        params, units, weight_unit = self.params, derivatives.units, derivatives.weight_unit
        if params.min_samples_leaf > 1 and not self.counts_rows:
            least_hessian = params.min_samples_leaf / units.hessian
        noise_gain = derivatives.sum_squares / max(derivatives.sum_hessians, 1e-100)  # of a split at random, on average
        return Objective(
            reg_lambda=min(params.reg_lambda / weight_unit / units.hessian, LARGEST_PENALTY),
            reg_alpha=min(params.reg_alpha / weight_unit / units.gradient, LARGEST_PENALTY),
            gamma=params.gamma / weight_unit / units.gradient * units.hessian / units.gradient,
            min_hessian=max(min(params.min_child_weight / weight_unit / units.hessian, LARGEST_PENALTY), least_hessian),
            max_leaf_value=params.max_delta_step * units.hessian / units.gradient,
            cat_smooth=min(params.cat_smooth * _rounded(derivatives.sum_hessians / self.n_rows), LARGEST_PENALTY),
            set_cost=min(params.cat_penalty * _rounded(noise_gain), LARGEST_PENALTY),
            is_plain=self.is_plain,
        )

    def grow(self, derivatives: Derivatives, seed: np.uint64) -> Array:
        """The nodes of a tree for the present `grad_hess`. Each row's leaf is left in `tree.rows.leaves`."""
        rounders = rounder_for(derivatives.sum_gradients), rounder_for(derivatives.sum_hessians)
        self.stages.histograms.rounders[:] = rounders
        objective = self._objective(derivatives, rounders[HESSIAN] * 2.0**-54)
        if self.n_per_tree < len(self.usable):
            drawn = np.random.default_rng(seed).choice(self.usable, self.n_per_tree, replace=False)
            self.groups = self._group(np.sort(drawn))
        arguments = self.threads, self.tree, self.stages, self.groups, objective, seed
        while (n_nodes := grow(*arguments, WORK_PER_CALL * self.threads.n_threads)) == PAUSED:
            if self.communicator.size > 1:
                self._reduce_across_ranks()
        nodes = self.tree.nodes[:n_nodes]
        if self.communicator.size > 1:
            nodes["n_rows"] = np.minimum(self.communicator.add(nodes["n_rows"].astype(np.float64)), 2**31 - 1)
        return nodes

    def _reduce_across_ranks(self) -> None:
        tree = self.tree
        smaller_children = tree.pairs["smaller_child"][: tree.counts["n_pairs"][0]]
        built = tree.nodes["histogram"][smaller_children], slice(self.groups.starts[-1])
        tree.histogram_pool[built] = self.communicator.add(tree.histogram_pool[built])


def _rounded(number: float) -> float:
    """To ten bits, since sums differ between processes in their last ones."""
    share, exponent = math.frexp(number)
    return math.ldexp(round(share * 1024) / 1024, exponent)


def rounder_for(total: float) -> float:
    """A number that rounds what is added to it so coarsely that sums up to `total` are exact."""
    # The odd factor keeps the rounding of a total, which differs between processes, from changing its exponent.
    return math.ldexp(1.5, math.frexp(1.1 * total)[1] + 1)


def _deal_rows(n_rows: int, n_nodes: int, n_shards: int) -> RowIndex:
    """Shards take blocks of rows in turn, as the threads do that compute their gradients."""
    rows = RowIndex(
        indices=np.empty((3, n_rows), np.uint32),
        # The spare spans keep shards off each other's cache lines.
        spans=np.empty((n_shards, n_nodes + 4, 2), np.int64),
        leaves=np.empty(n_rows, np.uint8 if n_nodes <= 256 else np.uint32),
    )
    block = np.arange(SUM_BLOCK, dtype=np.uint32)
    n_dealt = 0
    for shard, root_span in enumerate(rows.spans[:, 0]):
        root_span[START] = n_dealt
        for first in range(shard * SUM_BLOCK, n_rows, n_shards * SUM_BLOCK):
            count = min(SUM_BLOCK, n_rows - first)
            rows.indices[0, n_dealt : n_dealt + count] = block[:count] + first
            n_dealt += count
        root_span[STOP] = n_dealt
    return rows
