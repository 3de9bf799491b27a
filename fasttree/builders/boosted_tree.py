"""The working arrays of boosting's grower, and the growing of one tree after another in them."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ..data.peers import Peers
from ..kernels import booster, sapling
from ..kernels.binning import Bins
from ..kernels.compiler import Array
from ..kernels.histograms import BAND, BIN, Groups, Source
from ..kernels.lanes import LANES
from ..kernels.losses import BLOCK
from ..kernels.objective import DIRECTION, N_FINDINGS, Objective
from ..kernels.parallel import Team, per_thread

HISTOGRAM_BYTES = 1 << 28  # for nodes that wait; without room, both their children are summed from the rows
# Nodes that are split together, and their histograms' size: more spread the cost of waking threads, fewer stay cached.
BATCH_NODES, BATCH_BYTES = 8, 1 << 21
LARGEST_PENALTY = 1e100  # in the histograms' units; it already outweighs any sum, and its square is finite
WORK_PER_CALL = 400_000_000  # cells per thread between two returns to Python


@dataclass(frozen=True)
class Boosting:
    """How boosted trees are grown. The names are the estimator's."""

    learning_rate: float
    max_depth: int
    max_leaf_nodes: int | None
    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    max_delta_step: float  # infinite if there is none
    subsample: float
    colsample_bytree: float
    colsample_bynode: float
    directions: Array
    interactions: Array
    most_per_path: int


class TreeGrower:
    def __init__(self, team: Team, bins: Bins, plan: Boosting, pairs: Array, peers: Peers) -> None:
        self.team, self.plan, self.peers, features, n_rows = team, plan, peers, bins.features, bins.n_rows
        self.n_bins = features["n_codes"] + features["has_gaps"]
        self.usable = np.flatnonzero(self.n_bins > 1) if self.n_bins.max() > 1 else np.zeros(1, np.int64)
        self.n_per_tree = max(1, int(plan.colsample_bytree * len(self.usable)))
        n_leaves = min(sum(peers.gather(n_rows)), 2 ** min(plan.max_depth, 30), plan.max_leaf_nodes or 2**30)
        n_nodes, n_groups = 2 * n_leaves - 1, -(-self.n_per_tree // LANES)
        size = BIN * int(np.sort(self.n_bins)[::-1][:n_groups].sum())
        batch = 1 if plan.max_leaf_nodes else max(1, min(BATCH_NODES, BATCH_BYTES // (8 * size)))
        n_kept = min(n_leaves if plan.max_leaf_nodes else batch * (plan.max_depth + 1), HISTOGRAM_BYTES // (8 * size))
        n_slots = n_kept + 2 * batch
        n_shards = max(1, min(team.n_threads, n_rows // BLOCK))
        shape = sapling.Shape(
            plan.max_depth,
            plan.max_leaf_nodes is not None,
            max(1, int(plan.colsample_bynode * self.n_per_tree)),
            plan.most_per_path,
            plan.interactions,
            plan.directions,
            peers.size > 1,
            batch,
        )
        self.tree = sapling.Sapling(
            bins,
            shape,
            Source(bins.by_row, pairs, np.zeros(2)),
            np.zeros(1, sapling.STATE),
            np.empty(n_nodes, sapling.NODE),
            np.empty((n_nodes, sapling.SET_WORDS), np.uint32),
            np.empty(n_leaves, np.int64),
            np.empty((3, n_rows), np.uint32),
            np.empty((n_shards, n_nodes + 4, 2), np.int64),
            np.empty(n_rows, np.uint8 if n_nodes <= 256 else np.uint32),
            per_thread(n_slots, (size,), np.float64),
            np.empty(n_slots, np.int64),
            np.zeros(2 * batch, sapling.JOB),
            per_thread((n_shards - 1) * (n_groups < BAND * n_shards), (2 * batch, size), np.float64),
            per_thread(2 * batch, (2, N_FINDINGS, n_groups * LANES), np.float64),
            np.empty((batch, self.n_bins.max() + 1), np.uint8),
        )
        self._deal_rows()
        self.groups = self._group(self.usable[: self.n_per_tree])

    def _deal_rows(self) -> None:
        rows, spans, done = self.tree.rows[0], self.tree.spans, 0
        stripe = np.arange(BLOCK, dtype=np.uint32)
        for shard, span in enumerate(spans[:, 0]):
            span[0] = done
            for first in range(shard * BLOCK, len(rows), len(spans) * BLOCK):
                count = min(BLOCK, len(rows) - first)
                rows[done : done + count], done = stripe[:count] + first, done + count
            span[1] = done

    def _group(self, features: Array) -> Groups:
        self.tree.findings[:, :, DIRECTION, : len(features)] = self.plan.directions[features]
        widths = np.maximum.reduceat(self.n_bins[features], np.arange(0, len(features), LANES))
        return Groups(features, np.append(0, BIN * widths.cumsum()))

    def objective(self, units: tuple[float, float], weight_unit: float) -> Objective:
        plan, (for_slope, for_curvature) = self.plan, units
        return Objective(
            min(plan.reg_lambda / weight_unit / for_curvature, LARGEST_PENALTY),
            min(plan.reg_alpha / weight_unit / for_slope, LARGEST_PENALTY),
            plan.gamma / weight_unit / for_slope * for_curvature / for_slope,
            min(plan.min_child_weight / weight_unit / for_curvature, LARGEST_PENALTY),
            plan.max_delta_step * for_curvature / for_slope,
            not plan.reg_alpha and plan.max_delta_step == math.inf and not plan.directions.any(),
        )

    def grow(self, objective: Objective, totals: tuple[float, float], seed: np.uint64) -> Array:
        """The nodes of a tree, and each row's leaf in `tree.leaves`. `totals` bound the sums of the pairs."""
        tree = self.tree
        # The odd factor keeps the rounding of a total, which differs between processes, from changing its exponent.
        tree.source.rounders[:] = [math.ldexp(1.5, math.frexp(1.1 * total)[1] + 1) for total in totals]
        if self.n_per_tree < len(self.usable):
            self.groups = self._group(
                np.sort(np.random.default_rng(seed).choice(self.usable, self.n_per_tree, replace=False))
            )
        while not (
            n_nodes := booster.advance(
                self.team, tree, self.groups, objective, seed, WORK_PER_CALL * self.team.n_threads
            )
        ):
            if self.peers.size > 1:
                filled = (
                    tree.nodes["slot"][tree.jobs["filled"][: tree.state["n_jobs"][0]]],
                    slice(self.groups.starts[-1]),
                )
                tree.slots[filled] = self.peers.add(tree.slots[filled])
        nodes = tree.nodes[:n_nodes]
        if self.peers.size > 1:
            nodes["n_rows"] = np.minimum(self.peers.add(nodes["n_rows"].astype(np.float64)), 2**31 - 1)
        return nodes
