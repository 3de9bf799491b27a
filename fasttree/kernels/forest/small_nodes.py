"""Growing the whole subtree of a small node, without histograms.

Its nodes are split in order of size, so that the loops of one node run as often as those of the one before. Most of
their time would otherwise go to mispredicted branches.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, choose, copy_items, inline, int64, stack_array, step, uint64, unvectorised
from ..jit.lanes import WIDTH, Ints, higher, highest, is_any, lane_indices, permute, read, select, spread, write
from ..nodes import MISSING_LEFT, MISSING_RIGHT, THRESHOLD
from ..random import Seed, draw_bits
from ..tree.workspace import shuffle, unshuffle
from .assembly import first_entry, make_leaf, make_pure_leaf
from .small_cuts import (
    FEATURE_BITS,
    GROUP_ROWS,
    KEYS,
    N_NOTES,
    NO_FIRST_BIN,
    PLACE_BITS,
    PLACE_MASK,
    UNORDERED,
    SmallNode,
    feature_of,
    first_bin_of,
    key_bin,
    ordering_of,
    scramble,
)
from .state import MISSING_UNSEEN, SMALL_ROWS, ForestState, Work, row_of

MOST_NODES = 2 * SMALL_ROWS
NONE = -1
START, DEPTH, NEXT, SEED = range(4)  # lines of `Subtree.waiting`
MOST_LANES = 3  # of one feature
COPIED_RULES = 4
MOST_READ = 64  # bins of a row that are read as vectors, to pick the drawn ones
FURTHER_DRAWS = 4  # features at a time, once none of the drawn ones can split
# A node's weights sum to the first, and its terms' sizes to at most the second. Their products stay within float32.
WEIGHT_SCALE, TERM_SCALE = 2.0**30, 2.0**44
LEAST_WEIGHT = 2.0**-40


class Lanes(NamedTuple):
    """All lanes, and each thread's working arrays."""

    rules: Array  # with a spare vector at the end
    firsts: Array  # (features + 1,): each feature's first lane
    drawn: Array  # (threads, lanes): the rules of a node's drawn features; at first those of all
    keys: Array  # (threads, groups × KEYS)
    notes: Array  # (threads, groups × N_NOTES)
    scores: Array  # (threads, lanes)


class Subtree(NamedTuple):
    has_room: bool  # A vector may be read from any of the rows' bins on.
    samples: Array  # These four have an item for each row.
    offsets: Array  # in the row-major bins
    targets: Array
    weights: Array
    members: Array  # (2, rows): for even and odd depths, the rows' numbers, such that a node's are consecutive
    waiting: Array  # (4, MOST_NODES): each node's first member, its depth, the next node of its size, and its seed
    heads: Array  # (sizes,): the first waiting node of each
    node_weights: Array  # These four are those of `SmallNode`.
    terms: Array
    labels: Array
    class_terms: Array


@unvectorised
def _weigh_values(tree: Subtree, members: Array) -> tuple[float, int]:
    """Write a node's weights and terms. Returns its weight, and its number of channels, which is 0 if it is pure."""
    origin = tree.targets[members[0]]
    weight = total = farthest = 0.0
    for row in members:
        weight += tree.weights[row]
        total += tree.weights[row] * (tree.targets[row] - origin)
        farthest = max(farthest, abs(tree.targets[row] - origin))
    if farthest == 0:
        return weight, 0
    unit, term_unit = 1.0 / weight, TERM_SCALE / max(farthest, 1e-290)
    for place in range(len(members)):
        share = tree.weights[members[place]] * unit
        tree.node_weights[place] = max(share * WEIGHT_SCALE, LEAST_WEIGHT)
        tree.terms[place] = share * ((tree.targets[members[place]] - origin - total * unit) * term_unit)
    return weight, 1


