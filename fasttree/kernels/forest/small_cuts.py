"""Scoring the cuts of a small node, with a feature in each lane of a vector.

A key is a row's bin above its place in the node. A group of lanes has a vector of keys for each row. A lane's score is
the bits of its best gain, with `PLACE_MASK` less the cut's place as the lowest; it is 0 if no cut is allowed.

Sums are float32 shares of the node's weight and range. Each side of a cut is summed by itself, so a light side keeps
its digits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, choose, inline, int64, stack_array, unvectorised
from ..jit.lanes import (
    WIDTH,
    Floats,
    Ints,
    bits_of,
    higher,
    highest,
    lane_indices,
    lower,
    permute,
    read,
    select,
    sort_vectors,
    spread,
    write,
)
from ..random import Seed, draw_share
from ..tree.random_cuts import drawn_point
from .state import SMALL_ROWS, drawn_threshold, threshold_between

PLACE_BITS = 6
PLACE_MASK = SMALL_ROWS - 1
BIN_MASK = 255 << PLACE_BITS
KEY_MASK = BIN_MASK | PLACE_MASK  # A category's rank goes above these bits.
MOST_PADDING = 7  # rows, that fill up a run
GROUP_ROWS = SMALL_ROWS + MOST_PADDING
KEYS = GROUP_ROWS * WIDTH  # of a group
RUN = 16  # keys that are sorted in registers
PADDING_KEY = 2**31 - 1
PAIR_SCORE = 256 + PLACE_MASK


# A lane's rule is an int32 of three fields. A numeric feature with missing values has a second lane in which they come
# first: its missing bin gets the key 0, and the others' keys are 1 above their bins. A categorical feature of over two
# classes has several lanes, each ordered by the share of another class.
FEATURE_BITS = 20
FIRST_BIN_SHIFT, NO_FIRST_BIN = FEATURE_BITS, 256
ORDERING_SHIFT, UNORDERED = FIRST_BIN_SHIFT + 9, 3


@inline
def feature_of(rule: Any) -> Any:
    return rule & ((1 << FEATURE_BITS) - 1)


@inline
def first_bin_of(rule: Any) -> Any:
    return (rule >> FIRST_BIN_SHIFT) & 511


@inline
def ordering_of(rule: Any) -> Any:
    return rule >> ORDERING_SHIFT


class SmallNode(NamedTuple):
    """The arrays have an item for each row."""

    n_rows: int
    n_channels: int  # 1, or the number of classes if that is over two
    weights: Array
    terms: Array  # weight × deviation, in the first channel
    labels: Array  # if the forest has over two classes: the place of the row's class among those present
    class_terms: Array  # (2, classes present): the deviation of a row of another class, and of the class itself
    min_rows: int
    min_weight: float
    seed: Seed


@inline
def key_bin(key: int) -> int:
    return (key >> PLACE_BITS) & 255


@inline
def _exchange(keys: Array, low: int, high: int) -> None:
    first, second = read(keys, low * WIDTH), read(keys, high * WIDTH)
    write(keys, low * WIDTH, lower(first, second))
    write(keys, high * WIDTH, higher(first, second))


@inline
def sort_keys(keys: Array, n_rows: int) -> None:
    """A bitonic merge sort of each lane. Its comparisons within a run give way to sorting that run."""
    for i in range(MOST_PADDING):  # A constant number, so that no branch is mispredicted.
        write(keys, (n_rows + i) * WIDTH, PADDING_KEY)
    merged = RUN
    while True:
        for first in range(0, n_rows, RUN):
            if n_rows - first <= 4:
                sort_vectors(keys, first * WIDTH, 4)
            elif n_rows - first <= 8:
                sort_vectors(keys, first * WIDTH, 8)
            else:
                sort_vectors(keys, first * WIDTH, RUN)
        if merged >= n_rows:
            return
        for middle in range(merged, n_rows, 2 * merged):
            for k in range(min(merged, n_rows - middle)):
                _exchange(keys, middle - 1 - k, middle + k)
        for middle in range(RUN, n_rows * (merged > RUN), 2 * RUN):
            for k in range(middle, min(middle + RUN, n_rows)):
                _exchange(keys, k - RUN, k)
        merged *= 2


@inline
def _look_up(table: Array, n_rows: int, keys: Ints) -> Floats:
    found = permute(read(table, 0), keys)
    for first in range(WIDTH, SMALL_ROWS, WIDTH):
        if first >= n_rows:
            break
        found = select((keys & PLACE_MASK) >= first, permute(read(table, first), keys), found)
    return found


@inline
def _score(left: Floats, right: Floats, left_squares: Floats, right_squares: Floats) -> Ints:
    return bits_of((left_squares * right + right_squares * left) / (left * right) + 1e-30) | PLACE_MASK


@inline
def _rank_categories(node: SmallNode, orderings: Ints, has_labels: bool, keys: Array) -> None:
    """Put each category's mean above its keys, which are sorted by bin."""
    means = stack_array(KEYS, np.float32)
    weight = total = spread(0.0)
    previous = spread(0)
    for i in range(0, node.n_rows * WIDTH, WIDTH):
        key = read(keys, i)
        own = _look_up(node.weights, node.n_rows, key)
        if has_labels:
            term = select(_look_up(node.labels, node.n_rows, key) == orderings, own, 0.0)
        else:
            term = _look_up(node.terms, node.n_rows, key)
        is_same = (key ^ previous) <= PLACE_MASK
        weight, total = select(is_same, weight, 0.0) + own, select(is_same, total, 0.0) + term
        write(means, i, total / weight)
        previous = key
    rank, previous = spread(0), spread(KEY_MASK + 1)
    for i in range((node.n_rows - 1) * WIDTH, -1, -WIDTH):
        key, bits = read(keys, i), bits_of(read(means, i))
        rank = select((key ^ previous) <= PLACE_MASK, rank, (bits ^ ((bits >> 31) & 0x7FFFFFFF)) & ~KEY_MASK)
        write(keys, i, select(orderings == UNORDERED, key, key | rank))
        previous = key


