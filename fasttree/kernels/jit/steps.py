"""Kernels that are bound to their arguments once, so that other kernels can call them at an address.

Each step is compiled and cached by itself, so a new loss does not compile the grower again. A call of a bound step
costs no dispatch on the arguments' types, which for large structs takes longer than growing a small tree.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from . import interpreted
from .calls import compile_inline
from .decorators import inline, kernel
from .hooks import MODE
from .llvm import I32, I64, call_address, load_as, pointer_from, store_at

FRAME_WORDS = 1024  # the room for a step's arguments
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


@intrinsic
def _write_frame(typing_context: Any, function: Any, frame: Any, arguments: Any) -> Any:
    """Store a step's arguments at an address, and return the address of its entry."""
    compiled = compile_inline(function.typing_key, (types.int64, *arguments))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.add_linking_libs([compiled.library])
        assert context.get_abi_sizeof(values[2].type) <= 8 * FRAME_WORDS
        store_at(builder, pointer_from(builder, values[1]), values[2])
        return builder.ptrtoint(_define_entry(context, builder.module, compiled, [*arguments], values[2].type), I64)

    return types.int64(function, types.int64, arguments), generate


@intrinsic
def call_entry(typing_context: Any, entry: Any, frame: Any, index: Any) -> Any:
    """Run a bound step from compiled code."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call_address(builder, arguments[0], I64, *arguments[1:])

    return types.int64(types.int64, types.int64, types.int64), generate


@kernel
def _call(entry: int, frame: int, index: int) -> int:
    return call_entry(entry, frame, index)


def check_bounds(ending: int) -> None:
    if ending == OUT_OF_BOUNDS:
        raise IndexError("a step left its arrays' bounds")


class Step:
    """The decorator of a function `(index, *arguments)`. It may return True to pause, and is then called again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = inline(function)

        def write_frame(frame: int, arguments: tuple[Any, ...]) -> int:
            return _write_frame(function, frame, arguments)

        for name in "__module__", "__name__", "__qualname__":  # The cache names its files by these.
            setattr(write_frame, name, getattr(function, name))
        self.write_frame = kernel(write_frame)

    def bind(self, *arguments: Any) -> BoundStep:
        return BoundStep(self, arguments)


class BoundStep:
    """It keeps its arguments alive. `entry` is 0 where kernels run as plain Python."""

    def __init__(self, step: Step, arguments: tuple[Any, ...]) -> None:
        self.step = step
        self.words = np.empty(FRAME_WORDS, np.int64)
        self.frame = self.words.__array_interface__["data"][0]
        self.rebind(*arguments)

    def rebind(self, *arguments: Any) -> None:
        """Take other arguments of the same types."""
        self.arguments = arguments
        self.entry = 0 if MODE == "python" else self.step.write_frame(self.frame, arguments)

    def __call__(self, index: int = 0) -> bool:
        """Whether the step paused."""
        if not self.entry:
            return bool(interpreted.kernel(self.step.function)(index, *self.arguments))
        ending = _call(self.entry, self.frame, index)
        check_bounds(ending)
        return ending == PAUSED


step = Step
