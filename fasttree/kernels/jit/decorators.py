"""`kernel` and `inline`, compiled or interpreted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numba
import numpy as np
from numba.extending import register_jitable

from ...lazy import without_garbage_collection
from . import calls, interpreted
from .hooks import IS_INTERPRETED

Array: TypeAlias = np.ndarray[Any, Any]
Record: TypeAlias = Any  # one item of a structured array: its fields read and write the array
Function = TypeVar("Function", bound=Callable[..., Any])

# Conversions that wrap around, as the machine's do.
int64: Any = interpreted.int64 if IS_INTERPRETED else numba.int64
uint64: Any = interpreted.uint64 if IS_INTERPRETED else numba.uint64
float64: Any = np.float64 if IS_INTERPRETED else numba.float64


def kernel(function: Function, **options: Any) -> Function:
    """Compile `function` on its first call from Python, cache it, and release the GIL while it runs."""
    if IS_INTERPRETED:
        return interpreted.kernel(function)
    settings: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    from .cache import KernelCache
    from .translation import KernelCompiler

    if not options.get("_nrt"):
        settings |= {"_nrt": False, "pipeline_class": KernelCompiler}
    dispatcher = numba.njit(**settings | options)(function)
    dispatcher._cache = KernelCache(function, allocates=bool(options.get("_nrt")))
    dispatcher.compile = without_garbage_collection(dispatcher.compile)
    return dispatcher


def allocating_kernel(function: Function) -> Function:
    """A kernel that may create arrays."""
    return kernel(function, _nrt=True)


def allocating(function: Function) -> Function:
    """A plain NumPy function that allocating kernels may call too."""
    return function if IS_INTERPRETED else register_jitable(function)


def inline(function: Function) -> Function:
    """Let compiled code call `function`. Python still sees the plain function."""
    if not IS_INTERPRETED:
        calls.register(function)
    return function


def unvectorised(function: Function) -> Function:
    """Mark an `inline` function whose loops are too short to repay LLVM's vectorising them."""
    function.is_unvectorised = True  # type: ignore[attr-defined]
    return inline(function)


def with_methods(**methods: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a struct `inline` methods that other structs have too, since named tuples cannot inherit."""

    def attach(struct: Function) -> Function:
        for name, function in methods.items():
            setattr(struct, name, function)
        return struct

    return attach


def frozen(array: Array) -> Array:
    """A read-only view. Inputs reach kernels this way, so that writability causes no second compilation."""
    view = array.view(np.ndarray)
    view.flags.writeable = False
    return view
