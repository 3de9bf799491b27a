"""What is summed per bin: class weights, or a weight and a weighted target.

Each kind of target is a bundle with six steps:

- `summarize(samples, node, value)` sets the node's weight and value, and returns its targets' variance.
- `focus(node, value, tally)` sets the node's totals, and returns its channel count and centre.
- `entry(sample, tally, centre)` is what one row adds to a bin, worked out once for all features.
- `deposit(histogram, position, entry)` adds it to a bin.
- `unload(tally, position, left, j, n_channels)` moves eight bins to `left[:, j:]`, and leaves them zero.
- `is_high(sample, pivot, centre)` parts the rows in two by target, for oblique tests to aim at.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import float64, int64

from .compiler import Array, Record, borrows, step
from .criteria import ROWS, TARGETS, WEIGHT
from .lanes import LANES, load, load_pairs, rounded, splat, store
from .machine import add_pair

# Rows of `Tally.sums`.
TOTAL, GAPS, KNOWN, CARRIED, NOTHING = range(5)
N_SUMS = 5
# Where weights are whole, each row adds this to its weight, and the fraction counts the rows for free.
ROW_UNIT = 2.0**-26
MOST_PACKED_ROWS = 2**25 - 1


class Tally(NamedTuple):
    """One thread's sums. Histograms are all zero between uses."""

    histogram: Array  # flat: a plane of bins for each class, or one plane of (weight, target) pairs
    counts: Array  # a plane of row counts
    planes: Array  # per class, where its plane starts in the present node
    left: Array  # (channels, cuts)
    sums: Array  # (N_SUMS, channels)
    gains: Array  # per cut
    plane_size: int
    row_unit: float  # `ROW_UNIT` or 0

    @step
    def of(self, worker: int) -> Tally:
        return Tally(
            self.histogram[worker],
            self.counts[worker],
            self.planes[worker],
            self.left[worker],
            self.sums[worker],
            self.gains[worker],
            self.plane_size,
            self.row_unit,
        )


@step
def _gini(node: Record, value: Array) -> float:
    weight, mixed = 0.0, 0.0
    for class_weight in value:
        mixed += weight * class_weight
        weight += class_weight
    node.weight = weight
    return 2.0 * mixed / (weight * weight)


@step
def _deposit_class(self: object, histogram: Array, position: int, entry: Any) -> None:
    histogram[entry[0] + position] += entry[1]


@step
def _unload_classes(self: object, tally: Tally, position: int, left: Array, j: int, n_channels: int) -> None:
    weight = splat(0.0)
    for channel in range(TARGETS, n_channels + 1):
        sums = load(tally.histogram, position)
        store(tally.histogram, position, 0.0)
        store(left, (channel, j), sums)
        position, weight = position + tally.plane_size, weight + sums
    store(left, (WEIGHT, j), weight)


@step
def _is_same_class(self: object, sample: Record, pivot: Record, centre: float) -> bool:
    return sample.target == pivot.target


@borrows(deposit=_deposit_class, unload=_unload_classes, is_high=_is_same_class)
class Classes(NamedTuple):
    """`sample.target` is a class. Only the classes present in a node get a plane, so deep nodes are cheap."""

    @step
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        for label in range(len(value)):
            value[label] = 0.0
        for sample in samples:
            value[sample.target] += sample.weight
        return _gini(node, value)

    @step
    def focus(self, node: Record, value: Array, tally: Tally) -> tuple[int, float]:
        present = 0
        for label in range(len(value)):
            tally.planes[label], tally.sums[TOTAL, TARGETS + present] = present * tally.plane_size, value[label]
            present += value[label] > 0
        return TARGETS + present - 1, 0.0

    @step
    def entry(self, sample: Record, tally: Tally, centre: float) -> Any:
        return int64(tally.planes[sample.target]), sample.weight


