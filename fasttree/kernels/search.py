"""The search for one node's split: what it knows, and the steps that every way of searching shares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .binning import Bins, Matrix
from .compiler import Array, Record, borrows, step
from .criteria import ROWS, TARGETS, WEIGHT, Cuts
from .lanes import (
    LANES,
    Lanes,
    first_true,
    lane_numbers,
    largest,
    last,
    load,
    maximum,
    running_sum,
    splat,
    store,
    where,
)
from .machine import read_shared, stack_array
from .random import draw_below
from .targets import CARRIED, GAPS, KNOWN, NOTHING, TOTAL, Tally

# Features whose histograms fill in one pass over the rows. More hide memory latency, but outgrow L1.
GROUP = 8
SLOT = 256 + 16  # a feature's room in a plane: its bins, and spare cells for whole vectors
SPARE = GROUP  # the last slot, for a feature that is examined by itself; it may be longer
# A side lighter than this share of its node cannot be told from rounding.
LEAST_WEIGHT_SHARE = 1e-12
# Gains within this share of the node's weight × impurity differ only by rounding, and are ties.
TIE = 1e-11
# `node.gap` during the search, when the node saw no gap.
GAP_UNSEEN = 255
NARROW = TARGETS + 1  # the channels of one target, or of two classes
ROOM = 2 * NARROW + 1


class Limits(NamedTuple):
    max_depth: int
    min_rows_split: float
    min_rows_leaf: float
    min_weight_leaf: float  # stands in for `min_rows_leaf` where every row weighs 1
    min_weight_share: float  # of the tree's weight, for a leaf
    min_gain_share: float  # likewise, for a split's gain
    min_impurity: float
    max_features: int
    shuffles: bool  # features are drawn, not taken in order
    lowest_wins: bool  # a later feature wins a tie if its index is lower
    counts_rows: bool  # `min_rows_leaf` needs the ROWS channel
    counts_apart: bool  # and that channel needs `Tally.counts`
    halt: Array  # one cell; once it is set, searches end early and their results are worthless
    most_at_once: int  # rows × features that a thread examines before it looks at that, or returns to Python


class Buffers(NamedTuple):
    """One thread's working arrays, other than sums."""

    order: Array  # a permutation of the features, sorted between nodes
    swaps: Array  # how to sort it again
    few_codes: Array  # per slot, `FEW` codes of a small node
    code_at: Array  # per slot, the code in each of its `SLOT` bins; a further slot holds the identity
    keys: Array  # (2, rows) uint64: code << 32 | position, and room to sort them
    digits: Array  # the radix sort's counters
    chunks: Array  # see `Pool.reserve`

    @step
    def of(self, worker: int) -> Buffers:
        return Buffers(
            self.order[worker],
            self.swaps[worker],
            self.few_codes[worker],
            self.code_at[worker],
            self.keys[worker],
            self.digits[worker],
            self.chunks[worker],
        )


class Rules(NamedTuple):
    """The parts that make a learner. Their classes pick the code at compile time."""

    targets: Any  # Classes or Values
    criterion: Any  # see `criteria`
    splitter: Any  # finds the split: BestCuts, RandomCuts, ...
    subsets: Any  # the same for categorical features; Absent if there are none
    sorter: Any  # SortedCuts for features of many codes; Absent if there are none
    missing: Any  # Learned or Fractional
    leaves: Any  # Medians, or Absent for means
    bounds: Any  # Monotone, or Absent
    oblique: Any  # ObliqueCuts, or Absent

    @step
    def of(self, worker: int) -> Rules:
        return Rules(
            self.targets,
            self.criterion,
            self.splitter.of(worker),
            self.subsets.of(worker),
            self.sorter,
            self.missing,
            self.leaves.of(worker),
            self.bounds.of(worker),
            self.oblique.of(worker),
        )


@step
def stateless(self: Any, worker: int) -> Any:
    return self