@unvectorised
def _weigh_classes(work: Work, tree: Subtree, members: Array, grown: Record) -> tuple[float, int]:
    """Write the weights and terms of a node of over two classes, set its impurity, and return as `_weigh_values`."""
    class_weights, n_present = stack_array(SMALL_ROWS, np.float64), 0
    for place in range(len(members)):  # `class_places` may hold anything, and is right only where `classes` agrees.
        label = int64(tree.targets[members[place]])
        known = min(work.class_places[label], n_present)
        work.classes[n_present], class_weights[n_present] = label, 0.0
        known = choose(work.classes[known] == label, known, n_present)
        work.class_places[label] = tree.labels[place] = known
        class_weights[known] += tree.weights[members[place]]
        n_present += known == n_present
    weight = mixed_pairs = 0.0
    for own in class_weights[:n_present]:
        mixed_pairs += weight * own
        weight += own
    if n_present == 1:
        return weight, 0
    unit = 1.0 / weight
    grown.impurity = 2.0 * mixed_pairs / (weight * weight)
    for label in range(n_present):
        tree.class_terms[0, label] = -class_weights[label] * unit * (TERM_SCALE / WEIGHT_SCALE)
        tree.class_terms[1, label] = (weight - class_weights[label]) * unit * (TERM_SCALE / WEIGHT_SCALE)
    for place in range(len(members)):
        tree.node_weights[place] = own = max(tree.weights[members[place]] * unit * WEIGHT_SCALE, LEAST_WEIGHT)
        tree.terms[place] = own * tree.class_terms[int64(tree.labels[place] == 0), 0]
    return weight, choose(n_present > 2, n_present, 1)


@inline
def _as_keys(bins: Ints, first_bins: Ints, place: int) -> Ints:
    return select(bins == first_bins, 0, select(first_bins != NO_FIRST_BIN, bins + 1, bins)) << PLACE_BITS | place


@unvectorised
def _gather_keys(forest: ForestState, tree: Subtree, members: Array, rules: Array, n_lanes: int, keys: Array) -> None:
    """Write the keys of one group. If its features lie near each other, a row's bins are read as vectors."""
    matrix, first_bins, n_features = forest.bins.by_row, first_bin_of(read(rules, 0)), len(forest.bins.features)
    draws_all = forest.limits.max_features >= n_features
    origin = feature_of(rules[0]) if draws_all else 0
    span = WIDTH if draws_all else n_features
    if tree.has_room and span <= min(MOST_READ, n_lanes * WIDTH):
        picks = feature_of(read(rules, 0)) - origin
        for place in range(len(members)):
            start = tree.offsets[members[place]] + origin
            bins = permute(read(matrix.cells, start), picks)
            for first in range(WIDTH, span, WIDTH):
                bins = select(picks >= first, permute(read(matrix.cells, start + first), picks), bins)
            write(keys, place * WIDTH, _as_keys(bins, first_bins, place))
        return
    for lane in range(n_lanes):
        column = matrix.cells[feature_of(rules[lane]) * matrix.column_step :]
        for place in range(len(members)):
            keys[place * WIDTH + lane] = column[tree.offsets[members[place]]]
    for place in range(len(members)):
        write(keys, place * WIDTH, _as_keys(read(keys, place * WIDTH) & 255, first_bins, place))


@unvectorised
def _list_lanes(lanes: Lanes, features: Array) -> int:
    """Write the rules of some features' lanes, and count them."""
    n_lanes = 0
    for feature in features:  # The next feature's rules overwrite what is copied too much, so nothing branches.
        copy_items(lanes.drawn, n_lanes, lanes.rules, lanes.firsts[feature], COPIED_RULES)
        n_lanes += lanes.firsts[feature + 1] - lanes.firsts[feature]
    return n_lanes


@inline
def _best_lane(scores: Array, n_lanes: int, seed: Seed) -> int:
    """The lane of the highest gain, a random one among equals, or `NONE`."""
    best = spread(0)
    for first in range(0, n_lanes, WIDTH):
        best = higher(best, read(scores, first))
    least_tie = (
        highest(best) | PLACE_MASK
    ) - 255  # A tolerance, since equal gains may round to either side of a bound.
    best = spread(NONE)
    for first in range(0, n_lanes, WIDTH):
        own = lane_indices() + first
        priority = scramble(own + int64(seed & 0x3FFFFFFF)) & ((1 << 31) - (1 << FEATURE_BITS))
        best = select(read(scores, first) >= least_tie, higher(best, priority | own), best)
    return choose(least_tie > 0, highest(best) & ((1 << FEATURE_BITS) - 1), NONE)


@inline
def _first_lane(scores: Array, rules: Array) -> int:
    """The best lane of the first feature that can split, or `NONE`."""
    best = NONE
    for lane in range(len(rules)):
        if scores[lane] > 0 and (best == NONE or feature_of(rules[lane] ^ rules[best]) == 0):
            best = lane if best == NONE or scores[lane] > scores[best] else best
    return best


