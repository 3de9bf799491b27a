"""Predicting one row with nothing but arrays: for compiled callers, and for `predict` on a single row."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numba import carray, float64, int64, types
from numba.extending import intrinsic

from .compiler import Array, allocating_kernel, kernel, step
from .machine import choose, stack_array
from .nodes import NO_CHILD, branch_of_row
from .traversal import add_blend, first_largest

ABREAST = 10  # trees that are walked together, so that their loads overlap
IDENTITY, EXP, LOGISTIC, SOFTMAX = range(4)
LINK, DIVISOR, VOTES, N_OUTPUTS = range(4)  # entries of `Arrays.settings`
PINNED_WORDS = 256  # room for the descriptors of `Arrays`


class Arrays(NamedTuple):
    """A whole model. The fields up to `starts` are those of `Routes`."""

    feature: Array
    threshold: Array
    left: Array
    right: Array
    weight: Array
    kind: Array
    gap: Array
    terms: Array
    coefficients: Array
    categories: Array
    starts: Array
    value: Array
    base: Array  # what the trees' values are added to
    labels: Array  # (categories, 2): the number that stands for each, ascending within a feature, and its code
    label_starts: Array  # per feature and then the end
    settings: Array


_LAYOUT = "i4 1, f8 1, i4 1, i4 1, f8 1, u1 1, u1 1, i4 2, f8 2, u4 1, i8 2, f8 2, f8 1, f8 2, i8 1, i8 1"
_ARRAYS = types.NamedTuple(
    [types.Array(getattr(types, item[:2]), int(item[3]), "C", readonly=True) for item in _LAYOUT.split(", ")], Arrays
)


class Row(NamedTuple):
    """Stands in for a `Matrix`. A number that is no known category reads as a gap."""

    cells: Array
    labels: Array
    label_starts: Array

    @step
    def at(self, row: int, feature: int) -> float:
        x = float64(self.cells[feature])
        if len(self.labels) == 0 or self.label_starts[feature] == self.label_starts[feature + 1]:
            return x
        low, high = self.label_starts[feature], self.label_starts[feature + 1]
        while high - low > 1:
            middle = (low + high) >> 1
            is_within = self.labels[middle, 0] <= x
            low, high = choose(is_within, middle, low), choose(is_within, high, middle)
        return self.labels[low, 1] if self.labels[low, 0] == x else np.nan


@step
def _descend_together(model: Arrays, first: int, X: Row, ends: Array) -> None:
    for lane in range(len(ends)):
        ends[lane] = model.starts[first + lane, 0]
    is_moving = True
    while is_moving:
        is_moving = False
        for lane in range(len(ends)):
            node = ends[lane]
            if model.feature[node] >= 0:
                taken = branch_of_row(model, first + lane, node, X, 0)
                if taken != NO_CHILD:
                    ends[lane], is_moving = model.starts[first + lane, 0] + model.left[node] + taken, True


@step
def _apply_link(link: int, out: Array) -> None:
    if link == EXP:
        out[0] = math.exp(min(out[0], 700.0))
    elif link == LOGISTIC:
        odds = math.exp(min(out[0], 700.0))
        out[0], out[1] = 1.0 / (1.0 + odds), odds * (1.0 / (1.0 + odds))
    elif link == SOFTMAX:
        top, total = out[first_largest(out)], 0.0
        for k in range(len(out)):
            out[k] = math.exp(out[k] - top)
            total += out[k]
        for k in range(len(out)):
            out[k] /= total


@step
def _predict(model: Arrays, row: Array, out: Array) -> None:
    X, ends, n_trees = Row(row, model.labels, model.label_starts), stack_array(ABREAST, np.int64), len(model.starts) - 1
    for k in range(len(model.base)):
        out[k] = model.base[k]
    width, column = model.value.shape[1], 0
    for first in range(0, n_trees, ABREAST):
        n = min(ABREAST, n_trees - first)
        _descend_together(model, first, X, ends[:n])
        for lane in range(n):
            node = ends[lane]
            if model.feature[node] >= 0:
                add_blend(model, model.value, first + lane, int64(node), X, 0, out)
            elif model.settings[VOTES]:
                out[first_largest(model.value[node])] += 1.0
            else:
                for k in range(width):
                    out[column + k] += model.value[node, k]
            column = column + width if column + width < len(model.base) else 0
    for k in range(len(model.base)):
        out[k] /= model.settings[DIVISOR]
    _apply_link(model.settings[LINK], out)


@kernel
def predict_row(arrays: Arrays, row: Array, out: Array) -> None:
    """Write one row's class probabilities or values into `out`. It allocates nothing, and is thread-safe."""
    if len(row) != len(arrays.label_starts) - 1:
        raise ValueError("row must have one number for each of the model's columns")
    if len(out) != arrays.settings[N_OUTPUTS]:
        raise ValueError("out must have one cell for each of the model's classes or outputs")
    _predict(arrays, row, out)


@intrinsic
def _store(typing_context: Any, address: Any, model: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        assert context.get_abi_sizeof(arguments[1].type) <= 8 * PINNED_WORDS
        builder.store(arguments[1], builder.inttoptr(arguments[0], arguments[1].type.as_pointer()))

    return types.void(types.int64, _ARRAYS), generate


@intrinsic
def _fetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], context.get_value_type(_ARRAYS).as_pointer()))

    return _ARRAYS(types.int64), generate


@kernel
def pin(address: int, model: Arrays) -> None:
    """Keep the arrays' descriptors at an address. Passing that costs a call far less than passing sixteen arrays."""
    _store(address, model)


@kernel
def predict_pinned(address: int, X: Array, out: Array) -> int:
    """For a first line of each, unchecked. Returns the place of the largest output."""
    _predict(_fetch(address), X[0], out[0])
    return first_largest(out[0])


@allocating_kernel
def predict_pointed(address: int, row: Any, out: Any) -> None:
    model = _fetch(address)
    _predict(model, carray(row, len(model.label_starts) - 1), carray(out, model.settings[N_OUTPUTS]))
