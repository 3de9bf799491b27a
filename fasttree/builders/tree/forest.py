"""Growing trees, a batch at a time, and collecting them into the model's arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...kernels.binning.layouts import Bins
from ...kernels.jit import Array, Threads, frozen
from ...kernels.nodes import Nodes, empty_nodes
from ...kernels.tree.assembly import GrownTrees, LeafFormat, measure_trees, write_trees
from ...kernels.tree.best_first import FRONTIER, grow_best_first
from ...kernels.tree.grower import grow_depth_first
from ...kernels.tree.pool import (
    IDLE_THREADS,
    MAX_TERMS,
    NEXT_TASK,
    NO_NODE,
    NODE,
    NODES_USED,
    RESERVATION,
    SAMPLES_USED,
    WORDS_USED,
    Pool,
    new_pool,
)
from ...kernels.tree.roots import Bootstrap, init_roots
from ...model.trees import Trees
from ..examples import Target
from ..interrupts import map_until_halted
from ..storage import enlarged, trimmed, with_room
from .params import TreeParams
from .workspace import MULTIWAY_RULES, Workspace, has_few_draws

# Rows in a batch of small trees. More spread Python's cost per batch; fewer keep the pool in the cache.
BATCH_ROWS = 100_000
# The pool starts at its likely need up to this size, untouched and so free, and doubles from there.
FIRST_POOL_BYTES = 1 << 29
MAX_NODES = 2**31 - 1

Report: TypeAlias = Callable[[int, Callable[[], Trees]], None]


class ForestBuilder:
    """Grows batches of trees in one pool, which it enlarges as they need."""

    def __init__(self, threads: Threads, bins: Bins, target: Target, params: TreeParams, n_trees: int) -> None:
        self.threads = threads
        self.params = params
        n_threads = threads.n_threads
        samples_per_tree = min(bins.n_rows, params.n_draws or bins.n_rows) + 1
        self.batch_size = min(n_trees, n_threads * max(1, BATCH_ROWS // (samples_per_tree * n_threads)))
        # Scaling by a power of two is exact, and keeps squared sums of any weights within range.
        weights, unit = np.empty(0), 1.0
        if target.weights is not None:
            if params.splitter not in MULTIWAY_RULES:  # C4.5's limits are absolute weights.
                unit = 2.0 ** math.frexp(target.weights.max())[1]
            weights = np.maximum(target.weights / unit, 1e-100)
        self.leaf_format = LeafFormat(
            weight_unit=unit,
            are_shares=target.n_classes > 0,
            has_medians=params.has_medians,
            has_bounds=params.directions is not None,
        )
        self.bootstrap = Bootstrap(
            target=frozen(target.values if target.values.ndim == 1 else np.zeros(bins.n_rows)),
            weight=weights,
            n_draws=params.n_draws,
            times_drawn=np.empty(
                (n_threads, bins.n_rows), np.uint16 if has_few_draws(params, bins.n_rows) else np.uint32
            ),
            seeds=np.empty(0, np.uint64),
            samples_per_tree=samples_per_tree,
            class_counts=np.empty((n_threads, target.n_classes * params.balances)),
        )
        workspace = Workspace(n_threads, bins, target, params)
        self.grower = workspace.grower(self._first_pool(workspace, target.n_values))

    def _first_pool(self, workspace: Workspace, n_values: int) -> Pool:
        params, n_samples = self.params, self.bootstrap.samples_per_tree
        n_leaves = min(n_samples, 2 ** min(params.max_depth, 31), 2 * (params.max_leaf_nodes or n_samples))
        most_nodes = FIRST_POOL_BYTES // (NODE.itemsize + 8 * (n_values + params.n_extras))
        reserved = self.batch_size + 2 * RESERVATION * self.threads.n_threads
        n_nodes = min(2 * n_leaves * self.batch_size, most_nodes) + reserved
        samples = np.empty((2 if params.missing == "learn" else 4) * n_samples * self.batch_size, workspace.sample_type)
        return new_pool(n_nodes, n_values, params.n_extras, 2 * n_nodes if workspace.n_categories else 0, samples)

    def _enlarge_pool(self, queue: Array | None) -> None:
        """Enlarge what ran out. Given all open nodes, finished nodes' samples are dropped too."""
        nodes, values, extras, words, samples, counters = self.grower.pool
        if counters[NODES_USED] > len(nodes):
            if len(nodes) == MAX_NODES:
                raise ValueError(f"the trees need over {MAX_NODES:,} nodes; set max_depth or min_samples_leaf")
            length = min(2 * int(counters[NODES_USED]), MAX_NODES)
            nodes, values, extras = (enlarged(array, length, len(array)) for array in (nodes, values, extras))
        if counters[WORDS_USED] > len(words):
            words = enlarged(words, 2 * int(counters[WORDS_USED]), len(words))
        if counters[SAMPLES_USED] > len(samples):
            if queue is None:
                samples = enlarged(samples, 2 * int(counters[SAMPLES_USED]), len(samples))
            else:
                samples = _compacted(samples, nodes, queue, counters)
        self.grower = self.grower._replace(pool=Pool(nodes, values, extras, words, samples, counters))

    def _call(self, grow: Callable[..., None], largest_node: int, *arguments: Array) -> None:
        """Where the largest node would keep Ctrl-C waiting, another thread runs the kernel."""
        limits = self.grower.params

        def run(_: object) -> None:
            self.threads.adopt_in_this_thread()
            grow(self.threads, self.grower, *arguments)

        if largest_node * limits.max_features > 2 * limits.max_work:
            map_until_halted(run, [None], 1, limits.halt)
        else:
            grow(self.threads, self.grower, *arguments)
        if limits.halt[0]:
            raise KeyboardInterrupt

    def _grow_depth_first(self, n_trees: int) -> None:
        """Whenever the threads stop, their open nodes form a new queue, largest first."""
        queue = np.arange(n_trees)
        stacks = np.empty(self.threads.n_threads, np.int64)
        while len(queue):
            nodes, counters = self.grower.pool.nodes, self.grower.pool.counters
            counters[NEXT_TASK] = counters[IDLE_THREADS] = 0
            self._call(grow_depth_first, int(nodes["size"][queue[0]]), queue, stacks)
            stacked = []
            below = nodes["next"]
            for node in stacks.tolist():
                while node != NO_NODE:
                    stacked.append(node)
                    node = below[node]
            queue = np.concatenate([np.array(stacked, np.int64), queue[counters[NEXT_TASK] :]])
            queue = queue[np.argsort(-nodes["size"][queue], kind="stable")]
            self._enlarge_pool(queue)

    def _grow_best_first(self, n_trees: int, n_leaves: int) -> None:
        frontiers = np.zeros(n_trees, FRONTIER)
        frontiers["top"] = np.arange(n_trees)
        frontiers["n_leaves"] = 1
        heaps = np.empty((n_trees, n_leaves), np.int32)
        self.grower.pool.nodes["next"][:n_trees] = NO_NODE
        while frontiers["n_leaves"].min() < n_leaves:
            self._call(grow_best_first, self.bootstrap.samples_per_tree, frontiers, heaps)
            self._enlarge_pool(None)

    def grow(self, seeds: Array) -> Array:
        """Grow a tree per seed, and return the (trees, 2) counts of nodes and of category words."""
        grower, n_trees = self.grower, len(seeds)
        grower.pool.counters[:] = grower.scratch.reservations[:] = 0
        grower.pool.counters[NODES_USED] = n_trees
        grower.pool.counters[SAMPLES_USED] = n_trees * self.bootstrap.samples_per_tree
        init_roots(self.threads, self.bootstrap._replace(seeds=seeds), grower.pool, grower.rules, grower.leaves)
        if self.params.max_leaf_nodes is None:
            self._grow_depth_first(n_trees)
        else:
            self._grow_best_first(n_trees, min(self.params.max_leaf_nodes, 4 * self.bootstrap.samples_per_tree))
        sizes = np.empty((n_trees, 2), np.int64)
        measure_trees(self.threads, self.grower.pool.nodes, grower.bins.features, sizes)
        return sizes

    def write(self, starts: Array, out: Nodes) -> None:
        pool = self.grower.pool
        grown = GrownTrees(pool.nodes, pool.values, pool.extras, pool.words, self.grower.bins.features)
        write_trees(self.threads, grown, starts, out, self.leaf_format)


