"""SIMD vectors of 512 bits, and vector operations on runs of bytes.

LLVM makes one operation of each with AVX-512, two with AVX2 and four with NEON.
"""

from __future__ import annotations

import operator
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from .decorators import Array
from .llvm import I8, I32, I64, Items, broadcast, compiled_as, shuffle

BYTES = 64
Bits: TypeAlias = Any

_WORDS = ir.VectorType(I64, BYTES // 8)


class _BitsType(types.Type):
    pass


@register_model(_BitsType)
class _BitsModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _BitsType) -> None:
        super().__init__(manager, kind, _WORDS)


_bits = _BitsType("bits")


def _define_operator(operation: Any, instruction: str, second: Any) -> None:
    @type_callable(operation)
    def infer(context: Any) -> Any:
        return lambda a, b: _bits if a == _bits and isinstance(b, second) else None

    @lower_builtin(operation, _BitsType, second)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        a, b = arguments
        if second is types.Integer:
            b = broadcast(builder, context.cast(builder, b, signature.args[1], types.int64), _WORDS.count)
        return getattr(builder, instruction)(a, b)


for _name in "and_", "or_", "xor":
    _define_operator(getattr(operator, _name), _name, _BitsType)
_define_operator(operator.lshift, "shl", types.Integer)
_define_operator(operator.rshift, "lshr", types.Integer)


class _PythonBits(np.ndarray[Any, Any]):
    def __lshift__(self, count: Any) -> Any:
        return np.left_shift(self, np.uint64(count))

    def __rshift__(self, count: Any) -> Any:
        return np.right_shift(self, np.uint64(count))


