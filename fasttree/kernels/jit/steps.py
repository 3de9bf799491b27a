"""Kernels that are bound to their arguments once, so that other kernels can call them at an address.

Each step is compiled and cached by itself, so a new loss does not compile the grower again. A call of a bound step
costs no dispatch on the arguments' types, which for large structs takes longer than growing a small tree.
"""

from __future__ import annotations

import hashlib
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import interpreted
from .calls import compile_inline
from .decorators import Array, inline, kernel
from .hooks import IS_INTERPRETED
from .llvm import I32, I64, call_address, check_below, compiled_as, load_as, pointer_from
from .threads import Threads, parallel_for

DONE, PAUSED, OUT_OF_BOUNDS = range(3)  # how a call ends


def _define_entry(context: Any, module: Any, compiled: Any, kinds: list[Any], frame_type: Any) -> Any:
    """A C function `(frame, index)` that runs the step on the arguments in the frame."""
    entry = ir.Function(module, ir.FunctionType(I64, [I64, I64]), module.get_unique_name("step"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    frame = pointer_from(builder, entry.args[0])
    arguments = [entry.args[1]]
    for place, (kind, wanted) in enumerate(zip(kinds, compiled.signature.args[1:], strict=True)):
        member = builder.gep(frame, [I32(0), I32(place)], source_etype=frame_type)
        if hasattr(wanted, "copy_struct"):
            arguments.append(wanted.copy_struct(context, builder, member))
        else:
            arguments.append(load_as(builder, member, context.get_value_type(kind)))
    status, result = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, arguments)
    ending = I64(DONE) if compiled.signature.return_type == types.none else builder.zext(result, I64)
    builder.ret(builder.select(status.is_error, I64(OUT_OF_BOUNDS), ending))
    return entry


def _compile_entry(function: Callable[..., Any], kinds: Any) -> Callable[[], int]:
    """A kernel that gives the address of a step's entry, for a tuple of types."""

    @intrinsic
    def entry_address(typing_context: Any) -> Any:
        compiled = compile_inline(function, (types.int64, *kinds))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([compiled.library])
            entry = _define_entry(context, builder.module, compiled, [*kinds], context.get_value_type(kinds))
            return builder.ptrtoint(entry, I64)

        return types.int64(), generate

    def find() -> int:
        return entry_address()

    find.__module__ = function.__module__  # The cache names its files by these.
    find.__name__ = find.__qualname__ = f"{function.__name__}_{hashlib.sha256(str(kinds).encode()).hexdigest()[:16]}"
    return kernel(find)


def lay_out(value: Any) -> tuple[bytes, int]:
    """A value as compiled code holds it, and its alignment. Numba's own conversion would have to be compiled."""
    if isinstance(value, np.ndarray):
        fields = 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
        return struct.pack(f"{len(fields)}q", *fields), 8
    if type(value) is int:
        return struct.pack("q", value), 8
    if not isinstance(value, tuple):
        number = np.array(value)
        return number.tobytes(), number.itemsize
    whole, widest = b"", 1
    for member, alignment in map(lay_out, value):
        whole += bytes(-len(whole) % alignment) + member
        widest = max(widest, alignment)
    return whole + bytes(-len(whole) % widest), widest


def _type_key(value: Any) -> Any:
    """Equal for values of one Numba type, and far quicker to find than that."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous or 2 * flags.f_contiguous, flags.writeable
    return (type(value), *map(_type_key, value)) if isinstance(value, tuple) else type(value)


@intrinsic
def call_entry(typing_context: Any, entry: Any, frame: Any, index: Any) -> Any:
    """Run a bound step from compiled code."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_address(builder, arguments[0], I64, *arguments[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


class Call(NamedTuple):
    """A bound step as other kernels hold it. Its type says nothing of the step, so no caller compiles again for it."""

    entry: int
    frame: int


NO_CALL = Call(0, 0)  # for a step that a fit never calls, and so does not compile
_INTERPRETED: weakref.WeakValueDictionary[int, BoundStep] = weakref.WeakValueDictionary()  # by their frames


def _call_step(typing_context: Any, call: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        entry, frame = (builder.extract_value(arguments[0], k) for k in (0, 1))
        ending = call_address(builder, entry, I64, frame, arguments[1])
        check_below(context, builder, ending, I64(OUT_OF_BOUNDS))
        return builder.icmp_signed("==", ending, I64(PAUSED))

    return types.boolean(call, types.int64), generate


@compiled_as(_call_step)
def call_step(call: Call, index: int) -> bool:
    """Run a bound step from compiled code, and return whether it paused."""
    return _INTERPRETED[call.frame](index)


@kernel
def _call(entry: int, frame: int, index: int) -> int:
    return call_entry(entry, frame, index)


class Step:
    """The decorator of a function `(index, *arguments)`. It may return True to pause, and is then called again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = inline(function)
        self.kernels: dict[Any, Callable[[], int]] = {}  # by the arguments' types

    def entry_for(self, arguments: tuple[Any, ...]) -> int:
        key = _type_key(arguments)
        if key not in self.kernels:  # Machine code lives as long as its kernel, so none is ever replaced.
            self.kernels.setdefault(key, _compile_entry(self.function, numba.typeof(arguments)))
        return self.kernels[key]()

    def bind(self, *arguments: Any) -> BoundStep:
        return BoundStep(self, arguments)


class BoundStep:
    """A step with its arguments, which it keeps alive. `entry` is 0 where kernels run as plain Python."""

    parts: Sequence[BoundStep] = ()  # the steps that this one calls

    def __init__(self, step: Step, arguments: tuple[Any, ...]) -> None:
        self.step = step
        self.arguments = arguments
        self.words = np.frombuffer(lay_out(arguments)[0], np.int64).copy()
        self.frame = self.words.__array_interface__["data"][0]
        self.entry = 0 if IS_INTERPRETED else step.entry_for(arguments)
        if IS_INTERPRETED:
            _INTERPRETED[self.frame] = self

    @property
    def call(self) -> Call:
        """The address that `call_step` takes. The caller keeps this object alive."""
        return Call(self.entry, self.frame)

    def rebind(self, *arguments: Any) -> None:
        """Take other arguments of the same types."""
        self.arguments = arguments
        self.words[:] = np.frombuffer(lay_out(arguments)[0], np.int64)

    def __call__(self, index: int = 0) -> bool:
        """Run the step, and return whether it paused."""
        if not self.entry:
            return bool(interpreted.kernel(self.step.function)(index, *self.arguments))
        ending = _call(self.entry, self.frame, index)
        if ending == OUT_OF_BOUNDS:
            raise IndexError("a step left its arrays' bounds")
        return ending == PAUSED


step = Step


def _calls(steps: Sequence[BoundStep]) -> Array:
    """(steps, 2): the fields of each step's `Call`."""
    return np.array([bound.call for bound in steps], np.int64).reshape(-1, 2)


@step
def _run_in_order(index: int, calls: Array) -> bool:
    n_done = 0
    while n_done < len(calls) and not call_step(Call(calls[n_done, 0], calls[n_done, 1]), index):
        n_done += 1
    return n_done < len(calls)


def in_order(steps: Sequence[BoundStep]) -> BoundStep:
    """Join steps into one that passes its index to each. It gives up at the first that pauses, and then pauses too."""
    joined = _run_in_order.bind(_calls(steps))
    joined.parts = steps
    return joined


@inline
def _run_on_worker(index: int, worker: int, calls: Array) -> None:
    call_step(Call(calls[worker, 0], calls[worker, 1]), index)


@step
def _run_in_parallel(n_indices: int, threads: Threads, calls: Array) -> None:
    parallel_for(threads, n_indices, _run_on_worker, (calls,))


def in_parallel(threads: Threads, steps: Sequence[BoundStep]) -> BoundStep:
    """A step that deals all indices below its own to the threads, each of which runs its own one of `steps`."""
    assert len(steps) == threads.n_threads
    joined = _run_in_parallel.bind(threads, _calls(steps))
    joined.parts = steps
    return joined