@inline
def _square_classes(node: SmallNode, keys: Array, weights: Array, left: Array, right: Array) -> None:
    """Write each side's squared deviations, summed over the classes after the first."""
    labels, end = stack_array(KEYS, np.int32), (node.n_rows - 1) * WIDTH
    for i in range(0, end + 1, WIDTH):
        write(labels, i, _look_up(node.labels, node.n_rows, read(keys, i)))
        write(left, i, 0.0)
        write(right, i, 0.0)
    for label in range(1, node.n_channels):
        other, own = spread(node.class_terms[0, label]), spread(node.class_terms[1, label])
        before = after = spread(0.0)
        for i in range(0, end, WIDTH):
            before += read(weights, i) * select(read(labels, i) == label, own, other)
            write(left, i, read(left, i) + before * before)
            after += read(weights, end - i) * select(read(labels, end - i) == label, own, other)
            write(right, end - i, read(right, end - i) + after * after)


class NetworkCuts(NamedTuple):
    """Every cut of each lane, from keys that a network sorts."""

    has_labels: bool

    @unvectorised
    def score(
        self, bins: Bins, node: SmallNode, rules: Array, n_lanes: int, ranks: bool, keys: Array, notes: Array
    ) -> Ints:
        """Score one group. `ranks` says that it has categories to order."""
        n, end = node.n_rows, (node.n_rows - 1) * WIDTH
        if n == 2:  # Every cut is as good as any other.
            _exchange(keys, 0, 1)
            is_allowed = min(node.weights[0], node.weights[1]) >= node.min_weight
            return select((read(keys, 0) ^ read(keys, WIDTH)) > PLACE_MASK, spread(is_allowed * PAIR_SCORE), 0)
        for n_sorted in range(1 + ranks):
            if n_sorted:
                _rank_categories(node, ordering_of(read(rules, 0)), self.has_labels, keys)
            sort_keys(keys, n)
        weights, terms = stack_array(KEYS, np.float32), stack_array(KEYS, np.float32)
        right_weights, right_squares = stack_array(KEYS, np.float32), stack_array(KEYS, np.float32)
        weight = total = spread(0.0)
        for i in range(end, -1, -WIDTH):
            own, term = _look_up(node.weights, n, read(keys, i)), _look_up(node.terms, n, read(keys, i))
            weight, total = weight + own, total + term
            write(weights, i, own)
            write(terms, i, term)
            write(right_weights, i, weight)
            write(right_squares, i, total * total)
        more_left, more_right = stack_array(KEYS, np.float32), stack_array(KEYS, np.float32)
        if node.n_channels > 1:
            _square_classes(node, keys, weights, more_left, more_right)
        weight = total = spread(0.0)
        best, first_cut = spread(0), (node.min_rows - 1) * WIDTH
        for i in range(0, first_cut, WIDTH):
            weight, total = weight + read(weights, i), total + read(terms, i)
        places, key = spread(node.min_rows - 1), read(keys, first_cut)
        for i in range(first_cut, end - first_cut, WIDTH):
            weight, total = weight + read(weights, i), total + read(terms, i)
            right, on_left, on_right = read(right_weights, i + WIDTH), total * total, read(right_squares, i + WIDTH)
            if node.n_channels > 1:
                on_left, on_right = on_left + read(more_left, i), on_right + read(more_right, i + WIDTH)
            is_allowed = (((key ^ read(keys, i + WIDTH)) & BIN_MASK) > 0) & (lower(weight, right) >= node.min_weight)
            best = higher(best, select(is_allowed, _score(weight, right, on_left, on_right) - places, 0))
            places, key = places + 1, read(keys, i + WIDTH)
        return best

    @unvectorised
    def line_up(self, members: Array, score: int, keys: Array, notes: Array, line: Array, moved: Array) -> int:
        """Write a lane's keys and their rows with those on the left first, and count those.

        `keys` and `notes` start at the lane.
        """
        for place in range(len(members)):
            line[place] = keys[place * WIDTH]
            moved[place] = members[keys[place * WIDTH] & PLACE_MASK]
        return SMALL_ROWS - (score & PLACE_MASK)

    @inline
    def threshold(self, bins: Bins, seed: Seed, feature: int, shift: int, last_left: Array, notes: Array) -> float:
        """`last_left` is the line from the last key on the left on."""
        return threshold_between(bins, feature, key_bin(last_left[0]) - shift, key_bin(last_left[1]) - shift)