@inline
def _search(
    forest: ForestState, work: Work, lanes: Lanes, finder: Any, tree: Subtree, members: Array, node: SmallNode
) -> int:
    """The winning lane among `lanes.drawn`, or `NONE`."""
    n_features, n_wanted = len(forest.bins.features), forest.limits.max_features
    n_drawn, winner = 0, NONE
    while winner == NONE and n_drawn < n_features:
        stop = min(n_features, n_drawn + FURTHER_DRAWS if n_drawn else n_wanted)
        n_lanes = lanes.firsts[n_features]
        if n_wanted < n_features:
            shuffle(node.seed, work.feature_order, work.swaps, n_features, range(n_drawn, stop))
            n_lanes = _list_lanes(lanes, work.feature_order[n_drawn:stop])
        for first in range(0, n_lanes, WIDTH):
            rules, count = lanes.drawn[first:], min(WIDTH, n_lanes - first)
            keys, notes = lanes.keys[first * GROUP_ROWS :], lanes.notes[first * (N_NOTES // WIDTH) :]
            ranks = is_any((ordering_of(read(rules, 0)) != UNORDERED) & (lane_indices() < count))
            _gather_keys(forest, tree, members, rules, count, keys)
            scores = finder.score(forest.bins, node, rules, count, ranks, keys, notes)
            write(lanes.scores, first, select(lane_indices() < count, scores, 0))
        if n_drawn:
            winner = _first_lane(lanes.scores, lanes.drawn[:n_lanes])
        else:
            winner = _best_lane(lanes.scores, n_lanes, node.seed)
        n_drawn = stop
    unshuffle(work.feature_order, work.swaps, n_drawn * (n_wanted < n_features))
    return winner


@unvectorised
def _take_set(forest: ForestState, job: Record, grown: Record, node: SmallNode, line: Array, n_first: int) -> bool:
    """Store the set of the lighter side, which goes left. Returns whether that is the end of the line."""
    excess = 0.0
    for place in range(node.n_rows):
        excess += choose(place < n_first, 1.0, -1.0) * node.weights[line[place] & PLACE_MASK]
    words, missing_bin = stack_array(8, np.uint32), forest.bins.features[grown.feature].n_bins
    for k in range(8):
        words[k] = 0
    missing = MISSING_UNSEEN
    for place in range(node.n_rows):
        code, is_left = key_bin(line[place]), (place < n_first) != (excess > 0)
        words[code >> 5] |= int64(is_left & (code != missing_bin)) << (code & 31)
        missing = choose(code == missing_bin, choose(is_left, MISSING_LEFT, MISSING_RIGHT), missing)
    grown.missing = missing
    forest.store_set(job, grown, words)
    return excess > 0


@unvectorised
def _take_cut(forest: ForestState, grown: Record, line: Array, n_first: int, shift: int) -> bool:
    """Say where missing values go. If the first side has nothing else, it goes right, and this returns True."""
    column = forest.bins.features[grown.feature]
    grown.kind = THRESHOLD
    grown.missing = MISSING_UNSEEN
    if not column.has_missing:
        return False
    n_missing = 0
    for key in line:
        n_missing += key_bin(key) == choose(shift > 0, 0, column.n_bins)
    are_apart = (shift > 0) & (n_missing == n_first)
    if n_missing:
        grown.missing = choose((shift > 0) & (not are_apart), MISSING_LEFT, MISSING_RIGHT)
    return are_apart


@inline
def _wait(tree: Subtree, index: int, start: int, size: int, depth: int, seed: Seed) -> None:
    tree.waiting[SEED, index] = seed >> uint64(1)
    tree.waiting[START, index] = start
    tree.waiting[DEPTH, index] = depth
    tree.waiting[NEXT, index] = tree.heads[size]
    tree.heads[size] = index


@unvectorised
def _grow_subtree(forest: ForestState, work: Work, lanes: Lanes, finder: Any, tree: Subtree) -> None:
    job, top, limits = work.job[0], work.node[0], forest.limits
    line, moved = stack_array(SMALL_ROWS, np.int64), stack_array(SMALL_ROWS, np.int64)
    before = job.n_nodes - 1  # The subtree's nodes after its top, from 1 on, follow the job's others.
    entries = first_entry(forest, top.start)
    _wait(tree, 0, 0, top.size, top.depth, top.seed)
    for size in range(top.size, 0, -1):
        while tree.heads[size] != NONE:
            index = tree.heads[size]
            tree.heads[size] = tree.waiting[NEXT, index]
            start, depth = tree.waiting[START, index], tree.waiting[DEPTH, index]
            members, children = tree.members[depth & 1, start : start + size], tree.members[1 - (depth & 1), start:]
            grown = forest.nodes[job.first_node + choose(index > 0, before + index, top.index)]
            grown.n_rows = size
            weight, n_channels = tree.weights[members[0]], 0
            if size > 1 and limits.n_classes > 2:
                weight, n_channels = _weigh_classes(work, tree, members, grown)
            elif size > 1:
                weight, n_channels = _weigh_values(tree, members)
            if n_channels == 0:
                make_pure_leaf(forest, grown, tree.targets[members[0]], weight, entries + start)
                continue
            node = SmallNode(
                n_rows=size,
                n_channels=n_channels,
                weights=tree.node_weights,
                terms=tree.terms,
                labels=tree.labels,
                class_terms=tree.class_terms,
                min_rows=limits.min_rows_leaf,
                min_weight=max(job.min_weight / weight * WEIGHT_SCALE * (1 - 1e-6), LEAST_WEIGHT),
                seed=uint64(tree.waiting[SEED, index]),
            )
            lane = NONE
            if depth < limits.max_depth and size >= limits.min_rows_split:
                lane = _search(forest, work, lanes, finder, tree, members, node)
            if lane == NONE:
                for place in range(size):
                    moved[place] = tree.samples[members[place]]
                make_leaf(forest, work, moved[:size], grown, entries + start)
                continue
            group, shift = lane // WIDTH, int64(first_bin_of(lanes.drawn[lane]) != NO_FIRST_BIN)
            notes = lanes.notes[group * N_NOTES + lane % WIDTH :]
            n_first = finder.line_up(
                members, lanes.scores[lane], lanes.keys[group * KEYS + lane % WIDTH :], notes, line, children
            )
            grown.feature = feature_of(lanes.drawn[lane])
            if forest.bins.features[grown.feature].is_categorical:
                is_swapped = _take_set(forest, job, grown, node, line, n_first)
            else:
                is_swapped = _take_cut(forest, grown, line[:size], n_first, shift)
                grown.threshold = np.inf
                if not is_swapped:
                    last_left = line[n_first - 1 :]
                    grown.threshold = finder.threshold(forest.bins, node.seed, grown.feature, shift, last_left, notes)
            grown.left = job.n_nodes
            first, second = job.n_nodes - before + is_swapped, job.n_nodes - before + 1 - is_swapped
            _wait(tree, first, start, n_first, depth + 1, draw_bits(node.seed, -1))
            _wait(tree, second, start + n_first, size - n_first, depth + 1, draw_bits(node.seed, -2))
            job.n_nodes += 2


@unvectorised
def _read_rows(forest: ForestState, work: Work, tree: Subtree) -> None:
    for row in range(len(tree.samples)):
        tree.offsets[row] = row_of(tree.samples[row]) * forest.bins.by_row.row_step
        tree.targets[row] = forest.target_of(tree.samples[row])
        tree.weights[row] = forest.weight_of(tree.samples[row], work.job[0].tree)
        tree.members[work.node[0].depth & 1, row] = row
        tree.heads[row + 1] = NONE


@step
def grow_small(worker: int, forest: ForestState, shared: Lanes, finder: Any) -> None:
    """`finder` is `SortedCuts` or `DrawnCuts`."""
    work, matrix = forest.work_of(worker), forest.bins.by_row
    samples, last_row = forest.samples[work.node[0].start : work.node[0].start + work.node[0].size], 0
    for sample in samples:
        last_row = max(last_row, row_of(sample))
    lanes = Lanes(
        rules=shared.rules,
        firsts=shared.firsts,
        drawn=shared.drawn[worker],
        keys=shared.keys[worker],
        notes=shared.notes[worker],
        scores=shared.scores[worker],
    )
    tree = Subtree(
        has_room=matrix.column_step == 1
        and last_row * matrix.row_step + len(forest.bins.features) + WIDTH <= len(matrix.cells),
        samples=samples,
        offsets=stack_array(SMALL_ROWS, np.int64),
        targets=stack_array(SMALL_ROWS, np.float64),
        weights=stack_array(SMALL_ROWS, np.float64),
        members=stack_array(SMALL_ROWS, np.int64, 2),
        waiting=stack_array(MOST_NODES, np.int64, 4),
        heads=stack_array(MOST_NODES, np.int64),
        node_weights=stack_array(SMALL_ROWS, np.float32),
        terms=stack_array(SMALL_ROWS, np.float32),
        labels=stack_array(SMALL_ROWS, np.int32),
        class_terms=stack_array(SMALL_ROWS, np.float32, 2),
    )
    for first in range(0, SMALL_ROWS, WIDTH):  # Spare lanes read these, and odd floats would be slow.
        write(tree.node_weights, first, 1.0)
        write(tree.terms, first, 0.0)
    _read_rows(forest, work, tree)
    _grow_subtree(forest, work, lanes, finder, tree)
