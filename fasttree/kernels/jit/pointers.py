"""Keeping a struct at an address, and exposing a kernel to C."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types

from .cache import log_compiling
from .decorators import Array
from .hooks import IS_INTERPRETED
from .llvm import compiled_as, load_as, pointer_from
from .steps import lay_out

as_array = numba.carray  # (pointer, length) in a kernel


def make_pinning(
    struct_class: type, members: dict[str, tuple[str, int]]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`pin(struct)`, which gives words, and the intrinsic `read(their address)`, for read-only C-ordered arrays.

    `members` gives each array's dtype and number of axes. The caller keeps the arrays alive.
    """
    arrays = [types.Array(getattr(types, dtype), n_axes, "C", readonly=True) for dtype, n_axes in members.values()]
    struct_type = types.NamedTuple(arrays, struct_class)
    pinned: dict[int, Any] = {}

    def define_read(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return load_as(builder, pointer_from(builder, arguments[0]), context.get_value_type(struct_type))

        return struct_type(types.int64), generate

    def pin(struct: Any) -> Array:
        assert [*map(numba.typeof, struct)] == arrays
        words = np.frombuffer(lay_out(struct)[0], np.int64).copy()
        if IS_INTERPRETED:
            pinned[words.ctypes.data] = struct
        return words

    @compiled_as(define_read)
    def read(address: int) -> Any:
        return pinned[address]

    return pin, read


def as_c_function(function: Callable[..., None], address: int) -> Any:
    """A ctypes pointer to `void f(double *a, double *b)`, which calls the kernel `function(address, a, b)`."""
    if IS_INTERPRETED:
        raise RuntimeError("a C function needs compiled kernels, but NUMBA_DISABLE_JIT is set")
    doubles = types.CPointer(types.float64)
    log_compiling(f"{function.__name__} as a C function")
    compiled = numba.cfunc(types.void(doubles, doubles))(lambda a, b: function(address, a, b))
    pointer: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(compiled.address)
    pointer.address, pointer.owners = compiled.address, [compiled]
    return pointer