@borrows(of=stateless)
class Absent(NamedTuple):
    """Stands for a part that this fit does not need, so that its code is not compiled."""

    @step
    def examine(self, search: Search, feature: int) -> None:
        pass

    @step
    def examine_one(self, search: Search, feature: int) -> None:
        pass

    @step
    def examine_bins(self, search: Search, feature: int, slot: int, n: int, code_slot: int) -> None:
        pass

    @step
    def divide(self, search: Search, pool: Any, first_child: int) -> int:
        return 0

    @step
    def key_rows(self, search: Search, feature: int, is_random: bool) -> int:
        return 0

    @step
    def choose(self, search: Search, gain: float, feature: int, n: int, n_first: int) -> None:
        pass

    @step
    def describe(self, samples: Array, node: Record, notes: Array) -> None:
        pass

    @step
    def find(self, search: Search) -> None:
        pass

    @step
    def turn_to(self, feature: int) -> None:
        pass

    @step
    def restrict(self, search: Search, allowed: Any, left: Lanes, right: Lanes) -> Any:
        return allowed

    @step
    def hand_down(self, pool: Any, parent: int, child: int) -> None:
        pass


class Search(NamedTuple):
    """Everything about the node being split. The best split so far is kept in `node`."""

    node: Record
    notes: Array  # its line of `Pool.notes`
    samples: Array
    codes: Matrix
    bins: Bins
    rules: Rules
    limits: Limits
    tally: Tally
    buffers: Buffers
    n_channels: int
    centre: float
    min_weight: float  # of a child
    tolerance: float  # for ties

    @step
    def entry(self, sample: Record) -> Any:
        """What a row adds to a bin, and to its row count."""
        return self.rules.targets.entry(sample, self.tally, self.centre), self.rules.missing.rows_in(sample)

    @step
    def deposit(self, slot: int, position: int, entry: Any) -> None:
        self.rules.targets.deposit(self.tally.histogram, slot * SLOT + position, entry[0])
        if self.limits.counts_apart:
            self.tally.counts[slot * SLOT + position] += entry[1]

    @step
    def unload_lanes(self, position: int, left: Array, j: int) -> None:
        self.rules.targets.unload(self.tally, position, left, j, self.n_channels)
        if self.limits.counts_apart:
            store(left, (ROWS, j), load(self.tally.counts, position))
            store(self.tally.counts, position, 0.0)

    @step
    def unload(self, slot: int, n: int) -> None:
        """Move a slot's first `n` bins to `tally.left`."""
        for j in range(0, n, LANES):
            self.unload_lanes(slot * SLOT + j, self.tally.left, j)

    @step
    def take_gaps(self, j: int) -> bool:
        """Note an unloaded bin as the gaps' sums, and tell whether it holds any."""
        sums = self.tally.sums
        for channel in range(self.n_channels):
            sums[GAPS, channel] = self.tally.left[channel, j]
            sums[KNOWN, channel] = sums[TOTAL, channel] - sums[GAPS, channel]
        return sums[GAPS, WEIGHT] > 0

    @step
    def cuts(self, shift: int, total: int) -> Cuts:
        """The cuts in `tally.left`. `shift` and `total` name rows of `tally.sums`."""
        added, both = self.tally.sums[shift], self.tally.sums[total]
        least = max(self.min_weight, added[WEIGHT] + LEAST_WEIGHT_SHARE * both[WEIGHT])
        most = both[WEIGHT] - self.min_weight
        return Cuts(self.tally.left, added, both, self.n_channels, self.centre, both[WEIGHT], least, most)

    @step
    def gains(self, cuts: Cuts, j: int, baseline: float) -> Lanes:
        """Eight cuts' gains; -inf where the limits forbid one."""
        weight = cuts.sums(WEIGHT, j)
        allowed = (weight >= cuts.least) & (weight <= cuts.most)
        if self.limits.counts_rows:
            rows, least_rows = cuts.sums(ROWS, j), self.limits.min_rows_leaf - 1e-9
            allowed = allowed & (rows >= least_rows) & (rows <= cuts.total[ROWS] - least_rows)
        target = cuts.sums(TARGETS, j)  # the two means below are computed only if a part reads them
        left, right = target / weight, (cuts.total[TARGETS] - target) / (cuts.weight - weight)
        allowed = self.rules.bounds.restrict(self, allowed, left + self.centre, right + self.centre)
        return where(allowed, self.rules.criterion.score(cuts, j) - baseline, -np.inf)

    @step
    def score(self, n: int, shift: int, total: int) -> float:
        """Write the gains of `n` cuts whose sums are in `tally.left`, and return the highest."""
        cuts, top = self.cuts(shift, total), splat(-np.inf)
        baseline = self.rules.criterion.baseline(cuts)
        for j in range(0, n, LANES):
            gains = where(lane_numbers() < n - j, self.gains(cuts, j, baseline), -np.inf)
            store(self.tally.gains, j, gains)
            top = maximum(gains, top)
        return largest(top)

    @step
    def start_sweep(self) -> None:
        for channel in range(self.n_channels):
            self.tally.sums[CARRIED, channel] = 0.0

    @step
    def sweep(self, slot: int, n: int, total: int) -> float:
        """Unload a slot's `n` bins, sum them up after those already swept, and `score` the cut after each."""
        left, sums, cuts, top = self.tally.left, self.tally.sums, self.cuts(NOTHING, total), splat(-np.inf)
        # With one target the choices below are made in compiling, and what is on the stack lives in registers.
        is_narrow, own = self.n_channels == NARROW, stack_array(LANES, np.float64, ROOM)
        shift, both, carried = (own[0], own[1], own[2]) if is_narrow else (cuts.shift, cuts.total, sums[CARRIED])
        window, baseline = own[NARROW:] if is_narrow else left, self.rules.criterion.baseline(cuts)
        for channel in range(NARROW if is_narrow else 0):
            shift[channel], both[channel], carried[channel] = -0.0, cuts.total[channel], sums[CARRIED, channel]
        cuts = Cuts(window, shift, both, self.n_channels, self.centre, cuts.weight, cuts.least, cuts.most)
        for j in range(0, n, LANES):
            at = 0 if is_narrow else j
            self.unload_lanes(slot * SLOT + j, window, at)
            for channel in range(self.n_channels):
                if channel != ROWS or self.limits.counts_rows:
                    running = running_sum(load(window, (channel, at))) + carried[channel]
                    store(window, (channel, at), running)
                    store(left, (channel, j), running)
                    carried[channel] = last(running)
            gains = self.gains(cuts, at, baseline)
            store(self.tally.gains, j, gains)
            top = maximum(gains, top)
        for channel in range(NARROW if is_narrow else 0):
            sums[CARRIED, channel] = carried[channel]
        return largest(top)

    @step
    def first_best(self, n: int, top: float) -> int:
        """The first of `n` scored cuts that ties with the highest gain."""
        for j in range(0, n, LANES):
            lane = first_true(load(self.tally.gains, j) >= top - self.tolerance)
            if lane < LANES:
                return j + lane
        return 0

    @step
    def is_contender(self, gain: float, feature: int) -> bool:
        """Whether a gain beats the best so far, or ties with it and may yet win the tie."""
        node = self.node
        may_tie = (feature == node.feature) | (self.limits.lowest_wins & (feature < node.feature))
        return gain > node.gain + (-self.tolerance if may_tie else self.tolerance)

    @step
    def accept(self, gain: float, feature: int, kind: int, cut: int, gap: int) -> bool:
        """Make a contender the best split, unless it ties with a lower cut of its own feature."""
        node = self.node
        if feature == node.feature and gain <= node.gain + self.tolerance and cut >= node.cut:
            return False
        node.gain, node.feature, node.kind, node.cut, node.gap = gain, feature, kind, cut, gap
        return True

    @step
    def is_halted(self) -> bool:
        return read_shared(self.limits.halt, 0) != 0

    @step
    def is_over(self) -> bool:
        """Pure children cannot be bettered, and most small nodes find them at once."""
        is_pure = self.node.gain >= self.node.weight * self.node.impurity - self.tolerance
        return (is_pure and not self.limits.lowest_wins) or self.is_halted()


@step
def search_drawn_features(splitter: Any, search: Search) -> None:
    """Examine `max_features` features, a group at a time, then one by one until some feature can split."""
    order, swaps, node = search.buffers.order, search.buffers.swaps, search.node
    n_features, wanted, drawn = len(search.bins.features), search.limits.max_features, 0
    widest = GROUP if 4 < node.size <= search.limits.most_at_once // GROUP else 1
    while drawn < n_features and (drawn < wanted or node.feature < 0) and not search.is_over():
        stop = drawn + max(1, min(widest, wanted - drawn))
        if search.limits.shuffles:
            for k in range(drawn, stop):
                swaps[k] = pick = k + draw_below(node.seed, k, n_features - k)
                order[k], order[pick] = order[pick], order[k]
        splitter.examine(search, order[drawn:stop])
        drawn = stop
    if search.limits.shuffles:
        for k in range(drawn):
            order[k], order[swaps[k]] = k, swaps[k]
