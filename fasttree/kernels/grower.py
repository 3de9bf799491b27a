"""Growing trees: planting a root, splitting a node, and the two orders in which nodes are split.

A node's split depends on its rows and its seed alone. Threads may therefore take any open nodes, of any
trees, and stop between any two: that is how they share work, make room and let Ctrl-C through.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64

from .binning import Bins
from .compiler import Array, Record, kernel, step
from .criteria import ROWS, WEIGHT
from .machine import fetch_add, read_shared
from .nodes import GAP_BLEND, GAP_LEFT, GAP_RIGHT, OBLIQUE, THRESHOLD
from .parallel import Team, parallel_for
from .partition import ONE_SIDED, SHORT_OF_ROOM, Cut
from .pool import NEXT_TASK, NODES_USED, NOWHERE, PAUSE, Pool
from .random import draw_below, draw_bits
from .search import GAP_UNSEEN, LEAST_WEIGHT_SHARE, TIE, Buffers, Limits, Rules, Search
from .targets import TOTAL, Tally

# With less than this left on its stack, a thread finishes sooner than it could hand the work over.
WORK_WORTH_SHARING = 20_000


class Grower(NamedTuple):
    bins: Bins
    rules: Rules
    limits: Limits
    pool: Pool
    tally: Tally
    buffers: Buffers

    @step
    def of(self, worker: int) -> Grower:
        """The same, with one thread's working arrays."""
        rules, tally, buffers = self.rules.of(worker), self.tally.of(worker), self.buffers.of(worker)
        return Grower(self.bins, rules, self.limits, self.pool, tally, buffers)


class Seedbed(NamedTuple):
    """What roots are drawn from."""

    target: Array  # per row
    weight: Array  # per row; empty if all are 1
    n_draws: int  # the size of a bootstrap sample; 0 takes every row once
    times: Array  # (threads, rows): how often each was drawn
    seeds: Array  # per tree
    room: int  # samples set aside per tree
    class_counts: Array  # (threads, classes) if each tree balances the classes that it drew, else (threads, 0)


@step
def draw_bootstrap(seed: int, n_draws: int, times: Array) -> None:
    for i in range(len(times)):
        times[i] = n_draws == 0
    for draw in range(n_draws):
        times[draw_below(seed, draw, len(times))] += 1


@kernel
def count_draws(seed: int, n_draws: int, times: Array) -> None:
    """How often the tree of this seed drew each row."""
    draw_bootstrap(seed, n_draws, times)


@step
def _balance_classes(samples: Array, times: Array, counts: Array) -> None:
    for label in range(len(counts)):
        counts[label] = 0
    n_present, n_drawn = 0, 0
    for sample in samples:
        n_present, n_drawn = n_present + (counts[int64(sample.target)] == 0), n_drawn + int64(times[sample.row])
        counts[int64(sample.target)] += times[sample.row]
    for sample in samples:
        sample.weight = sample.weight * (n_drawn / (n_present * counts[int64(sample.target)]))


@step
def _plant(tree: int, worker: int, bed: Seedbed, pool: Pool, rules: Rules) -> None:
    times, samples, size = bed.times[worker], pool.samples[tree * bed.room :], 0
    draw_bootstrap(bed.seeds[tree], bed.n_draws, times)
    for row in range(len(times)):  # an undrawn row is written too, and overwritten, so nothing branches
        sample = samples[size]
        sample.row, sample.target = row, bed.target[row]
        sample.weight = times[row] * bed.weight[row] if len(bed.weight) else times[row]
        rules.missing.plant(sample)
        size += times[row] > 0
    if bed.class_counts.shape[1]:
        _balance_classes(samples[:size], times, bed.class_counts[worker])
    root = pool.nodes[tree]
    root.start, root.size, root.count = tree * bed.room, size, size
    root.depth, root.root, root.seed = 0, tree, draw_bits(bed.seeds[tree], -1)
    describe(rules.of(worker), pool, tree)
    rules.bounds.hand_down(pool, NOWHERE, tree)


@kernel
def plant(team: Team, bed: Seedbed, pool: Pool, rules: Rules) -> None:
    """Make node `t` the root of tree `t`."""
    parallel_for(team, len(bed.seeds), _plant, (bed, pool, rules))


