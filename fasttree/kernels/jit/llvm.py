"""What the intrinsics share: their decorator, and LLVM's building blocks. No pointer's own type is relied on."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .hooks import IS_INTERPRETED

Function = TypeVar("Function", bound=Callable[..., Any])

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def compiled_as(definition: Callable[..., Any], prefer_literal: bool = False) -> Callable[[Function], Function]:
    """Make an intrinsic. The decorated function says in Python what it does, and runs if Numba is switched off.

    `definition(typing_context, *types)` returns the signature and the generator of its LLVM code.
    """

    def decorate(meaning: Function) -> Function:
        if IS_INTERPRETED:
            return meaning
        compiled = intrinsic(prefer_literal=prefer_literal)(definition)
        compiled.py_func, compiled.__doc__ = meaning, meaning.__doc__
        return compiled

    return decorate


def _untyped(pointer: Any) -> Any:
    alias = copy.copy(pointer)
    alias.type = ir.PointerType()
    return alias


def load_as(builder: Any, pointer: Any, kind: Any, align: int | None = None) -> Any:
    return builder.load(pointer, align=align, typ=kind)


def store_at(builder: Any, pointer: Any, value: Any, align: int | None = None) -> None:
    builder.store(value, _untyped(pointer), align=align)


def on_stack(builder: Any, kind: Any) -> Any:
    """Uninitialised room. Numba's own helper also zeroes it, which for large types is slow to compile and to run."""
    with builder.goto_entry_block():
        return builder.alloca(kind)


def pointer_from(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.PointerType())


class _Callee(ir.Value):
    """A function at an address. llvmlite would look for its type in the pointer's."""

    def __init__(self, pointer: Any, function_type: Any) -> None:
        self.get_reference, self.type, self.function_type = pointer.get_reference, pointer.type, function_type


def call_address(builder: Any, address: Any, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(_Callee(pointer_from(builder, address), kind), arguments)


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def broadcast(builder: Any, scalar: Any, n_lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, n_lanes), ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * n_lanes)


def shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    """A vector of the chosen lanes, counted through `first` and on through `second`."""
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(I32, len(picks)), picks))


def check_below(context: Any, builder: Any, index: Any, size: Any) -> None:
    """Under `NUMBA_BOUNDSCHECK=1`, raise unless the index is from 0 to `size - 1`."""
    if context.enable_boundscheck:
        with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", index, size)):
            context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))


class ArrayValue:
    """A C-ordered array in LLVM code."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any) -> None:
        assert kind.layout == "C"
        self.context, self.builder, self.kind, self.value = context, builder, kind, value
        self.item_type = context.get_data_type(kind.dtype)

    def member(self, name: str, *axis: int) -> Any:
        position = self.context.data_model_manager[self.kind].get_field_position(name)
        return self.builder.extract_value(self.value, [position, *axis])

    def split_index(self, kind: Any, index: Any) -> list[Any]:
        """An index, which may be a tuple, as one value per axis. Integers become int64, and slices stay."""
        is_tuple = isinstance(kind, types.BaseTuple)
        parts = zip(cgutils.unpack_tuple(self.builder, index), kind, strict=True) if is_tuple else [(index, kind)]
        return [
            x if isinstance(own, types.SliceType) else self.context.cast(self.builder, x, own, types.int64)
            for x, own in parts
        ]

    def check(self, index: list[Any]) -> None:
        if self.context.enable_boundscheck:
            for axis, part in enumerate(index):
                check_below(self.context, self.builder, part, self.member("shape", axis))

    def address(self, index: list[Any]) -> Any:
        """The address of the first item at an index into the leading axes. No index counts from the end."""
        offset = index[0]
        for axis in range(1, self.kind.ndim):
            offset = self.builder.mul(offset, self.member("shape", axis))
            if axis < len(index):
                offset = self.builder.add(offset, index[axis])
        return self.builder.gep(self.member("data"), [offset], source_etype=self.item_type)


class Items:
    """`count` items from `array[index]` on. They are checked under `NUMBA_BOUNDSCHECK=1`, unless `count` is 0."""

    def __init__(self, context: Any, builder: Any, kinds: Any, values: Any, count: int = 1) -> None:
        """`kinds` and `values` start with those of the array and of the index."""
        array = ArrayValue(context, builder, kinds[0], values[0])
        index = array.split_index(kinds[1], values[1])
        if count and context.enable_boundscheck:
            array.check(index)
            array.check([*index[:-1], builder.add(index[-1], I64(count - 1))])
        self.builder = builder
        self.pointer = array.address(index)
        self.vector_type = ir.VectorType(array.item_type, count)

    def load(self) -> Any:
        return load_as(self.builder, self.pointer, self.vector_type, align=1)

    def store(self, vector: Any) -> None:
        store_at(self.builder, self.pointer, vector, align=1)
