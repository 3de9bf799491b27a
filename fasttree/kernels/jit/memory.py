"""Working arrays that start on cache lines."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.extending import overload

from .decorators import Array, allocating

CACHE_LINE = 64
PADDING = 16  # spare cells after a run of bins, since kernels read and clear whole vectors


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0]


@overload(_address)
def _compiled_address(array):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's.
    return lambda array: np.int64(array.ctypes.data)


@allocating
def per_thread(n_threads: int, shape: tuple[int, ...], dtype: Any) -> Array:
    """Zeros of the shape (n_threads, *shape), except that the last axis has at least `PADDING` more cells.

    Each line starts on a cache line, so vectors do not straddle two, and no two threads write to one.
    """
    item_size = np.empty(0, dtype).itemsize
    per_line = CACHE_LINE // item_size
    width = -(-(shape[-1] + PADDING) // per_line) * per_line
    whole_shape = (n_threads,) + shape[:-1] + (width,)  # noqa: RUF005  # Numba cannot unpack inside a tuple.
    size = 1
    for side in whole_shape:
        size *= side
    cells = np.zeros(size + per_line, dtype)
    start = -_address(cells) % CACHE_LINE // item_size
    return cells[start : start + size].reshape(whole_shape)
