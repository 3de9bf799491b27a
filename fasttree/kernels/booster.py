"""Growing one boosted tree, a node at a time, with all threads at work inside each node.

The rows are dealt into a shard per thread, and each shard is partitioned by itself. Of two children only the
smaller is summed; the other's histogram is the parent's less that one. `advance` can stop after any histogram,
for Ctrl-C or so that processes can add theirs up.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from . import histograms
from .binning import Bins
from .compiler import Array, Record, kernel, step
from .histograms import BAND, BIN, Groups, Source
from .lanes import LANES, largest, splat
from .machine import prefetch, stack_array
from .nodes import BIT_SET, GAP_LEFT, GAP_RIGHT, THRESHOLD, Nodes, bit_set_branch
from .objective import (
    CUT,
    GAPS_LEFT,
    MOST_CATEGORIES,
    N_CUTS,
    SCORE,
    Objective,
    order_categories,
    scan_categories,
    scan_cuts,
)
from .parallel import Team, parallel_for
from .random import Seed, draw_below, draw_bits

_FLOATS = ("G", "H", "low", "high", "least", "step", "score", "gain", "left_G", "left_H", "threshold")
_INTEGERS = ("parent", "depth", "n_rows", "slot", "feature", "cut", "kind", "gap", "left")
# G and H are the sums, `least` what H a child needs, and `low` and `high` bound the step.
NODE = np.dtype([*((name, np.float64) for name in _FLOATS), *((name, np.int64) for name in _INTEGERS)])
# `filled` has a new histogram, and `derived` holds its parent's; `to_fill` and `then_fill` wait for theirs.
STATE = np.dtype(
    [(name, np.int64) for name in ("n_nodes", "n_waiting", "n_free", "filled", "derived", "to_fill", "then_fill")]
)
NONE = -1
SET_WORDS = 8
TIE = 1e-6  # derivatives are float32, so gains within this share differ only by rounding
SHARED_WORK = 12_000  # cells or bins; less is not worth waking other threads for
PART_ROWS = 3000  # a thread needs this many rows to repay a histogram of its own
LOOKAHEAD = 32


class Shape(NamedTuple):
    max_depth: int
    max_leaves: int
    is_best_first: bool
    n_per_node: int  # features drawn
    most_per_path: int  # distinct features
    interactions: Array  # (sets, features): a path's features must share a set; may be empty
    directions: Array  # per feature
    pauses: bool  # after every histogram


class Booster(NamedTuple):
    bins: Bins
    shape: Shape
    source: Source
    state: Array  # one STATE
    nodes: Array
    words: Array  # (nodes, SET_WORDS)
    waiting: Array  # nodes that have a split and no children yet
    rows: Array  # (3, rows): the root's, and those of odd and of even depths
    spans: Array  # (shards, nodes, 2): each node's part of `rows`
    leaves: Array  # per row, the leaf that it ends in
    slots: Array  # histograms
    free: Array  # slots
    parts: Array  # further histograms, for the shards after the first
    findings: Array  # (2, N_FINDINGS, features in use): for `filled` and `derived`
    branches: Array  # per code of the present split, its branch


@step
def _some_of(team: Team, work: int) -> Team:
    return Team(team.n_threads if work > SHARED_WORK else 1, team.launcher)


@step
def _layer(depth: int) -> int:
    return 2 - (depth & 1) if depth else 0


@step
def _fill_task(task: int, worker: int, tree: Booster, groups: Groups, index: int, n_parts: int, width: int) -> None:
    node, part, first = tree.nodes[index], task % n_parts, task // n_parts * width
    histogram, stop = tree.parts[part - 1] if part else tree.slots[node.slot], min(first + width, groups.n_groups())
    histograms.clear(histogram, groups.starts[first], groups.starts[stop])
    for shard in range(part, len(tree.spans), n_parts):
        rows = tree.rows[_layer(node.depth), tree.spans[shard, index, 0] : tree.spans[shard, index, 1]]
        histograms.fill(tree.source, groups, first, stop, rows, histogram)


@step
def _add_parts(group: int, worker: int, histogram: Array, parts: Array, starts: Array) -> None:
    for part in range(len(parts)):
        histograms.add(histogram, parts[part], 1.0, starts[group], starts[group + 1])


@step
def _fill(team: Team, tree: Booster, groups: Groups, index: int) -> None:
    """Threads divide the features if those are many or the rows few, and otherwise the rows."""
    node, state, n_groups = tree.nodes[index], tree.state[0], groups.n_groups()
    state.n_free -= 1
    node.slot, state.filled = tree.free[state.n_free], index
    n_parts = 1 if n_groups >= BAND * team.n_threads else max(1, min(len(tree.spans), node.n_rows // PART_ROWS))
    width = min(BAND, -(-n_groups * n_parts // team.n_threads))
    workers = _some_of(team, node.n_rows * len(groups.features) + groups.starts[-1] // 2)
    parallel_for(workers, n_parts * -(-n_groups // width), _fill_task, (tree, groups, index, n_parts, width))
    if n_parts > 1:
        parallel_for(team, n_groups, _add_parts, (tree.slots[node.slot], tree.parts[: n_parts - 1], groups.starts))


@step
def _may_interact(tree: Booster, index: int, feature: int) -> bool:
    nodes, shape, is_new, first, n_seen = tree.nodes, tree.shape, True, NONE, 0
    ancestor = nodes[index].parent
    while ancestor != NONE:
        seen, ancestor = nodes[ancestor].feature, nodes[ancestor].parent
        is_new, n_seen, first = is_new and seen != feature, max(n_seen, 1 + (first != NONE and seen != first)), seen
    for group in range(len(shape.interactions)):
        ancestor = nodes[index].parent
        while ancestor != NONE and shape.interactions[group, nodes[ancestor].feature]:
            ancestor = nodes[ancestor].parent
        if ancestor == NONE and shape.interactions[group, feature]:
            return True
    return len(shape.interactions) == 0 and n_seen + is_new <= shape.most_per_path


@step
def _admit_features(tree: Booster, groups: Groups, index: int, seed: Seed, n_cuts: Array) -> None:
    shape, n_left = tree.shape, 0
    is_limited = len(shape.interactions) > 0 or shape.most_per_path <= 2
    for column in range(len(groups.features)):
        is_allowed = not is_limited or _may_interact(tree, index, groups.features[column])
        n_cuts[column], n_left = tree.bins.features[groups.features[column]].n_codes * is_allowed, n_left + is_allowed
    wanted = shape.n_per_node
    for column in range(len(groups.features) if wanted < n_left else 0):
        if n_cuts[column]:  # each is drawn with the chance that fills the remaining places
            is_drawn = draw_below(draw_bits(seed, index), column, n_left) < wanted
            n_cuts[column], n_left, wanted = n_cuts[column] * is_drawn, n_left - 1, wanted - is_drawn


@step
def _search_group(group: int, worker: int, tree: Booster, groups: Groups, objective: Objective) -> None:
    state, start, gaps = tree.state[0], groups.starts[group], stack_array(BIN, np.float64)
    if state.derived != NONE:
        own, other = tree.slots[tree.nodes[state.derived].slot], tree.slots[tree.nodes[state.filled].slot]
        histograms.add(own, other, -1.0, start, groups.starts[group + 1])
    features, first = groups.features[group * LANES : (group + 1) * LANES], group * LANES
    for which in range(1 + (state.derived != NONE)):
        node, findings = tree.nodes[state.derived if which else state.filled], tree.findings[which]
        if 2 * node.least > node.H:
            continue
        bins = tree.slots[node.slot, start:]
        histograms.clear(gaps, 0, BIN)
        for lane in range(len(features)):
            column = tree.bins.features[features[lane]]
            if column.has_gaps and not column.is_categorical:
                gaps[2 * lane], gaps[2 * lane + 1] = (
                    bins[column.n_codes * BIN + 2 * lane],
                    bins[column.n_codes * BIN + 2 * lane + 1],
                )
        scan_cuts(objective, node, bins, gaps, findings, first)
        for lane in range(len(features)):
            column = tree.bins.features[features[lane]]
            if column.is_categorical and findings[N_CUTS, first + lane]:
                found = scan_categories(objective, node, bins[2 * lane :], column.n_codes + column.has_gaps)
                findings[SCORE, first + lane], findings[CUT, first + lane] = found


@step
def _take_cut(tree: Booster, node: Record, bins: Array, cut: int, gaps_left: bool) -> None:
    """Put the threshold on the bin edge in the middle of any run of empty bins."""
    column, low, high = tree.bins.features[node.feature], cut, cut + 1
    gap_G, gap_H = (bins[column.n_codes * BIN], bins[column.n_codes * BIN + 1]) if column.has_gaps else (0.0, 0.0)
    node.left_G, node.left_H = gap_G * gaps_left, gap_H * gaps_left
    for code in range(cut + 1):
        node.left_G, node.left_H = node.left_G + bins[code * BIN], node.left_H + bins[code * BIN + 1]
    while high < column.n_codes and bins[high * BIN] == 0 and bins[high * BIN + 1] == 0:
        high += 1
    node.kind, node.cut, node.threshold = (
        THRESHOLD,
        column.n_codes - 1,
        tree.bins.threshold_between(node.feature, low, high),
    )
    if high < column.n_codes:
        node.cut = tree.bins.last_code_within(node.feature, low, high, node.threshold)
        node.threshold = tree.bins.edges[column.first + node.cut] if len(tree.bins.edges) else node.threshold
    if gap_G == 0 and gap_H == 0:
        gaps_left = 2 * node.left_H > node.H
    node.gap = GAP_LEFT if gaps_left else GAP_RIGHT


@step
def _take_subset(tree: Booster, objective: Objective, index: int, bins: Array, count: int) -> None:
    """The lighter side goes left, so that what the node did not see follows the heavier one."""
    node, order, words = tree.nodes[index], stack_array(MOST_CATEGORIES, np.int32), tree.words[index]
    column, H = tree.bins.features[node.feature], 0.0
    n = order_categories(objective, bins, column.n_codes + column.has_gaps, order)
    for code in order[:count]:
        H += bins[code * BIN + 1]
    node.kind, node.gap, node.left_G, node.left_H = BIT_SET, GAP_RIGHT, 0.0, 0.0
    for i in range(SET_WORDS):
        words[i] = 0
    for code in order[:count] if 2 * H <= node.H else order[count:n]:
        node.left_G, node.left_H = node.left_G + bins[code * BIN], node.left_H + bins[code * BIN + 1]
        if code == column.n_codes:
            node.gap = GAP_LEFT
        else:
            words[code >> 5] |= 1 << (code & 31)


@step
def _release(tree: Booster, node: Record) -> None:
    state = tree.state[0]
    tree.free[state.n_free], state.n_free, node.slot = node.slot, state.n_free + 1, NONE


@step
def _choose_split(tree: Booster, groups: Groups, objective: Objective, index: int, findings: Array) -> None:
    """Let a searched node wait for its turn, with its histogram if that will serve and there is room."""
    node, state, best, top = tree.nodes[index], tree.state[0], NONE, tree.nodes[index].score
    for column in range(len(groups.features) if 2 * node.least <= node.H else 0):
        if findings[SCORE, column] > top + TIE * (top - node.score) + 1e-12 * abs(top) and findings[N_CUTS, column]:
            best, top = column, findings[SCORE, column]
    node.gain = top - node.score
    is_split = best != NONE and node.gain >= objective.gamma
    if is_split:
        node.feature, bins = (
            groups.features[best],
            tree.slots[node.slot, groups.starts[best // LANES] + 2 * (best % LANES) :],
        )
        if tree.bins.features[node.feature].is_categorical:
            _take_subset(tree, objective, index, bins, int64(findings[CUT, best]))
        else:
            _take_cut(tree, node, bins, int64(findings[CUT, best]), findings[GAPS_LEFT, best] > 0)
        tree.waiting[state.n_waiting], state.n_waiting = index, state.n_waiting + 1
    if not is_split or node.depth + 1 == tree.shape.max_depth or state.n_free == 0:
        _release(tree, node)


@step
def _settle(node: Record, objective: Objective, G: float, H: float) -> None:
    best_step = objective.best_step(node, splat(G), splat(H))
    node.G, node.H, node.step, node.score = (
        G,
        H,
        largest(best_step),
        largest(objective.score(splat(G), splat(H), best_step)),
    )


@step
def _search(team: Team, tree: Booster, groups: Groups, objective: Objective, seed: Seed) -> None:
    state = tree.state[0]
    if state.filled == 0:
        root, G, H = tree.nodes[0], 0.0, 0.0
        for i in range(0, groups.starts[1], BIN):
            G, H = G + tree.slots[root.slot, i], H + tree.slots[root.slot, i + 1]
        _settle(root, objective, G, H)
    n_nodes = 1 + (state.derived != NONE)
    for which in range(n_nodes):
        _admit_features(tree, groups, state.derived if which else state.filled, seed, tree.findings[which, N_CUTS])
    parallel_for(
        _some_of(team, n_nodes * groups.starts[-1]), groups.n_groups(), _search_group, (tree, groups, objective)
    )
    for turn in range(n_nodes):
        which = turn ^ (0 <= state.derived < state.filled)  # left first, so that numbers do not depend on sizes
        _choose_split(tree, groups, objective, state.derived if which else state.filled, tree.findings[which])
    state.filled = state.derived = NONE


@step
def _partition(shard: int, worker: int, tree: Booster, index: int, is_last: bool) -> None:
    """Send a shard's rows to the children; where those are leaves, just note each row's."""
    node, spans, codes, branches = tree.nodes[index], tree.spans[shard], tree.bins.by_column, tree.branches
    rows, target, leaves = (
        tree.rows[_layer(node.depth), spans[index, 0] : spans[index, 1]],
        tree.rows[_layer(node.depth + 1)],
        tree.leaves,
    )
    cells, row_step, first_child = codes.cells[node.feature * codes.column_step :], codes.row_step, node.left
    left, right, n_ahead = spans[index, 0], spans[index, 1] - 1, len(rows) - LOOKAHEAD if node.depth > 1 else 0
    for i in range(len(rows)):
        if i < n_ahead:
            prefetch(cells, int64(rows[uint64(i + LOOKAHEAD)]) * row_step)
        row = rows[i]
        goes_right = int64(branches[uint64(cells[uint64(int64(row) * row_step)])])
        if is_last:
            leaves[uint64(row)] = first_child + goes_right
        else:  # written to both ends and kept at one, so nothing branches
            target[uint64(left)] = target[uint64(right)] = row
        left, right = left + 1 - goes_right, right - goes_right
    spans[first_child, 0], spans[first_child, 1] = spans[index, 0], left
    spans[first_child + 1, 0], spans[first_child + 1, 1] = left, spans[index, 1]


@step
def _add_children(tree: Booster, objective: Objective, index: int) -> None:
    node, state = tree.nodes[index], tree.state[0]
    node.left, state.n_nodes = state.n_nodes, state.n_nodes + 2
    left, right = tree.nodes[node.left], tree.nodes[node.left + 1]
    for child in tree.nodes[node.left : node.left + 2]:
        child.parent, child.depth, child.slot, child.left = index, node.depth + 1, NONE, NONE
        child.low, child.high, child.least = node.low, node.high, node.least
    _settle(left, objective, node.left_G, node.left_H)
    _settle(right, objective, node.G - node.left_G, node.H - node.left_H)
    if tree.shape.directions[node.feature]:
        lower, upper = (left, right) if tree.shape.directions[node.feature] > 0 else (right, left)
        lower.high = upper.low = 0.5 * left.step + 0.5 * right.step


@step
def _split(team: Team, tree: Booster, objective: Objective, index: int) -> None:
    node, state = tree.nodes[index], tree.state[0]
    n_codes = tree.bins.features[node.feature].n_codes
    for code in range(n_codes):
        tree.branches[code] = (
            bit_set_branch(tree.words[index], 0, code) if node.kind == BIT_SET else int64(code > node.cut)
        )
    tree.branches[n_codes] = node.gap
    _add_children(tree, objective, index)
    left, right, is_last = tree.nodes[node.left], tree.nodes[node.left + 1], node.depth + 1 == tree.shape.max_depth
    parallel_for(_some_of(team, 3 * node.n_rows), len(tree.spans), _partition, (tree, index, is_last))
    left.n_rows = 0
    for shard in range(len(tree.spans)):
        left.n_rows += tree.spans[shard, node.left, 1] - tree.spans[shard, node.left, 0]
    right.n_rows = node.n_rows - left.n_rows
    if is_last:
        return
    smaller = int64(right.H < left.H if tree.shape.pauses else right.n_rows < left.n_rows)  # processes must agree
    state.to_fill, larger = node.left + smaller, node.left + 1 - smaller
    if node.slot == NONE:
        state.to_fill, state.then_fill = node.left, node.left + 1
    else:
        state.derived, tree.nodes[larger].slot = larger, node.slot


@step
def _next_waiting(tree: Booster) -> int:
    state, waiting = tree.state[0], tree.waiting
    state.n_waiting -= 1
    best = state.n_waiting
    for i in range(state.n_waiting if tree.shape.is_best_first else 0):
        if (tree.nodes[waiting[i]].gain, -waiting[i]) > (tree.nodes[waiting[best]].gain, -waiting[best]):
            best = i
    index, waiting[best] = waiting[best], waiting[state.n_waiting]
    return index


@step
def _note_early_leaves(shard: int, worker: int, tree: Booster) -> None:
    for index in range(tree.state[0].n_nodes):
        node, span = tree.nodes[index], tree.spans[shard, index]
        if node.left == NONE and node.depth < tree.shape.max_depth:
            for row in tree.rows[_layer(node.depth), span[0] : span[1]]:
                tree.leaves[uint64(row)] = index


@step
def _plant(tree: Booster, objective: Objective) -> None:
    state, root = tree.state[0], tree.nodes[0]
    state.n_nodes, state.n_waiting, state.n_free, state.to_fill = 1, 0, len(tree.free), 0
    state.filled = state.derived = state.then_fill = root.parent = root.left = NONE
    root.depth, root.n_rows, root.low, root.high = 0, len(tree.leaves), -objective.max_step, objective.max_step
    root.least = max(objective.min_child_weight, tree.source.rounders[1] * 2.0**-54)  # at least some curvature
    for slot in range(len(tree.free)):
        tree.free[slot] = slot


@kernel
def advance(team: Team, tree: Booster, groups: Groups, objective: Objective, seed: Seed, most_work: int) -> int:
    """Grow on; with a state of no nodes, from the root. Returns the count of nodes once done, and before that 0."""
    state, work = tree.state[0], 0
    if state.n_nodes == 0:
        _plant(tree, objective)
    while True:
        if state.filled != NONE:
            _search(team, tree, groups, objective, seed)
        elif state.to_fill != NONE:
            index, state.to_fill, state.then_fill = state.to_fill, state.then_fill, NONE
            _fill(team, tree, groups, index)
            work += tree.nodes[index].n_rows * len(groups.features) + groups.starts[-1]
            if tree.shape.pauses or work > most_work:
                return 0
        elif state.n_waiting and state.n_nodes < 2 * tree.shape.max_leaves - 1:
            _split(team, tree, objective, _next_waiting(tree))
        else:
            parallel_for(_some_of(team, len(tree.leaves)), len(tree.spans), _note_early_leaves, (tree,))
            n_nodes, state.n_nodes = state.n_nodes, 0
            return n_nodes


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
