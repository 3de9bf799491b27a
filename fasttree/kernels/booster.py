"""Growing one boosted tree, a batch of nodes at a time, with all threads at work inside each batch.

The rows are dealt into a shard per thread, and each shard is partitioned by itself. Of two children only the
smaller is summed; the other's histogram is the parent's less that one. `advance` can stop after any batch of
histograms, for Ctrl-C or so that processes can add theirs up.
"""

from __future__ import annotations

from numba import int64

from .compiler import Array, Record, kernel, step
from .gains import gather_parts, search
from .histograms import BAND, Groups
from .machine import prefetch
from .nodes import BIT_SET, Nodes, bit_set_branch
from .objective import Objective
from .parallel import Team, parallel_for
from .random import Seed
from .sapling import IN_PARTS, NONE, PUT_OFF, WHOLE, Sapling, layer, settle, some_of, sum_rows

PART_ROWS = 2000  # a thread needs this many rows to repay a histogram of its own
LOOKAHEAD = 32


@step
def _fill_task(task: int, worker: int, tree: Sapling, groups: Groups, n_sharers: int, width: int) -> None:
    """The first tasks each sum one shard for all jobs in parts; the others each sum a band for another job."""
    if task < n_sharers:
        for number in range(tree.state[0].n_jobs):
            index = tree.jobs[number].filled
            if tree.jobs[number].sums == IN_PARTS:
                histogram = tree.parts[task - 1, number] if task else tree.slots[tree.nodes[index].slot]
                sum_rows(tree, groups, index, range(task, task + 1), 0, groups.n_groups(), histogram)
        return
    number, band = divmod(task - n_sharers, -(-groups.n_groups() // width))
    index, stop = tree.jobs[number].filled, min(groups.n_groups(), (band + 1) * width)
    if tree.jobs[number].sums == WHOLE:
        sum_rows(tree, groups, index, range(len(tree.spans)), band * width, stop, tree.slots[tree.nodes[index].slot])


@step
def _gather_job(number: int, worker: int, tree: Sapling, size: int) -> None:
    gather_parts(tree, number, 0, size)
    tree.jobs[number].sums = WHOLE


@step
def _fill(team: Team, tree: Sapling, groups: Groups) -> int:
    """Threads divide a large node's rows, unless the features are many. Returns the work done."""
    state, n_sharers, n_whole, work = tree.state[0], 0, 0, 0
    for job in tree.jobs[: state.n_jobs]:
        node, state.n_free = tree.nodes[job.filled], state.n_free - 1
        node.slot, work = tree.free[state.n_free], work + node.n_rows * len(groups.features) + groups.size()
        if len(tree.parts) and node.n_rows >= PART_ROWS * len(tree.spans):
            job.sums, n_sharers = IN_PARTS, len(tree.spans)
        elif tree.shape.pauses or job.filled == 0:
            job.sums, n_whole = WHOLE, state.n_jobs
        else:
            job.sums = PUT_OFF
    width = min(BAND, -(-groups.n_groups() * state.n_jobs // team.n_threads))
    n_tasks = n_sharers + n_whole * -(-groups.n_groups() // width)
    parallel_for(some_of(team, work), n_tasks, _fill_task, (tree, groups, n_sharers, width))
    if tree.shape.pauses and n_sharers:
        parallel_for(team, state.n_jobs, _gather_job, (tree, groups.size()))
    return work


@step
def _queue_searched(tree: Sapling) -> None:
    """Let nodes with a split wait, each with its histogram if that will serve and a batch's worth stays free."""
    state = tree.state[0]
    for job in tree.jobs[: state.n_jobs]:
        for index in (min(job.filled, job.derived), max(job.filled, job.derived)):  # whichever was smaller, left first
            if index == NONE:
                continue
            node = tree.nodes[index]
            if node.feature != NONE:
                tree.waiting[state.n_waiting], state.n_waiting = index, state.n_waiting + 1
            if node.feature == NONE or node.depth + 1 == tree.shape.max_depth or state.n_free < len(tree.jobs):
                tree.free[state.n_free], state.n_free, node.slot = node.slot, state.n_free + 1, NONE
    state.n_jobs = 0


@step
def _partition(tree: Sapling, index: int, spans: Array, branches: Array) -> None:
    """Send a shard's rows to the children; where those are leaves, just note each row's."""
    node, codes, leaves = tree.nodes[index], tree.bins.by_column, tree.leaves
    rows, target = tree.rows[layer(node.depth), spans[index, 0] : spans[index, 1]], tree.rows[layer(node.depth + 1)]
    cells, row_step, first_child = codes.cells[node.feature * codes.column_step :], codes.row_step, node.left
    left, right, is_last = spans[index, 0], spans[index, 1] - 1, node.depth + 1 == tree.shape.max_depth
    n_ahead = len(rows) - LOOKAHEAD if node.depth > 1 else 0
    for i in range(len(rows)):
        if i < n_ahead:
            prefetch(cells, int64(rows[i + LOOKAHEAD]) * row_step)
        row = rows[i]
        goes_right = int64(branches[cells[int64(row) * row_step]])
        if is_last:
            leaves[row] = first_child + goes_right
        else:  # written to both ends and kept at one, so nothing branches
            target[left] = target[right] = row
        left, right = left + 1 - goes_right, right - goes_right
    spans[first_child, 0], spans[first_child, 1] = spans[index, 0], left
    spans[first_child + 1, 0], spans[first_child + 1, 1] = left, spans[index, 1]


@step
def _partition_shard(shard: int, worker: int, tree: Sapling, batch: Array) -> None:
    for place in range(len(batch)):
        _partition(tree, batch[place], tree.spans[shard], tree.branches[place])


@step
def _add_children(tree: Sapling, objective: Objective, index: int) -> None:
    node, state = tree.nodes[index], tree.state[0]
    node.left, state.n_nodes = state.n_nodes, state.n_nodes + 2
    left, right = tree.nodes[node.left], tree.nodes[node.left + 1]
    for child in tree.nodes[node.left : node.left + 2]:
        child.parent, child.depth, child.slot, child.left = index, node.depth + 1, NONE, NONE
        child.low, child.high, child.least = node.low, node.high, node.least
    settle(left, objective, node.left_G, node.left_H)
    settle(right, objective, node.G - node.left_G, node.H - node.left_H)
    if tree.shape.directions[node.feature]:
        lower, upper = (left, right) if tree.shape.directions[node.feature] > 0 else (right, left)
        lower.high = upper.low = 0.5 * left.step + 0.5 * right.step


@step
def _list_branches(node: Record, words: Array, n_codes: int, branches: Array) -> None:
    is_set, cut = node.kind == BIT_SET, node.cut
    for code in range(n_codes):
        branches[code] = bit_set_branch(words, 0, code) if is_set else int64(code > cut)
    branches[n_codes] = node.gap


@step
def _add_jobs(tree: Sapling, node: Record) -> None:
    state, left, right = tree.state[0], tree.nodes[node.left], tree.nodes[node.left + 1]
    left.n_rows = 0
    for shard in range(len(tree.spans)):
        left.n_rows += tree.spans[shard, node.left, 1] - tree.spans[shard, node.left, 0]
    right.n_rows = node.n_rows - left.n_rows
    if node.slot != NONE:
        smaller = int64(right.H < left.H if tree.shape.pauses else right.n_rows < left.n_rows)  # processes must agree
        job, state.n_jobs = tree.jobs[state.n_jobs], state.n_jobs + 1
        job.filled, job.derived = node.left + smaller, node.left + 1 - smaller
        tree.nodes[job.derived].slot = node.slot
    elif left.depth < tree.shape.max_depth:
        for child in (node.left, node.left + 1):
            job, state.n_jobs = tree.jobs[state.n_jobs], state.n_jobs + 1
            job.filled, job.derived = child, NONE


@step
def _bring_best_forward(nodes: Array, waiting: Array) -> None:
    best = top = len(waiting) - 1
    for i in range(top):
        if (nodes[waiting[i]].gain, -waiting[i]) > (nodes[waiting[best]].gain, -waiting[best]):
            best = i
    waiting[best], waiting[top] = waiting[top], waiting[best]


@step
def _split_batch(team: Team, tree: Sapling, objective: Objective) -> None:
    state, n_rows = tree.state[0], 0
    if tree.shape.is_best_first:
        _bring_best_forward(tree.nodes, tree.waiting[: state.n_waiting])
    size = min(state.n_waiting, tree.shape.batch, (len(tree.nodes) - state.n_nodes) // 2)
    batch, state.n_waiting = tree.waiting[state.n_waiting - size : state.n_waiting], state.n_waiting - size
    for place in range(size):
        node, n_rows = tree.nodes[batch[place]], n_rows + tree.nodes[batch[place]].n_rows
        _list_branches(node, tree.words[batch[place]], tree.bins.features[node.feature].n_codes, tree.branches[place])
        _add_children(tree, objective, batch[place])
    parallel_for(some_of(team, 3 * n_rows), len(tree.spans), _partition_shard, (tree, batch))
    for index in batch:
        _add_jobs(tree, tree.nodes[index])


@step
def _note_early_leaves(shard: int, worker: int, tree: Sapling) -> None:
    for index in range(tree.state[0].n_nodes):
        node, span = tree.nodes[index], tree.spans[shard, index]
        if node.left == NONE and node.depth < tree.shape.max_depth:
            for row in tree.rows[layer(node.depth), span[0] : span[1]]:
                tree.leaves[row] = index


@step
def _plant(tree: Sapling, objective: Objective) -> None:
    state, root = tree.state[0], tree.nodes[0]
    state.n_nodes, state.n_waiting, state.n_free, state.n_jobs = 1, 0, len(tree.free), 1
    tree.jobs[0].filled, tree.jobs[0].derived, root.parent, root.left = 0, NONE, NONE, NONE
    root.depth, root.n_rows, root.low, root.high = 0, len(tree.leaves), -objective.max_step, objective.max_step
    root.least = max(objective.min_child_weight, tree.source.rounders[1] * 2.0**-54)  # at least some curvature
    for slot in range(len(tree.free)):
        tree.free[slot] = slot


@kernel
def advance(team: Team, tree: Sapling, groups: Groups, objective: Objective, seed: Seed, most_work: int) -> int:
    """Grow on; with a state of no nodes, from the root. Returns the count of nodes once done, and before that 0."""
    state, work = tree.state[0], 0
    while True:
        if state.n_jobs:
            search(team, tree, groups, objective, seed)
            _queue_searched(tree)
        if state.n_nodes == 0:
            _plant(tree, objective)
        elif state.n_waiting and state.n_nodes < len(tree.nodes):
            _split_batch(team, tree, objective)
        else:
            parallel_for(some_of(team, len(tree.leaves)), len(tree.spans), _note_early_leaves, (tree,))
            n_nodes, state.n_nodes = state.n_nodes, 0
            return n_nodes
        if state.n_jobs:
            work += _fill(team, tree, groups)
            if tree.shape.pauses or work > most_work:
                return 0


@kernel
def write(nodes: Array, words: Array, features: Array, out: Nodes, first: int, first_word: int, units: Array) -> int:
    """Write a tree from `first` on, and count its words. `units` are those of values, of weights and of scores.

    A node weighs its curvature, and its impurity is such that the fall in weight × impurity is a split's gain.
    """
    n_words = 0
    for index in range(len(nodes)):
        node, at, is_leaf = nodes[index], first + index, nodes[index].left == NONE
        out.value[at, 0], out.weight[at], out.n_rows[at] = node.step * units[0], node.H * units[1], node.n_rows
        out.impurity[at] = -node.score * units[2] / out.weight[at] if out.weight[at] > 0 else 0.0
        out.feature[at], out.left[at], out.right[at] = (
            (-1, -1, -1) if is_leaf else (node.feature, node.left, node.left + 1)
        )
        out.kind[at], out.gap[at], out.threshold[at] = (0, 0, 0.0) if is_leaf else (node.kind, node.gap, node.threshold)
        if not is_leaf and node.kind == BIT_SET:
            out.threshold[at] = n_words
            for word in words[index, : (features[node.feature].n_codes + 31) >> 5]:
                out.categories[first_word + n_words], n_words = word, n_words + 1
    return n_words
