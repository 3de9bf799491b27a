"""Growing trees depth first or best first: for each open node, find the best split, partition, and open the children.

A node's split depends on its rows and its seed alone. Threads may therefore take any open nodes, of any trees, and
stop between any two. That is how they share work, let Python enlarge the pool, and let Ctrl-C through.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, Record, Threads, fetch_add, inline, int64, kernel, parallel_for, read_shared
from ..nodes import FIRST_NODE, FIRST_WORD, MISSING_BLEND, MISSING_LEFT, MISSING_RIGHT, OBLIQUE, THRESHOLD
from ..random import draw_bits
from .assembly import count_words
from .partition import ONE_SIDED, POOL_IS_FULL, RangeTest
from .pool import NO_NODE, NODES_USED, WORK_DONE, Pool
from .roots import init_leaf
from .search import MIN_WEIGHT_SHARE, MISSING_UNSEEN, ROW_ROUNDING, TIE, GrowerParams, Search, SplitRules
from .workspace import ROWS, TOTAL, WEIGHT, Accumulators, Scratch

NODE_OVERHEAD = 64  # what a node costs beside its rows, in rows


class Grower(NamedTuple):
    bins: Bins
    rules: SplitRules
    splitter: Any  # see `splitting`
    oblique: Any  # ObliqueSplitter or NoOblique
    leaves: Any  # MedianLeaves or MeanLeaves
    params: GrowerParams
    pool: Pool
    accumulators: Accumulators
    scratch: Scratch

    @inline
    def of(self, worker: int) -> Grower:
        """The grower with one thread's working arrays."""
        return Grower(
            bins=self.bins,
            rules=self.rules.of(worker),
            splitter=self.splitter.of(worker),
            oblique=self.oblique.of(worker),
            leaves=self.leaves.of(worker),
            params=self.params,
            pool=self.pool,
            accumulators=self.accumulators.of(worker),
            scratch=self.scratch.of(worker),
        )


@inline
def may_split(params: GrowerParams, node: Record) -> bool:
    is_large = node.count >= max(params.min_rows_split, 2 * params.min_rows_leaf) - ROW_ROUNDING
    return is_large & (node.depth < params.max_depth) & (node.impurity > params.min_impurity)


@inline
def work_of(params: GrowerParams, node: Record) -> int:
    return int64(min((node.size + NODE_OVERHEAD) * params.work_per_row, params.most_node_work))


@inline
def split_node(grower: Grower, index: int, shortlist: Array, trial: Array) -> bool:
    """Give an open node children, or leave it a leaf. False means that it stays open, because the pool is full.

    A `trial` holds a copy of the node. Then only that changes: it gets the best split among the shortlist.
    """
    pool, params = grower.pool, grower.params
    node = trial[0] if len(trial) else pool.nodes[index]
    samples = pool.samples[node.start : node.start + node.size]
    value = pool.values[index] if pool.values.shape[1] else grower.scratch.value[: pool.n_values]
    if not pool.values.shape[1]:
        grower.rules.targets.summarize(samples, node, value)
    n_channels, centre = _start_search(grower, node, value)
    search = Search(
        node=node,
        extras=pool.extras[index],
        samples=samples,
        shortlist=shortlist,
        matrix=grower.bins.layout_for(node.size),
        bins=grower.bins,
        rules=grower.rules,
        params=params,
        accumulators=grower.accumulators,
        scratch=grower.scratch,
        n_channels=n_channels,
        centre=centre,
        min_weight=_min_child_weight(params, node, pool.nodes[node.root]),
        tolerance=TIE * node.weight * node.impurity + grower.rules.criterion.noise(node, centre),
    )
    grower.splitter.find_split(search)
    if len(trial):
        return False
    grower.oblique.find_split(search)
    min_gain = params.min_gain_share * pool.nodes[node.root].weight - search.tolerance
    outcome = ONE_SIDED
    if node.feature >= 0 and node.gain >= min_gain:
        outcome = _partition(grower, search)
    node.is_open = outcome == POOL_IS_FULL
    if outcome < 0:
        node.n_children = 0
    else:
        _open_children(grower.rules, grower.leaves, params, pool, index, grower.scratch.value)
    return not node.is_open


