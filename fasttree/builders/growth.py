"""Growing trees, a batch at a time, and collecting them into the model's arrays."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..kernels import assembly, grower
from ..kernels.binning import Bins
from ..kernels.compiler import Array, frozen
from ..kernels.nodes import Nodes
from ..kernels.parallel import Team
from ..kernels.pool import (
    CHUNK,
    MAX_TERMS,
    N_COUNTERS,
    NEXT_TASK,
    NODE,
    NODES_USED,
    NOWHERE,
    PAUSE,
    SAMPLES_USED,
    WORDS_USED,
    Pool,
)
from ..model.trees import Trees, empty_nodes
from .interrupts import map_until_halted
from .plans import Growth, Target
from .workspace import MULTIWAY_RULES, Workspace

# Rows in a batch of small trees. More spread Python's cost per batch; fewer keep the pool in the cache.
BATCH_ROWS = 100_000
# The pool starts at its likely need up to this size, untouched and so free, and doubles from there.
FIRST_POOL_BYTES = 1 << 29
MAX_NODES = 2**31 - 1

Report: TypeAlias = Callable[[int, Callable[[], Trees]], None]


def enlarged(array: Array, length: int, used: int) -> Array:
    larger = np.empty((length, *array.shape[1:]), array.dtype)
    larger[:used] = array[:used]
    return larger


class Nursery:
    """Grows batches of trees in one pool, which it enlarges as they need."""

    def __init__(self, team: Team, bins: Bins, target: Target, growth: Growth, n_trees: int) -> None:
        self.team, self.growth, self.n_values = team, growth, target.n_values
        n_threads, room = team.n_threads, min(bins.n_rows, growth.n_draws or bins.n_rows) + 1
        self.batch_size = min(n_trees, n_threads * max(1, BATCH_ROWS // (room * n_threads)))
        # Scaling by a power of two is exact, and keeps squared sums of any weights within range.
        is_relative = target.weights is not None and growth.splitter not in MULTIWAY_RULES  # C4.5 weighs absolutely
        unit = 2.0 ** math.frexp(np.max(target.weights))[1] if is_relative else 1.0  # type: ignore[arg-type]
        weights = np.empty(0) if target.weights is None else np.maximum(target.weights / unit, 1e-100)
        self.scale = assembly.Scale(unit, target.n_classes > 0, growth.has_medians, growth.directions is not None)
        times = np.empty((n_threads, bins.n_rows), np.uint16 if growth.n_draws <= 1000 * bins.n_rows else np.uint32)
        values = target.values if target.values.ndim == 1 else np.zeros(bins.n_rows)
        class_counts, seeds = np.empty((n_threads, target.n_classes * growth.balances)), np.empty(0, np.uint64)
        self.bed = grower.Seedbed(frozen(values), weights, growth.n_draws, times, seeds, room, class_counts)
        space = Workspace(n_threads, bins, target, growth)
        pool = self._first_pool(space, room)
        self.grower = grower.Grower(bins, space.rules(), space.limits(), pool, space.tally(), space.buffers())

    def _first_pool(self, space: Workspace, room: int) -> Pool:
        growth, slack = self.growth, 2 * CHUNK * self.team.n_threads
        n_leaves = min(room, 2 ** min(growth.max_depth, 31), 2 * (growth.max_leaf_nodes or room))
        most = FIRST_POOL_BYTES // (NODE.itemsize + 8 * (self.n_values + growth.n_notes))
        n_nodes = min(2 * n_leaves * self.batch_size, most) + self.batch_size + slack
        return Pool(
            np.empty(n_nodes, NODE),
            np.empty((n_nodes, self.n_values)),
            np.empty((n_nodes, growth.n_notes)),
            np.empty(2 * n_nodes if space.n_categories else 0, np.uint32),
            np.empty((2 if growth.missing == "learn" else 4) * room * self.batch_size, space.sample_type),
            np.zeros(N_COUNTERS, np.int64),
        )

    def _make_room(self, queue: Array | None) -> None:
        """Enlarge what ran out. Given all open nodes, finished nodes' samples are dropped too."""
        nodes, values, notes, words, samples, counters = self.grower.pool
        if counters[NODES_USED] > len(nodes):
            if len(nodes) == MAX_NODES:
                raise ValueError(f"the trees need over {MAX_NODES:,} nodes; set max_depth or min_samples_leaf")
            length = min(2 * int(counters[NODES_USED]), MAX_NODES)
            nodes, values, notes = (enlarged(array, length, len(array)) for array in (nodes, values, notes))
        if counters[WORDS_USED] > len(words):
            words = enlarged(words, 2 * int(counters[WORDS_USED]), len(words))
        if counters[SAMPLES_USED] > len(samples):
            if queue is None:
                samples = enlarged(samples, 2 * int(counters[SAMPLES_USED]), len(samples))
            else:
                samples = _compacted(samples, nodes, queue, counters)
        self.grower = self.grower._replace(pool=Pool(nodes, values, notes, words, samples, counters))

    def _call(self, kernel: Callable[..., None], largest: int, *arguments: Array) -> None:
        """Where a node of the `largest` size would keep Ctrl-C waiting, another thread runs the kernel."""
        limits = self.grower.limits

        def run(_: object) -> None:
            self.team.settle_here()
            kernel(self.team, self.grower, *arguments)

        if largest * limits.max_features > 2 * limits.most_at_once:
            map_until_halted(run, [None], 1, limits.halt)
        else:
            kernel(self.team, self.grower, *arguments)
        if limits.halt[0]:
            raise KeyboardInterrupt

    def _grow_depth_first(self, n_trees: int) -> None:
        queue, stacks = np.arange(n_trees), np.empty(self.team.n_threads, np.int64)
        while len(queue):
            nodes, counters = self.grower.pool.nodes, self.grower.pool.counters
            counters[NEXT_TASK] = counters[PAUSE] = 0
            self._call(grower.grow_depth_first, int(nodes["size"][queue[0]]), queue, stacks)
            stacked, below = [], nodes["next"]
            for node in stacks.tolist():
                while node != NOWHERE:
                    stacked.append(node)
                    node = below[node]
            queue = np.concatenate([np.array(stacked, np.int64), queue[counters[NEXT_TASK] :]])
            queue = queue[np.argsort(-nodes["size"][queue], kind="stable")]
            self._make_room(queue)

    def _grow_best_first(self, n_trees: int, n_leaves: int) -> None:
        frontiers, heaps = np.zeros(n_trees, grower.FRONTIER), np.empty((n_trees, n_leaves), np.int32)
        frontiers["top"], frontiers["n_leaves"] = np.arange(n_trees), 1
        self.grower.pool.nodes["next"][:n_trees] = NOWHERE
        while frontiers["n_leaves"].min() < n_leaves:
            self._call(grower.grow_best_first, self.bed.room, frontiers, heaps)
            self._make_room(None)

    def grow(self, seeds: Array) -> Array:
        """Grow a tree per seed, and return each one's count of nodes and of category words."""
        pool, n_trees = self.grower.pool, len(seeds)
        pool.counters[:] = self.grower.buffers.chunks[:] = 0
        pool.counters[NODES_USED], pool.counters[SAMPLES_USED] = n_trees, n_trees * self.bed.room
        grower.plant(self.team, self.bed._replace(seeds=seeds), pool, self.grower.rules)
        if self.growth.max_leaf_nodes is None:
            self._grow_depth_first(n_trees)
        else:
            self._grow_best_first(n_trees, min(self.growth.max_leaf_nodes, 4 * self.bed.room))
        sizes = np.empty((n_trees, 2), np.int64)
        assembly.measure(self.team, self.grower.pool.nodes, self.grower.bins.features, sizes)
        return sizes

    def write(self, starts: Array, out: Nodes) -> None:
        pool = self.grower.pool
        grown = assembly.Grown(pool.nodes, pool.values, pool.notes, pool.words, self.grower.bins.features)
        assembly.write(self.team, grown, starts, out, self.scale)


