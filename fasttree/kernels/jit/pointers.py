"""Keeping a struct at an address, and exposing a kernel to C."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

import numba
from numba import types

from .hooks import MODE
from .llvm import compiled_as, load_as, pointer_from, store_at

PINNED_WORDS = 256  # the room that a pinned struct may take

as_array = numba.carray  # (pointer, length) in a kernel


def make_pinning(
    struct_class: type, members: dict[str, tuple[str, int]]
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The intrinsics `write(address, struct)` and `read(address)`, for a struct of read-only C-ordered arrays.

    `members` gives each array's dtype and number of axes. The caller keeps the arrays alive.
    """
    arrays = [types.Array(getattr(types, dtype), n_axes, "C", readonly=True) for dtype, n_axes in members.values()]
    struct_type = types.NamedTuple(arrays, struct_class)
    pinned: dict[int, Any] = {}

    def define_write(typing_context: Any, address: Any, struct: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            assert context.get_abi_sizeof(arguments[1].type) <= 8 * PINNED_WORDS
            store_at(builder, pointer_from(builder, arguments[0]), arguments[1])

        return types.void(types.int64, struct_type), generate

    def define_read(typing_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return load_as(builder, pointer_from(builder, arguments[0]), context.get_value_type(struct_type))

        return struct_type(types.int64), generate

    @compiled_as(define_write)
    def write(address: int, struct: Any) -> None:
        pinned[address] = struct

    @compiled_as(define_read)
    def read(address: int) -> Any:
        return pinned[address]

    return write, read


def as_c_function(function: Callable[..., None], address: int) -> Any:
    """A ctypes pointer to `void f(double *a, double *b)`, which calls the kernel `function(address, a, b)`."""
    if MODE == "python":
        raise RuntimeError("a C function needs compiled kernels, but NUMBA_DISABLE_JIT is set")
    doubles = types.CPointer(types.float64)
    compiled = numba.cfunc(types.void(doubles, doubles))(lambda a, b: function(address, a, b))
    pointer: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(compiled.address)
    pointer.address, pointer.owners = compiled.address, [compiled]
    return pointer
