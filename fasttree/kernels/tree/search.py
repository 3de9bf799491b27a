"""The search for one node's split: what it knows, and how any splitter turns histograms into gains."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, Record, inline, int64, read_shared, stack_array, unvectorised
from ..jit.simd import (
    LANES,
    Vector,
    first_true,
    lane_numbers,
    largest,
    last_lane,
    load,
    running_sum,
    splat,
    store,
    where,
)
from ..matrix import Matrix
from ..vector_math import maximum
from .criteria import Cuts
from .pool import REMEMBERED
from .workspace import KNOWN, MISSING, NOTHING, ROWS, SLOT, SWEPT, TARGETS, TOTAL, WEIGHT, Accumulators, Scratch

# A side lighter than this share of its node cannot be told from rounding.
MIN_WEIGHT_SHARE = 1e-14
# Gains within this share of the node's weight × impurity differ only by rounding, and are ties.
TIE = 1e-11
ROW_ROUNDING = 1e-9  # the allowance in comparing counts of fractional rows
MISSING_UNSEEN = 255  # `node.missing` during the search, if the node has no missing value of its feature
NARROW = TARGETS + 1  # the channels of one target, or of two classes
# Lines of the stack array in which `sweep` keeps a narrow node's sums. The last are one vector of `left`.
OWN_SHIFT, OWN_TOTAL, OWN_SWEPT, OWN_LEFT = range(4)
OWN_LINES = OWN_LEFT + NARROW + 1


class GrowerParams(NamedTuple):
    max_depth: int
    min_rows_split: float
    min_rows_leaf: float
    min_weight_leaf: float  # stands in for `min_rows_leaf` where every row weighs 1
    min_weight_share: float  # of the tree's weight, for a leaf
    min_gain_share: float  # likewise, for a split's gain
    min_impurity: float
    max_features: int
    shuffles: bool  # Features are drawn, and not taken in order.
    lowest_wins: bool  # A later feature wins a tie if its index is lower.
    counts_rows: bool  # `min_rows_leaf` needs the ROWS channel.
    counts_apart: bool  # That channel needs `Accumulators.counts`.
    allows_any_cut: bool  # No limit or constraint forbids a cut that has rows on both sides.
    halt: Array  # one cell; once it is set, searches end early and their results are worthless
    max_work: int  # rows × features that a thread examines before it looks at `halt`, or returns to Python
    work_per_row: float  # what a node's search is reckoned to cost for each row,
    most_node_work: float  # and at most


class SplitRules(NamedTuple):
    """How a learner scores cuts. The members' classes pick the code at compile time."""

    targets: Any  # see `targets`
    criterion: Any  # see `criteria`
    missing: Any  # LearnedMissing, FractionalMissing or InPlace
    constraints: Any  # MonotoneConstraints or NoConstraints

    @inline
    def of(self, worker: int) -> SplitRules:
        return SplitRules(self.targets, self.criterion, self.missing, self.constraints.of(worker))


