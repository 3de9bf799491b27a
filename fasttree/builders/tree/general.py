"""Growing batches of trees with the general grower, which takes every criterion and option."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...data.sparse import as_starts
from ...host import check_memory, is_short_of
from ...kernels.binning.layouts import Bins
from ...kernels.jit import Array, Threads, frozen, per_thread
from ...kernels.nodes import FIRST_NODE, NO_SHARES, Nodes, Shares
from ...kernels.tree.assembly import GrownLeaves, GrownTrees, LeafFormat, list_shares, write_trees
from ...kernels.tree.grower import FRONTIER, NODE_OVERHEAD, Grower, Jobs, grow_best_first, grow_depth_first, list_stacks
from ...kernels.tree.pool import (
    NO_NODE,
    NODE,
    NODES_USED,
    RESERVATION,
    SAMPLES_USED,
    WORDS_USED,
    WORK_DONE,
    Pool,
    new_pool,
)
from ...kernels.tree.roots import Bootstrap, init_roots
from ...kernels.tree.search import TIE
from ...kernels.tree.workspace import list_draws
from ...model.trees import new_shares
from ..examples import Target
from ..interrupts import run_haltably
from ..storage import enlarged
from .params import TreeParams
from .workspace import MULTIWAY_RULES, Workspace, has_few_draws, sample_type

# Dividing the open nodes of a batch of trees among threads. No choice here changes a tree.


SUBTREES_PER_THREAD = 12  # Larger nodes are split first, so that whole subtrees are small enough to even out.
LEAST_BUDGET = 50_000  # Less work does not repay a return to Python.
CHAIN_NODES = 64  # that a job splits in a row, where a node costs the same at any size
FEWEST_TRIAL_ROWS = 20_000  # of a node whose search threads share

NO_TRIALS, NO_STARTS, NO_FEATURES = np.empty(0, NODE), np.empty(0, np.int64), np.empty(0, np.int32)


def open_nodes(nodes: Array, tops: Array, waiting: Array) -> Array:
    """The open nodes, largest first: those on the jobs' stacks, and those that were no job."""
    stacked = np.empty(list_stacks(nodes, tops, tops[:0]), np.int64)
    list_stacks(nodes, tops, stacked)
    queue = np.concatenate([stacked, waiting])
    return queue[np.argsort(-nodes["size"][queue], kind="stable")]


def next_jobs(grower: Grower, queue: Array, n_threads: int, n_rows: int) -> Jobs:
    """Make jobs of the first nodes of the queue. `n_rows` are the rows of the whole batch."""
    params, sizes = grower.params, grower.pool.nodes["size"][queue]
    n_large = np.count_nonzero(sizes > n_rows / (SUBTREES_PER_THREAD * n_threads)) if n_threads > 1 else 0
    budget = params.max_work
    if n_large:
        works = np.minimum((sizes[:n_large] + NODE_OVERHEAD) * params.work_per_row, params.most_node_work)
        is_capped = works[0] == params.most_node_work  # A sparse node sheds few rows at each split.
        budget = min(
            budget, int(max(LEAST_BUDGET, works.sum() / max(n_threads, n_large))) * (CHAIN_NODES if is_capped else 1)
        )
    return Jobs(
        queue[: n_large or None].copy(), budget, params.max_work * n_threads // 2, NO_TRIALS, NO_STARTS, NO_FEATURES
    )


