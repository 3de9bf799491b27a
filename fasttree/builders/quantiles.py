"""Quantiles of weighted values."""

from __future__ import annotations

import math

import numpy as np

from ..kernels.jit import Array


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
