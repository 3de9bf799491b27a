"""What a tree's histograms sum per bin: class weights, or a weight and a weighted target.

Each kind of target is a struct with seven methods:

- `summarize(samples, node, value)` sets the node's weight and value, and returns its targets' variance.
- `start_node(node, value, accumulators)` sets the node's totals, and returns its channel count and centre.
- `entry(sample, accumulators, centre)` is what one row adds to a bin, worked out once for all features.
- `add(histogram, position, entry)` adds it to a bin.
- `first_channel(sample, accumulators, centre)` is the part of that which `unload` would move to `TARGETS`.
- `unload(accumulators, position, left, j, n_channels)` moves eight bins to `left[:, j:]`, and leaves them zero.
- `is_high(sample, pivot, centre)` parts the rows in two by target, for oblique tests to aim at.
"""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Record, add_pair, float64, inline, int64, with_methods
from ..jit.simd import LANES, load, load_pairs, rounded, splat, store
from .workspace import ROWS, TARGETS, TOTAL, WEIGHT, Accumulators

# Where weights are whole, each row adds this to its weight, and the fraction counts the rows at no cost.
ROW_UNIT = 2.0**-26
MOST_PACKED_ROWS = 2**25 - 1


@inline
def _gini(node: Record, class_weights: Array) -> float:
    """Find the Gini impurity of the class weights, and set the node's weight."""
    weight = 0.0
    mixed_pairs = 0.0
    for class_weight in class_weights:
        mixed_pairs += weight * class_weight
        weight += class_weight
    node.weight = weight
    return 2.0 * mixed_pairs / (weight * weight)


@inline
def _variance(weight: float, total: float, total_of_squares: float) -> float:
    """The floor keeps a node impure whose variance cancels away in rounding."""
    return max(total_of_squares - total * (total / weight), 1e-16 * total_of_squares) / weight


@inline
def _add_to_class(self: object, histogram: Array, position: int, entry: tuple[int, float]) -> None:
    plane, weight = entry
    histogram[plane + position] += weight


@inline
def _unload_classes(
    self: object, accumulators: Accumulators, position: int, left: Array, j: int, n_channels: int
) -> None:
    weight = splat(0.0)
    for channel in range(TARGETS, n_channels + 1):
        class_weight = load(accumulators.histogram, position)
        store(accumulators.histogram, position, 0.0)
        store(left, (channel, j), class_weight)
        weight += class_weight
        position += accumulators.plane_size
    store(left, (WEIGHT, j), weight)


@inline
def _is_same_class(self: object, sample: Record, pivot: Record, centre: float) -> bool:
    return sample.target == pivot.target


@with_methods(add=_add_to_class, unload=_unload_classes, is_high=_is_same_class)
class Classes(NamedTuple):
    """`sample.target` is a class. Only the classes present in a node get a plane, so deep nodes are cheap."""

    @inline
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        for label in range(len(value)):
            value[label] = 0.0
        for sample in samples:
            value[sample.target] += sample.weight
        return _gini(node, value)

    @inline
    def start_node(self, node: Record, value: Array, accumulators: Accumulators) -> tuple[int, float]:
        n_present = 0
        for label in range(len(value)):
            accumulators.class_planes[label] = n_present * accumulators.plane_size
            accumulators.sums[TOTAL, TARGETS + n_present] = value[label]
            n_present += value[label] > 0
        return TARGETS + n_present - 1, 0.0

    @inline
    def entry(self, sample: Record, accumulators: Accumulators, centre: float) -> tuple[int, float]:
        return int64(accumulators.class_planes[sample.target]), sample.weight

    @inline
    def first_channel(self, sample: Record, accumulators: Accumulators, centre: float) -> float:
        return float64(sample.weight) * (accumulators.class_planes[sample.target] == 0)


@with_methods(add=_add_to_class, unload=_unload_classes, is_high=_is_same_class)
class TwoClasses(NamedTuple):
    """The weights of two classes. The channel count is a constant, so every loop over channels disappears."""

    @inline
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        first = second = samples[0].weight * 0  # Whole weights are summed as integers.
        for i in range(len(samples)):
            of_second = samples[i].weight * samples[i].target
            first += samples[i].weight - of_second
            second += of_second
        value[0], value[1] = first, second
        return _gini(node, value[:2])

    @inline
    def start_node(self, node: Record, value: Array, accumulators: Accumulators) -> tuple[int, float]:
        accumulators.sums[TOTAL, TARGETS] = value[0]
        accumulators.sums[TOTAL, TARGETS + 1] = value[1]
        return TARGETS + 1, 0.0

    @inline
    def entry(self, sample: Record, accumulators: Accumulators, centre: float) -> tuple[int, float]:
        return int64(sample.target) * accumulators.plane_size, sample.weight

    @inline
    def first_channel(self, sample: Record, accumulators: Accumulators, centre: float) -> float:
        return float64(sample.weight * (1 - int64(sample.target)))


