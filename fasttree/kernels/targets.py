"""What is summed per bin: class weights, or a weight and a weighted target.

Each kind of target is a bundle with five steps:

- `summarize(samples, node, value)` sets the node's weight and value, and returns its targets' variance.
- `focus(node, value, tally)` sets the node's totals, and returns its channel count and centre.
- `entry(sample, tally, centre)` is what one row adds to a bin, worked out once for all features.
- `deposit(histogram, cell, entry)` adds it.
- `unload(tally, base, n, n_channels)` moves `n` bins to `tally.left`, and leaves them zero.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import float64, int64, uint64

from .compiler import Array, Record, step
from .criteria import TARGETS, WEIGHT
from .lanes import LANES, load, load_pairs, splat, store
from .machine import add_pair

# Rows of `Tally.sums`.
TOTAL, GAPS, KNOWN, CARRIED, NOTHING = range(5)
N_SUMS = 5


class Tally(NamedTuple):
    """One thread's sums. Histograms are all zero between uses."""

    histogram: Array  # flat; per slot, `plane_size` cells for each class, or for weight and target
    counts: Array  # flat; per slot, `plane_size` row counts
    planes: Array  # per class, where its plane starts in the present node
    left: Array  # (channels, cuts)
    sums: Array  # (N_SUMS, channels)
    gains: Array  # per cut
    plane_size: int
    slot_size: int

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
            self.slot_size,
        )


class Classes(NamedTuple):
    """`sample.target` is a class. Only the classes present in a node get a plane, so deep nodes are cheap."""

    @step
    def summarize(self, samples: Array, node: Record, value: Array) -> float:
        if len(value) == 2:  # summing in registers spares a store and a load per row
            first = second = samples[0].weight * 0
            for sample in samples:
                part = sample.weight * sample.target
                first, second = first + (sample.weight - part), second + part
            value[0], value[1] = first, second
        else:
            for label in range(len(value)):
                value[label] = 0.0
            for sample in samples:
                value[sample.target] += sample.weight
        weight, mixed = 0.0, 0.0
        for class_weight in value:
            mixed += weight * class_weight
            weight += class_weight
        node.weight = weight
        return 2.0 * mixed / (weight * weight)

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

    @step
    def deposit(self, histogram: Array, base: int, position: int, entry: Any) -> None:
        histogram[uint64(base + position + entry[0])] += entry[1]

    @step
    def unload(self, tally: Tally, base: int, n: int, n_channels: int) -> None:
        histogram, left = tally.histogram, tally.left
        for j in range(0, n, LANES):
            cell, weight = base + j, splat(0.0)
            for channel in range(TARGETS, n_channels + 1):
                sums = load(histogram, cell)
                store(histogram, cell, 0.0)
                store(left, (channel, j), sums)
                cell, weight = cell + tally.plane_size, weight + sums
            store(left, (WEIGHT, j), weight)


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
        return weight, weight * (sample.target - centre)

    @step
    def deposit(self, histogram: Array, base: int, position: int, entry: Any) -> None:
        add_pair(histogram, base + 2 * position, entry[0], entry[1])

    @step
    def unload(self, tally: Tally, base: int, n: int, n_channels: int) -> None:
        histogram, left = tally.histogram, tally.left
        for j in range(0, n, LANES):
            weights, targets = load_pairs(histogram, base + 2 * j)
            store(histogram, base + 2 * j, 0.0)
            store(histogram, base + 2 * j + LANES, 0.0)
            store(left, (WEIGHT, j), weights)
            store(left, (TARGETS, j), targets)
