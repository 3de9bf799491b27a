"""Small binary trees, for large batches: every test is put to a whole block of rows, as vector operations on bytes.

Each row holds the number of the node where it is. Tests come parents first, and move the rows at their node on.
This layout is derived, and never saved.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import transpose_rows
from ..jit import Array, Threads, inline, int64, kernel, parallel_for, stack_array
from ..jit.byte_blocks import BIT_TABLE, BYTE_BLOCK, copy_block, look_up_bits, route_block
from ..matrix import Matrix
from ..nodes import BIT_SET, FIRST_NODE, FIRST_WORD, MISSING_RIGHT, Routes, bit_set_branch
from .quantize import find_test

MAX_NODES = 256  # of a tree, so that a node's number is a byte
MISSING_KEY = 255
TEST = np.dtype(
    [
        ("column", np.int32),  # of keys
        ("table", np.int32),  # for a category set, its line of `Program.tables`; else -1
        ("node", np.uint8),
        ("first", np.uint8),  # Keys from `first` to `first + span`, counted modulo 256, are inside.
        ("span", np.uint8),
        ("inside", np.uint8),  # the child for those
        ("outside", np.uint8),
    ],
    align=True,
)


class Program(NamedTuple):
    tests: Array  # TEST, parents first
    starts: Array  # (trees + 1,): each tree's first test
    tables: Array  # (category sets, BIT_TABLE)


class Bytes(NamedTuple):
    """Stands in for `SearchIndexes` where the input's own bytes are the keys."""

    n_columns: int

    @inline
    def quantize_block(self, block: int, X: Matrix, n_rows: int, keys: Matrix, origin: int) -> None:
        transpose_rows(X, origin, min(BYTE_BLOCK, n_rows - origin), self.n_columns, keys.cells, keys.column_step)


class ShallowBatch(NamedTuple):
    X: Matrix
    indexes: Any  # `SearchIndexes`, or `Bytes`
    keys: Array  # per thread, a block's keys by column
    sums: Array  # (threads, columns of `out`, block)
    out: Array


@inline
def _write_table(routes: Routes, start: int, n_categories: int, missing_goes_right: int, table: Array) -> None:
    """Set the bit of each key that goes right. A category's key is its code plus 1, and a missing value's is 0."""
    table[0] = missing_goes_right
    for key in range(1, n_categories + 1):
        table[key >> 3] |= bit_set_branch(routes.categories, start, key - 1) << (key & 7)


@kernel
def write_program(routes: Routes, thresholds: Array, n_categories: Array, program: Program) -> None:
    """Fill in the tests. `thresholds` is the table of `quantize`; if it is empty, a key is the input's own byte."""
    n_tests = n_tables = 0
    for tree in range(len(routes.starts) - 1):
        root = routes.starts[tree, FIRST_NODE]
        for node in range(root, routes.starts[tree + 1, FIRST_NODE]):
            feature = routes.feature[node]
            threshold = routes.threshold[node]
            if feature < 0:
                continue
            missing_goes_right = int64(routes.gap[node] == MISSING_RIGHT)
            test = program.tests[n_tests]
            n_tests += 1
            test.table = -1
            if routes.kind[node] == BIT_SET:
                start = routes.starts[tree, FIRST_WORD] + int64(threshold)
                _write_table(routes, start, n_categories[feature], missing_goes_right, program.tables[n_tables])
                test.table = n_tables
                n_tables += 1
                first = 1
                last = 255  # what `look_up_bits` makes of a key whose bit is set
            elif len(thresholds):
                first = int64(thresholds[find_test(thresholds, feature, threshold)].bound)
                last = MISSING_KEY - 1 + missing_goes_right
            else:
                first = int64(min(threshold + 1.0, 256.0)) if threshold >= 0 else 0
                last = 255
            test.node = node - root
            test.first = first
            test.span = last - first
            test.outside = routes.left[node]
            test.inside = routes.left[node] + (first <= last)


@inline
def _find_leaves(tests: Array, tables: Array, keys: Array, leaves: Array) -> None:
    """Write the leaf of each row of a block in one tree. `keys` holds the block's keys, column after column."""
    at = stack_array(BYTE_BLOCK, np.uint8)  # used only as a whole or at constant places, so it lives in registers
    copy_block(at, leaves, 0)
    for test in tests:
        source = keys
        column = int64(test.column) * BYTE_BLOCK
        if test.table >= 0:
            for row in range(0, BYTE_BLOCK, BIT_TABLE):
                look_up_bits(keys, column + row, tables[test.table], leaves, row)
            source = leaves
            column = 0
        # One call for both kinds: LLVM would join two through a mask, which without AVX-512 it moves byte by byte.
        route_block(source, column, test.first, test.span, at, (test.node, test.inside, test.outside))
    copy_block(leaves, at, 255)


@inline
def _sum_block(block: int, worker: int, program: Program, starts: Array, value: Array, batch: ShallowBatch) -> None:
    keys = batch.keys[worker]
    sums = batch.sums[worker]
    leaves = stack_array(BYTE_BLOCK, np.uint8)
    origin = block * BYTE_BLOCK
    column = 0
    out = batch.out[origin : origin + BYTE_BLOCK]
    batch.indexes.quantize_block(block, batch.X, len(batch.out), Matrix(keys, 1, BYTE_BLOCK), origin)
    for row in range(len(out)):
        for k in range(out.shape[1]):
            sums[k, row] = out[row, k]
    for tree in range(len(starts) - 1):
        _find_leaves(program.tests[program.starts[tree] : program.starts[tree + 1]], program.tables, keys, leaves)
        for k in range(len(value)):
            totals = sums[column]
            leaf_values = value[k, starts[tree, FIRST_NODE] :]
            for row in range(BYTE_BLOCK):
                totals[row] += leaf_values[leaves[row]]
            column = column + 1 if column + 1 < out.shape[1] else 0
    for row in range(len(out)):
        for k in range(out.shape[1]):
            out[row, k] = sums[k, row]


@kernel
def sum_shallow_leaves(threads: Threads, program: Program, starts: Array, value: Array, batch: ShallowBatch) -> None:
    """Add each tree's leaf value to the row's line of `batch.out`. `value` has the shape (k, nodes)."""
    parallel_for(threads, -(-len(batch.out) // BYTE_BLOCK), _sum_block, (program, starts, value, batch))
