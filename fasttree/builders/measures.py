"""Entropy, Gini, gain, quantiles and typical sizes in plain NumPy, for whatever is not in a hot loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..data.communicator import LOCAL, Communicator
from ..kernels.jit import Array


def entropy_of(shares: Array) -> Array:
    """The entropy in bits, along the last axis."""
    return 0.0 - (shares * np.log2(np.where(shares > 0, shares, 1.0))).sum(axis=-1)


def gini_of(shares: Array) -> Array:
    return (shares * (1 - shares)).sum(axis=-1)


class Contingency(NamedTuple):
    """The weight of each branch and class, and that of the rows in no branch."""

    known: Array
    missing: float

    @classmethod
    def of(cls, branches: Array, classes: Array, weights: Array | None) -> Contingency:
        """A row's branch is -1 if it has a missing value."""
        shape = int(branches.max()) + 2, int(classes.max()) + 1
        cells = np.bincount((branches.astype(np.intp) + 1) * shape[1] + classes, weights, shape[0] * shape[1])
        table = cells.reshape(shape) / cells.sum()
        return cls(table[1:][table[1:].any(axis=1)], float(table[0].sum()))

    def mean_within(self, impurity: Callable[[Array], Array]) -> float:
        sizes = self.known.sum(axis=1)
        return float(sizes @ impurity(self.known / sizes[:, None]) / sizes.sum()) if len(sizes) else np.nan

    def gain(self) -> float:
        if not len(self.known):
            return 0.0
        share = self.known.sum()
        return max(0.0, float(share * (entropy_of(self.known.sum(axis=0) / share) - self.mean_within(entropy_of))))

    def gain_ratio(self, penalty: float = 0.0) -> float:
        own = float(entropy_of(np.append(self.known.sum(axis=1), self.missing)))
        return (self.gain() - penalty) / own if len(self.known) > 1 else 0.0


def weighted_quantiles(values: Array, weights: Array | None, levels: Array) -> Array:
    """`weighted_quantile` of each line of the (levels, rows) values."""
    shares = levels[:, None] * np.array([1 - 1e-12, 1 + 1e-12])
    if weights is None:
        places = (shares * values.shape[1]).astype(np.intp).clip(max=values.shape[1] - 1)
        return np.take_along_axis(np.sort(values, axis=1), places, axis=1).mean(axis=1)
    return np.array([weighted_quantile(line, weights, level) for line, level in zip(values, levels, strict=True)])


def weighted_quantile(values: Array, weights: Array | None, level: float) -> float:
    """The least value with that share of the weight at or below it; midway to the next if the share is exact."""
    if weights is None:
        places = [
            max(0, math.ceil(level * len(values) * (1 - 1e-12)) - 1),
            min(len(values) - 1, int(level * len(values) * (1 + 1e-12))),
        ]
        return float(np.partition(values, places)[places].mean())
    order = np.argsort(values)
    below = weights[order].cumsum()
    return float(
        values[order[np.searchsorted(below[:-1], level * below[-1] * np.array([1 - 1e-12, 1 + 1e-12]))]].mean()
    )


def exact_sum(terms: Array, communicator: Communicator = LOCAL) -> float:
    """Sum all processes' terms, rounded so that their order and their division among processes do not matter."""
    sizes, tops = zip(*communicator.allgather((len(terms), np.abs(terms).max(initial=0))), strict=True)
    exponent = math.frexp(sum(sizes) * max(tops))[1] - 52
    return math.ldexp(communicator.allreduce_sum(np.array([np.rint(np.ldexp(terms, -exponent)).sum()]))[0], exponent)


def small_weight_scale(weights: Array | None, communicator: Communicator = LOCAL) -> float:
    """The mean weight if that is below 1, and else 1. It is what a default that counts rows is multiplied by."""
    if weights is None:
        return 1.0
    return min(1.0, exact_sum(weights, communicator) / sum(communicator.allgather(len(weights))))


def sampling_weight_scale(weights: Array | None, communicator: Communicator = LOCAL) -> float:
    """The mean weight, or 1 for whole weights, which count rows."""
    if weights is None or all(communicator.allgather(not (weights % 1).any())):
        return 1.0
    return exact_sum(weights, communicator) / sum(communicator.allgather(len(weights)))


def typical_size(values: Array, weights: Array | None, communicator: Communicator = LOCAL) -> float:
    """The geometric mean of the positive values, or 1 if there are none. Of several columns it is the least."""
    sizes = []
    for column in np.atleast_2d(values.T):
        is_positive = column > 0
        own = np.ones(np.count_nonzero(is_positive)) if weights is None else weights[is_positive]
        total = exact_sum(own, communicator)
        sizes.append(math.exp(exact_sum(own * np.log(column[is_positive]), communicator) / total) if total else 1.0)
    return min(sizes)


def least_by_golden_section(function: Callable[[float], float], low: float, high: float, n_steps: int) -> float:
    """Where a function with one minimum between two bounds has it."""
    for _ in range(n_steps):
        width = (high - low) * (math.sqrt(5) - 1) / 2
        low, high = (low, low + width) if function(high - width) < function(low + width) else (high - width, high)
    return (low + high) / 2
