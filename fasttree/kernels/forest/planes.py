"""Histograms with a plane for each class that a node has, or with pairs of weights and weighted deviations.

The first plane counts the rows, if `min_rows_leaf` needs that. Sums are int32 for classes of whole weights, and else
float64, in which a light row keeps its digits. All are zero between uses.

A method is a struct with three methods:

- `start_node(forest, work, samples, histogram)` returns the number of classes that are present, and the mean.
- `add_rows(forest, work, samples, features, chunk, histogram)` fills a slot for each feature.
- `take(forest, work, histogram, slot, n_present)` clears a slot. It searches it and returns False, or else moves it to
  `Work.sums` for `cuts`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import (
    Array,
    Call,
    add_pair,
    call_step,
    copy_items,
    inline,
    int64,
    stack_array,
    step,
    unvectorised,
    with_methods,
)
from ..jit.lanes import (
    WIDTH,
    accumulate,
    higher,
    highest,
    lane_indices,
    lower,
    read,
    select,
    spread,
    spread_last,
    to_floats,
    write,
)
from ..jit.simd import LANES, load, load_pairs, splat, store
from ..nodes import MISSING_LEFT, MISSING_RIGHT
from ..sorting import sort_by
from ..tree.workspace import unshuffle
from .assembly import forget_classes, set_gini, weigh_classes, weighted_mean
from .cuts import CHANNELS, ROWS, WEIGHT, draw_group, list_varying, note_constant
from .integers import offer_tagged, tag_gains
from .state import BLOCK, GROUP, MISSING_UNSEEN, PLANE, SLOT, ForestState, Work, draw_cut, row_of, term_of, times_of
from .summing import CHUNK_ROWS, add_rows


@inline
def scan_classes(forest: ForestState, work: Work, cells: Array, n_present: int) -> None:
    """Try every cut of the candidate, with its missing values on the right and then on the left, and clear its slot."""
    column, min_rows = forest.bins.features[work.search[0].candidate], forest.limits.min_rows_leaf
    n_cells, node = column.n_bins + column.has_missing, work.node[0]
    weights, left = stack_array(SLOT, np.int32), stack_array(SLOT, np.float32)
    squared, added = stack_array(SLOT, np.float32), stack_array(SLOT, np.float32)
    total = int64(forest.nodes[work.job[0].first_node + node.index].weight)
    for first in range(0, n_cells, WIDTH):
        own = spread(0)
        for plane in range(1, n_present + 1):
            own += read(cells, plane * PLANE + first)
        write(weights, first, own)
    has_missing = column.has_missing and weights[column.n_bins] > 0
    for is_left in range(1 + has_missing):
        missing = column.n_bins * is_left
        before = spread(weights[missing] * is_left)
        for first in range(0, n_cells, WIDTH):
            running = accumulate(read(weights, first))
            write(left, first, to_floats(before + running))
            before += spread_last(running)
            write(squared, first, 0.0)
            write(added, first, 0.0)
        for place in range(n_present - 1):
            counts, share = cells[(place + 1) * PLANE :], work.class_weights[work.classes[place]] / total
            before = spread(counts[missing] * is_left)
            for first in range(0, n_cells, WIDTH):
                running = accumulate(read(counts, first))
                deviation = to_floats(before + running) - read(left, first) * share
                before += spread_last(running)
                write(squared, first, read(squared, first) + deviation * deviation)
                write(added, first, read(added, first) + deviation)
        best, before = spread(0), spread(cells[missing] * is_left)
        for first in range(0, column.n_bins, WIDTH):
            on_left, on_right = read(left, first), total - read(left, first)
            is_allowed = (lower(on_left, on_right) >= max(1.0, work.job[0].min_weight)) & (read(weights, first) > 0)
            is_allowed = is_allowed & (lane_indices() < column.n_bins - first)
            if min_rows > 1:
                running = before + accumulate(read(cells, first))
                before = spread_last(running)
                is_allowed = is_allowed & (lower(running, node.size - running) >= min_rows)
            gains = (read(squared, first) + read(added, first) * read(added, first)) / (2.0 * on_left * on_right)
            best = higher(best, tag_gains(gains, lane_indices() + first, is_allowed))
        side = MISSING_LEFT if is_left else MISSING_RIGHT if has_missing else MISSING_UNSEEN
        offer_tagged(work, highest(best), side)
        if highest(best) == 0 and not has_missing:
            note_constant(work)
    for plane in range(min_rows == 1, n_present + 1):
        for first in range(0, n_cells, WIDTH):
            write(cells, plane * PLANE + first, 0)


LOW, HIGH, DRAWN = range(3)  # lines of `Work.draws`


class AllBins(NamedTuple):
    """A histogram has a cell for each bin."""

    @inline
    def start_group(self, forest: ForestState, work: Work, samples: Array, features: Array) -> None:
        pass

    @inline
    def position(self, positions: Array, slot: int, bin_index: int) -> int:
        return bin_index


class DrawnBins(NamedTuple):
    """The cells of extra trees. A numeric feature has three: left of its drawn cut, right of it, and missing."""

    @inline
    def start_group(self, forest: ForestState, work: Work, samples: Array, features: Array) -> None:
        for slot in range(len(features)):
            column, positions = forest.bins.features[features[slot]], work.positions[slot * SLOT :]
            if column.is_categorical:
                for bin_index in range(256):
                    positions[bin_index] = bin_index
                continue
            low, high = _find_range(forest, samples, features[slot])
            cut = draw_cut(forest.bins, work.node[0].seed, features[slot], low, high)
            work.draws[LOW, slot], work.draws[HIGH, slot], work.draws[DRAWN, slot] = low, high, cut
            for bin_index in range(256):
                positions[bin_index] = np.uint8(bin_index) > np.uint8(cut)
            positions[column.n_bins] = 2

    @inline
    def position(self, positions: Array, slot: int, bin_index: int) -> int:
        return int64(positions[slot * SLOT + bin_index])


@unvectorised
def _gather_bins(forest: ForestState, n_rows: int, chunk: Array, feature: int, out: Array) -> None:
    matrix = forest.bins.layout_for(n_rows)
    column = matrix.cells[feature * matrix.column_step :]
    for i in range(len(chunk)):
        out[i] = column[row_of(chunk[i]) * matrix.row_step]


@inline
def _find_range(forest: ForestState, samples: Array, feature: int) -> tuple[int, int]:
    """The lowest and the highest bin of the known values, or twice 0."""
    bins, missing_bin = stack_array(CHUNK_ROWS, np.int32), forest.bins.features[feature].n_bins
    negated_low, high = spread(-255), spread(0)
    for first in range(0, len(samples), CHUNK_ROWS):
        chunk = samples[first : first + CHUNK_ROWS]
        _gather_bins(forest, len(samples), chunk, feature, bins)
        for i in range(0, len(chunk), WIDTH):
            own = select(lane_indices() < len(chunk) - i, read(bins, i), missing_bin)
            negated_low, high = higher(negated_low, 0 - own), higher(high, select(own < missing_bin, own, 0))
    return min(-highest(negated_low), highest(high)), highest(high)


class Chunk(NamedTuple):
    """What the entries of all methods share."""

    bins: Any  # AllBins or DrawnBins
    positions: Array
    mean: float
    counts_rows: bool  # This pass adds 1 for each row to the first plane.


class ClassEntries(NamedTuple):
    method: Any
    chunk: Chunk
    planes: Array
    weights: Array

    @unvectorised
    def prepare(self, forest: ForestState, work: Work, chunk: Array) -> int:
        tree = work.job[0].tree
        for i in range(len(chunk)):
            self.planes[i] = work.class_places[term_of(chunk[i])]
            self.weights[i] = self.method.weight_of(forest, chunk[i], tree)
        for i in range(len(chunk) * self.chunk.counts_rows):
            self.planes[i], self.weights[i] = 0, 1
        return 0

    @inline
    def position(self, i: int, slot: int, bin_index: int) -> int:
        return self.planes[i] + self.chunk.bins.position(self.chunk.positions, slot, bin_index)

    @inline
    def add(self, histogram: Array, position: int, i: int) -> None:
        histogram[position] += self.weights[i]


class ValueEntries(NamedTuple):
    chunk: Chunk
    weights: Array
    terms: Array

    @unvectorised
    def prepare(self, forest: ForestState, work: Work, chunk: Array) -> int:
        for i in range(len(chunk)):
            self.weights[i] = 1.0 if self.chunk.counts_rows else forest.weight_of(chunk[i], work.job[0].tree)
            self.terms[i] = self.weights[i] * (forest.targets[row_of(chunk[i])] - self.chunk.mean)
        return 0

    @inline
    def position(self, i: int, slot: int, bin_index: int) -> int:
        return self.chunk.bins.position(self.chunk.positions, slot, bin_index)

    @inline
    def add(self, histogram: Array, position: int, i: int) -> None:
        add_pair(histogram, 2 * position, self.weights[i], self.terms[i])


@inline
def _count_cells(forest: ForestState, work: Work) -> int:
    column = forest.bins.features[work.search[0].candidate]
    return 3 if forest.limits.draws_cuts and not column.is_categorical else column.n_bins + column.has_missing


@inline
def _place_classes(forest: ForestState, work: Work, n_present: int) -> tuple[int, float]:
    """Give each class its plane, with the heaviest last."""
    sort_by(work.classes[:n_present], work.class_weights)
    set_gini(work, n_present, forest.nodes[work.job[0].first_node + work.node[0].index])
    for place in range(n_present):
        work.class_places[work.classes[place]] = (place + 1) * PLANE
    return n_present, 0.0


@inline
def _add_classes(
    self: Any, forest: ForestState, work: Work, samples: Array, features: Array, chunk: Chunk, planes: Array
) -> None:
    entries = ClassEntries(self, chunk, stack_array(CHUNK_ROWS, np.int64), stack_array(CHUNK_ROWS, planes.dtype))
    add_rows(forest, work, samples, features, entries, planes)


@inline
def _unload_classes(self: Any, forest: ForestState, work: Work, histogram: Array, slot: int, n_present: int) -> bool:
    work.search[0].n_channels, cells = n_present - 1, histogram[slot * SLOT :]
    for first in range(0, _count_cells(forest, work), LANES):
        weights = splat(0.0)
        for place in range(n_present):
            own = load(cells, (place + 1) * PLANE + first)
            store(cells, (place + 1) * PLANE + first, 0.0)
            store(work.sums, (CHANNELS + place, first), own)
            weights += own
        store(work.sums, (WEIGHT, first), weights)
        if forest.limits.min_rows_leaf > 1:
            store(work.sums, (ROWS, first), load(cells, first))
            store(cells, first, 0.0)
    return True


@unvectorised
def _start_classes(self: Any, forest: ForestState, work: Work, samples: Array, planes: Array) -> tuple[int, float]:
    """Each row of a block has its own counters of the classes, so that none waits for another."""
    n_classes, own, n_present = forest.limits.n_classes, stack_array(BLOCK, np.int64), 0
    weights, tree = stack_array(BLOCK, planes.dtype), work.job[0].tree
    n_whole = len(samples) & -BLOCK if len(samples) > n_classes else 0
    for first in range(0, n_whole, BLOCK):
        copy_items(own, 0, samples, first, BLOCK)
        for k in range(BLOCK):
            weights[k] = self.weight_of(forest, own[k], tree)
        for k in range(BLOCK):
            planes[term_of(own[k]) * BLOCK + k] += weights[k]
    for label in range(n_classes if n_whole else 0):
        weight = 0
        for k in range(label * BLOCK, (label + 1) * BLOCK):
            weight += planes[k]
            planes[k] = 0
        work.classes[n_present], work.class_weights[label] = label, weight
        n_present += weight > 0
    return _place_classes(forest, work, weigh_classes(forest, work, samples[n_whole:], n_present))


@with_methods(start_node=_start_classes, add_rows=_add_classes)
class WholeClasses(NamedTuple):
    histogram: Array  # (threads, (1 + classes) × PLANE) int32

    @inline
    def weight_of(self, forest: ForestState, sample: int, tree: int) -> int:
        return times_of(sample)

    @inline
    def take(self, forest: ForestState, work: Work, histogram: Array, slot: int, n_present: int) -> bool:
        if forest.limits.draws_cuts or forest.bins.features[work.search[0].candidate].is_categorical:
            return _unload_classes(self, forest, work, histogram, slot, n_present)
        scan_classes(forest, work, histogram[slot * SLOT :], n_present)
        return False


@with_methods(start_node=_start_classes, add_rows=_add_classes, take=_unload_classes)
class WeightedClasses(NamedTuple):
    histogram: Array  # (threads, (1 + classes) × PLANE) float64

    @inline
    def weight_of(self, forest: ForestState, sample: int, tree: int) -> float:
        return forest.weight_of(sample, tree)


class WeightedValues(NamedTuple):
    histogram: Array  # (threads, 4 × PLANE) float64: two planes of pairs

    @inline
    def start_node(self, forest: ForestState, work: Work, samples: Array, planes: Array) -> tuple[int, float]:
        return 0, weighted_mean(forest, work.job[0].tree, samples)[1]

    @inline
    def add_rows(
        self, forest: ForestState, work: Work, samples: Array, features: Array, chunk: Chunk, planes: Array
    ) -> None:
        entries = ValueEntries(chunk, stack_array(CHUNK_ROWS, np.float64), stack_array(CHUNK_ROWS, np.float64))
        add_rows(forest, work, samples, features, entries, planes[0 if chunk.counts_rows else 2 * PLANE :])

    @inline
    def take(self, forest: ForestState, work: Work, histogram: Array, slot: int, n_present: int) -> bool:
        work.search[0].n_channels = 1
        for plane in range(forest.limits.min_rows_leaf == 1, 2):
            for first in range(0, _count_cells(forest, work), LANES):
                at = 2 * (plane * PLANE + slot * SLOT + first)
                weights, terms = load_pairs(histogram, at)
                store(histogram, at, 0.0)
                store(histogram, at + LANES, 0.0)
                store(work.sums, (WEIGHT if plane else ROWS, first), weights)
                store(work.sums, (CHANNELS, first), terms)
        return True


@step
def search_planes(worker: int, forest: ForestState, method: Any, bins: Any, examine: Call) -> None:
    """`bins` is `AllBins` or `DrawnBins`."""
    work, histogram = forest.work_of(worker), method.histogram[worker]
    node, search, draws = work.node[0], work.search[0], work.draws
    samples = forest.samples[node.start : node.start + node.size]
    n_present, mean = method.start_node(forest, work, samples, histogram)
    varying, n_drawn = stack_array(GROUP, np.int32), 0
    while True:
        n_new = draw_group(forest, work, n_drawn)
        if n_new == 0:
            break
        features = varying[: list_varying(work, work.feature_order[n_drawn : n_drawn + n_new], varying)]
        bins.start_group(forest, work, samples, features)
        for turn in range(1 + (forest.limits.min_rows_leaf > 1)):
            method.add_rows(forest, work, samples, features, Chunk(bins, work.positions, mean, turn > 0), histogram)
        for slot in range(len(features)):
            search.candidate = features[slot]
            search.low, search.high, search.drawn = draws[LOW, slot], draws[HIGH, slot], draws[DRAWN, slot]
            if method.take(forest, work, histogram, slot, n_present):
                call_step(examine, worker)
        n_drawn += n_new
    unshuffle(work.feature_order, work.swaps, n_drawn * (forest.limits.max_features < len(forest.bins.features)))
    forget_classes(work, n_present)
