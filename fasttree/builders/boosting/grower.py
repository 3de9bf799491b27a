"""The working arrays of boosting's grower, and the growing of one tree after another in them."""

from __future__ import annotations

import math

import numpy as np

from ...kernels.binning.layouts import Bins
from ...kernels.boosting.categorical import LOG_FACTORIALS, CategorySets, NoCategories
from ...kernels.boosting.constraints import FeatureRules
from ...kernels.boosting.gradients import SUM_BLOCK
from ...kernels.boosting.grower import PAUSED, Stages, grow
from ...kernels.boosting.histogram import PARTIALS_PER_THREAD, Histograms
from ...kernels.boosting.objective import Objective
from ...kernels.boosting.partition import Partitioner
from ...kernels.boosting.row_limits import NoRowLimit, RowLimit
from ...kernels.boosting.sampling import deal_sample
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
from ...kernels.boosting.summing import BAND, HESSIAN, PACKED_BITS, ROW_BLOCK, RUN, WHOLE, Gatherer, Terms
from ...kernels.jit import Array, Threads, frozen, per_thread
from ...kernels.jit.simd import LANES
from ...memory import check_memory
from .features import Features
from .params import BoostingParams
from .scores import Derivatives, Scores, to_ten_bits

HISTOGRAM_BYTES = 1 << 28  # for nodes that wait; without room, both their children are summed from the rows
# Nodes that are split together, and their histograms' size per thread: more make fewer steps, fewer stay cached.
BATCH_NODES = 8
BATCH_BYTES = 1 << 20
RARE_BATCH_NODES = 64  # A batch costs a pass over the rare features, so it should be a whole level.
LARGEST_PENALTY = 1e100  # in the histograms' units; it already outweighs any sum, and its square is finite
ROW_BYTES = 16  # of the row indices
WORK_PER_CALL = 400_000_000  # cells per thread between two returns to Python

# Terms are rounded coarsely enough to be packed only where that cannot matter: in a table of so many rows, if the
# largest term is at most so many times the mean, and if a leaf's divisor is at least so many steps.
FEWEST_PACKED_ROWS = 30_000
MOST_PACKED_SPREAD = 256
FEWEST_DIVISOR_STEPS = 256


