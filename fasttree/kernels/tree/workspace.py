"""Each thread's working arrays. The builders and `standalone` allocate them by the same two functions.

Every array comes with a first axis for the threads, which `of(worker)` removes. The shapes below are without it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import PADDING, Array, allocating, choose, inline, int64, kernel, per_thread, unvectorised
from ..jit.simd import LANES
from ..random import Seed, draw_below
from ..sorting import MAX_DIGIT_BITS
from .pool import N_COUNTERS

# The order in which a node draws its features.
#
# Few features are shuffled. Many are taken at a random stride from a random start. That order needs no memory, and can
# be inverted, so a node with few stored cells can look up where their features come in it.


MOST_SHUFFLED = 1000


class Stride(NamedTuple):
    """Draw k is the feature (start + k × step) mod n."""

    n: int
    start: int
    step: int
    inverse: int  # of the step, mod n

    @inline
    def times(self, a: int, b: int) -> int:
        """a × b mod n, for factors below n, without an integer division."""
        rest = a * b - int64(a * (b * (1.0 / self.n))) * self.n
        return rest + choose(rest < 0, self.n, choose(rest >= self.n, -self.n, 0))

    @inline
    def feature_at(self, k: int) -> int:
        feature = self.start + self.times(k, self.step)
        return feature - choose(feature >= self.n, self.n, 0)

    @inline
    def place_of(self, feature: int) -> int:
        return self.times(feature - self.start + choose(feature < self.start, self.n, 0), self.inverse)


@inline
def draw_stride(seed: Seed, n: int, shuffles: bool) -> Stride:
    """Without `shuffles`, or for few features, they come in order."""
    attempt = 0
    while shuffles and n > MOST_SHUFFLED:
        attempt += 1
        step = draw_below(seed, attempt, n)
        divisor, rest, inverse, next_inverse = n, step, 0, 1
        while rest:  # Euclid's extended algorithm
            quotient = divisor // rest
            divisor, rest = rest, divisor - quotient * rest
            inverse, next_inverse = next_inverse, inverse - quotient * next_inverse
        if divisor == 1:
            return Stride(n, draw_below(seed, 0, n), step, inverse + choose(inverse < 0, n, 0))
    return Stride(n, 0, 1, 1)


@inline
def shuffle(seed: Seed, order: Array, swaps: Array, n: int, draws: Any) -> None:
    """Go on with a Fisher-Yates shuffle of the first `n` of `order`, for a range of draws."""
    for k in draws:
        swaps[k] = pick = k + draw_below(seed, k, n - k)
        order[k], order[pick] = order[pick], order[k]


@unvectorised
def unshuffle(order: Array, swaps: Array, n_drawn: int) -> None:
    for k in range(n_drawn):
        order[k] = k
        order[swaps[k]] = swaps[k]


@kernel
def list_draws(seed: Seed, shuffles: bool, order: Array, swaps: Array, out: Array) -> None:
    """Write a node's first draws. `order` comes as 0, 1, 2... for all features, and is left so."""
    stride = draw_stride(seed, len(order), shuffles)
    n_shuffled = len(out) * (shuffles and len(order) <= MOST_SHUFFLED)
    shuffle(seed, order, swaps, len(order), range(n_shuffled))
    for k in range(len(out)):
        out[k] = order[stride.feature_at(k)]
    unshuffle(order, swaps, n_shuffled)


# Features whose histograms fill in one pass over the rows. More hide memory latency, but outgrow the first cache level.
GROUP = 8
WINDOW = 256  # the bins of one feature's histogram
SLOT = WINDOW + PADDING  # a feature's room in a plane of histograms
SPARE = GROUP  # the last slot, for a feature that is examined by itself; it may be longer
IDENTITY = SPARE + 1  # the slot of `Scratch.bin_at` for a histogram whose positions are the bins themselves
FEW_ROWS = 64  # One vector comparison can rank this many.

# The channels that are summed over rows. Of the classes present in a node, the last has no channel: it is what
# remains of the weight. Two classes therefore cost as little as one regression target.
WEIGHT, ROWS, TARGETS = range(3)
# Lines of `Accumulators.sums`: the node, its missing values, the others, the bins swept so far, zeros, and the rows
# in a sparse feature's default bin.
TOTAL, MISSING, KNOWN, SWEPT, NOTHING, OMITTED = range(6)
N_SUMS = 6


