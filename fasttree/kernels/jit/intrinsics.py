"""Single machine operations that Numba does not expose. LLVM lowers them for any CPU."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .decorators import Array, Record
from .interpreted import KernelArray
from .llvm import I32, I64, Items, broadcast, call_address, call_llvm, compiled_as, on_stack


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(Items(context, builder, signature.args, arguments, 0).pointer, cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, index), generate


@compiled_as(_prefetch)
def prefetch(array: Array, index: Any) -> None:
    """Start loading `array[index]` into the cache. The index may be out of bounds."""


def _add_pair(typing_context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = Items(context, builder, signature.args, arguments, 2)
        pair = builder.insert_element(broadcast(builder, arguments[2], 2), arguments[3], I32(1))
        add = builder.fadd if isinstance(array.dtype, types.Float) else builder.add
        items.store(add(items.load(), pair))

    return types.void(array, index, array.dtype, array.dtype), generate


@compiled_as(_add_pair)
def add_pair(array: Array, index: int, first: float, second: float) -> None:
    """Add to `array[index]` and to the item after it, as one vector operation."""
    array[index] += first
    array[index + 1] += second


def _put(typing_context: Any, array: Any, index: Any, record: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = Items(context, builder, signature.args, arguments).pointer
        cgutils.raw_memmove(builder, target, arguments[2], I64(1), I64(record.size))

    return types.void(array, index, record), generate


@compiled_as(_put)
def put(array: Array, index: int, record: Record) -> None:
    """Copy a record in whole words. Numba's assignment copies it byte by byte."""
    array[index] = record


def _copy_items(typing_context: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral) or target.dtype != source.dtype:
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = Items(context, builder, signature.args[2:], arguments[2:], count.literal_value).load()
        Items(context, builder, signature.args, arguments, count.literal_value).store(items)

    return types.void(target, types.int64, source, types.int64, count), generate


@compiled_as(_copy_items, prefer_literal=True)
def copy_items(target: Array, to: int, source: Array, start: int, count: int) -> None:
    """Copy a constant number of items in one move."""
    for i in range(count):
        target[to + i] = source[start + i]


def _swap(typing_context: Any, array: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b = (Items(context, builder, signature.args, [arguments[0], index]) for index in arguments[1:])
        a.vector_type = b.vector_type = ir.VectorType(I32, array.dtype.size // 4)
        held = a.load()
        a.store(b.load())
        b.store(held)

    return types.void(array, types.int64, types.int64), generate


@compiled_as(_swap)
def swap(array: Array, first: int, second: int) -> None:
    """Exchange two records."""
    array[[first, second]] = array[[second, first]]


def _count_below(typing_context: Any, array: Any, index: Any, count: Any, bound: Any) -> Any:
    if not isinstance(count, types.IntegerLiteral):
        return None
    n_lanes = count.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = Items(context, builder, signature.args, arguments, n_lanes).load()
        compare = builder.fcmp_ordered if isinstance(array.dtype, types.Float) else builder.icmp_unsigned
        bits = builder.bitcast(compare("<", items, broadcast(builder, arguments[3], n_lanes)), ir.IntType(n_lanes))
        return builder.ctpop(bits if n_lanes == 64 else builder.zext(bits, I64))

    return types.int64(array, index, count, array.dtype), generate


@compiled_as(_count_below, prefer_literal=True)
def count_below(array: Array, index: int, count: int, bound: float) -> int:
    """How many of the `count` items from `array[index]` on are less than `bound`. `count` is a constant."""
    return int(np.count_nonzero(array[index : index + count] < bound))


def _choose(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    kind = typing_context.unify_types(types.unliteral(if_true), types.unliteral(if_false))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return kind(types.boolean, kind, kind), generate


@compiled_as(_choose)
def choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional expression that stays a select. On an unpredictable condition a branch costs far more."""
    return if_true if condition else if_false


def _fetch_add(typing_context: Any, array: Any, index: Any, amount: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = Items(context, builder, signature.args, arguments).pointer
        return builder.atomic_rmw("add", pointer, arguments[2], "acq_rel")

    return array.dtype(array, index, array.dtype), generate


@compiled_as(_fetch_add)
def fetch_add(array: Array, index: int, amount: int) -> int:
    """Add to `array[index]` atomically, and return what it held. The caller then sees all earlier callers' writes."""
    array[index] += amount
    return array[index] - amount


def _read_shared(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(Items(context, builder, signature.args, arguments).pointer, "acquire", 8, typ=I64)

    return types.int64(array, index), generate


@compiled_as(_read_shared)
def read_shared(array: Array, index: int) -> int:
    """Read an int64 that another thread may change. A plain read could be hoisted out of its loop."""
    return array[index]


def _write_shared(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.atomic_rmw("xchg", Items(context, builder, signature.args, arguments).pointer, arguments[2], "acq_rel")

    return types.void(array, index, types.int64), generate


@compiled_as(_write_shared)
def write_shared(array: Array, index: int, value: int) -> None:
    """Write an int64 that other threads read. One that sees it also sees all earlier writes."""
    array[index] = value


def _trailing_zeros(typing_context: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, given: builder.cttz(given[0], ir.IntType(1)(0))


@compiled_as(_trailing_zeros)
def lowest_bit(bits: int) -> int:
    """The place of the lowest bit that is set."""
    return (bits & -bits).bit_length() - 1


@intrinsic
def run_task(typing_context: Any, task: Any, frame: Any, index: Any, worker: Any) -> Any:
    """Call the task of a `parallel_for` at its address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_address(builder, arguments[0], ir.VoidType(), *arguments[1:])

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


@intrinsic
def call_function(typing_context: Any, address: Any, argument: Any) -> Any:
    """Call a C function of at most one int."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_address(builder, arguments[0], I32, arguments[1])

    return types.void(types.int64, types.int32), generate


def _array_at(context: Any, builder: Any, kind: Any, pointer: Any, shape: list[Any], strides: list[int]) -> Any:
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(pointer, array.data.type)
    context.populate_array(
        array, data=data, shape=shape, strides=[*map(I64, strides)], itemsize=I64(strides[-1]), meminfo=None
    )
    return array._getvalue()


@intrinsic
def words_at(typing_context: Any, address: Any, length: Any) -> Any:
    """The int64 array at an address."""
    kind = types.Array(types.int64, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _array_at(context, builder, kind, builder.inttoptr(arguments[0], cgutils.voidptr_t), [arguments[1]], [8])

    return kind(types.int64, types.int64), generate


def _stack_array(typing_context: Any, size: Any, dtype: Any, n_lines: Any = None) -> Any:
    sizes = [size] if n_lines is None or isinstance(n_lines, types.Omitted) else [n_lines, size]
    if not all(isinstance(side, types.IntegerLiteral) for side in sizes):
        return None
    shape = [side.literal_value for side in sizes]
    array_type = types.Array(dtype.dtype, len(sizes), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item = context.get_data_type(dtype.dtype)
        item_size = context.get_abi_sizeof(item)
        cells = on_stack(builder, ir.ArrayType(item, math.prod(shape)))
        cells.align = 64  # No vector then straddles two cache lines.
        strides = [item_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return _array_at(context, builder, array_type, cells, [*map(I64, shape)], strides)

    return array_type(size, dtype, n_lines or types.Omitted(None)), generate


@compiled_as(_stack_array, prefer_literal=True)
def stack_array(size: int, dtype: Any, n_lines: int | None = None) -> Array:
    """An uninitialised (size,) or (n_lines, size) array of constant shape. It ends with the function that made it."""
    return np.zeros(size if n_lines is None else (n_lines, size), dtype).view(KernelArray)
