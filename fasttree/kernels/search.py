"""The search for one node's split: what it knows, and the steps that every way of searching shares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from .binning import Bins, Matrix
from .compiler import Array, Record, step
from .criteria import ROWS, WEIGHT, Cuts
from .lanes import LANES, first_true, lane_numbers, largest, last_lane, load, maximum, running_sum, splat, store, where
from .random import draw_below
from .targets import GAPS, KNOWN, TOTAL, Tally

# Features whose histograms fill in one pass over the rows. More hide memory latency, but outgrow L1.
GROUP = 8
SPARE = GROUP  # the slot of a feature that is examined by itself
# Gains within this share of the node's weight × impurity differ only by rounding, and are ties.
TIE = 1e-11
# `node.gap` during the search, when the node saw no gap.
GAP_UNSEEN = 255


class Limits(NamedTuple):
    max_depth: int
    min_rows_split: float
    min_rows_leaf: float
    min_weight_share: float  # of the tree's weight, for a leaf
    min_gain_share: float  # likewise, for a split's gain
    min_impurity: float
    max_features: int
    shuffles: bool  # features are drawn, not taken in order
    lowest_wins: bool  # a later feature wins a tie if its index is lower
    counts_rows: bool  # `min_rows_leaf` needs the ROWS channel


class Buffers(NamedTuple):
    """One thread's working arrays, other than sums."""

    order: Array  # a permutation of the features, sorted between nodes
    swaps: Array  # how to sort it again
    offsets: Array  # per slot, where its feature starts in the codes
    few_codes: Array  # (GROUP, FEW): a small node's codes
    code_at: Array  # (GROUP + 2, 256): the code at each position of a slot; the last row is the identity
    keys: Array  # (2, rows) uint64: code << 32 | position, and room to sort them
    digits: Array  # the radix sort's counters
    chunks: Array  # see `Pool.reserve`

    @step
    def of(self, worker: int) -> Buffers:
        return Buffers(
            self.order[worker],
            self.swaps[worker],
            self.offsets[worker],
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
        )


@step
def stateless(self: Any, worker: int) -> Any:
    return self


class Absent(NamedTuple):
    """Stands for a part that this fit does not need, so that its code is not compiled."""

    of = stateless  # type: ignore[misc]

    @step
    def examine(self, search: Search, feature: int) -> None:
        pass

    @step
    def examine_one(self, search: Search, feature: int) -> None:
        pass

    @step
    def divide(self, search: Search, pool: Any, first_child: int) -> int:
        return 0

    @step
    def describe(self, samples: Array, node: Record, value: Array) -> None:
        pass


class Search(NamedTuple):
    """Everything about the node being split. The best split so far is kept in `node`."""

    node: Record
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
    def deposit(self, slot: int, position: int, sample: Record) -> None:
        """Add one row to a bin of a slot's histogram."""
        tally, targets = self.tally, self.rules.targets
        entry = targets.entry(sample, tally, self.centre)
        targets.deposit(tally.histogram, slot * tally.slot_size, position, entry)
        if self.limits.counts_rows:
            tally.counts[uint64(slot * tally.plane_size + position)] += self.rules.missing.count(sample)

    @step
    def unload(self, slot: int, n: int) -> None:
        """Move a slot's first `n` bins to `tally.left`."""
        tally = self.tally
        self.rules.targets.unload(tally, slot * tally.slot_size, n, self.n_channels)
        if self.limits.counts_rows:
            for j in range(0, n, LANES):
                store(tally.left, (ROWS, j), load(tally.counts, slot * tally.plane_size + j))
                store(tally.counts, slot * tally.plane_size + j, 0.0)

    @step
    def take_gaps(self, position: int) -> bool:
        """Note an unloaded bin as the gaps' sums, and tell whether it holds any."""
        sums = self.tally.sums
        for channel in range(self.n_channels):
            sums[GAPS, channel] = self.tally.left[channel, position]
            sums[KNOWN, channel] = sums[TOTAL, channel] - sums[GAPS, channel]
        return sums[GAPS, WEIGHT] > 0

    @step
    def cumulate(self, n: int) -> None:
        """Turn `n` unloaded bins into the sums left of the cut after each."""
        left = self.tally.left
        for channel in range(self.n_channels):
            if channel != ROWS or self.limits.counts_rows:
                before = splat(0.0)
                for j in range(0, n, LANES):
                    within = running_sum(load(left, (channel, j)))
                    store(left, (channel, j), before + within)
                    before += last_lane(within)

    @step
    def score(self, n: int, shift: int, total: int) -> float:
        """Write `n` cuts' gains, -inf where the limits forbid one, and return the highest.

        `shift` and `total` name rows of `tally.sums`.
        """
        tally, criterion = self.tally, self.rules.criterion
        cuts = Cuts(tally.left, tally.sums[shift], tally.sums[total], self.n_channels, self.centre)
        least, most = self.min_weight, cuts.total[WEIGHT] - self.min_weight
        least_rows = self.limits.min_rows_leaf - 1e-9
        baseline, top = criterion.baseline(cuts), splat(-np.inf)
        for j in range(0, n, LANES):
            weight = cuts.sums(WEIGHT, j)
            allowed = (weight >= least) & (weight <= most) & (weight > cuts.shift[WEIGHT])
            if self.limits.counts_rows:
                rows = cuts.sums(ROWS, j)
                allowed = allowed & (rows >= least_rows) & (rows <= cuts.total[ROWS] - least_rows)
            gains = where(allowed & (lane_numbers() < n - j), criterion.score(cuts, j) - baseline, -np.inf)
            store(tally.gains, j, gains)
            top = maximum(gains, top)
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
    def is_unbeatable(self) -> bool:
        """Pure children cannot be bettered, and most small nodes find them at once."""
        node = self.node
        return node.gain >= node.weight * node.impurity - self.tolerance and not self.limits.lowest_wins


@step
def search_drawn_features(splitter: Any, search: Search) -> None:
    """Examine `max_features` features, a group at a time, then one by one until some feature can split."""
    order, swaps, node = search.buffers.order, search.buffers.swaps, search.node
    n_features, wanted, drawn = len(search.bins.features), search.limits.max_features, 0
    widest = GROUP if node.size > 4 else 1
    while drawn < n_features and (drawn < wanted or node.feature < 0) and not search.is_unbeatable():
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
