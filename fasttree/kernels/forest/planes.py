"""Histograms with a plane for each class that a node has, or for a target's weights and weighted deviations.

They are int32 for whole weights, and else float64, in which a light row keeps its digits. All are zero between uses.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Call, call_step, choose, copy_items, inline, int64, stack_array, step, unvectorised
from ..jit.lanes import (
    WIDTH,
    accumulate,
    higher,
    highest,
    lane_indices,
    lower,
    read,
    spread,
    spread_last,
    to_floats,
    write,
)
from ..jit.simd import LANES, load, splat, store
from ..nodes import MISSING_LEFT, MISSING_RIGHT
from ..sorting import sort_by
from ..tree.draws import unshuffle
from .cuts import CHANNELS, ROWS, WEIGHT, draw_group
from .integers import offer_tagged, read_block, tag_gains
from .leaves import forget_classes, set_gini, weigh_classes, weighted_mean
from .state import BLOCK, GROUP, MISSING_UNSEEN, SLOT, Forest, Work, row_of, term_of, times_of
from .thresholds import draw_cut

PLANE = GROUP * SLOT  # The first plane counts the rows, if `min_rows_leaf` needs that.
LOW, HIGH, DRAWN = range(3)  # lines of the draws of a group


class WholeWeights(NamedTuple):
    """For classes. Numeric features are scanned in the histograms themselves."""

    histogram: Array  # (threads, planes × PLANE) int32

    @unvectorised
    def weigh_classes(self, forest: Forest, work: Work, samples: Array, planes: Array) -> int:
        """As `leaves.weigh_classes`, in integers. Each row of a block has its own counters, so none waits for another."""
        n_classes, own, n_present = forest.limits.n_classes, stack_array(BLOCK, np.int64), 0
        n_whole = len(samples) & -BLOCK if len(samples) > n_classes else 0
        for first in range(0, n_whole, BLOCK):
            copy_items(own, 0, samples, first, BLOCK)
            for k in range(BLOCK):
                planes[term_of(own[k]) * BLOCK + k] += times_of(own[k])
        for label in range(n_classes if n_whole else 0):
            weight = 0
            for k in range(label * BLOCK, (label + 1) * BLOCK):
                weight += planes[k]
                planes[k] = 0
            work.classes[n_present], work.class_weights[label] = label, weight
            n_present += weight > 0
        return weigh_classes(forest, work, samples[n_whole:], n_present)

    @unvectorised
    def read_amounts(self, forest: Forest, tree: int, own: Array, mean: float, weights: Array, terms: Array) -> None:
        for k in range(BLOCK):
            weights[k] = times_of(own[k])

    @inline
    def scan(self, forest: Forest, work: Work, cells: Array, n_present: int) -> bool:
        """Try every cut of a numeric candidate, with its missing values on the right, and then on the left."""
        column, min_rows = forest.bins.features[work.search[0].candidate], forest.limits.min_rows_leaf
        if column.is_categorical or forest.limits.draws_cuts:
            return False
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
                plane, share = cells[(place + 1) * PLANE :], work.class_weights[work.classes[place]] / total
                before = spread(plane[missing] * is_left)
                for first in range(0, n_cells, WIDTH):
                    running = accumulate(read(plane, first))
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
                best = higher(best, tag_gains(gains, first, is_allowed))
            side = MISSING_LEFT if is_left else MISSING_RIGHT if has_missing else MISSING_UNSEEN
            offer_tagged(work, highest(best), side)
        for plane in range(min_rows == 1, n_present + 1):
            for first in range(0, n_cells, WIDTH):
                write(cells, plane * PLANE + first, 0)
        return True


class AnyWeights(NamedTuple):
    histogram: Array  # (threads, planes × PLANE) float64

    @inline
    def weigh_classes(self, forest: Forest, work: Work, samples: Array, planes: Array) -> int:
        return weigh_classes(forest, work, samples, 0)

    @unvectorised
    def read_amounts(self, forest: Forest, tree: int, own: Array, mean: float, weights: Array, terms: Array) -> None:
        for k in range(BLOCK):
            weights[k] = forest.weight_of(own[k], tree)
            terms[k] = weights[k] * (forest.target_of(own[k]) - mean)

    @inline
    def scan(self, forest: Forest, work: Work, cells: Array, n_present: int) -> bool:
        return False


@unvectorised
def _draw_cuts(forest: Forest, work: Work, samples: Array, features: Array, draws: Array) -> None:
    """Write each numeric feature's lowest and highest bin in the node, and a cut between them."""
    matrix = forest.bins.layout_for(len(samples))
    for slot in range(len(features)):
        column, cells = forest.bins.features[features[slot]], matrix.cells[features[slot] * matrix.column_step :]
        low, high = 255, 0
        for sample in samples[: 0 if column.is_categorical else len(samples)]:
            bin_index = int64(cells[row_of(sample) * matrix.row_step])
            low, high = min(low, bin_index), max(high, choose(bin_index < column.n_bins, bin_index, 0))
        draws[LOW, slot], draws[HIGH, slot] = min(low, high), high
        draws[DRAWN, slot] = draw_cut(forest.bins, work.node[0].seed, features[slot], min(low, high), high)