@step
def describe(rules: Rules, pool: Pool, index: int) -> None:
    """Make a node a leaf, with the weight, value and impurity of its rows."""
    node, value = pool.nodes[index], pool.values[index]
    samples = pool.samples[node.start : node.start + node.size]
    node.n_children, node.is_open, node.weight, node.impurity = 0, True, 0.0, 0.0
    if node.size:
        variance = rules.targets.summarize(samples, node, value)
        if variance > 0:
            node.impurity = rules.criterion.impurity(variance, samples, node, value)
        rules.leaves.describe(samples, node, pool.notes[index])


@step
def may_split(limits: Limits, node: Record) -> bool:
    is_large = node.count >= max(limits.min_rows_split, 2 * limits.min_rows_leaf) - 1e-9
    return is_large & (node.depth < limits.max_depth) & (node.impurity > limits.min_impurity)


@step
def split(grower: Grower, index: int) -> bool:
    """Give an open node children, or leave it a leaf. False means it stays open, for lack of room."""
    pool, rules, tally = grower.pool, grower.rules, grower.tally
    node = pool.nodes[index]
    node.gain, node.feature, node.cut, node.n_children = -np.inf, -1, 0, 2
    n_channels, centre = rules.targets.focus(node, pool.values[index], tally)
    tally.sums[TOTAL, WEIGHT], tally.sums[TOTAL, ROWS] = node.weight, node.count
    min_weight = grower.limits.min_weight_share * pool.nodes[node.root].weight * (1 - TIE)
    search = Search(
        node,
        pool.notes[index],
        pool.samples[node.start : node.start + node.size],
        grower.bins.layout_for(node.size),
        grower.bins,
        rules,
        grower.limits,
        tally,
        grower.buffers,
        n_channels,
        centre,
        max(min_weight, grower.limits.min_weight_leaf, LEAST_WEIGHT_SHARE * node.weight),
        TIE * node.weight * node.impurity + rules.criterion.noise(node, centre),
    )
    rules.splitter.find(search)
    rules.oblique.find(search)
    least_gain = grower.limits.min_gain_share * pool.nodes[node.root].weight - search.tolerance
    outcome = _divide(search, pool) if node.feature >= 0 and node.gain >= least_gain else ONE_SIDED
    node.is_open = outcome == SHORT_OF_ROOM
    if outcome < 0:
        node.n_children = 0
    else:
        _open_children(grower, index)
    return not node.is_open


@step
def _divide(search: Search, pool: Pool) -> int:
    """Reserve the best split's children and part the rows among them. Returns as `partition.divide`."""
    node, rules = search.node, search.rules
    node.left = pool.reserve(NODES_USED, node.n_children, len(pool.nodes), search.buffers.chunks)
    if node.left == NOWHERE:
        return SHORT_OF_ROOM
    if node.kind == OBLIQUE:
        return rules.oblique.divide(search, pool, node.left)
    if node.kind != THRESHOLD:
        return rules.subsets.divide(search, pool, node.left)
    first_right = int64(node.cut) + 1
    n_right = search.bins.features[node.feature].n_codes - first_right + (node.gap != GAP_LEFT)
    outcome = rules.missing.divide(search, pool, node.left, Cut(first_right, n_right))
    if outcome >= 0:
        node.threshold = rules.splitter.threshold(search, outcome)
    return outcome


@step
def _open_children(grower: Grower, index: int) -> None:
    pool, node = grower.pool, grower.pool.nodes[index]
    for branch in range(node.n_children):
        child = pool.nodes[node.left + branch]
        child.depth, child.root, child.seed = node.depth + 1, node.root, draw_bits(node.seed, -1 - branch)
        describe(grower.rules, pool, node.left + branch)
        child.is_open = may_split(grower.limits, child)
    for branch in range(node.n_children):
        grower.rules.bounds.hand_down(pool, index, node.left + branch)
    if grower.rules.missing.blends():
        node.gap = GAP_BLEND
    elif node.gap == GAP_UNSEEN:
        is_left_heavier = pool.nodes[node.left].weight > (0.5 + TIE) * node.weight
        node.gap = GAP_LEFT if is_left_heavier else GAP_RIGHT


@step
def push_children(nodes: Array, node: Record, top: int) -> tuple[int, int]:
    """Stack a node's open children. Returns the new top and their rows.

    The smaller of two ends on top, so the stack stays short and holds large nodes for idle threads to take.
    """
    n_rows, last = 0, node.n_children - 1
    is_reversed = last == 1 and nodes[node.left].size < nodes[node.left + 1].size
    for branch in range(node.n_children):
        index = node.left + (last - branch if is_reversed else branch)
        if nodes[index].is_open:
            nodes[index].next, top, n_rows = top, int64(index), n_rows + nodes[index].size
    return top, n_rows


