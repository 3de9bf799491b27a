"""Predicting one row with nothing but arrays: for compiled callers, and for `predict` on a single row."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, allocating_kernel, choose, float64, inline, int64, kernel, stack_array
from ..jit.pointers import as_array, make_pinning
from ..nodes import FIRST_NODE, LeafValues, Shares
from ..rows import (
    CODE,
    DIVISOR,
    EXP_LINK,
    LINK,
    LOGISTIC_LINK,
    N_OUTPUTS,
    NUMBER,
    SOFTMAX_LINK,
    SORTED_LINK,
    VOTES,
    Arrays,
)
from .traversal import NO_CHILD, add_blend, branch_of_row, first_largest

INTERLEAVED = 10  # trees that are walked together, so that their loads overlap

# Each member's dtype and number of axes.
_MEMBERS = {
    "feature": ("int32", 1),
    "threshold": ("float64", 1),
    "left": ("int32", 1),
    "right": ("int32", 1),
    "weight": ("float64", 1),
    "kind": ("uint8", 1),
    "gap": ("uint8", 1),
    "terms": ("int32", 2),
    "coefficients": ("float64", 2),
    "categories": ("uint32", 1),
    "starts": ("int64", 2),
    "value": ("float64", 2),
    "base": ("float64", 1),
    "labels": ("float64", 2),
    "label_starts": ("int64", 1),
    "settings": ("int64", 1),
    "value_lines": ("float64", 1),
    "share_starts": ("uint32", 1),
    "classes": ("uint16", 1),
    "shares": ("float64", 1),
}
# Passing the address of the pinned descriptors costs a call far less than passing twenty arrays.
pin, _read_pinned = make_pinning(Arrays, _MEMBERS)


class Row(NamedTuple):
    """Stands in for a `Matrix`. A number that is no known category reads as missing."""

    cells: Array
    labels: Array
    label_starts: Array

    @inline
    def at(self, row: int, feature: int) -> float:
        x = float64(self.cells[feature])
        if len(self.labels) == 0 or self.label_starts[feature] == self.label_starts[feature + 1]:
            return x
        low = self.label_starts[feature]
        high = self.label_starts[feature + 1]
        while high - low > 1:
            middle = (low + high) >> 1
            is_within = self.labels[middle, NUMBER] <= x
            low = choose(is_within, middle, low)
            high = choose(is_within, high, middle)
        return self.labels[low, CODE] if self.labels[low, NUMBER] == x else np.nan


@inline
def _descend_together(model: Arrays, first: int, X: Row, ends: Array) -> None:
    """Write the node where the row stops in each of the trees from `first` on."""
    for lane in range(len(ends)):
        ends[lane] = model.starts[first + lane, FIRST_NODE]
    is_moving = True
    while is_moving:
        is_moving = False
        for lane in range(len(ends)):
            node = ends[lane]
            if model.feature[node] >= 0:
                taken = branch_of_row(model, first + lane, node, X, 0)
                if taken != NO_CHILD:
                    ends[lane] = model.starts[first + lane, FIRST_NODE] + model.left[node] + taken
                    is_moving = True


@inline
def _apply_link(link: int, n_scores: int, out: Array) -> None:
    if link == EXP_LINK:
        for k in range(len(out)):
            out[k] = math.exp(min(out[k], 700.0))
    elif link == LOGISTIC_LINK and len(out) == n_scores:
        for k in range(len(out)):
            odds = math.exp(min(out[k], 700.0))
            out[k] = odds * (1.0 / (1.0 + odds))
    elif link == LOGISTIC_LINK:
        for k in range(len(out) // 2 - 1, -1, -1):
            odds = math.exp(min(out[k], 700.0))
            out[2 * k] = 1.0 / (1.0 + odds)
            out[2 * k + 1] = odds * (1.0 / (1.0 + odds))
    elif link == SORTED_LINK:
        for k in range(1, len(out)):
            while k and out[k - 1] > out[k]:
                out[k - 1], out[k] = out[k], out[k - 1]
                k -= 1
    elif link == SOFTMAX_LINK:
        top = out[first_largest(out)]
        total = 0.0
        for k in range(len(out)):
            out[k] = math.exp(out[k] - top)
            total += out[k]
        for k in range(len(out)):
            out[k] /= total


@inline
def _sum_trees(model: Arrays, row: Array, out: Array) -> None:
    X = Row(row, model.labels, model.label_starts)
    ends = stack_array(INTERLEAVED, np.int64)
    n_trees = len(model.starts) - 1
    for k in range(len(model.base)):
        out[k] = model.base[k]
    values = LeafValues(model.value, model.value_lines, Shares(model.share_starts, model.classes, model.shares))
    width = values.width()
    column = 0
    for first in range(0, n_trees, INTERLEAVED):
        n = min(INTERLEAVED, n_trees - first)
        _descend_together(model, first, X, ends[:n])
        for lane in range(n):
            node = ends[lane]
            if model.feature[node] >= 0:
                add_blend(model, values, first + lane, int64(node), X, 0, out)
            elif model.settings[VOTES]:
                out[values.largest(node)[0]] += 1.0
            else:
                values.add(node, 1.0, out, column)
            column = column + width if column + width < len(model.base) else 0


@inline
def _finish(model: Arrays, out: Array) -> None:
    for k in range(len(model.base)):
        out[k] /= model.settings[DIVISOR]
    _apply_link(model.settings[LINK], len(model.base), out)


@kernel
def predict_row(arrays: Arrays, row: Array, out: Array) -> None:
    """Write one row's class probabilities or values into `out`. It allocates nothing, and is thread-safe."""
    if len(row) != len(arrays.label_starts) - 1:
        raise ValueError("row must have one number for each of the model's columns")
    if len(out) != arrays.settings[N_OUTPUTS]:
        raise ValueError("out must have one cell for each of the model's classes or outputs")
    _sum_trees(arrays, row, out)
    _finish(arrays, out)


@kernel
def predict_pinned(address: int, X: Array, is_summed: bool, out: Array) -> int:
    """Predict the first row of X into that of `out`, unchecked, and return the place of the largest output.

    With `is_summed`, X holds the sums of the trees already.
    """
    model = _read_pinned(address)
    if is_summed:
        for k in range(X.shape[1]):
            out[0, k] = X[0, k]
    else:
        _sum_trees(model, X[0], out[0])
    _finish(model, out[0])
    return first_largest(out[0])


@allocating_kernel
def predict_pointed(address: int, row: Any, out: Any) -> None:
    """Predict one row for a caller in C. `row` and `out` are pointers to float64."""
    model = _read_pinned(address)
    outputs = as_array(out, model.settings[N_OUTPUTS])
    _sum_trees(model, as_array(row, len(model.label_starts) - 1), outputs)
    _finish(model, outputs)