class Values(NamedTuple):
    """`sample.target` is a number. It is centred on the node's mean, so an offset costs no precision."""

    @inline
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        origin = samples[0].target
        weight = total = total_of_squares = 0.0
        for sample in samples:
            offset = sample.target - origin
            weight += sample.weight
            total += sample.weight * offset
            total_of_squares += sample.weight * offset * offset
        node.weight = weight
        value[0] = origin + total / weight
        return _variance(weight, total, total_of_squares)

    @inline
    def start_node(self, node: Record, value: Array, accumulators: Accumulators) -> tuple[int, float]:
        accumulators.sums[TOTAL, TARGETS] = 0.0
        return TARGETS + 1, value[0]

    @inline
    def entry(self, sample: Record, accumulators: Accumulators, centre: float) -> tuple[float, float]:
        weight = float64(sample.weight)
        return weight + accumulators.row_unit, weight * (sample.target - centre)

    @inline
    def first_channel(self, sample: Record, accumulators: Accumulators, centre: float) -> float:
        return float64(sample.weight) * (sample.target - centre)

    @inline
    def add(self, histogram: Array, position: int, entry: tuple[float, float]) -> None:
        weight, weighted_target = entry
        add_pair(histogram, 2 * position, weight, weighted_target)

    @inline
    def unload(self, accumulators: Accumulators, position: int, left: Array, j: int, n_channels: int) -> None:
        weights, targets = load_pairs(accumulators.histogram, 2 * position)
        store(accumulators.histogram, 2 * position, 0.0)
        store(accumulators.histogram, 2 * position + LANES, 0.0)
        if accumulators.row_unit:
            store(left, (ROWS, j), (weights - rounded(weights)) * (1 / ROW_UNIT))
            weights = rounded(weights)
        store(left, (WEIGHT, j), weights)
        store(left, (TARGETS, j), targets)

    @inline
    def is_high(self, sample: Record, pivot: Record, centre: float) -> bool:
        return sample.target > centre


class Outputs(NamedTuple):
    """Several targets, looked up by row. The first plane holds the weights, and each output has one more."""

    matrix: Array  # (rows, outputs); classes are one-hot columns
    centres: Array  # (outputs,): taken off each column before it is summed
    plane_size: int

    @inline
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        weight = 0.0
        for sample in samples:
            weight += sample.weight
        node.weight = weight
        variance = 0.0
        for k in range(len(value)):
            origin = self.matrix[samples[0].row, k]
            total = total_of_squares = 0.0
            for sample in samples:
                offset = self.matrix[sample.row, k] - origin
                total += sample.weight * offset
                total_of_squares += sample.weight * offset * offset
            value[k] = origin + total / weight
            variance += _variance(weight, total, total_of_squares)
        return variance

    @inline
    def start_node(self, node: Record, value: Array, accumulators: Accumulators) -> tuple[int, float]:
        for k in range(len(value)):
            accumulators.sums[TOTAL, TARGETS + k] = (value[k] - self.centres[k]) * node.weight
        return TARGETS + len(value), 0.0

    @inline
    def entry(self, sample: Record, accumulators: Accumulators, centre: float) -> tuple[int, float]:
        return int64(sample.row), float64(sample.weight)

    @inline
    def first_channel(self, sample: Record, accumulators: Accumulators, centre: float) -> float:
        return float64(sample.weight) * (self.matrix[sample.row, 0] - self.centres[0])

    @inline
    def add(self, histogram: Array, position: int, entry: tuple[int, float]) -> None:
        row, weight = entry
        histogram[position] += weight
        for k in range(len(self.centres)):
            histogram[position + (k + 1) * self.plane_size] += weight * (self.matrix[row, k] - self.centres[k])

    @inline
    def unload(self, accumulators: Accumulators, position: int, left: Array, j: int, n_channels: int) -> None:
        for plane in range(n_channels + 1 - TARGETS):
            channel = TARGETS + plane - 1 if plane else WEIGHT
            store(left, (channel, j), load(accumulators.histogram, position))
            store(accumulators.histogram, position, 0.0)
            position += self.plane_size

    @inline
    def is_high(self, sample: Record, pivot: Record, centre: float) -> bool:
        k = int64(pivot.row) % len(self.centres)
        return self.matrix[sample.row, k] > self.matrix[pivot.row, k]


@with_methods(**{name: getattr(Values, name) for name in ("entry", "first_channel", "add", "unload", "is_high")})
class LogRank(NamedTuple):
    """Censored times. In each node `sample.target` becomes the row's log-rank score: its event less its hazard so far.

    The scores on one side of a cut add up to the log-rank test's numerator, so their squared error gives that test
    with the permutation variance. Rows are numbered by time, and a partition keeps or reverses their order.
    """

    times: Array
    is_event: Array
    n_later: Array  # the distinct times of events from the row's time on

    @inline
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        """The value is the Nelson–Aalen estimate, summed over the times of all events."""
        n = len(samples)
        origin, way = (0, 1) if samples[0].row <= samples[n - 1].row else (n - 1, -1)
        at_risk = 0.0
        for i in range(n - 1, -1, -1):
            at_risk += samples[origin + way * i].weight
            samples[origin + way * i].target = at_risk
        hazard = risk = total_of_squares = 0.0
        first = stop = 0
        while first < n:
            row, failing = samples[origin + way * first].row, 0.0
            while stop < n and self.times[samples[origin + way * stop].row] == self.times[row]:
                failing += samples[origin + way * stop].weight * self.is_event[samples[origin + way * stop].row]
                stop += 1
            jump = failing / samples[origin + way * first].target
            hazard += jump
            risk += jump * self.n_later[row]
            for i in range(first, stop):
                sample = samples[origin + way * i]
                sample.target = self.is_event[sample.row] - hazard
                total_of_squares += sample.weight * sample.target * sample.target
            first = stop
        node.weight, value[0] = at_risk, risk
        return total_of_squares / at_risk if total_of_squares > 1e-24 * at_risk else 0.0

    @inline
    def start_node(self, node: Record, value: Array, accumulators: Accumulators) -> tuple[int, float]:
        accumulators.sums[TOTAL, TARGETS] = 0.0
        return TARGETS + 1, 0.0
