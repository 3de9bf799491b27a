"""Small binary trees, for large batches: every test is put to a whole block of rows, as vector operations on bytes.

Each row holds the number of the node where it is. Tests come parents first, and move the rows at their node on.
This layout is derived, and never saved.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types, uint64
from numba.extending import intrinsic

from .binning import BLOCK_ROWS, Matrix
from .compiler import Array, kernel, step
from .machine import I32, address, as_vector, broadcast, stack_array
from .nodes import BIT_SET, GAP_RIGHT, Routes, bit_set_branch
from .parallel import Team, parallel_for
from .ranking import Ladders, find_test, rank_block

MAX_NODES, GAP_KEY, TABLE = 256, 255, 32  # a table has a bit for each key
# Keys from `first` to `first + span`, counted round the byte, go `inside`. A set's keys are in `table`, else -1.
TEST = np.dtype(
    [("column", "i4"), ("table", "i4"), *((name, "u1") for name in ("node", "first", "span", "inside", "outside"))],
    align=True,
)
I8 = ir.IntType(8)


class Program(NamedTuple):
    tests: Array
    starts: Array  # per tree, its first test
    tables: Array


class Batch(NamedTuple):
    X: Matrix
    ladders: Ladders
    keys: Array  # per thread, a block's keys by column
    sums: Array  # (threads, columns of `out`, block)
    out: Array


@kernel
def translate(routes: Routes, ranks: Array, n_codes: Array, program: Program) -> None:
    """Fill in the tests. Without `ranks`, a key is the input's byte plus 1."""
    done, n_tables = 0, 0
    for tree in range(len(routes.starts) - 1):
        for node in range(routes.starts[tree, 0], routes.starts[tree + 1, 0]):
            feature, threshold, gap = routes.feature[node], routes.threshold[node], int64(routes.gap[node] == GAP_RIGHT)
            if feature < 0:
                continue
            test, done = program.tests[done], done + 1
            test.node, test.table, test.outside = node - routes.starts[tree, 0], -1, routes.left[node]
            if routes.kind[node] == BIT_SET:
                start, table = routes.starts[tree, 1] + int64(threshold), program.tables[n_tables]
                test.table, n_tables, table[TABLE - 1] = n_tables, n_tables + 1, gap << 7
                for key in range(1, n_codes[feature] + 1):
                    table[key >> 3] |= bit_set_branch(routes.categories, start, key - 1) << (key & 7)
                first, last = 0, 0
            elif len(ranks):
                first, last = int64(ranks[find_test(ranks, feature, threshold)].bound), GAP_KEY - 1 + gap
            else:
                first, last = 1 + (int64(min(threshold + 1.0, 256.0)) if threshold >= 0 else 0), 256
            test.first, test.span, test.inside = first, last - first, routes.left[node] + (first <= last)


def _load_block(context: Any, builder: Any, signature: Any, arguments: Any, width: int) -> Any:
    return builder.load(as_vector(builder, address(context, builder, signature, arguments, width), width), align=1)


def _move_rows(context: Any, builder: Any, at_type: Any, arguments: Any, is_inside: Any, width: int) -> None:
    """`arguments` are `at`, the position in it, and the node's three numbers."""
    data = context.make_array(at_type)(context, builder, arguments[0]).data
    pointer = as_vector(builder, builder.gep(data, [arguments[1]]), width)
    node, inside, outside = (broadcast(builder, number, width) for number in arguments[2:])
    at = builder.load(pointer, align=1)
    builder.store(
        builder.select(builder.icmp_unsigned("==", at, node), builder.select(is_inside, inside, outside), at),
        pointer,
        align=1,
    )


@intrinsic
def _send_by_range(typing_context: Any, keys: Any, index: Any, first: Any, span: Any, at: Any, *rest: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        offsets = builder.sub(
            _load_block(context, builder, signature, arguments, BLOCK_ROWS),
            broadcast(builder, arguments[2], BLOCK_ROWS),
        )
        is_inside = builder.icmp_unsigned("<=", offsets, broadcast(builder, arguments[3], BLOCK_ROWS))
        numbers = [builder.extract_value(arguments[5], k) for k in range(3)]
        _move_rows(context, builder, at, [arguments[4], I32(0), *numbers], is_inside, BLOCK_ROWS)

    return types.void(keys, index, first, span, at, types.StarArgTuple.from_types(rest)), generate


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    """Lane by lane, which LLVM turns into one byte shuffle where the CPU has it."""
    found = ir.Constant(indices.type, ir.Undefined)
    for lane in map(I32, range(TABLE)):
        found = builder.insert_element(
            found, builder.extract_element(table, builder.extract_element(indices, lane)), lane
        )
    return found


@intrinsic
def _send_by_table(typing_context: Any, keys: Any, index: Any, table: Any, at: Any, row: Any, *rest: Any) -> Any:
    """For the `TABLE` rows from `row` on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = _load_block(context, builder, signature, arguments, TABLE)
        pointer = as_vector(builder, context.make_array(table)(context, builder, arguments[2]).data, TABLE)
        byte = _look_up(builder, builder.load(pointer, align=1), builder.lshr(block, broadcast(builder, I8(3), TABLE)))
        bit = builder.shl(broadcast(builder, I8(1), TABLE), builder.and_(block, broadcast(builder, I8(7), TABLE)))
        is_inside = builder.icmp_unsigned("==", builder.and_(byte, bit), bit)
        numbers = [builder.extract_value(arguments[5], k) for k in range(3)]
        _move_rows(context, builder, at, [*arguments[3:5], *numbers], is_inside, TABLE)

    return types.void(keys, index, table, at, types.int64, types.StarArgTuple.from_types(rest)), generate


@step
def _sum_block(block: int, worker: int, program: Program, starts: Array, value: Array, batch: Batch) -> None:
    keys, sums, at, origin = (
        batch.keys[worker],
        batch.sums[worker],
        stack_array(BLOCK_ROWS, np.uint8),
        block * BLOCK_ROWS,
    )
    out = batch.out[origin : origin + BLOCK_ROWS]
    rank_block(block, batch.X, len(batch.out), batch.ladders, Matrix(keys, 1, BLOCK_ROWS), origin)
    for row in range(len(out)):
        for k in range(out.shape[1]):
            sums[k, row] = out[row, k]
    for tree in range(len(starts) - 1):
        for row in range(BLOCK_ROWS):
            at[row] = 0
        for test in program.tests[program.starts[tree] : program.starts[tree + 1]]:
            column = int64(test.column) * BLOCK_ROWS
            if test.table < 0:
                _send_by_range(keys, column, test.first, test.span, at, test.node, test.inside, test.outside)
                continue
            for row in range(0, BLOCK_ROWS, TABLE):
                _send_by_table(
                    keys, column + row, program.tables[test.table], at, row, test.node, test.inside, test.outside
                )
        for k in range(value.shape[1]):
            line, own = sums[(tree * value.shape[1] + k) % out.shape[1]], value[starts[tree, 0] :, k]
            for row in range(BLOCK_ROWS):
                line[row] += own[uint64(at[row])]
    for row in range(len(out)):
        for k in range(out.shape[1]):
            out[row, k] = sums[k, row]


@kernel
def sum_leaves(team: Team, program: Program, starts: Array, value: Array, batch: Batch) -> None:
    """Add each tree's leaf value to the row's line of `batch.out`."""
    parallel_for(team, -(-len(batch.out) // BLOCK_ROWS), _sum_block, (program, starts, value, batch))