class Search(NamedTuple):
    """Everything about the node being split. The best split so far is kept in `node`."""

    node: Record
    extras: Array  # its line of `Pool.extras`
    samples: Array  # its rows
    matrix: Matrix  # the bins, in the memory order that suits its size
    shortlist: Array  # the only features to examine; usually empty
    bins: Bins
    rules: SplitRules
    params: GrowerParams
    accumulators: Accumulators
    scratch: Scratch
    n_channels: int
    centre: float  # Regression targets are summed with this taken off.
    min_weight: float  # of a child
    tolerance: float  # for ties

    @inline
    def entry(self, sample: Record) -> tuple[Any, float]:
        """What a row adds to a bin's sums, and to its row count."""
        return self.rules.targets.entry(sample, self.accumulators, self.centre), self.rules.missing.rows_in(sample)

    @inline
    def add(self, slot: int, position: int, entry: tuple[Any, float]) -> None:
        """Add a row to one position of a slot's histogram."""
        sums, n_rows = entry
        self.rules.targets.add(self.accumulators.histogram, slot * SLOT + position, sums)
        if self.params.counts_apart:
            self.accumulators.counts[slot * SLOT + position] += n_rows

    @inline
    def unload_vector(self, position: int, left: Array, j: int) -> None:
        """Move eight positions of the histograms to `left[:, j : j + 8]`."""
        self.rules.targets.unload(self.accumulators, position, left, j, self.n_channels)
        if self.params.counts_apart:
            store(left, (ROWS, j), load(self.accumulators.counts, position))
            store(self.accumulators.counts, position, 0.0)

    @inline
    def unload(self, slot: int, n: int) -> None:
        """Move a slot's first `n` positions to `accumulators.left`."""
        for j in range(0, n, LANES):
            self.unload_vector(slot * SLOT + j, self.accumulators.left, j)

    @unvectorised
    def take_missing(self, j: int) -> bool:
        """Note the unloaded position `j` as the missing values' sums, and tell whether it holds any."""
        sums = self.accumulators.sums
        for channel in range(self.n_channels):
            sums[MISSING, channel] = self.accumulators.left[channel, j]
            sums[KNOWN, channel] = sums[TOTAL, channel] - sums[MISSING, channel]
        return sums[MISSING, WEIGHT] > 0

    @inline
    def cuts(self, left: Array, shift: Array, total: Array) -> Cuts:
        return Cuts(
            left=left,
            shift=shift,
            total=total,
            n_channels=self.n_channels,
            centre=self.centre,
            weight=total[WEIGHT],
            min_left_weight=max(self.min_weight, shift[WEIGHT] + MIN_WEIGHT_SHARE * total[WEIGHT]),
            max_left_weight=total[WEIGHT] - self.min_weight,
        )

    @inline
    def gains(self, cuts: Cuts, j: int, baseline: float) -> Vector:
        """The gains of the eight cuts from `j` on; -inf where a limit forbids one."""
        weight = cuts.sums(WEIGHT, j)
        is_allowed = (weight >= cuts.min_left_weight) & (weight <= cuts.max_left_weight)
        if self.params.counts_rows:
            rows = cuts.sums(ROWS, j)
            min_rows = self.params.min_rows_leaf - ROW_ROUNDING
            is_allowed = is_allowed & (rows >= min_rows) & (rows <= cuts.total[ROWS] - min_rows)
        # The two means are computed only if the constraints read them.
        target = cuts.sums(TARGETS, j)
        left_mean = target / weight + self.centre
        right_mean = (cuts.total[TARGETS] - target) / (cuts.weight - weight) + self.centre
        is_allowed = self.rules.constraints.restrict(self.extras, is_allowed, left_mean, right_mean)
        return where(is_allowed, self.rules.criterion.score(cuts, j) - baseline, -np.inf)

    @inline
    def score(self, n: int, shift: int, total: int) -> float:
        """Write the gains of the `n` cuts in `accumulators.left`, and return the highest.

        `shift` and `total` name lines of `accumulators.sums`: what joins every cut's left, and what both sides hold.
        """
        sums = self.accumulators.sums
        cuts = self.cuts(self.accumulators.left, sums[shift], sums[total])
        baseline = self.rules.criterion.baseline(cuts)
        best = splat(-np.inf)
        for j in range(0, n, LANES):
            gains = where(lane_numbers() < n - j, self.gains(cuts, j, baseline), -np.inf)
            store(self.accumulators.gains, j, gains)
            best = maximum(gains, best)
        return largest(best)

    @unvectorised
    def start_sweep(self) -> None:
        for channel in range(self.n_channels):
            self.accumulators.sums[SWEPT, channel] = 0.0

    @unvectorised
    def sweep(self, slot: int, n: int, total: int) -> float:
        """Unload a slot's `n` positions, add them up after those already swept, and `score` the cut after each."""
        left = self.accumulators.left
        sums = self.accumulators.sums
        shift, both, swept, window = sums[NOTHING], sums[total], sums[SWEPT], left
        # With one target this is decided in compiling, and the copies on the stack live in registers.
        is_narrow = self.n_channels == NARROW
        own = stack_array(LANES, np.float64, OWN_LINES)
        if is_narrow:
            for channel in range(NARROW):
                own[OWN_SHIFT, channel] = -0.0  # Adding this is known to change nothing.
                own[OWN_TOTAL, channel] = both[channel]
                own[OWN_SWEPT, channel] = swept[channel]
            shift, both, swept, window = own[OWN_SHIFT], own[OWN_TOTAL], own[OWN_SWEPT], own[OWN_LEFT:]
        cuts = self.cuts(window, shift, both)
        baseline = self.rules.criterion.baseline(cuts)
        best = splat(-np.inf)
        for j in range(0, n, LANES):
            at = 0 if is_narrow else j
            self.unload_vector(slot * SLOT + j, window, at)
            for channel in range(self.n_channels):
                if channel != ROWS or self.params.counts_rows:
                    running = running_sum(load(window, (channel, at))) + swept[channel]
                    store(window, (channel, at), running)
                    store(left, (channel, j), running)
                    swept[channel] = last_lane(running)
            gains = self.gains(cuts, at, baseline)
            store(self.accumulators.gains, j, gains)
            best = maximum(gains, best)
        if is_narrow:
            for channel in range(NARROW):
                sums[SWEPT, channel] = swept[channel]
        return largest(best)

    @inline
    def first_best(self, n: int, best_gain: float) -> int:
        """The first of `n` scored cuts that ties with the highest gain."""
        for j in range(0, n, LANES):
            lane = first_true(load(self.accumulators.gains, j) >= best_gain - self.tolerance)
            if lane < LANES:
                return j + lane
        return 0

    @inline
    def is_contender(self, gain: float, feature: int) -> bool:
        """Whether a gain beats the best so far, or ties with it and may yet win the tie."""
        node = self.node
        may_tie = (feature == node.feature) | (self.params.lowest_wins & (feature < node.feature))
        return gain > node.gain + (-self.tolerance if may_tie else self.tolerance)

    @inline
    def accept(self, gain: float, feature: int, kind: int, cut: int, missing: int) -> None:
        """Make a contender the best split, unless it ties with a lower cut of its own feature."""
        node = self.node
        if feature == node.feature and gain <= node.gain + self.tolerance and cut >= node.cut:
            return
        node.gain = gain
        node.feature = feature
        node.kind = kind
        node.cut = cut
        node.missing = missing

    @inline
    def is_constant(self, feature: int) -> bool:
        return feature < REMEMBERED and (int64(self.node.constants) >> feature) & 1 == 1

    @inline
    def note_constant(self, feature: int) -> None:
        """Note a feature without an allowed cut, so that the node's descendants skip it."""
        if feature < REMEMBERED and self.params.allows_any_cut:
            self.node.constants |= 1 << feature

    @inline
    def is_halted(self) -> bool:
        return read_shared(self.params.halt, 0) != 0

    @inline
    def is_over(self) -> bool:
        """Pure children cannot be bettered, and most small nodes find them at once."""
        is_pure = self.node.gain >= self.node.weight * self.node.impurity - self.tolerance
        return (is_pure and not self.params.lowest_wins) or self.is_halted()
