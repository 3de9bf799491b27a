"""The textbook measures of a column `x` against classes `y`.

Every value of `x` is a category; None or NaN is missing.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .builders.measures import Contingency, entropy_of, gini_of
from .data.columns import Labels, as_labels
from .data.frames import read_column
from .data.targets import read_weights
from .estimators.parameters import check_parameter, real

__all__ = ["conditional_entropy", "entropy", "gain_ratio", "gini", "gini_index", "information_gain"]


def _read(values: Any, name: str) -> Labels:
    column = as_labels(read_column(values, name), name)
    if not len(column.codes):
        raise ValueError(f"{name} has no rows")
    return column


def _count(x: Any, y: Any, sample_weight: Any) -> Contingency:
    values = _read(x, "x").codes
    classes = _read(y, "y").codes
    if len(values) != len(classes):
        raise ValueError(f"x has {len(values)} rows but y has {len(classes)}")
    if classes.min() < 0:
        raise ValueError(f"y has a missing value in row {classes.argmin()}; every row needs a class")
    return Contingency.of(values, classes, read_weights(sample_weight, len(classes)))


def _shares(y: Any, sample_weight: Any) -> Any:
    codes = _read(y, "y").codes.astype(np.intp)
    totals = np.bincount(codes + 1, read_weights(sample_weight, len(codes)))[1:]
    if not totals.any():
        raise ValueError("y has nothing but missing values")
    return totals / totals.sum()


def _bits_per_unit(base: float) -> float:
    check_parameter("base", base, real("(1, inf)"))
    return math.log2(base)


def entropy(y: Any, base: float = 2, *, sample_weight: Any = None) -> float:
    """−Σ p log p over the known values of y."""
    return float(entropy_of(_shares(y, sample_weight))) / _bits_per_unit(base)


def conditional_entropy(x: Any, y: Any, base: float = 2, *, sample_weight: Any = None) -> float:
    """The mean entropy of y within each value of x, on the rows where x is known."""
    return _count(x, y, sample_weight).mean_within(entropy_of) / _bits_per_unit(base)


def information_gain(x: Any, y: Any, base: float = 2, *, sample_weight: Any = None) -> float:
    """The fall in entropy on the rows where x is known, times their share of the weight."""
    return _count(x, y, sample_weight).gain() / _bits_per_unit(base)


def gain_ratio(x: Any, y: Any, *, sample_weight: Any = None) -> float:
    """The gain divided by the entropy of x itself, where the missing values are one more value; 0 for a constant x."""
    return _count(x, y, sample_weight).gain_ratio()


def gini(y: Any, *, sample_weight: Any = None) -> float:
    """1 − Σ p² over the known values of y."""
    return float(gini_of(_shares(y, sample_weight)))


def gini_index(x: Any, y: Any, *, sample_weight: Any = None) -> float:
    """The mean Gini impurity of y within each value of x, on the rows where x is known."""
    return _count(x, y, sample_weight).mean_within(gini_of)