class TreeGrower:
    def __init__(self, threads: Threads, bins: Bins, params: BoostingParams, scores: Scores) -> None:
        self.threads = threads
        self.bins = bins
        self.params = params
        self.rows = scores.rows
        self.communicator = scores.communicator
        is_reweighted = params.subsample < 1 and params.sampling_method == "gradient_based"
        self.are_hessians_one = scores.are_hessians_one and not (params.has_vector_leaves or is_reweighted)
        self.counts_rows = params.min_samples_leaf > 1 and not self.are_hessians_one  # Else their sums count the rows.
        self.n_rows = sum(self.communicator.gather(bins.n_rows))  # of all processes
        self.features = Features(bins, 1 + self.counts_rows, params.colsample_bytree, self.communicator)
        self.tree = self._new_state(self.features.histogram_size)
        self.stages = self._new_stages(Terms(scores.rows.grad_hess, np.zeros(2), np.zeros(2)))
        self.is_plain = not params.reg_alpha and params.max_delta_step == math.inf and not params.directions.any()

    def _batch_size(self, histogram_bytes: int) -> int:
        """Processes must agree on it, since they add up each batch's histograms."""
        if self.params.max_leaf_nodes is not None:
            return 1
        if len(self.features.rare):
            return max(1, min(RARE_BATCH_NODES, HISTOGRAM_BYTES // (8 * histogram_bytes)))
        n_threads = max(2, *self.communicator.gather(self.threads.n_threads))
        return max(
            1, min(max(BATCH_NODES, n_threads), min(n_threads * BATCH_BYTES, HISTOGRAM_BYTES // 8) // histogram_bytes)
        )

    def _new_state(self, histogram_size: int) -> GrowerState:
        params, n_rows = self.params, self.bins.n_rows
        n_leaves = min(self.n_rows, 2 ** min(params.max_depth, 30), params.max_leaf_nodes or 2**30)
        n_nodes = 2 * n_leaves - 1
        batch_size = min(self._batch_size(8 * histogram_size), max(1, n_leaves // 2))
        most_waiting = min(n_leaves, n_leaves if params.max_leaf_nodes else batch_size * (params.max_depth + 1))
        n_histograms = min(most_waiting, HISTOGRAM_BYTES // (8 * histogram_size)) + 2 * batch_size
        n_bytes = 8 * histogram_size * n_histograms + ROW_BYTES * n_rows
        job = f"boosting on {n_rows:,} rows with {histogram_size // 2:,} bins"
        self.communicator.together(lambda: check_memory(n_bytes, job, "lower max_bins, or drop columns or rows"))
        return GrowerState(
            params=GrowerParams(
                max_depth=params.max_depth,
                is_best_first=params.max_leaf_nodes is not None,
                batch_size=batch_size,
                is_distributed=self.communicator.size > 1,
            ),
            counts=np.zeros(1, COUNTS),
            nodes=np.empty(n_nodes, NODE),
            category_sets=np.empty((n_nodes, SET_WORDS), np.uint32),
            waiting=np.empty(n_leaves, np.int64),
            pairs=np.zeros(2 * batch_size, SIBLINGS),
            rows=_deal_rows(
                n_rows, n_nodes, max(1, min(self.threads.n_threads, n_rows // SUM_BLOCK)), params.subsample < 1
            ),
            histogram_pool=per_thread(n_histograms, (histogram_size,), np.float64),
            free_histograms=np.empty(n_histograms, np.int64),
        )

    def _feature_rules(self) -> FeatureRules:
        params, features = self.params, self.features
        is_masked = not features.is_dense and len(features.drawn) < len(features.usable)
        has_rules = (
            is_masked
            or params.colsample_bylevel * params.colsample_bynode < 1
            or len(params.interactions) > 0
            or params.max_per_path <= 2
        )
        n_per_level = max(1, int(params.colsample_bylevel * len(features.drawn)))
        return FeatureRules(
            n_per_level=n_per_level,
            n_per_node=max(1, int(params.colsample_bynode * n_per_level)),
            max_per_path=params.max_per_path,
            interactions=params.interactions,
            drawn=features.drawn,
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
        row_limit = RowLimit(float(params.min_samples_leaf)) if self.counts_rows else NoRowLimit()
        categories = (
            CategorySets(LOG_FACTORIALS, row_limit) if bins.features["is_categorical"].any() else NoCategories()
        )
        partial_sums = per_thread(n_partials, (features.histogram_size,), np.float64)
        row_step = RUN if len(features.groups.columns) <= RUN else 2 * RUN
        block = per_thread(n_threads, (ROW_BLOCK * row_step,), bins.by_row.cells.dtype)
        gatherer = Gatherer(block, frozen(block), per_thread(n_threads, (2 * ROW_BLOCK,), np.float32), row_step)
        return Stages(
            histograms=Histograms(bins.by_row, terms, features.sparse_rows(), gatherer, partial_sums),
            splitter=Splitter(
                bins, self._feature_rules(), params.directions, SplitCandidates(*candidates), categories, row_limit
            ),
            partitioner=Partitioner(bins.by_column, bins.features, branches, features.sparse_columns()),
            rare=features.rare_features(n_threads, self.tree, terms),
            bands_left=np.zeros(n_pairs, np.int64),
        )

    def _packing_steps(self, derivatives: Derivatives) -> list[float] | None:
        """What gradients and hessians may be rounded to multiples of, so that both fit one int64."""
        if self.n_rows < FEWEST_PACKED_ROWS or not len(self.bins.edges):
            return None
        peaks = np.max(self.communicator.gather(self.rows.peaks.max(axis=0, initial=0)), axis=0).tolist()
        n_sampled = self.n_rows * self.params.subsample
        means = [to_ten_bits(total / n_sampled) for total in (derivatives.sum_gradients, derivatives.sum_hessians)]
        steps = [math.ldexp(1, math.frexp(1.001 * peak)[1] - PACKED_BITS) for peak in peaks]
        least_divisor = (
            (self.params.reg_lambda + self.params.min_child_weight)
            / derivatives.weight_unit
            / derivatives.units.hessian
        )
        is_even = all(0 < peak <= MOST_PACKED_SPREAD * mean for peak, mean in zip(peaks, means, strict=True))
        return (
            steps
            if is_even and (self.are_hessians_one or least_divisor >= FEWEST_DIVISOR_STEPS * steps[HESSIAN])
            else None
        )

    def _objective(self, derivatives: Derivatives, least_hessian: float) -> Objective:
        """The penalties in the histograms' units. A child needs some hessian, however low `min_child_weight` is."""
        params, units, weight_unit = self.params, derivatives.units, derivatives.weight_unit
        if params.min_samples_leaf > 1 and not self.counts_rows:
            least_hessian = params.min_samples_leaf / units.hessian
        noise_gain = derivatives.sum_squares / max(derivatives.sum_hessians, 1e-100)  # of a split at random, on average
        min_hessian = min(params.min_child_weight / weight_unit / units.hessian, LARGEST_PENALTY)
        return Objective(
            reg_lambda=min(params.reg_lambda / weight_unit / units.hessian, LARGEST_PENALTY),
            reg_alpha=min(params.reg_alpha / weight_unit / units.gradient, LARGEST_PENALTY),
            gamma=params.gamma / weight_unit / units.gradient * units.hessian / units.gradient,
            min_hessian=max(min_hessian, least_hessian),
            max_leaf_value=params.max_delta_step * units.hessian / units.gradient,
            cat_smooth=min(params.cat_smooth * to_ten_bits(derivatives.sum_hessians / self.n_rows), LARGEST_PENALTY),
            cat_min_hessian=min_hessian if params.zeroes_light_categories else -math.inf,
            set_cost=min(params.cat_penalty * to_ten_bits(noise_gain), LARGEST_PENALTY),
            is_plain=self.is_plain,
        )

    def grow(self, derivatives: Derivatives, seed: np.uint64) -> Array:
        """The nodes of a tree for the present `grad_hess`. Each row's leaf is left in `tree.rows.leaves`."""
        terms, steps = self.stages.histograms.terms, self._packing_steps(derivatives)
        rounders = [rounder_for(total) for total in (derivatives.sum_gradients, derivatives.sum_hessians)]
        terms.rounders[:] = [WHOLE * step for step in steps] if steps else rounders
        terms.steps[:] = steps or 0.0
        objective = self._objective(derivatives, terms.rounders[HESSIAN] * 2.0**-54)
        self.features.draw(seed)
        if self.params.subsample < 1:
            deal_sample(self.threads, terms, self.tree.rows)
        if self.communicator.size > 1 and len(self.features.rare):
            self.stages.rare.terms.grad_hess[:] = self.communicator.join(terms.grad_hess[: 2 * self.bins.n_rows])
        arguments = self.threads, self.tree, self.stages, self.features.groups, objective, seed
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
        built = tree.nodes["histogram"][smaller_children], slice(self.features.groups.starts[-1])
        tree.histogram_pool[built] = self.communicator.add(tree.histogram_pool[built])
        if len(self.features.rare):
            self.stages.rare.leaves[:] = self.communicator.join(tree.rows.leaves)


def rounder_for(total: float) -> float:
    """A number that rounds what is added to it so coarsely that sums up to `total` are exact."""
    # The odd factor keeps the rounding of a total, which differs between processes, from changing its exponent.
    return math.ldexp(1.5, math.frexp(1.1 * total)[1] + 1)


def _deal_rows(n_rows: int, n_nodes: int, n_shards: int, is_sampled: bool) -> RowIndex:
    """Shards take blocks of rows in turn, as the threads do that compute their gradients."""
    rows = RowIndex(
        indices=np.empty((3, n_rows), np.uint32),
        # The spare spans keep shards off each other's cache lines.
        spans=np.empty((n_shards * (1 + is_sampled), n_nodes + 4, 2), np.int64),
        leaves=np.empty(n_rows, np.uint8 if n_nodes <= 256 else np.uint32),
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
