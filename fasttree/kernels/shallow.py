"""Small binary trees, for large batches: every test is put to a whole block of rows, as vector operations on bytes.

Each row holds the number of the node where it is. Tests come parents first, and move the rows at their node on.
This layout is derived, and never saved.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import int64, types
from numba.extending import intrinsic

from .binning import BLOCK_ROWS, Matrix, transpose_rows
from .compiler import Array, kernel, step
from .machine import I32, I64, address, as_vector, broadcast, stack_array
from .nodes import BIT_SET, GAP_RIGHT, Routes, bit_set_branch
from .parallel import Team, parallel_for
from .ranking import find_test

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


class Bytes(NamedTuple):
    """Stands in for `Ladders` where the input's own bytes are the keys."""

    n_columns: int

    @step
    def rank_block(self, block: int, X: Matrix, n_rows: int, keys: Matrix, origin: int) -> None:
        transpose_rows(X, origin, min(BLOCK_ROWS, n_rows - origin), self.n_columns, keys.cells, keys.column_step)


class Batch(NamedTuple):
    X: Matrix
    ladders: Any  # `Ladders`, or `Bytes`
    keys: Array  # per thread, a block's keys by column
    sums: Array  # (threads, columns of `out`, block)
    out: Array


@kernel
def translate(routes: Routes, ranks: Array, n_codes: Array, program: Program) -> None:
    """Fill in the tests. Without `ranks`, a key is the input's own byte."""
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
                test.table, n_tables, table[0] = n_tables, n_tables + 1, gap
                for key in range(1, n_codes[feature] + 1):
                    table[key >> 3] |= bit_set_branch(routes.categories, start, key - 1) << (key & 7)
                first, last = 1, 255  # what `_test_bits` makes of a key in the set
            elif len(ranks):
                first, last = int64(ranks[find_test(ranks, feature, threshold)].bound), GAP_KEY - 1 + gap
            else:
                first, last = int64(min(threshold + 1.0, 256.0)) if threshold >= 0 else 0, 255
            test.first, test.span, test.inside = first, last - first, routes.left[node] + (first <= last)


def _block(context: Any, builder: Any, array_type: Any, array: Any, index: Any = None, width: int = BLOCK_ROWS) -> Any:
    place = [array, I64(0) if index is None else index]
    return as_vector(builder, address(context, builder, types.void(array_type, types.int64), place, width), width)


def _move_rows(builder: Any, pointer: Any, ways: Any, is_inside: Any) -> None:
    node, inside, outside = (broadcast(builder, builder.extract_value(ways, k), BLOCK_ROWS) for k in range(3))
    at = builder.load(pointer, align=1)
    moved = builder.select(builder.icmp_unsigned("==", at, node), builder.select(is_inside, inside, outside), at)
    builder.store(moved, pointer, align=1)


@intrinsic
def _copy_block(typing_context: Any, target: Any, source: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = builder.load(_block(context, builder, source, arguments[1]), align=1)
        masked = builder.and_(block, broadcast(builder, arguments[2], BLOCK_ROWS))
        builder.store(masked, _block(context, builder, target, arguments[0]), align=1)

    return types.void(target, source, types.uint8), generate


@intrinsic
def _send_by_range(typing_context: Any, keys: Any, index: Any, first: Any, span: Any, at: Any, ways: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        block = builder.load(_block(context, builder, keys, *arguments[:2]), align=1)
        lowest, width = (broadcast(builder, number, BLOCK_ROWS) for number in arguments[2:4])
        is_inside = builder.icmp_unsigned("<=", builder.sub(block, lowest), width)
        _move_rows(builder, _block(context, builder, at, arguments[4]), arguments[5], is_inside)

    return types.void(keys, types.int64, types.uint8, types.uint8, at, ways), generate


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    """Lane by lane, which LLVM turns into one byte shuffle where the CPU has it."""
    found = ir.Constant(indices.type, ir.Undefined)
    for lane in map(I32, range(TABLE)):
        item = builder.extract_element(table, builder.extract_element(indices, lane))
        found = builder.insert_element(found, item, lane)
    return found


@intrinsic
def _test_bits(typing_context: Any, keys: Any, index: Any, table: Any, out: Any, row: Any) -> Any:
    """For `TABLE` keys, write from `out[row]` on what is 0 unless the key's bit is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        run = builder.load(_block(context, builder, keys, arguments[0], arguments[1], TABLE), align=1)
        bits = builder.load(_block(context, builder, table, arguments[2], I64(0), TABLE), align=1)
        one, three, seven = (broadcast(builder, I8(number), TABLE) for number in (1, 3, 7))
        byte, bit = _look_up(builder, bits, builder.lshr(run, three)), builder.shl(one, builder.and_(run, seven))
        builder.store(
            builder.and_(byte, bit), _block(context, builder, out, arguments[3], arguments[4], TABLE), align=1
        )

    return types.void(keys, types.int64, table, out, types.int64), generate


@step
def _find_leaves(tests: Array, tables: Array, keys: Array, leaves: Array) -> None:
    at = stack_array(BLOCK_ROWS, np.uint8)  # used only as a whole or at constant places, so it lives in registers
    _copy_block(at, leaves, 0)
    for test in tests:
        source, column = keys, int64(test.column) * BLOCK_ROWS
        if test.table >= 0:
            for row in range(0, BLOCK_ROWS, TABLE):
                _test_bits(keys, column + row, tables[test.table], leaves, row)
            source, column = leaves, 0
        # One call for both kinds: LLVM would join two through a mask, which without AVX-512 it moves byte by byte.
        _send_by_range(source, column, test.first, test.span, at, (test.node, test.inside, test.outside))
    _copy_block(leaves, at, 255)


@step
def _sum_block(block: int, worker: int, program: Program, starts: Array, value: Array, batch: Batch) -> None:
    keys, sums, leaves = batch.keys[worker], batch.sums[worker], stack_array(BLOCK_ROWS, np.uint8)
    origin, column = block * BLOCK_ROWS, 0
    out = batch.out[origin : origin + BLOCK_ROWS]
    batch.ladders.rank_block(block, batch.X, len(batch.out), Matrix(keys, 1, BLOCK_ROWS), origin)
    for row in range(len(out)):
        for k in range(out.shape[1]):
            sums[k, row] = out[row, k]
    for tree in range(len(starts) - 1):
        _find_leaves(program.tests[program.starts[tree] : program.starts[tree + 1]], program.tables, keys, leaves)
        for k in range(len(value)):
            line, own, column = (
                sums[column],
                value[k, starts[tree, 0] :],
                column + 1 if column + 1 < out.shape[1] else 0,
            )
            for row in range(BLOCK_ROWS):
                line[row] += own[leaves[row]]
    for row in range(len(out)):
        for k in range(out.shape[1]):
            out[row, k] = sums[k, row]


@kernel
def sum_leaves(team: Team, program: Program, starts: Array, value: Array, batch: Batch) -> None:
    """Add each tree's leaf value to the row's line of `batch.out`. `value` has the shape (k, nodes)."""
    parallel_for(team, -(-len(batch.out) // BLOCK_ROWS), _sum_block, (program, starts, value, batch))
