"""Vector operations on runs of bytes: transposing bins, and putting one test to a whole block of rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from .decorators import Array
from .llvm import I8, I32, I64, Items, broadcast, compiled_as, shuffle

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
    """For `BIT_TABLE` keys from `keys[index]` on, write from `out[row]` on a byte that is 0 unless the key's bit is
    set.
    """
    for i in range(BIT_TABLE):
        out[row + i] = table[keys[index + i] >> 3] & (1 << (keys[index + i] & 7))