@unvectorised
def _add_rows(
    forest: Forest, work: Work, method: Any, samples: Array, features: Array, mean: float, draws: Array, planes: Array
) -> None:
    """In an extra tree, a numeric feature gets three bins: left of its drawn cut, right of it, and missing."""
    matrix, limits = forest.bins.layout_for(len(samples)), forest.limits
    own, starts, bins = stack_array(BLOCK, np.int64), stack_array(BLOCK, np.int64), stack_array(BLOCK, np.int64)
    weights, terms, places = (
        stack_array(BLOCK, planes.dtype),
        stack_array(BLOCK, planes.dtype),
        stack_array(BLOCK, np.int64),
    )
    for first in range(0, len(samples), BLOCK):
        read_block(matrix, samples, first, features, own, starts)
        method.read_amounts(forest, work.job[0].tree, own, mean, weights, terms)
        for k in range(BLOCK):
            places[k] = work.class_places[term_of(own[k])]
        for slot in range(len(features)):
            column, histogram = matrix.cells[features[slot] * matrix.column_step :], planes[slot * SLOT :]
            for k in range(BLOCK):
                bins[k] = column[starts[k]]
            if limits.draws_cuts and not forest.bins.features[features[slot]].is_categorical:
                for k in range(BLOCK):
                    bins[k] = int64(bins[k] > draws[DRAWN, slot]) + (
                        bins[k] == forest.bins.features[features[slot]].n_bins
                    )
            for k in range(BLOCK):
                histogram[places[k] + bins[k]] += weights[k]
            if limits.n_classes == 0:
                for k in range(BLOCK):
                    histogram[PLANE + bins[k]] += terms[k]
            if limits.min_rows_leaf > 1:
                for k in range(BLOCK):
                    histogram[bins[k]] += int64(times_of(own[k]) > 0)


@inline
def _unload(forest: Forest, work: Work, cells: Array, n_planes: int) -> None:
    """Move the candidate's histogram to `work.sums`."""
    column = forest.bins.features[work.search[0].candidate]
    work.search[0].n_channels = n_planes - 1
    is_drawn = forest.limits.draws_cuts and not column.is_categorical
    for first in range(0, 3 if is_drawn else column.n_bins + column.has_missing, LANES):
        weights = splat(0.0)
        for place in range(n_planes):
            own = load(cells, (place + 1) * PLANE + first)
            store(cells, (place + 1) * PLANE + first, 0.0)
            store(work.sums, (CHANNELS + place, first), own)
            weights = weights + own if forest.limits.n_classes else own
        store(work.sums, (WEIGHT, first), weights)
        if forest.limits.min_rows_leaf > 1:
            store(work.sums, (ROWS, first), load(cells, first))
            store(cells, first, 0.0)


@step
def search_planes(worker: int, forest: Forest, method: Any, examine: Call) -> None:
    """`method` is `WholeWeights` or `AnyWeights`."""
    work, histogram = forest.work_of(worker), method.histogram[worker]
    job, node, search = work.job[0], work.node[0], work.search[0]
    samples = forest.samples[node.start : node.start + node.size]
    n_present, mean = 0, 0.0
    if forest.limits.n_classes:
        n_present = method.weigh_classes(forest, work, samples, histogram)
        sort_by(work.classes[:n_present], work.class_weights)
        set_gini(work, n_present, forest.nodes[job.first_node + node.index])
        for place in range(n_present):
            work.class_places[work.classes[place]] = (place + 1) * PLANE
    else:
        mean = weighted_mean(forest, job.tree, samples)[1]
        work.class_places[0] = 2 * PLANE  # Its samples have the term 0, since no ancestor was rounded.
    draws, n_drawn = stack_array(GROUP, np.int64, 3), 0
    while True:
        n_new = draw_group(forest, work, n_drawn)
        if n_new == 0:
            break
        features = work.feature_order[n_drawn : n_drawn + n_new]
        if forest.limits.draws_cuts:
            _draw_cuts(forest, work, samples, features, draws)
        _add_rows(forest, work, method, samples, features, mean, draws, histogram)
        for slot in range(n_new):
            search.candidate = features[slot]
            search.low, search.high, search.drawn = draws[LOW, slot], draws[HIGH, slot], draws[DRAWN, slot]
            if not method.scan(forest, work, histogram[slot * SLOT :], n_present):
                _unload(forest, work, histogram[slot * SLOT :], max(n_present, 2))
                call_step(examine, worker)
        n_drawn += n_new
    unshuffle(work.feature_order, work.swaps, n_drawn * (forest.limits.max_features < len(forest.bins.features)))
    forget_classes(work, n_present)