class Accumulators(NamedTuple):
    """Histograms are all zero between uses."""

    histogram: Array  # flat: a plane of slots for each class, or one plane of (weight, target) pairs
    counts: Array  # a plane of row counts
    class_planes: Array  # (classes,): where each class's plane starts in the present node
    left: Array  # (channels, cuts): the sums on the left of each cut
    sums: Array  # (N_SUMS, channels)
    gains: Array  # (cuts,)
    plane_size: int
    row_unit: float  # `ROW_UNIT` if weights also count the rows, else 0

    @inline
    def of(self, worker: int) -> Accumulators:
        return Accumulators(
            histogram=self.histogram[worker],
            counts=self.counts[worker],
            class_planes=self.class_planes[worker],
            left=self.left[worker],
            sums=self.sums[worker],
            gains=self.gains[worker],
            plane_size=self.plane_size,
            row_unit=self.row_unit,
        )


@allocating
def count_spare_bins(n_categories: int) -> int:
    """The length of the spare slot, which holds a bin for each category of the largest categorical feature."""
    return max(SLOT, -(-(n_categories + 1) // LANES) * LANES + PADDING)


@allocating
def new_accumulators(
    n_threads: int,
    n_values: int,
    n_classes: int,
    n_categories: int,
    n_cuts: int,
    sum_type: Any,
    count_type: Any,
    row_unit: float,
) -> Accumulators:
    """`n_cuts` is the most that are scored at once, if that is more than a feature has bins."""
    plane_size = GROUP * SLOT + count_spare_bins(n_categories)
    n_planes = n_classes if n_classes else n_values + 1
    n_channels = TARGETS + n_values + 1
    n_cuts = max(n_cuts, count_spare_bins(n_categories))
    return Accumulators(
        histogram=per_thread(n_threads, (plane_size * n_planes,), sum_type),
        counts=per_thread(n_threads, (plane_size,), count_type),
        class_planes=per_thread(n_threads, (n_classes,), np.int64),
        left=per_thread(n_threads, (n_channels, n_cuts), np.float64),
        sums=per_thread(n_threads, (N_SUMS, n_channels), np.float64),
        gains=per_thread(n_threads, (n_cuts,), np.float64),
        plane_size=plane_size,
        row_unit=row_unit,
    )


class Scratch(NamedTuple):
    """What a thread needs beside sums."""

    feature_order: Array  # a permutation of the features, if they are few, that is sorted between nodes
    swaps: Array  # how to sort it again
    few_bins: Array  # (GROUP × FEW_ROWS,): for each slot, the bins of a small node's rows
    bin_at: Array  # ((IDENTITY + 1) × SLOT,): for each slot, the bin at each position of its histogram
    keys: Array  # (2, rows) sort keys
    digit_counts: Array  # the radix sort's counters
    reservations: Array  # see `Pool.reserve`
    value: Array  # the present node's, where the pool has no room for all
    tree_sizes: Array  # (trees, 2): the nodes and the category words that this thread has added to each

    @inline
    def of(self, worker: int) -> Scratch:
        return Scratch(
            feature_order=self.feature_order[worker],
            swaps=self.swaps[worker],
            few_bins=self.few_bins[worker],
            bin_at=self.bin_at[worker],
            keys=self.keys[worker],
            digit_counts=self.digit_counts[worker],
            reservations=self.reservations[worker],
            value=self.value[worker],
            tree_sizes=self.tree_sizes[worker],
        )


@allocating
def new_scratch(n_threads: int, n_features: int, n_keys: int, bin_type: Any, n_values: int, n_trees: int) -> Scratch:
    n_shuffled = min(n_features, MOST_SHUFFLED)
    scratch = Scratch(
        feature_order=per_thread(n_threads, (n_shuffled,), np.int32),
        swaps=per_thread(n_threads, (n_shuffled,), np.int32),
        few_bins=per_thread(n_threads, (GROUP * FEW_ROWS,), bin_type),
        bin_at=per_thread(n_threads, ((IDENTITY + 1) * SLOT,), np.int32),
        keys=per_thread(n_threads, (2, n_keys), np.uint64),
        digit_counts=per_thread(n_threads, (1 << MAX_DIGIT_BITS,), np.uint32),
        reservations=per_thread(n_threads, (N_COUNTERS, 2), np.int64),
        value=per_thread(n_threads, (n_values,), np.float64),
        tree_sizes=per_thread(n_threads, (n_trees, 2), np.int64),
    )
    scratch.feature_order[:, :n_shuffled] = np.arange(n_shuffled)
    scratch.bin_at[:, IDENTITY * SLOT : (IDENTITY + 1) * SLOT] = np.arange(SLOT)
    return scratch


@inline
def stateless(self: Any, worker: int) -> Any:
    """The method `of` for a struct that has no working arrays."""
    return self
