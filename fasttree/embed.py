"""Models for compiled callers: Numba loops and C programs. docs/hpc.md has examples."""

from __future__ import annotations

import ctypes
from typing import Any

import numba
import numpy as np

from .data.tables import ALL
from .estimators.base import fitted_model
from .kernels.compiler import Array
from .kernels.rows import Arrays, predict_pointed, predict_row
from .kernels.standalone import grow_tree
from .model.rows import PinnedModel, category_numbers, gather_arrays

__all__ = ["arrays", "c_function", "encode", "grow_tree", "predict_row"]


def arrays(model: Any) -> Arrays:
    """The fitted model as a tuple of read-only arrays, for `predict_row`. They share the model's memory."""
    return gather_arrays(fitted_model(model), model._votes())


def encode(model: Any, X: Any) -> Array:
    """X as the float64 rows that `predict_row`, `c_function` and exported models take.

    A gap is NaN and a date is its seconds since 1970. Categories that are all numbers stand for themselves, and
    others are given by their position in `categories_`.
    """
    schema = fitted_model(model).schema
    cells = np.array(model._encode(X).cells(ALL), np.float64, order="C")
    for j in schema.categories:
        numbers = np.append(category_numbers(schema, j)[0], np.nan)
        cells[:, j] = numbers[np.nan_to_num(cells[:, j], nan=-1).astype(np.intp)]
    return cells


def c_function(model: Any) -> Any:
    """`predict_row` as a ctypes pointer to `void predict(const double *row, double *out)`, also in `.address`.

    It needs no GIL, any threads may call it at once, and it is valid for as long as the returned object lives.
    """
    pinned, pointer = PinnedModel(fitted_model(model), model._votes()), numba.types.CPointer(numba.float64)
    address = pinned.address
    compiled = numba.cfunc(numba.void(pointer, pointer))(lambda row, out: predict_pointed(address, row, out))
    function: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(compiled.address)
    function.address, function.owners = compiled.address, (pinned, compiled)
    return function
