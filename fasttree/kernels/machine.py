"""Single machine operations that Numba does not expose. LLVM lowers them for any CPU."""

from __future__ import annotations

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

I32, I64 = ir.IntType(32), ir.IntType(64)


def address(context: Any, builder: Any, signature: Any, arguments: Any, span: int = 1) -> Any:
    """The address of `array[index]`, for a call whose first two arguments are those.

    Under `NUMBA_BOUNDSCHECK=1` the `span` items from there on are checked; a span of 0 checks nothing.
    """
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    if isinstance(index_type, types.BaseTuple):
        parts = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index_type, strict=True))
    else:
        parts = [(arguments[1], index_type)]
    index = [context.cast(builder, part, kind, types.intp) for part, kind in parts]
    if span and context.enable_boundscheck:
        shape = cgutils.unpack_tuple(builder, array.shape)
        cgutils.do_boundscheck(context, builder, builder.add(index[-1], I64(span - 1)), shape[-1])
        for part, size in zip(index, shape, strict=True):
            cgutils.do_boundscheck(context, builder, part, size)
    return cgutils.get_item_pointer(context, builder, array_type, array, index)


def as_vector(builder: Any, pointer: Any, lanes: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, lanes).as_pointer())


def broadcast(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, scalar, I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(I32, lanes), [0] * lanes))


def call_llvm(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Start loading `array[index]` into the cache. The index may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(address(context, builder, signature, arguments, 0), cgutils.voidptr_t)
        call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(array, index), generate


@intrinsic
def add_pair(typing_context: Any, array: Any, index: Any, first: Any, second: Any) -> Any:
    """Add to `array[index]` and the item after it, as one vector operation."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = as_vector(builder, address(context, builder, signature, arguments, 2), 2)
        pair = builder.insert_element(broadcast(builder, arguments[2], 2), arguments[3], I32(1))
        add = builder.fadd if isinstance(array.dtype, types.Float) else builder.add
        builder.store(add(builder.load(pointer, align=1), pair), pointer, align=1)

    return types.void(array, index, array.dtype, array.dtype), generate


@intrinsic
def put(typing_context: Any, array: Any, index: Any, record: Any) -> Any:
    """`array[index] = record` in whole words; Numba copies a record byte by byte."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target = address(context, builder, signature, arguments)
        cgutils.raw_memmove(builder, target, arguments[2], I64(1), I64(record.size))

    return types.void(array, index, record), generate


@intrinsic(prefer_literal=True)
def count_below(typing_context: Any, array: Any, index: Any, lanes: Any, bound: Any) -> Any:
    """How many of the `lanes` items from `array[index]` on are less than `bound`; `lanes` is a constant."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    count = lanes.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = as_vector(builder, address(context, builder, signature, arguments, count), count)
        compare = builder.fcmp_ordered if isinstance(array.dtype, types.Float) else builder.icmp_unsigned
        below = compare("<", builder.load(pointer, align=1), broadcast(builder, arguments[3], count))
        bits = builder.bitcast(below, ir.IntType(count))
        return builder.ctpop(bits if count == 64 else builder.zext(bits, I64))

    return types.int64(array, index, lanes, array.dtype), generate


@intrinsic
def choose(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional expression that stays a select: on coin-toss conditions a branch costs far more."""
    kind = typing_context.unify_types(types.unliteral(if_true), types.unliteral(if_false))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        chosen = builder.select(*arguments)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return kind(types.boolean, kind, kind), generate


@intrinsic
def fetch_add(typing_context: Any, array: Any, index: Any, amount: Any) -> Any:
    """Add to `array[index]` atomically and return what it held before."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = address(context, builder, signature, arguments)
        return builder.atomic_rmw("add", pointer, arguments[2], "monotonic")

    return array.dtype(array, index, array.dtype), generate


@intrinsic
def read_shared(typing_context: Any, array: Any, index: Any) -> Any:
    """Read an int64 that another thread may change; a plain read could be hoisted out of its loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(address(context, builder, signature, arguments), "monotonic", 8)

    return array.dtype(array, index), generate


@intrinsic(prefer_literal=True)
def stack_array(typing_context: Any, size: Any, dtype: Any, n_lines: Any = None) -> Any:
    """An uninitialised array of constant size, or `n_lines` such, on the call stack; it ends with its function."""
    sizes = [size] if n_lines is None or isinstance(n_lines, types.Omitted) else [n_lines, size]
    if not all(isinstance(side, types.IntegerLiteral) for side in sizes):
        return None
    shape, array_type = [side.literal_value for side in sizes], types.Array(dtype.dtype, len(sizes), "C")

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item = context.get_data_type(dtype.dtype)
        item_size, array = context.get_abi_sizeof(item), context.make_array(array_type)(context, builder)
        cells = cgutils.alloca_once(builder, ir.ArrayType(item, math.prod(shape)))
        cells.align = 64  # so that no vector straddles two cache lines
        strides = [item_size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        data = builder.bitcast(cells, item.as_pointer())
        populate_array(array, data, [*map(I64, shape)], [*map(I64, strides)], I64(item_size), meminfo=None)
        return array._getvalue()

    return array_type(size, dtype, n_lines or types.Omitted(None)), generate


TILE = 16


@intrinsic
def transpose_tile(typing_context: Any, source: Any, start: Any, step: Any, target: Any, to: Any, to_step: Any) -> Any:
    """`target[to + j * to_step + i] = source[start + i * step + j]` for bytes, with i and j below `TILE`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(array_type: Any, given: Any, i: int) -> Any:
            array, first, stride = given
            place = builder.add(first, builder.mul(stride, I64(i)))
            return as_vector(
                builder, address(context, builder, types.void(array_type, types.int64), [array, place], TILE), TILE
            )

        lines, half = [builder.load(line(source, arguments[:3], i), align=1) for i in range(TILE)], TILE // 2
        zips = [
            ir.Constant(ir.VectorType(I32, TILE), [side + k // 2 + k % 2 * TILE for k in range(TILE)])
            for side in (0, half)
        ]
        for _ in range(4):  # four perfect shuffles transpose sixteen lines
            lines = [builder.shuffle_vector(lines[i], lines[i + half], picks) for i in range(half) for picks in zips]
        for j, vector in enumerate(lines):
            builder.store(vector, line(target, arguments[3:], j), align=1)

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), generate
