"""Models for compiled callers: Numba loops and C programs. docs/hpc.md has examples."""

from __future__ import annotations

from typing import Any

import numpy as np

from .data.tables import ALL
from .estimators.base import encode_rows, fitted_model, is_voting
from .kernels.jit import Array
from .kernels.jit.pointers import as_c_function
from .kernels.predict.single_row import predict_pointed, predict_row
from .kernels.rows import Arrays
from .kernels.tree.standalone import grow_tree
from .model.rows import PinnedModel, category_numbers

__all__ = ["arrays", "c_function", "encode", "grow_tree", "predict_row"]


def arrays(model: Any) -> Arrays:
    """The fitted model as a tuple of read-only arrays, for `predict_row`. They share the model's memory."""
    return fitted_model(model).row_arrays(is_voting(model))


def encode(model: Any, X: Any) -> Array:
    """X as the float64 rows that `predict_row`, `c_function` and exported models take.

    A missing value is NaN and a date is its seconds since 1970. Categories that are all numbers stand for themselves,
    and others are given by their position in `categories_`. Derived features follow the columns.
    """
    schema = fitted_model(model).schema
    cells = np.array(encode_rows(model, X).cells(ALL), np.float64, order="C")
    for j in schema.categories:
        numbers = np.append(category_numbers(schema, j)[0], np.nan)
        cells[:, j] = numbers[np.nan_to_num(cells[:, j], nan=-1).astype(np.intp)]
    return cells


def c_function(model: Any) -> Any:
    """`predict_row` as a ctypes pointer to `void predict(const double *row, double *out)`, also in `.address`.

    It needs no GIL, any threads may call it at once, and it is valid for as long as the returned object lives.
    """
    pinned = PinnedModel(fitted_model(model).schema, arrays(model))
    function = as_c_function(predict_pointed, pinned.address)
    function.owners.append(pinned)
    return function
