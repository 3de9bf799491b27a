"""Histograms with a plane for each class that a node has, or for a target's weights and weighted deviations.

They are int32 for whole weights, and else float64, in which a light row keeps its digits. All are zero between uses.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Call, call_step, inline, int64, prefetch, stack_array, step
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
from .integers import CACHED_ROWS, LOOKAHEAD, offer_tagged, tag_gains
from .leaves import forget_classes, set_gini, weigh_classes, weighted_mean
from .state import GROUP, MISSING_UNSEEN, SLOT, Forest, Work, row_of, term_of, times_of

PLANE = GROUP * SLOT  # The first plane counts the rows, if `min_rows_leaf` needs that.
BLOCK_ROWS = 256  # whose weights and targets are looked up together


class WholeWeights(NamedTuple):
    """For classes. Numeric features are scanned in the histograms themselves."""

    histogram: Array  # (threads, planes × PLANE) int32

    @inline
    def add_rows(self, forest: Forest, work: Work, samples: Array, offsets: Array, mean: float, planes: Array) -> None:
        matrix = forest.bins.layout_for(len(samples))
        cells, row_step, places = matrix.cells, matrix.row_step, work.class_places
        n_prefetched = len(samples) - LOOKAHEAD if row_step > 1 and len(samples) > CACHED_ROWS else 0
        for i in range(len(samples)):
            if i < n_prefetched:
                for offset in offsets:
                    prefetch(cells, row_of(samples[i + LOOKAHEAD]) * row_step + offset)
            start = row_of(samples[i]) * row_step
            _add_row(cells[start:], offsets, planes[places[term_of(samples[i])] :], times_of(samples[i]))
            if forest.limits.min_rows_leaf > 1:
                _add_row(cells[start:], offsets, planes, 1)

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
    def add_rows(self, forest: Forest, work: Work, samples: Array, offsets: Array, mean: float, planes: Array) -> None:
        matrix, tree = forest.bins.layout_for(len(samples)), work.job[0].tree
        weights, terms = stack_array(BLOCK_ROWS, np.float64), stack_array(BLOCK_ROWS, np.float64)
        has_classes = forest.limits.n_classes > 0
        for first in range(0, len(samples), BLOCK_ROWS):
            block = samples[first : first + BLOCK_ROWS]
            for i in range(len(block)):
                prefetch(matrix.cells, row_of(block[i]) * matrix.row_step + offsets[0])
                weights[i] = forest.weight_of(block[i], tree)
                terms[i] = weights[i] * (forest.target_of(block[i]) - mean)
            for i in range(len(block)):
                cells = matrix.cells[row_of(block[i]) * matrix.row_step :]
                if has_classes:
                    _add_row(cells, offsets, planes[work.class_places[term_of(block[i])] :], weights[i])
                else:
                    _add_row(cells, offsets, planes[PLANE:], terms[i])
                    _add_row(cells, offsets, planes[2 * PLANE :], weights[i])
                if forest.limits.min_rows_leaf > 1:
                    _add_row(cells, offsets, planes, 1.0)

    @inline
    def scan(self, forest: Forest, work: Work, cells: Array, n_present: int) -> bool:
        return False


@inline
def _add_row(cells: Array, offsets: Array, plane: Array, amount: float) -> None:
    for slot in range(GROUP):  # The bound is a constant, so the loop is unrolled.
        plane[slot * SLOT + cells[offsets[slot]]] += amount
        if slot + 1 == len(offsets):
            break


@inline
def _unload(forest: Forest, work: Work, cells: Array, n_planes: int) -> None:
    """Move the candidate's histogram to `work.sums`."""
    column = forest.bins.features[work.search[0].candidate]
    work.search[0].n_channels = n_planes - 1
    for first in range(0, column.n_bins + column.has_missing, LANES):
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
    job, node = work.job[0], work.node[0]
    samples = forest.samples[node.start : node.start + node.size]
    n_present, mean = 0, 0.0
    if forest.limits.n_classes:
        n_present = weigh_classes(forest, work, samples)
        sort_by(work.classes[:n_present], work.class_weights)
        set_gini(work, n_present, forest.nodes[job.first_node + node.index])
        for place in range(n_present):
            work.class_places[work.classes[place]] = (place + 1) * PLANE
    else:
        mean = weighted_mean(forest, job.tree, samples)[1]
    offsets, n_drawn = stack_array(GROUP, np.int64), 0
    while True:
        n_new = draw_group(forest, work, n_drawn)
        if n_new == 0:
            break
        for slot in range(n_new):
            offsets[slot] = work.feature_order[n_drawn + slot] * forest.bins.layout_for(node.size).column_step
        method.add_rows(forest, work, samples, offsets[:n_new], mean, histogram)
        for slot in range(n_new):
            work.search[0].candidate = work.feature_order[n_drawn + slot]
            if not method.scan(forest, work, histogram[slot * SLOT :], n_present):
                _unload(forest, work, histogram[slot * SLOT :], max(n_present, 2))
                call_step(examine, worker)
        n_drawn += n_new
    unshuffle(work.feature_order, work.swaps, n_drawn * (forest.limits.max_features < len(forest.bins.features)))
    forget_classes(work, n_present)