def _load_bits(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(Items(context, builder, signature.args, arguments, BYTES).load(), _WORDS)

    return _bits(array, types.int64), generate


@compiled_as(_load_bits)
def load_bits(array: Array, index: int) -> Bits:
    """The 64 bytes from `array[index]` on."""
    return np.array(array[index : index + BYTES]).reshape(BYTES).view(np.uint64).view(_PythonBits)


def _store_bits(typing_context: Any, array: Any, index: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        items = Items(context, builder, signature.args, arguments, BYTES)
        items.store(builder.bitcast(arguments[2], items.vector_type))

    return types.void(array, types.int64, bits), generate


@compiled_as(_store_bits)
def store_bits(array: Array, index: int, bits: Bits) -> None:
    array[index : index + BYTES] = np.asarray(bits).view(np.uint8)


def _repeated(typing_context: Any, byte: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(broadcast(builder, arguments[0], BYTES), _WORDS)

    return _bits(types.uint8), generate


@compiled_as(_repeated)
def repeated(byte: int) -> Bits:
    """A vector with one byte 64 times."""
    return np.full(BYTES, byte, np.uint8).view(np.uint64).view(_PythonBits)


TILE = 16  # the side of a square that is transposed in registers
BYTE_BLOCK = 256  # the rows that meet a test together
BIT_TABLE = 32  # the bytes of a table with a bit for each value of a byte


def _bytes_at(context: Any, builder: Any, kind: Any, array: Any, index: Any, count: int) -> Items:
    return Items(context, builder, (kind, types.int64), (array, index), count)


def _transpose_tile(typing_context: Any, source: Any, start: Any, step: Any, target: Any, to: Any, to_step: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def line(kind: Any, array: Any, first: Any, stride: Any, i: int) -> Items:
            return _bytes_at(context, builder, kind, array, builder.add(first, builder.mul(stride, I64(i))), TILE)

        lines = [line(source, *arguments[:3], i).load() for i in range(TILE)]  # type: ignore[call-arg]
        half = TILE // 2
        zips = [[side + k // 2 + k % 2 * TILE for k in range(TILE)] for side in (0, half)]
        for _ in range(4):  # Four perfect shuffles transpose sixteen lines.
            lines = [shuffle(builder, lines[i], lines[i + half], picks) for i in range(half) for picks in zips]
        for j, vector in enumerate(lines):
            line(target, *arguments[3:], j).store(vector)  # type: ignore[call-arg]

    return types.void(source, types.int64, types.int64, target, types.int64, types.int64), generate


@compiled_as(_transpose_tile)
def transpose_tile(source: Array, start: int, step: int, target: Array, to: int, to_step: int) -> None:
    """Transpose `TILE` lines of `TILE` bytes. The lines are `step` apart in `source`, and `to_step` in `target`."""
    for i in range(TILE):
        for j in range(TILE):
            target[to + j * to_step + i] = source[start + i * step + j]


def _copy_block(typing_context: Any, target: Any, source: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = _bytes_at(context, builder, source, arguments[1], I64(0), BYTE_BLOCK).load()
        masked = builder.and_(block, broadcast(builder, arguments[2], BYTE_BLOCK))
        _bytes_at(context, builder, target, arguments[0], I64(0), BYTE_BLOCK).store(masked)

    return types.void(target, source, types.uint8), generate


@compiled_as(_copy_block)
def copy_block(target: Array, source: Array, mask: int) -> None:
    """Copy `BYTE_BLOCK` bytes, keeping the bits of `mask`."""
    target[:BYTE_BLOCK] = source[:BYTE_BLOCK] & mask


def _route_block(typing_context: Any, keys: Any, index: Any, first: Any, span: Any, nodes: Any, route: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = _bytes_at(context, builder, keys, arguments[0], arguments[1], BYTE_BLOCK).load()
        lowest, width = (broadcast(builder, number, BYTE_BLOCK) for number in arguments[2:4])
        is_inside = builder.icmp_unsigned("<=", builder.sub(block, lowest), width)
        node, inside, outside = (
            broadcast(builder, builder.extract_value(arguments[5], k), BYTE_BLOCK) for k in range(3)
        )
        places = _bytes_at(context, builder, nodes, arguments[4], I64(0), BYTE_BLOCK)
        at = places.load()
        places.store(
            builder.select(builder.icmp_unsigned("==", at, node), builder.select(is_inside, inside, outside), at)
        )

    return types.void(keys, types.int64, types.uint8, types.uint8, nodes, route), generate


@compiled_as(_route_block)
def route_block(keys: Array, index: int, first: int, span: int, nodes: Array, route: tuple[int, int, int]) -> None:
    """Move a block's rows on from one node. `route` is that node, and its children for keys inside and outside.

    The rows' keys start at `keys[index]`. Those from `first` to `first + span`, counted modulo 256, are inside.
    """
    node, inside, outside = route
    is_inside = keys[index : index + BYTE_BLOCK] - np.uint8(first) <= span
    nodes[:BYTE_BLOCK] = np.where(nodes[:BYTE_BLOCK] == node, np.where(is_inside, inside, outside), nodes[:BYTE_BLOCK])


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    """Lane by lane, which LLVM turns into one byte shuffle where the CPU has it."""
    found = ir.Constant(indices.type, ir.Undefined)
    for lane in map(I32, range(BIT_TABLE)):
        item = builder.extract_element(table, builder.extract_element(indices, lane))
        found = builder.insert_element(found, item, lane)
    return found


def _look_up_bits(typing_context: Any, keys: Any, index: Any, table: Any, out: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        run = _bytes_at(context, builder, keys, arguments[0], arguments[1], BIT_TABLE).load()
        bits = _bytes_at(context, builder, table, arguments[2], I64(0), BIT_TABLE).load()
        one, three, seven = (broadcast(builder, I8(number), BIT_TABLE) for number in (1, 3, 7))
        byte = _look_up(builder, bits, builder.lshr(run, three))
        bit = builder.shl(one, builder.and_(run, seven))
        _bytes_at(context, builder, out, arguments[3], arguments[4], BIT_TABLE).store(builder.and_(byte, bit))

    return types.void(keys, types.int64, table, out, types.int64), generate


@compiled_as(_look_up_bits)
def look_up_bits(keys: Array, index: int, table: Array, out: Array, row: int) -> None:
    """Look up `BIT_TABLE` keys, from `keys[index]` on.

    Each byte from `out[row]` on is 0 unless its key's bit is set.
    """
    for i in range(BIT_TABLE):
        out[row + i] = table[keys[index + i] >> 3] & (1 << (keys[index + i] & 7))
