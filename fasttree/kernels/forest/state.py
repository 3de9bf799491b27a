"""What the stages of the forest kernel share: the table, the limits, the samples and the grown nodes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..binning.edges import midpoint
from ..binning.layouts import Bins
from ..jit import Array, Record, choose, float64, inline, int64, uint64
from ..nodes import BIT_SET
from ..random import Seed, draw_bits
from ..tree.random_cuts import drawn_point, threshold_near

SMALL_ROWS = 64  # Up to here, sorting a node's rows costs less than scanning histograms.
SLOT = 272  # a feature's room in a histogram: 256 bins, and a vector more
# Rows whose bins are read before anything is written. A read may have to wait for the addresses of all earlier writes.
BLOCK = 8
GROUP = 8  # features whose histograms fill in one pass over the rows
PLANE = GROUP * SLOT

# A sample is an int64: a row's number, how often its tree drew it, and its class or rounded target.
TIMES_SHIFT, TERM_SHIFT = 32, 40
MOST_TIMES = 255
MOST_TERM = 2**23 - 1

LEAF, DELEGATED = -1, -2  # `feature` of a leaf, and of a node that another job grows
MISSING_UNSEEN = 255  # `missing` of a split whose rows have no missing value of its feature

# A node that waits for its split. Its rows are samples[start : start + size].
OPEN = np.dtype(
    [
        ("start", np.int64),
        ("size", np.int64),
        ("seed", np.uint64),
        ("constants", np.int64),  # a bit for each of the first features that is known to have no cut
        ("depth", np.int32),
        ("index", np.int32),  # among its job's nodes
        ("is_rounded", np.bool_),  # Its samples' terms fit integer histograms.
        ("has_histogram", np.bool_),
    ],
    align=True,
)
REMEMBERED = 63  # features that have a bit in `constants`
# The subtree of an open node, or only its first split. A job's nodes count from 0, and start with its top.
JOB = np.dtype(
    [
        ("tree", np.int64),
        ("first_node", np.int64),  # in `ForestState.nodes`
        ("first_word", np.int64),  # in `ForestState.words`
        ("n_nodes", np.int64),
        ("n_words", np.int64),
        ("min_weight", np.float64),  # of a leaf
    ],
    align=True,
)
GROWN = np.dtype(
    [
        ("threshold", np.float64),  # or where its set starts among its job's words
        ("weight", np.float64),  # This and the next two are set in leaves; an inner node's follow from its children.
        ("value", np.float64),  # the mean, the second of two classes' share, or where its entries start
        ("first_share", np.float64),  # that of the first of two classes
        ("impurity", np.float64),  # With over two classes, inner nodes have it too.
        ("feature", np.int32),
        ("left", np.int32),  # or in a leaf the number of its entries
        ("n_rows", np.int32),
        ("missing", np.uint8),
        ("kind", np.uint8),
    ],
    align=True,
)
ENTRY = np.dtype([("target", np.int64), ("weight", np.float64)], align=True)  # a class in a leaf, if there are over two
# The search of a large node: the feature that is being examined, and the best split so far.
SEARCH = np.dtype(
    [
        ("candidate", np.int64),
        ("n_channels", np.int64),
        ("low", np.int64),  # In an extra tree: the candidate's lowest and highest bin in the node,
        ("high", np.int64),
        ("drawn", np.int64),  # and the cut that was drawn between them.
        ("gain", np.float64),
        ("priority", np.uint64),  # decides between features of equal gain
        ("feature", np.int64),
        ("cut", np.int64),  # the last bin on the left
        ("missing", np.int64),
        ("threshold", np.float64),  # of a drawn cut
    ],
    align=True,
)
GAIN_BITS = 15  # of a gain's mantissa; gains that agree in them are ties


class Limits(NamedTuple):
    max_depth: int
    min_rows_split: int
    min_rows_leaf: int
    max_features: int
    n_classes: int  # 0 for regression
    draws_cuts: bool  # as extra trees do


class Work(NamedTuple):
    """One thread's arrays. `ForestState.work` has them with a first axis for the threads."""

    job: Array  # (1,) JOB
    node: Array  # (1,) OPEN: the node that is being split
    search: Array  # (1,) SEARCH
    branches: Array  # (bins,) uint8: 1 for those that the best split sends right
    feature_order: Array  # see `tree.draws`
    swaps: Array
    class_weights: Array  # (classes,) zeros between uses
    classes: Array  # those that are present in the node
    class_places: Array  # (classes,): each one's place among those
    draws: Array  # (3, GROUP): see `planes.DrawnBins`
    positions: Array  # (PLANE,) uint8: likewise
    sums: Array  # (2 × lines, SLOT): one feature's histogram for `cuts`, and room to reorder it