@step
def _grow_depth_first(lane: int, worker: int, everyone: Grower, queue: Array, stacks: Array) -> None:
    grower = everyone.of(worker)
    nodes, counters, width = grower.pool.nodes, grower.pool.counters, grower.limits.max_features
    top, stacked_rows, work = NOWHERE, 0, 0
    while True:
        if top == NOWHERE:
            task = fetch_add(counters, NEXT_TASK, 1)
            if task >= len(queue):
                break
            top = int64(queue[task])
            nodes[top].next, stacked_rows = NOWHERE, int64(nodes[top].size)
        node = nodes[top]
        if not may_split(grower.limits, node):
            node.is_open = False
        elif not split(grower, top):
            break
        top, added_rows = push_children(nodes, node, int64(node.next))
        stacked_rows, work = stacked_rows + added_rows - node.size, work + (node.size + 64) * width
        is_wanted = stacked_rows * width > WORK_WORTH_SHARING and read_shared(counters, PAUSE) > 0
        if is_wanted or work > grower.limits.most_at_once:
            break
    stacks[lane] = top
    fetch_add(counters, PAUSE, 1)


@kernel
def grow_depth_first(team: Team, grower: Grower, queue: Array, stacks: Array) -> None:
    """Grow the subtrees of the queued nodes until one thread stops.

    Still open afterwards: the queue from `counters[NEXT_TASK]` on, and the stacks headed by `stacks`.
    """
    parallel_for(team, len(stacks), _grow_depth_first, (grower, queue, stacks))


# A tree that grows best first: its stack of nodes to search, its heap's length, and its leaves.
FRONTIER = np.dtype([("top", np.int64), ("n_waiting", np.int64), ("n_leaves", np.int64)])


@step
def _precedes(nodes: Array, a: int, b: int) -> bool:
    """More gain first. Gains that agree to ten digits are ordered by seed, which no rounding can move."""
    first, second = nodes[a], nodes[b]
    if abs(first.gain - second.gain) > 1e-10 * max(first.gain, second.gain):
        return first.gain > second.gain
    return (first.depth, first.seed) < (second.depth, second.seed)


@step
def _sift(nodes: Array, heap: Array, hole: int, index: int) -> None:
    """Put a node into the heap's hole, and move it up or down to its place."""
    while hole and _precedes(nodes, index, heap[(hole - 1) // 2]):
        heap[hole], hole = heap[(hole - 1) // 2], (hole - 1) // 2
    while 2 * hole + 1 < len(heap):
        child = 2 * hole + 1
        child += child + 1 < len(heap) and _precedes(nodes, heap[child + 1], heap[child])
        if not _precedes(nodes, heap[child], index):
            break
        heap[hole], hole = heap[child], child
    heap[hole] = index


@step
def _grow_best_first(tree: int, worker: int, everyone: Grower, frontiers: Array, heaps: Array) -> None:
    grower, frontier, heap = everyone.of(worker), frontiers[tree], heaps[tree]
    nodes, work = grower.pool.nodes, 0
    while work < grower.limits.most_at_once and frontier.n_leaves < len(heap):
        if frontier.top != NOWHERE:
            index, node = frontier.top, nodes[frontier.top]
            if may_split(grower.limits, node) and not split(grower, index):
                return
            frontier.top, work = node.next, work + (node.size + 64) * grower.limits.max_features
            if node.n_children:
                node.n_children = 0  # it counts as a leaf until its turn comes
                frontier.n_waiting += 1
                _sift(nodes, heap[: frontier.n_waiting], frontier.n_waiting - 1, index)
        elif frontier.n_waiting:
            node = nodes[heap[0]]
            frontier.n_waiting -= 1
            if frontier.n_waiting:
                _sift(nodes, heap[: frontier.n_waiting], 0, int64(heap[frontier.n_waiting]))
            node.n_children, frontier.n_leaves = 2, frontier.n_leaves + 1
            frontier.top = push_children(nodes, node, NOWHERE)[0]
        else:
            frontier.n_leaves = len(heap)


@kernel
def grow_best_first(team: Team, grower: Grower, frontiers: Array, heaps: Array) -> None:
    """Split each tree's node of highest gain, until its `n_leaves` is the width of `heaps`, or time is up."""
    parallel_for(team, len(frontiers), _grow_best_first, (grower, frontiers, heaps))