@inline
def _start_search(grower: Grower, node: Record, value: Array) -> tuple[int, float]:
    """Clear the node's best split, and set its totals. Returns its channel count and centre."""
    node.gain = -np.inf
    node.feature = -1
    node.cut = 0
    node.n_children = 2
    grower.accumulators.sums[TOTAL, WEIGHT] = node.weight
    grower.accumulators.sums[TOTAL, ROWS] = node.count
    return grower.rules.targets.start_node(node, value, grower.accumulators)


@inline
def _min_child_weight(params: GrowerParams, node: Record, root: Record) -> float:
    wanted = max(params.min_weight_share * root.weight * (1 - TIE), params.min_weight_leaf)
    return max(wanted, MIN_WEIGHT_SHARE * node.weight)


@inline
def _partition(grower: Grower, search: Search) -> int:
    """Reserve the best split's children, and send the rows to them. Returns as the methods of `partition` do."""
    node, pool = search.node, grower.pool
    node.left = pool.reserve(NODES_USED, node.n_children, len(pool.nodes), search.scratch.reservations)
    if node.left == NO_NODE:
        return POOL_IS_FULL
    if node.kind == OBLIQUE:
        return grower.oblique.partition(search, pool, node.left)
    if node.kind != THRESHOLD:
        return grower.splitter.categorical.partition(search, pool, node.left)
    first_right = int64(node.cut) + 1
    n_right = search.bins.features[node.feature].n_bins - first_right + (node.missing != MISSING_LEFT)
    next_bin = search.rules.missing.partition(search, pool, node.left, RangeTest(first_right, n_right))
    if next_bin >= 0:
        node.threshold = grower.splitter.threshold(search, next_bin)
    return next_bin


@inline
def _open_children(rules: SplitRules, leaves: Any, params: GrowerParams, pool: Pool, index: int, spare: Array) -> None:
    node = pool.nodes[index]
    for branch in range(node.n_children):
        child = pool.nodes[node.left + branch]
        child.depth = node.depth + 1
        child.root = node.root
        child.constants = node.constants
        child.seed = draw_bits(node.seed, -1 - branch)
        init_leaf(rules, leaves, pool, node.left + branch, spare)
        child.is_open = may_split(params, child)
    for branch in range(node.n_children):
        rules.constraints.set_bounds(pool, index, node.left + branch)
    if rules.missing.is_fractional():
        node.missing = MISSING_BLEND
    elif node.missing == MISSING_UNSEEN:
        is_left_heavier = pool.nodes[node.left].weight > (0.5 + TIE) * node.weight
        node.missing = MISSING_LEFT if is_left_heavier else MISSING_RIGHT


@inline
def push_children(nodes: Array, node: Record, top: int) -> int:
    """Put a node's open children on a stack. Returns the new top.

    The smaller of two ends on top, so the stack stays short and holds large nodes for idle threads to take.
    """
    last = node.n_children - 1
    is_reversed = last == 1 and nodes[node.left].size < nodes[node.left + 1].size
    for branch in range(node.n_children):
        index = node.left + (last - branch if is_reversed else branch)
        if nodes[index].is_open:
            nodes[index].next = top
            top = int64(index)
    return top


@inline
def count_children(grower: Grower, node: Record) -> None:
    sizes = grower.scratch.tree_sizes[node.root]
    sizes[FIRST_NODE] += node.n_children
    sizes[FIRST_WORD] += count_words(node, grower.bins.features)


class Jobs(NamedTuple):
    """Subtrees of open nodes, which do not wait for one another."""

    nodes: Array  # (jobs,); afterwards the top of the stack that each has left open
    budget: int  # the work after which a job ends
    most_work: int  # that of all, after which no further job starts
    # Threads share the search of a very large node by trials, each of some features. Their winners are its shortlist.
    trials: Array  # (jobs,) NODE, or empty
    shortlist_starts: Array  # (jobs + 1,), or empty
    shortlists: Array