def _compacted(samples: Array, nodes: Array, queue: Array, counters: Array) -> Array:
    """The samples of the queued nodes alone, with room for more. Updates the nodes and the counter."""
    sizes = nodes["size"][queue].astype(np.int64)
    ends = sizes.cumsum()
    n_lacking = int(counters[SAMPLES_USED]) - len(samples)
    kept = np.empty(max(len(samples), 3 * (int(sizes.sum()) + n_lacking)), samples.dtype)
    for start, size, end in zip(nodes["start"][queue].tolist(), sizes.tolist(), ends.tolist(), strict=True):
        kept[end - size : end] = samples[start : start + size]
    nodes["start"][queue] = ends - sizes
    counters[SAMPLES_USED] = sizes.sum()
    return kept


def grow_trees(
    threads: Threads, bins: Bins, target: Target, params: TreeParams, seeds: Array, report: Report | None = None
) -> Trees:
    """One tree per seed. After each batch, `report` gets its size and a way to look at the trees so far."""
    builder = ForestBuilder(threads, bins, target, params, len(seeds))
    out = empty_nodes(0, target.n_values, 0, 0 if params.oblique_cells is None else MAX_TERMS)
    starts = np.zeros((len(seeds) + 1, 2), np.int64)
    for first in range(0, len(seeds), builder.batch_size):
        stop = min(first + builder.batch_size, len(seeds))
        starts[first + 1 : stop + 1] = starts[first] + builder.grow(seeds[first:stop]).cumsum(axis=0)
        out = with_room(out, starts[first], starts[stop], stop / len(seeds))
        builder.write(starts[first:stop], out)
        if report:
            report(stop - first, functools.partial(Trees(out, starts).slice, 0, stop))
    return trimmed(out, starts)