def plan_trials(grower: Grower, jobs: Jobs, n_threads: int) -> Jobs | None:
    """Divide the features of each node that is more than a thread's share of the jobs."""
    params, nodes = grower.params, grower.pool.nodes[jobs.nodes[:n_threads]]
    shares = nodes["size"] * (n_threads / grower.pool.nodes["size"][jobs.nodes].sum())
    n_trials = (
        np.ceil(shares)
        .clip(max=params.max_features)
        .astype(int)[(shares > 1.25) & (nodes["size"] >= FEWEST_TRIAL_ROWS)]
    )
    if not len(n_trials) or n_trials[0] == 1:
        return None
    order = np.arange(len(grower.bins.features), dtype=np.int32)
    draws = np.empty((len(n_trials), params.max_features), np.int32)
    for seed, features in zip(nodes["seed"], draws, strict=False):
        list_draws(seed, params.shuffles, order, np.empty_like(order), features)
    starts = as_starts(
        np.concatenate([np.diff(np.arange(n + 1) * params.max_features // n) for n in n_trials.tolist()])
    )
    tried = np.repeat(jobs.nodes[: len(n_trials)], n_trials)
    trials = grower.pool.nodes[tried]
    trials["feature"], trials["gain"] = -1, -np.inf
    return jobs._replace(nodes=tried, budget=1, trials=trials, shortlist_starts=starts, shortlists=draws.reshape(-1))


def with_shortlists(jobs: Jobs, tried: Array, trials: Array) -> Jobs:
    """Each tried node's shortlist holds the winners that may tie with its best, in the order of their draws."""
    lengths, shortlists = np.zeros(len(jobs.nodes), np.int64), []
    for job, own in enumerate(np.split(trials, np.flatnonzero(np.diff(tried)) + 1)):
        margin = 1000 * TIE * own["weight"] * (own["impurity"] + 1)
        shortlists.append(own["feature"][(own["gain"] >= own["gain"].max() - margin) & (own["feature"] >= 0)])
        lengths[job] = len(shortlists[-1])
    return jobs._replace(shortlist_starts=as_starts(lengths), shortlists=np.concatenate(shortlists))


# Rows in a batch of small trees. More spread Python's cost per batch; fewer keep the pool in the cache.
BATCH_ROWS = 100_000
# The pool starts at its likely need up to this size, untouched and so free, and doubles from there.
FIRST_POOL_BYTES = 1 << 29
MAX_NODES = 2**31 - 1
MOST_POOLED_CLASSES = 32  # With more, summing a node's classes twice is better than keeping them for every node.
CLASS_BYTES = 25_000  # of a thread's histograms, for each class or output
REMEDY = "set max_samples, min_samples_leaf or max_depth, or lower n_estimators or n_jobs"


class GeneralBuilder:
    """Grows batches of trees in one pool, which it enlarges as they need."""

    def __init__(self, threads: Threads, bins: Bins, target: Target, params: TreeParams, n_trees: int) -> None:
        self.threads = threads
        self.params = params
        n_threads = threads.n_threads
        samples_per_tree = min(bins.n_rows, params.n_draws or bins.n_rows) + 1
        self.lists_classes = (
            target.n_classes > 2 and params.missing == "learn" and params.splitter not in MULTIWAY_RULES
        )
        self.keeps_values = not self.lists_classes or target.n_classes <= MOST_POOLED_CLASSES
        self.batch_size = self._batch_size(n_trees, samples_per_tree, target)
        weights, unit = scaled_weights(target.weights, are_absolute=params.splitter in MULTIWAY_RULES)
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
            chances=np.empty(0) if params.chances is None else params.chances,
            times_drawn=np.empty(
                (n_threads, bins.n_rows), np.uint16 if has_few_draws(params, bins.n_rows) else np.uint32
            ),
            seeds=np.empty(0, np.uint64),
            samples_per_tree=samples_per_tree,
            class_counts=np.empty((n_threads, target.n_classes * params.balances)),
        )
        workspace = Workspace(n_threads, bins, target, params, self.batch_size, samples_per_tree)
        self.shares_searches = n_threads > 1 and params.may_be_sparse and not workspace.is_sparse
        self.grower = workspace.grower(self._first_pool(workspace, target.n_values))

    def _batch_size(self, n_trees: int, n_samples: int, target: Target) -> int:
        """Equal batches of about a tree for each thread, or of fewer if memory is short."""
        n_threads = self.threads.n_threads
        tree_bytes = 2 * n_samples * sample_type(target, self.params).itemsize
        thread_bytes = CLASS_BYTES * target.n_values + 4 * len(target.values)
        check_memory(tree_bytes + n_threads * thread_bytes, f"growing a tree on {n_samples - 1:,} rows", REMEDY)
        size = min(n_trees, n_threads * max(1, BATCH_ROWS // (n_samples * n_threads)))
        while size > 1 and is_short_of(4 * size * tree_bytes):
            size //= 2
        return -(-n_trees // -(-n_trees // size))

    def _first_pool(self, workspace: Workspace, n_values: int) -> Pool:
        params, n_samples = self.params, self.bootstrap.samples_per_tree
        n_leaves = min(n_samples, 2 ** min(params.max_depth, 31), 2 * (params.max_leaf_nodes or n_samples))
        most_nodes = FIRST_POOL_BYTES // (NODE.itemsize + 8 * (n_values * self.keeps_values + params.n_extras))
        reserved = self.batch_size + 2 * RESERVATION * self.threads.n_threads
        n_nodes = min(2 * n_leaves * self.batch_size, most_nodes) + reserved
        n_copies = 1 if workspace.is_sparse else 2 if params.missing == "learn" else 4
        samples = np.empty(n_copies * n_samples * self.batch_size, workspace.sample_type)
        return new_pool(
            n_nodes, n_values, self.keeps_values, params.n_extras, 2 * n_nodes if workspace.n_categories else 0, samples
        )

    def _enlarge_pool(self, queue: Array | None) -> None:
        """Enlarge what ran out. Given all open nodes, finished nodes' samples are dropped too."""
        nodes, values, n_values, extras, words, samples, counters = self.grower.pool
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
        self.grower = self.grower._replace(pool=Pool(nodes, values, n_values, extras, words, samples, counters))

    def _call(self, grow: Callable[..., None], largest_node: int, *arguments: Any) -> None:
        limits = self.grower.params
        is_long = min(largest_node * limits.work_per_row, limits.most_node_work) > 2 * limits.max_work
        run_haltably(self.threads, lambda: grow(self.threads, self.grower, *arguments), is_long, limits.halt)

    def _grow_depth_first(self, n_trees: int) -> None:
        queue, n_threads = np.arange(n_trees), self.threads.n_threads
        n_rows = int(self.grower.pool.nodes["size"][:n_trees].sum())
        while len(queue):
            jobs = next_jobs(self.grower, queue, n_threads, n_rows)
            largest_node = int(self.grower.pool.nodes["size"][queue[0]])
            if self.shares_searches and (trials := plan_trials(self.grower, jobs, n_threads)):
                tried = trials.nodes.copy()
                self._call(grow_depth_first, largest_node, trials)
                jobs = with_shortlists(jobs, tried, trials.trials)
            self.grower.pool.counters[WORK_DONE] = 0
            self._call(grow_depth_first, largest_node, jobs)
            queue = open_nodes(self.grower.pool.nodes, jobs.nodes, queue[len(jobs.nodes) :])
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
        grower.pool.counters[:] = grower.scratch.reservations[:] = grower.scratch.tree_sizes[:] = 0
        grower.pool.counters[NODES_USED] = n_trees
        grower.pool.counters[SAMPLES_USED] = n_trees * self.bootstrap.samples_per_tree
        init_roots(
            self.threads,
            self.bootstrap._replace(seeds=seeds),
            grower.pool,
            grower.rules,
            grower.leaves,
            grower.scratch.value,
        )
        if self.params.max_leaf_nodes is None:
            self._grow_depth_first(n_trees)
        else:
            self._grow_best_first(n_trees, min(self.params.max_leaf_nodes, 4 * self.bootstrap.samples_per_tree))
        sizes = grower.scratch.tree_sizes[:, :n_trees, :2].sum(axis=0)
        sizes[:, FIRST_NODE] += 1
        return sizes

    def write(self, starts: Array, out: Nodes) -> Shares:
        """`starts` has a line for each tree of the batch, and one for their end."""
        pool, written = self.grower.pool, slice(*starts[[0, -1], FIRST_NODE].tolist())
        first_samples = np.empty((written.stop - written.start) * self.lists_classes, np.int64)
        grown = GrownTrees(
            pool.nodes, pool.values, pool.extras, pool.words, self.grower.bins.features, first_samples, written.start
        )
        write_trees(self.threads, grown, starts[:-1], out, self.leaf_format)
        if not self.lists_classes:
            return NO_SHARES
        leaves = pool.samples, first_samples, out.feature[written], out.n_rows[written], out.impurity[written]
        return listed_classes(self.threads, pool.n_values, *leaves)


def scaled_weights(weights: Array | None, are_absolute: bool = False) -> tuple[Array, float]:
    """The weights as kernels take them, and their unit. C4.5's limits are absolute weights.

    Scaling by a power of two is exact, and keeps squared sums of any weights within range.
    """
    if weights is None:
        return np.empty(0), 1.0
    unit = 1.0 if are_absolute else 2.0 ** math.frexp(weights.max())[1]
    return np.maximum(weights / unit, 1e-100), unit


def listed_classes(threads: Threads, n_classes: int, *arrays: Array) -> Shares:
    """The classes of each leaf with their shares, from the first five arrays of `GrownLeaves`."""
    leaves = GrownLeaves._make([*arrays, per_thread(threads.n_threads, (n_classes,), np.float64)])
    sizes = np.empty(len(leaves.first_samples), np.uint32)
    list_shares(threads, leaves, sizes, Shares._make(map(np.array, NO_SHARES)))
    shares = new_shares(sizes)
    list_shares(threads, leaves, sizes, shares)
    return shares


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