@borrows(deposit=_deposit_class, unload=_unload_classes, is_high=_is_same_class)
class TwoClasses(NamedTuple):
    """As `Classes`. The channel count is a constant, so every loop over channels disappears."""

    @step
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        first = second = samples[0].weight * 0
        for i in range(len(samples)):
            part = samples[i].weight * samples[i].target
            first, second = first + (samples[i].weight - part), second + part
        value[0], value[1] = first, second
        return _gini(node, value[:2])

    @step
    def focus(self, node: Record, value: Array, tally: Tally) -> tuple[int, float]:
        tally.sums[TOTAL, TARGETS], tally.sums[TOTAL, TARGETS + 1] = value[0], value[1]
        return TARGETS + 1, 0.0

    @step
    def entry(self, sample: Record, tally: Tally, centre: float) -> Any:
        return int64(sample.target) * tally.plane_size, sample.weight


class Values(NamedTuple):
    """`sample.target` is a number. It is centred on the node's mean, so an offset costs no precision."""

    @step
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        origin, weight, added, squared = samples[0].target, 0.0, 0.0, 0.0
        for sample in samples:
            offset = sample.target - origin
            weight += sample.weight
            added += sample.weight * offset
            squared += sample.weight * offset * offset
        node.weight, value[0] = weight, origin + added / weight
        # The floor keeps a node impure whose variance cancels away in rounding.
        return max(squared - added * (added / weight), 1e-16 * squared) / weight

    @step
    def focus(self, node: Record, value: Array, tally: Tally) -> tuple[int, float]:
        tally.sums[TOTAL, TARGETS] = 0.0
        return TARGETS + 1, value[0]

    @step
    def entry(self, sample: Record, tally: Tally, centre: float) -> Any:
        weight = float64(sample.weight)
        return weight + tally.row_unit, weight * (sample.target - centre)

    @step
    def deposit(self, histogram: Array, position: int, entry: Any) -> None:
        add_pair(histogram, 2 * position, entry[0], entry[1])

    @step
    def unload(self, tally: Tally, position: int, left: Array, j: int, n_channels: int) -> None:
        weights, targets = load_pairs(tally.histogram, 2 * position)
        store(tally.histogram, 2 * position, 0.0)
        store(tally.histogram, 2 * position + LANES, 0.0)
        if tally.row_unit:
            store(left, (ROWS, j), (weights - rounded(weights)) * (1 / ROW_UNIT))
            weights = rounded(weights)
        store(left, (WEIGHT, j), weights)
        store(left, (TARGETS, j), targets)

    @step
    def is_high(self, sample: Record, pivot: Record, centre: float) -> bool:
        return sample.target > centre


class Outputs(NamedTuple):
    """Several targets, looked up by row. Classes are one-hot columns."""

    matrix: Array  # (rows, columns)
    centres: Array  # taken off each column before it is summed
    plane_size: int

    @step
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        weight, variance = 0.0, 0.0
        for sample in samples:
            weight += sample.weight
        for k in range(len(value)):
            origin, added, squared = self.matrix[samples[0].row, k], 0.0, 0.0
            for sample in samples:
                offset = self.matrix[sample.row, k] - origin
                added, squared = added + sample.weight * offset, squared + sample.weight * offset * offset
            value[k] = origin + added / weight
            variance += max(squared - added * (added / weight), 1e-16 * squared) / weight
        node.weight = weight
        return variance

    @step
    def focus(self, node: Record, value: Array, tally: Tally) -> tuple[int, float]:
        for k in range(len(value)):
            tally.sums[TOTAL, TARGETS + k] = (value[k] - self.centres[k]) * node.weight
        return TARGETS + len(value), 0.0

    @step
    def entry(self, sample: Record, tally: Tally, centre: float) -> Any:
        return int64(sample.row), float64(sample.weight)

    @step
    def deposit(self, histogram: Array, position: int, entry: Any) -> None:
        row, weight = entry
        histogram[position] += weight
        for k in range(len(self.centres)):
            histogram[position + (k + 1) * self.plane_size] += weight * (self.matrix[row, k] - self.centres[k])

    @step
    def unload(self, tally: Tally, position: int, left: Array, j: int, n_channels: int) -> None:
        for plane in range(n_channels + 1 - TARGETS):
            store(left, (TARGETS + plane - 1 if plane else WEIGHT, j), load(tally.histogram, position))
            store(tally.histogram, position, 0.0)
            position += self.plane_size

    @step
    def is_high(self, sample: Record, pivot: Record, centre: float) -> bool:
        k = int64(pivot.row) % len(self.centres)
        return self.matrix[sample.row, k] > self.matrix[pivot.row, k]