LOW, HIGH, CUT = (line * WIDTH for line in range(3))  # where a group's notes have its lanes' keys, less the places
N_NOTES = 3 * WIDTH


@unvectorised
def _draw_cuts(bins: Bins, seed: Seed, rules: Array, widest: int, notes: Array) -> None:
    """Note what `draw_cut` would give for each lane. Their binary searches take turns, and so overlap."""
    points, cuts, limits = stack_array(WIDTH, np.float64), stack_array(WIDTH, np.int64), stack_array(WIDTH, np.int64)
    for lane in range(len(rules)):
        feature, low, high = feature_of(rules[lane]), int64(notes[LOW + lane]), int64(notes[HIGH + lane])
        notes[CUT + lane] = low + int64(draw_share(seed, len(bins.features) + feature) * (high - low))
        has_range, shift = (
            (ordering_of(rules[lane]) == UNORDERED) & (low < high),
            first_bin_of(rules[lane]) != NO_FIRST_BIN,
        )
        low, high = choose(has_range, low - shift, 0), choose(has_range, high - shift, 0)
        points[lane] = drawn_point(bins, seed, feature, low, high)
        cuts[lane] = bins.features[feature].first + low
        limits[lane] = cuts[lane] + max(high - low - 1, 0)
        notes[CUT + lane] = choose(has_range, int64(notes[LOW + lane]), int64(notes[CUT + lane])) - cuts[lane]
    stride = 128
    while stride > (max(widest, 0) >> PLACE_BITS) + 1:  # It is negative if every value is missing.
        stride >>= 1
    while stride:
        for lane in range(len(rules)):
            probe = min(cuts[lane] + stride, limits[lane])
            cuts[lane] = choose(bins.values[probe] <= points[lane], probe, cuts[lane])
        stride >>= 1
    for lane in range(len(rules)):
        notes[CUT + lane] += cuts[lane]


