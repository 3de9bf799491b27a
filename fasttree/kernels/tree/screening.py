"""Finding, for a node of a few rows, the features of a group that can hold its best split.

A feature is a lane of a vector, and each row's value is tried as a cut against all rows. That is quadratic in the rows,
but has no histogram, no sort and no branch. A category's value is its mean target. Only the features that pass are
examined in full, so the tree is the one that examining all would give.
"""

from __future__ import annotations

import numpy as np

from ..jit import Array, float64, inline, int64, stack_array, unvectorised
from ..jit.simd import LANES, Vector, gather, largest, load, splat, store, where
from ..vector_math import absolute, maximum
from .search import Search
from .workspace import NOTHING, TARGETS, TOTAL, WEIGHT

SCREENED_ROWS = 16
FEWEST_SCREENED = 3  # features


@inline
def _order_by_means(values: Array, terms: Array, n_rows: int, is_categorical: Vector) -> None:
    means = stack_array(LANES, np.float64, SCREENED_ROWS)
    for i in range(n_rows):
        weight = target = splat(0.0)
        for j in range(n_rows):
            is_same = absolute(load(values, (j, 0)) - load(values, (i, 0))) < 0.5
            weight += where(is_same, terms[0, j], 0.0)
            target += where(is_same, terms[1, j], 0.0)
        store(means, (i, 0), where(is_categorical > 0.0, target / weight, load(values, (i, 0))))
    for i in range(n_rows):
        store(values, (i, 0), load(means, (i, 0)))


@unvectorised
def screen(search: Search, features: Array, kept: Array) -> int:
    """Write the features that may win to `kept`, in their order, and count them. The node has a narrow target."""
    samples, matrix, left = search.samples, search.matrix, search.accumulators.left
    offsets, lanes = stack_array(LANES, np.int64), stack_array(LANES, np.float64, 3)
    values, terms = stack_array(LANES, np.float64, SCREENED_ROWS), stack_array(SCREENED_ROWS, np.float64, 2)
    for lane in range(LANES):  # Spare lanes repeat the last.
        feature = features[min(lane, len(features) - 1)]
        column = search.bins.features[feature]
        offsets[lane] = feature * matrix.column_step
        lanes[0, lane], lanes[1, lane] = column.is_categorical, column.n_bins + column.is_categorical
    highest = splat(0.0)
    for i in range(len(samples)):
        bins = gather(matrix.cells, int64(samples[i].row) * matrix.row_step, offsets)
        store(values, (i, 0), bins)
        highest = maximum(bins, highest)
        terms[0, i] = float64(samples[i].weight)
        terms[1, i] = search.rules.targets.first_channel(samples[i], search.accumulators, search.centre)
    if largest(load(lanes, (0, 0))) > 0:
        _order_by_means(values, terms, len(samples), load(lanes, (0, 0)))
    for i in range(len(samples)):
        weight = target = splat(0.0)
        for j in range(len(samples)):
            is_left = load(values, (j, 0)) <= load(values, (i, 0))
            weight += where(is_left, terms[0, j], 0.0)
            target += where(is_left, terms[1, j], 0.0)
        store(left, (WEIGHT, i * LANES), weight)
        store(left, (TARGETS, i * LANES), target)
    to_reach = search.score(len(samples) * LANES, NOTHING, TOTAL) - 4 * search.tolerance
    best = splat(0.0)  # Categories of equal means still give a split without gain.
    for i in range(len(samples)):
        best = maximum(load(search.accumulators.gains, i * LANES), best)
    store(lanes, (2, 0), where(highest >= load(lanes, (1, 0)), np.inf, best))  # Missing values may also go left.
    n_kept = 0
    for lane in range(len(features)):
        kept[n_kept] = features[lane]
        gain = lanes[2, lane]
        is_kept = (gain >= to_reach) & search.is_contender(gain, features[lane])
        if is_kept and 0 < gain < np.inf and not search.params.lowest_wins:
            to_reach = gain + 0.5 * search.tolerance  # Those that only tie with it come too late.
        n_kept += is_kept
    return n_kept