def _compacted(samples: Array, nodes: Array, queue: Array, counters: Array) -> Array:
    sizes = nodes["size"][queue].astype(np.int64)
    ends, wanted = sizes.cumsum(), int(counters[SAMPLES_USED]) - len(samples)
    kept = np.empty(max(len(samples), 3 * (int(sizes.sum()) + wanted)), samples.dtype)
    for start, size, end in zip(nodes["start"][queue].tolist(), sizes.tolist(), ends.tolist(), strict=True):
        kept[end - size : end] = samples[start : start + size]
    nodes["start"][queue], counters[SAMPLES_USED] = ends - sizes, sizes.sum()
    return kept


def with_room(out: Nodes, used: Array, needed: Array, share_done: float) -> Nodes:
    """Arrays that hold `needed` nodes and words, and probably the rest of the forest; unused pages cost nothing."""
    if needed[0] <= len(out.feature) and needed[1] <= len(out.categories):
        return out
    n_nodes, n_words = (needed * (1.25 / max(share_done, 0.02) if share_done < 1 else 1)).astype(np.int64)
    arrays = [enlarged(array, n_nodes, used[0]) for array in out[:-1]]
    return Nodes._make([*arrays, enlarged(out.categories, n_words, used[1])])


def grow_trees(
    team: Team, bins: Bins, target: Target, growth: Growth, seeds: Array, report: Report | None = None
) -> Trees:
    """One tree per seed. After each batch, `report` gets its size and a way to look at the trees so far."""
    nursery = Nursery(team, bins, target, growth, len(seeds))
    out = empty_nodes(0, nursery.n_values, 0, 0 if growth.oblique_cells is None else MAX_TERMS)
    starts = np.zeros((len(seeds) + 1, 2), np.int64)
    for first in range(0, len(seeds), nursery.batch_size):
        stop = min(first + nursery.batch_size, len(seeds))
        starts[first + 1 : stop + 1] = starts[first] + nursery.grow(seeds[first:stop]).cumsum(axis=0)
        out = with_room(out, starts[first], starts[stop], stop / len(seeds))
        nursery.write(starts[first:stop], out)
        if report:
            report(stop - first, functools.partial(Trees(out, starts).slice, 0, stop))
    return trimmed(out, starts)


def trimmed(out: Nodes, starts: Array) -> Trees:
    """The trees, with the arrays' spare room handed back. Nothing else may hold a view of them."""
    for name, array in out._asdict().items():
        array.resize((starts[-1, int(name == "categories")], *array.shape[1:]), refcheck=False)
    return Trees(out, starts)