class DrawnCuts(NamedTuple):
    """One random cut of each lane, for extra trees."""

    missing_bins: Array  # (features,): -1 if no value is missing, or if that is a category

    @unvectorised
    def score(
        self, bins: Bins, node: SmallNode, rules: Array, n_lanes: int, ranks: bool, keys: Array, notes: Array
    ) -> Ints:
        for lane in range(n_lanes):
            is_shifted = first_bin_of(rules[lane]) != NO_FIRST_BIN
            notes[CUT + lane] = choose(is_shifted, 0, self.missing_bins[feature_of(rules[lane])])
        missing, low, high = read(notes, CUT), spread(1 << 30), spread(-1)
        salts = (feature_of(read(rules, 0)) << 8) + int64(node.seed & 0x3FFFFFFF)
        for i in range(0, node.n_rows * WIDTH, WIDTH):
            key = read(keys, i)
            if ranks:
                ranked = key | (scramble(salts + (key >> PLACE_BITS)) & (0x3FFFFFFF & ~KEY_MASK))
                key = select(ordering_of(read(rules, 0)) == UNORDERED, key, ranked)
                write(keys, i, key)
            is_known = (key >> PLACE_BITS) != missing
            low, high = select(is_known, lower(low, key), low), select(is_known, higher(high, key), high)
        write(notes, LOW, low >> PLACE_BITS)
        write(notes, HIGH, high >> PLACE_BITS)
        _draw_cuts(bins, node.seed, rules[:n_lanes], highest(select(lane_indices() < n_lanes, high - low, 0)), notes)
        return self.score_drawn(node, keys, (read(notes, CUT) << PLACE_BITS) | PLACE_MASK)

    @inline
    def score_drawn(self, node: SmallNode, keys: Array, cuts: Ints) -> Ints:
        left = right = left_sum = right_sum = spread(0.0)
        n_left = spread(0)
        for place in range(node.n_rows):
            is_left = read(keys, place * WIDTH) <= cuts
            weight, term = node.weights[place], node.terms[place]
            left, right = select(is_left, left + weight, left), select(is_left, right, right + weight)
            left_sum = select(is_left, left_sum + term, left_sum)
            right_sum = select(is_left, right_sum, right_sum + term)
            n_left = select(is_left, n_left + 1, n_left)
        on_left, on_right = left_sum * left_sum, right_sum * right_sum
        for label in range(1, node.n_channels):
            left_sum = right_sum = spread(0.0)
            for place in range(node.n_rows):
                is_left = read(keys, place * WIDTH) <= cuts
                term = node.weights[place] * node.class_terms[int64(node.labels[place] == label), label]
                left_sum = select(is_left, left_sum + term, left_sum)
                right_sum = select(is_left, right_sum, right_sum + term)
            on_left, on_right = on_left + left_sum * left_sum, on_right + right_sum * right_sum
        is_allowed = (lower(n_left, node.n_rows - n_left) >= node.min_rows) & (lower(left, right) >= node.min_weight)
        return select(is_allowed, _score(left, right, on_left, on_right), 0)

    @unvectorised
    def line_up(self, members: Array, score: int, keys: Array, notes: Array, line: Array, moved: Array) -> int:
        left, right = 0, len(members) - 1
        for place in range(len(members)):
            moved[left] = moved[right] = members[place]
            line[left] = line[right] = key = keys[place * WIDTH]
            is_left = int64(key >> PLACE_BITS <= notes[CUT])
            left += is_left
            right -= 1 - is_left
        return left

    @inline
    def threshold(self, bins: Bins, seed: Seed, feature: int, shift: int, last_left: Array, notes: Array) -> float:
        return drawn_threshold(bins, seed, feature, notes[LOW] - shift, notes[HIGH] - shift, notes[CUT] - shift)


@inline
def scramble(numbers: Ints) -> Ints:
    """A hash, whose high bits are the best."""
    numbers = numbers * 0x2C1B3C6D
    numbers = (numbers ^ ((numbers >> 15) & 0x1FFFF)) * 0x297A2D39
    return (numbers ^ ((numbers >> 13) & 0x7FFFF)) * 0x45D9F3B
