"""All that the kernels know of Numba. No other package imports its internals, or llvmlite.

- A `kernel` is called from Python. It releases the GIL, is cached on disk, and cannot allocate.
- An `inline` function is called from kernels, with positional arguments. It cannot allocate, raise, or return an
  array. In both, an index must not be negative.
- A `step` is a kernel that is bound to its arguments once, and can then be called at an address.
- A struct is a `NamedTuple` of arrays, numbers and other structs. Its `inline` methods are chosen by its class at
  compile time, which is how one grower serves every criterion.

With `NUMBA_DISABLE_JIT=1` all of it runs as plain Python, with every index checked.
"""

from .decorators import (
    Array,
    Record,
    allocating,
    allocating_kernel,
    float64,
    frozen,
    inline,
    int64,
    kernel,
    uint64,
    unvectorised,
    with_methods,
)
from .hooks import IS_INTERPRETED
from .intrinsics import (
    add_pair,
    choose,
    copy_items,
    count_below,
    fetch_add,
    lowest_bit,
    prefetch,
    put,
    read_shared,
    stack_array,
    swap,
)
from .memory import PADDING, per_thread
from .steps import NO_CALL, BoundStep, Call, call_step, in_order, in_parallel, step
from .threads import SERIAL, Threads, count_threads, parallel_for, use_threads

if not IS_INTERPRETED:
    from .cache import checks
    from .self_test import check_numba

    checks.append(check_numba)

__all__ = [
    "NO_CALL",
    "PADDING",
    "SERIAL",
    "Array",
    "BoundStep",
    "Call",
    "Record",
    "Threads",
    "add_pair",
    "allocating",
    "allocating_kernel",
    "call_step",
    "choose",
    "copy_items",
    "count_below",
    "count_threads",
    "fetch_add",
    "float64",
    "frozen",
    "in_order",
    "in_parallel",
    "inline",
    "int64",
    "kernel",
    "lowest_bit",
    "parallel_for",
    "per_thread",
    "prefetch",
    "put",
    "read_shared",
    "stack_array",
    "step",
    "swap",
    "uint64",
    "unvectorised",
    "use_threads",
    "with_methods",
]