@inline
def _grow_subtree(job: int, worker: int, shared_grower: Grower, jobs: Jobs) -> None:
    grower = shared_grower.of(worker)
    nodes, counters, params = grower.pool.nodes, grower.pool.counters, grower.params
    top = int64(jobs.nodes[job])
    nodes[top].next = NO_NODE
    if len(jobs.trials) == 0 and read_shared(counters, WORK_DONE) > jobs.most_work:
        return
    shortlist = jobs.shortlists[:0]
    if len(jobs.shortlist_starts):
        shortlist = jobs.shortlists[jobs.shortlist_starts[job] : jobs.shortlist_starts[job + 1]]
    work = 0
    while top != NO_NODE and work < jobs.budget:
        node = nodes[top]
        if not may_split(params, node):
            node.is_open = False
        elif not split_node(grower, top, shortlist, jobs.trials[job : job + 1]):
            break
        count_children(grower, node)
        top = push_children(nodes, node, int64(node.next))
        work += work_of(params, node)
        shortlist = shortlist[:0]
    jobs.nodes[job] = top
    fetch_add(counters, WORK_DONE, work)


@kernel
def grow_depth_first(threads: Threads, grower: Grower, jobs: Jobs) -> None:
    parallel_for(threads, len(jobs.nodes), _grow_subtree, (grower, jobs))


@kernel
def list_stacks(nodes: Array, tops: Array, out: Array) -> int:
    """Count the nodes on some stacks, and write as many as fit."""
    n = 0
    for top in tops:
        while top != NO_NODE:
            if n < len(out):
                out[n] = top
            n += 1
            top = int64(nodes[top].next)
    return n


FRONTIER = np.dtype(
    [
        ("top", np.int64),  # the stack of nodes that are yet to be searched
        ("n_waiting", np.int64),  # the length of the heap of nodes that have a split
        ("n_leaves", np.int64),
    ]
)


@inline
def _precedes(nodes: Array, a: int, b: int) -> bool:
    """More gain first. Gains that agree to ten digits are ordered by depth and seed, which no rounding can move."""
    first, second = nodes[a], nodes[b]
    if abs(first.gain - second.gain) > 1e-10 * max(first.gain, second.gain):
        return first.gain > second.gain
    return first.seed < second.seed if first.depth == second.depth else first.depth < second.depth


@inline
def _sift(nodes: Array, heap: Array, hole: int, index: int) -> None:
    """Put a node into the heap's hole, and move it up or down to its place."""
    while hole and _precedes(nodes, index, heap[(hole - 1) // 2]):
        heap[hole] = heap[(hole - 1) // 2]
        hole = (hole - 1) // 2
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 1
        if child + 1 < len(heap) and _precedes(nodes, heap[child + 1], heap[child]):
            child += 1
        if not _precedes(nodes, heap[child], index):
            break
        heap[hole] = heap[child]
        hole = child
    heap[hole] = index


@inline
def _take_best_split(grower: Grower, frontier: Record, heap: Array) -> None:
    nodes = grower.pool.nodes
    node = nodes[heap[0]]
    frontier.n_waiting -= 1
    if frontier.n_waiting:
        _sift(nodes, heap[: frontier.n_waiting], 0, int64(heap[frontier.n_waiting]))
    node.n_children = 2
    frontier.n_leaves += 1
    count_children(grower, node)
    frontier.top = push_children(nodes, node, NO_NODE)


@inline
def _grow_best_first(tree: int, worker: int, shared_grower: Grower, frontiers: Array, heaps: Array) -> None:
    grower = shared_grower.of(worker)
    nodes, params = grower.pool.nodes, grower.params
    frontier, heap = frontiers[tree], heaps[tree]
    work = 0
    while work < params.max_work and frontier.n_leaves < len(heap):
        if frontier.top != NO_NODE:
            index = frontier.top
            node = nodes[index]
            if may_split(params, node) and not split_node(grower, index, grower.scratch.swaps[:0], nodes[:0]):
                return
            frontier.top = node.next
            work += work_of(params, node)
            if node.n_children:
                node.n_children = 0  # It counts as a leaf until its turn comes.
                frontier.n_waiting += 1
                _sift(nodes, heap[: frontier.n_waiting], frontier.n_waiting - 1, index)
        elif frontier.n_waiting:
            _take_best_split(grower, frontier, heap)
        else:
            frontier.n_leaves = len(heap)  # No leaf can be split, so the tree is done.


@kernel
def grow_best_first(threads: Threads, grower: Grower, frontiers: Array, heaps: Array) -> None:
    """Grow until each tree's `n_leaves` is the width of the (trees, leaves) `heaps`, or until time or room is up."""
    parallel_for(threads, len(frontiers), _grow_best_first, (grower, frontiers, heaps))