class ForestState(NamedTuple):
    bins: Bins
    limits: Limits
    targets: Array  # (rows,); empty for classes, which the samples hold
    weights: Array  # (rows,); empty if all are 1
    class_factors: Array  # (trees, classes) if each tree balances its classes, else (trees, 0)
    samples: Array  # Children's rows go to the half that their parent's are not in.
    nodes: Array  # GROWN
    words: Array  # uint32 category sets
    entries: Array  # ENTRY; a leaf's start where its samples do in their half
    work: Work

    @inline
    def work_of(self, worker: int) -> Work:
        work = self.work
        return Work(
            job=work.job[worker],
            node=work.node[worker],
            search=work.search[worker],
            branches=work.branches[worker],
            feature_order=work.feature_order[worker],
            swaps=work.swaps[worker],
            class_weights=work.class_weights[worker],
            classes=work.classes[worker],
            class_places=work.class_places[worker],
            draws=work.draws[worker],
            positions=work.positions[worker],
            sums=work.sums[worker],
        )

    @inline
    def target_of(self, sample: int) -> float:
        return self.targets[row_of(sample)] if len(self.targets) else float64(term_of(sample))

    @inline
    def weight_of(self, sample: int, tree: int) -> float:
        weight = float64(times_of(sample))
        if len(self.weights):
            weight *= self.weights[row_of(sample)]
        if self.class_factors.shape[1]:
            weight *= self.class_factors[tree, term_of(sample)]
        return weight

    @inline
    def store_set(self, job: Record, node: Record, left_words: Array) -> None:
        """Make a node test the set that is given as eight words."""
        n_words = (self.bins.features[node.feature].n_bins + 31) >> 5
        node.kind = BIT_SET
        node.threshold = job.n_words
        for k in range(n_words):
            self.words[job.first_word + job.n_words + k] = left_words[k]
        job.n_words += n_words


@inline
def row_of(sample: int) -> int:
    return sample & 0xFFFFFFFF


@inline
def times_of(sample: int) -> int:
    return (sample >> TIMES_SHIFT) & MOST_TIMES


@inline
def term_of(sample: int) -> int:
    return sample >> TERM_SHIFT


@inline
def is_better(search: Record, seed: int, gain: float) -> bool:
    """Whether the candidate beats the best split so far. If so it takes its place, and the caller sets the cut."""
    gain = np.int64(np.float64(gain).view(np.int64) & (-1 << 52 - GAIN_BITS)).view(np.float64)
    priority = draw_bits(seed, -3 - search.candidate)
    if gain < search.gain or (gain == search.gain and priority <= search.priority):
        return False
    search.gain = gain
    search.priority = priority
    search.feature = search.candidate
    return True


@inline
def clear_search(search: Record) -> None:
    search.gain = -1.0
    search.priority = uint64(0)
    search.feature = LEAF


@inline
def last_byte_within(values: Array, first: int, low: int, high: int, bound: float) -> int:
    """Find what `Bins.last_bin_within` does in a fixed number of steps, so that no branch is mispredicted."""
    for power in range(8):
        probe = min(low + (128 >> power), high - 1)
        low = choose(values[first + probe] <= bound, probe, low)
    return int64(low)


@inline
def threshold_between(bins: Bins, feature: int, low: int, high: int) -> float:
    """Midway between the values of two bins. If bins hold several values, it is the middle one of the edges between."""
    column = bins.features[feature]
    if high >= column.n_bins:
        return np.inf  # Only missing values go right.
    middle = midpoint(bins.values[column.first + low], bins.values[column.first + high])
    return choose(column.is_lossy, bins.edges[column.first + ((low + high - 1) >> 1)], middle)


@inline
def draw_cut(bins: Bins, seed: Seed, feature: int, low: int, high: int) -> int:
    """The last bin on the left of a point that is uniform between the values of two bins."""
    point = drawn_point(bins, seed, feature, low, high)
    return last_byte_within(bins.values, bins.features[feature].first, low, max(high, low + 1), point)


@inline
def drawn_threshold(bins: Bins, seed: Seed, feature: int, low: int, high: int, cut: int) -> float:
    """The threshold of the cut that `draw_cut` gave. If the bins are one, only missing values go right."""
    if high <= low:
        return np.inf
    return threshold_near(bins, feature, cut, drawn_point(bins, seed, feature, low, high))
