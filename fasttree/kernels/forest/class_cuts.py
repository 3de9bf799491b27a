"""The best cut of a numeric feature for over two classes of whole weights, from the int32 planes of `planes`."""

from __future__ import annotations

import numpy as np

from ..jit import Array, inline, int64, stack_array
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
from ..nodes import MISSING_LEFT, MISSING_RIGHT
from .cuts import note_constant
from .integers import offer_tagged, tag_gains
from .state import MISSING_UNSEEN, PLANE, SLOT, Forest, Work


@inline
def scan_classes(forest: Forest, work: Work, cells: Array, n_present: int) -> None:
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
