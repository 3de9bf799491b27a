"""The threshold that stands for a cut between two bins, and the cut that an extra tree draws."""

from __future__ import annotations

import numpy as np

from ..binning.edges import midpoint
from ..binning.layouts import Bins
from ..jit import choose, inline
from ..random import Seed
from ..tree.random_cuts import drawn_point, threshold_near
from .state import last_byte_within


@inline
def threshold_between(bins: Bins, feature: int, low: int, high: int) -> float:
    """Midway between the values of two bins. If bins hold several values, it is the middle one of the edges between."""
    column = bins.features[feature]
    if high >= column.n_bins:
        return np.inf  # Only missing values go right.
    middle = midpoint(bins.values[column.first + low], bins.values[column.first + high])
    return choose(column.is_lossy, bins.edges[column.first + ((low + high - 1) >> 1)], middle)


@inline
def draw_cut(bins: Bins, seed: Seed, feature: int, low: int, high: int) -> int:
    """The last bin on the left of a point that is uniform between the values of two bins."""
    point = drawn_point(bins, seed, feature, low, high)
    return last_byte_within(bins.values, bins.features[feature].first, low, max(high, low + 1), point)


@inline
def drawn_threshold(bins: Bins, seed: Seed, feature: int, low: int, high: int, cut: int) -> float:
    """The threshold of the cut that `draw_cut` gave. If the bins are one, only missing values go right."""
    if high <= low:
        return np.inf
    return threshold_near(bins, feature, cut, drawn_point(bins, seed, feature, low, high))
