"""Choosing each feature's bin edges from a sample of its values."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..jit import Array, allocating, inline, kernel

MAX_BINS = 255  # With one more bin for missing values, a bin's number is a byte.
MAX_FINE_BINS = 1023  # in boosting, which deals a column's edges to several features


class Edges(NamedTuple):
    upper: Array  # (features, 256): each bin's upper edge; +inf from the last bin on
    values: Array  # (features, 256): the bin's only value, or its centre


@allocating
def new_edges(n_features: int, width: int = 256) -> Edges:
    return Edges(upper=np.full((n_features, width), np.inf), values=np.zeros((n_features, width)))


@allocating
def count_bins(edges: Edges) -> Array:
    """(features,): the bins that hold values, without the one for missing values."""
    return (edges.upper < np.inf).sum(axis=1) + 1


@inline
def midpoint(low: float, high: float) -> float:
    """A number in [low, high), midway where floats allow it."""
    middle = 0.5 * low + 0.5 * high
    return middle if low <= middle < high else low


@inline
def _count_distinct(column: Array, weights: Array, distinct: Array, counts: Array) -> int:
    """Run-length encode a sorted column, up to the NaNs at its end. Returns the number of runs.

    A value counts by its weight, unless `weights` is empty.
    """
    n_distinct = 0
    for i in range(len(column)):
        value = column[i]
        if value != value:
            break
        if n_distinct == 0 or value != distinct[n_distinct - 1]:
            distinct[n_distinct] = value
            counts[n_distinct] = 0.0
            n_distinct += 1
        counts[n_distinct - 1] += weights[i] if len(weights) else 1.0
    return n_distinct


@inline
def _spacing(distinct: Array, i: int, widest: float) -> float:
    return math.sqrt(min(0.5 * distinct[i + 1] - 0.5 * distinct[i], widest))


@inline
def _weigh_boundaries(distinct: Array, mass: Array, total: float, max_bins: int) -> None:
    """Replace each value's count in `mass` by how much the boundary above it deserves an edge. The sum is 2.

    Half follows the rows, as quantiles do. Half follows the square root of the distance between the neighbours, which
    keeps a heavy tail apart. Both are capped, so that neither a very common value nor an outlier takes all the bins.
    """
    n = len(distinct)
    most_rows = total / max_bins
    bulk = 0.5 * distinct[n - 2 - n // 100] - 0.5 * distinct[1 + n // 100]
    widest = 4.0 * bulk if 0.0 < bulk < 1e300 else 1.0
    total_rows = 0.0
    total_spacing = 1e-300
    for i in range(n - 1):
        mass[i] = min(0.5 * (mass[i] + mass[i + 1]), most_rows)
        total_rows += mass[i]
        total_spacing += _spacing(distinct, i, widest)
    per_row = 1.0 / total_rows
    per_spacing = 1.0 / total_spacing
    for i in range(n - 1):
        mass[i] = mass[i] * per_row + _spacing(distinct, i, widest) * per_spacing


@inline
def _place_edges(distinct: Array, mass: Array, total: float, max_bins: int, upper: Array, values: Array) -> int:
    """Write and count one feature's bins, given its ascending distinct values.

    Their counts, `mass`, are overwritten.
    """
    n = len(distinct)
    if n > max_bins:
        _weigh_boundaries(distinct, mass, total, max_bins)
    n_closed = 0
    first = 0  # the first value of the open bin
    in_bin = 0.0
    remaining = 2.0
    for i in range(n - 1):
        in_bin += mass[i]
        bins_left = max_bins - n_closed
        if bins_left > 1 and (n - i <= bins_left or in_bin * bins_left >= remaining):
            upper[n_closed] = midpoint(distinct[i], distinct[i + 1])
            values[n_closed] = midpoint(distinct[first], distinct[i])
            n_closed += 1
            first = i + 1
            remaining -= in_bin
            in_bin = 0.0
    values[n_closed] = midpoint(distinct[first], distinct[n - 1]) if n else 0.0
    return n_closed + 1


@kernel
def place_edges(sample: Array, weights: Array, total: float, max_bins: int, work: Array, edges: Edges) -> None:
    """Fill new `edges` from the (features, rows) `sample`, whose lines are sorted. `work` is (2, rows).

    `weights` are in the same places, or have no columns. `total` is the weight of a line.
    """
    for feature in range(len(sample)):
        n = _count_distinct(sample[feature], weights[feature], work[0], work[1])
        _place_edges(work[0, :n], work[1, :n], total, max_bins, edges.upper[feature], edges.values[feature])


@kernel
def merge_light_bins(sample: Array, least_rows: int, edges: Edges) -> None:
    """Remove each edge that has fewer of the sorted `sample`'s rows between it and the one before."""
    for feature in range(len(sample)):
        upper, values = edges.upper[feature], edges.values[feature]
        n_kept = first = row = 0
        for k in range(len(upper)):
            edge, value, upper[k] = upper[k], values[k], np.inf
            while row < sample.shape[1] and sample[feature, row] <= edge:
                row += 1
            if row - first >= least_rows or edge == np.inf:
                upper[n_kept], values[n_kept] = edge, value
                n_kept, first = n_kept + 1, row
            if edge == np.inf:
                break


@inline
def _insert_fill(distinct: Array, counts: Array, n: int, fill: float, count: float) -> int:
    """Add the cells that a sparse column omits to its `n` distinct values. Returns their new number."""
    if count == 0 or fill != fill:
        return n
    place = 0
    while place < n and distinct[place] < fill:
        place += 1
    if place < n and distinct[place] == fill:
        counts[place] += count
        return n
    for i in range(n, place, -1):
        distinct[i], counts[i] = distinct[i - 1], counts[i - 1]
    distinct[place], counts[place] = fill, count
    return n + 1


@kernel
def place_sparse_edges(
    starts: Array,
    ordered: Array,
    weights: Array,
    fills: Array,
    totals: Array,
    max_bins: int,
    work: Array,
    edges: Edges,
    n_bins: Array,
) -> None:
    """Place the edges of columns whose stored values are sorted in `ordered`.

    Their bins follow one another in the flat `edges`.
    `totals` is each column's weight, or length. `n_bins` is (2, columns), and gets the bins and the distinct values.
    """
    first = 0
    for column in range(len(fills)):
        stored = ordered[starts[column] : starts[column + 1]]
        own_weights = weights[min(starts[column], len(weights)) : min(starts[column + 1], len(weights))]
        omitted = totals[column] - (0 if len(weights) else len(stored))
        for weight in own_weights:
            omitted -= weight
        n = _count_distinct(stored, own_weights, work[0], work[1])
        n = _insert_fill(work[0], work[1], n, fills[column], omitted)
        upper, values = edges.upper[first:], edges.values[first:]
        n_bins[0, column] = _place_edges(work[0, :n], work[1, :n], totals[column], max_bins, upper, values)
        n_bins[1, column] = n
        first += n_bins[0, column]


@kernel
def place_edges_by_counts(distinct: Array, counts: Array, total: float, max_bins: int, edges: Edges) -> None:
    """Place one feature's edges, given its ascending distinct values and their counts, which are overwritten."""
    _place_edges(distinct, counts, total, max_bins, edges.upper[0], edges.values[0])
