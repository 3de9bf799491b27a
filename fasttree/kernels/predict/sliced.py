"""Binary trees for 512 rows at once, with a bit for each row. This layout is derived, and never saved.

A line is 512 bits. First every distinct test of the model gets a line: the rows that go right there.
Then a tree's leaves are numbered from left to right, and line i of `reach` is the rows whose leaf is i or a later one.
A node with the leaves from `low` to `high - 1`, whose right child starts at `middle`, takes one operation:

    reach[middle] = reach[high] | (reach[low] & test)

Each line of `reach` flips one bit of the leaf's number in Gray code, which gives the rows' leaves. Nothing branches on
the data, and missing values and categories only change how a test's line is made.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..binning.assign import find_bin
from ..jit import Array, Threads, choose, inline, int64, kernel, lowest_bit, parallel_for, stack_array, step
from ..jit.bits import BYTES, load_bits, repeated, store_bits
from ..matrix import Matrix
from ..nodes import BIT_SET, FIRST_NODE, FIRST_WORD, MISSING_RIGHT, Routes, bit_set_branch
from .quantize import SearchIndexes, find_test

BLOCK_ROWS = 8 * BYTES  # Row r is bit r // 64 of byte r % 64.
TOGETHER = 4  # trees whose values are added in one pass
UNROLLED = 8  # lines of `reach`
STEP = np.dtype([("low", np.uint16), ("middle", np.uint16), ("high", np.uint16), ("test", np.uint16)])
MOST_LINES = 1 << 16
PLANE_BYTES = 17 * BYTES  # a line for each bit of a leaf's number, and a spare one
FIRST_STEP, FIRST_LEAF, FIRST_MEMBER = range(3)


class Program(NamedTuple):
    """The lines of tests: for each column, one for missing values and one for each key; all those again, for tests
    that send missing values right; and then the sets of one tree.
    """

    steps: Array  # (2, inner nodes): for blocks without missing values, and with them
    starts: Array  # (trees + 1, 3)
    firsts: Array  # (columns + 1,): each column's first line
    # For each set: how many lines it joins, whether they are those that go left, and then the lines.
    members: Array
    values: Array  # (k, leaves), and then a leaf of -0.0, which changes no sum


@inline
def _write_set(routes: Routes, start: int, node: int, first: int, stop: int, members: Array, place: int) -> int:
    """List the side with fewer of the lines from `first` to `stop`. Returns the next free place."""
    n_right = int64(routes.gap[node] == MISSING_RIGHT)
    for code in range(stop - first - 1):
        n_right += bit_set_branch(routes.categories, start, code)
    lists_left, end = int64(2 * n_right > stop - first), place + 2
    for line in range(first, stop):
        is_right = int64(routes.gap[node] == MISSING_RIGHT)
        if line > first:
            is_right = bit_set_branch(routes.categories, start, line - first - 1)
        members[end] = line
        end += is_right != lists_left
    members[place], members[place + 1] = end - place - 2, lists_left
    return end


@kernel
def write_program(routes: Routes, tests: Array, columns: Array, work: Array, program: Program, leaves: Array) -> None:
    """Fill `program`, but for its values, and list the nodes that are its `leaves`. `work` is (2, most nodes)."""
    sizes, lows, n_lines = work[0], work[1], program.firsts[len(program.firsts) - 1]
    n_steps = n_leaves = n_members = 0
    for tree in range(len(routes.starts) - 1):
        root, n_sets = routes.starts[tree, FIRST_NODE], 0
        n_nodes = routes.starts[tree + 1, FIRST_NODE] - root
        for node in range(n_nodes - 1, -1, -1):
            left = routes.left[root + node]
            sizes[node] = sizes[left] + sizes[left + 1] if routes.feature[root + node] >= 0 else 1
        lows[0] = 0
        for node in range(root, root + n_nodes):
            feature, left, low = routes.feature[node], routes.left[node], lows[node - root]
            if feature < 0:
                leaves[n_leaves + low] = node
                continue
            lows[left], lows[left + 1] = low, low + sizes[left]
            first, stop = program.firsts[columns[feature]], program.firsts[columns[feature] + 1]
            if routes.kind[node] == BIT_SET:
                start = routes.starts[tree, FIRST_WORD] + int64(routes.threshold[node])
                n_members = _write_set(routes, start, node, first, stop, program.members, n_members)
                line, shift = 2 * n_lines + n_sets, 0
                n_sets += 1
            else:
                line = first + 1 + tests[find_test(tests, feature, routes.threshold[node])].bound
                shift = n_lines * (routes.gap[node] == MISSING_RIGHT)
            for has_missing in range(2):
                written = program.steps[has_missing, n_steps]
                written.low, written.middle, written.high = low, low + sizes[left], low + sizes[node - root]
                written.test = line + shift * has_missing
            n_steps += 1
        n_leaves += sizes[0]
        program.starts[tree + 1, FIRST_STEP], program.starts[tree + 1, FIRST_LEAF] = n_steps, n_leaves
        program.starts[tree + 1, FIRST_MEMBER] = n_members


@inline
def _mark_keys(indexes: SearchIndexes, column: int, n_levels: int, X: Matrix, rows: range, own: Array) -> None:
    """Set each row's bit in the line of its key, or of missing values."""
    feature, start = indexes.features[column], indexes.starts[column]
    for bit in range(-(-len(rows) // BYTES)):
        first = rows.start + bit * BYTES
        for byte in range(min(BYTES, rows.stop - first)):
            value = X.at(first + byte, feature)
            key = find_bin(indexes.cuts, start, n_levels, value) if n_levels else int64(value)
            own[choose(value != value, 0, key + 1) * BYTES + byte] |= 1 << bit


@inline
def _write_tests(firsts: Array, indexes: SearchIndexes, X: Matrix, rows: range, lines: Array) -> int:
    """A number's line k + 1 gets the rows whose key is k or more. Returns 1 if some of those are missing, or else 0."""
    missing, n_lines = repeated(0), firsts[len(firsts) - 1]
    for column in range(len(firsts) - 1):
        own, n_own = lines[firsts[column] * BYTES :], firsts[column + 1] - firsts[column]
        for line in range(n_own):
            store_bits(own, line * BYTES, repeated(0))
        n_levels = indexes.n_levels[column]
        if n_levels == 2:  # The usual cases are unrolled.
            _mark_keys(indexes, column, 2, X, rows, own)
        elif n_levels == 1:
            _mark_keys(indexes, column, 1, X, rows, own)
        else:
            _mark_keys(indexes, column, n_levels, X, rows, own)
        if n_levels:
            above, missing = repeated(0), missing | load_bits(own, 0)
            for line in range(n_own - 1, 0, -1):
                above = above | load_bits(own, line * BYTES)
                store_bits(own, line * BYTES, above)
    seen, has_missing = stack_array(BYTES, np.uint8), 0
    store_bits(seen, 0, missing)
    for byte in seen:
        has_missing |= byte > 0
    for column in range((len(firsts) - 1) * has_missing):
        missing = load_bits(lines, firsts[column] * BYTES)
        for line in range(firsts[column], firsts[column + 1]):
            store_bits(lines, (n_lines + line) * BYTES, load_bits(lines, line * BYTES) | missing)
    return has_missing


@inline
def _write_sets(members: Array, lines: Array, line: int) -> None:
    place = 0
    while place < len(members):
        joined, stop = repeated(0), place + 2 + members[place]
        for member in members[place + 2 : stop]:
            joined = joined | load_bits(lines, int64(member) * BYTES)
        store_bits(lines, line * BYTES, joined ^ repeated(255 * members[place + 1]))
        place, line = stop, line + 1


@inline
def _transpose(planes: Array) -> None:
    """Turn eight planes that hold a bit of every row each into the rows' bytes."""
    for level in range(3):
        distance = 4 >> level
        mask = repeated((0x55330F >> 8 * level) & 255)
        for pair in range(4):
            low = (pair + (pair & -distance)) * BYTES
            a, b = load_bits(planes, low), load_bits(planes, low + distance * BYTES)
            swapped = ((a >> distance) ^ b) & mask
            store_bits(planes, low, a ^ (swapped << distance))
            store_bits(planes, low + distance * BYTES, b ^ swapped)


@inline
def _find_leaves(steps: Array, lines: Array, reach: Array, leaves: Array) -> None:
    """Write the number of each row's leaf in one tree."""
    n_leaves, planes = len(steps) + 1, stack_array(PLANE_BYTES, np.uint8)
    store_bits(reach, 0, repeated(255))
    for line in range(UNROLLED):
        store_bits(reach, (n_leaves + line) * BYTES, repeated(0))
    for own in steps:
        inside = load_bits(reach, int64(own.low) * BYTES) & load_bits(lines, int64(own.test) * BYTES)
        store_bits(reach, int64(own.middle) * BYTES, inside | load_bits(reach, int64(own.high) * BYTES))
    for plane in range(3, 17):
        store_bits(planes, plane * BYTES, repeated(0))
    ones = twos = fours = repeated(0)
    for line in range(0, n_leaves, UNROLLED):  # Line i flips the bit that is i's lowest.
        run, plane = reach[line * BYTES :], lowest_bit(line | MOST_LINES) * BYTES
        store_bits(planes, plane, load_bits(planes, plane) ^ load_bits(run, 0))
        ones = ones ^ load_bits(run, BYTES) ^ load_bits(run, 3 * BYTES)
        ones = ones ^ load_bits(run, 5 * BYTES) ^ load_bits(run, 7 * BYTES)
        twos = twos ^ load_bits(run, 2 * BYTES) ^ load_bits(run, 6 * BYTES)
        fours = fours ^ load_bits(run, 4 * BYTES)
    store_bits(planes, 0, ones)
    store_bits(planes, BYTES, twos)
    store_bits(planes, 2 * BYTES, fours)
    for plane in range(14, -1, -1):  # from Gray code to binary
        store_bits(planes, plane * BYTES, load_bits(planes, plane * BYTES) ^ load_bits(planes, (plane + 1) * BYTES))
    _transpose(planes)
    if n_leaves > 256:
        _transpose(planes[BLOCK_ROWS:])
    for row in range(BLOCK_ROWS):
        leaves[row] = planes[row] + 256 * planes[BLOCK_ROWS + row]


@inline
def _add_values(values: Array, firsts: Array, leaves: Array, sums: Array) -> None:
    """Add the leaves' values in the trees' order, so that the sums are those of any other predictor."""
    a, b, c, d = values[firsts[0] :], values[firsts[1] :], values[firsts[2] :], values[firsts[3] :]
    for row in range(len(sums)):
        sums[row] = sums[row] + a[leaves[0, row]] + b[leaves[1, row]] + c[leaves[2, row]] + d[leaves[3, row]]


@inline
def _sum_block(
    block: int, worker: int, program: Program, indexes: SearchIndexes, X: Matrix, room: Array, sums: Array, out: Array
) -> None:
    rows = range(block * BLOCK_ROWS, min(len(out), (block + 1) * BLOCK_ROWS))
    starts, lines, reach = program.starts, room[worker, 0], room[worker, 1]
    leaves, firsts = stack_array(BLOCK_ROWS, np.uint16, TOGETHER), stack_array(TOGETHER, np.int64)
    steps = program.steps[_write_tests(program.firsts, indexes, X, rows, lines)]
    first_set, n_trees, width = 2 * program.firsts[len(program.firsts) - 1], len(starts) - 1, len(program.values)
    for k in range(out.shape[1]):
        for row in rows:
            sums[worker, k, row - rows.start] = out[row, k]
    n_turns = out.shape[1] // width
    for turn in range(n_turns):
        for first in range(turn, n_trees, TOGETHER * n_turns):
            for place in range(TOGETHER):
                tree = min(first + place * n_turns, n_trees)
                stop, firsts[place] = min(tree + 1, n_trees), starts[tree, FIRST_LEAF]
                _write_sets(program.members[starts[tree, FIRST_MEMBER] : starts[stop, FIRST_MEMBER]], lines, first_set)
                _find_leaves(steps[starts[tree, FIRST_STEP] : starts[stop, FIRST_STEP]], lines, reach, leaves[place])
            for k in range(width):
                _add_values(program.values[k], firsts, leaves, sums[worker, turn * width + k, : len(rows)])
    for k in range(out.shape[1]):
        for row in rows:
            out[row, k] = sums[worker, k, row - rows.start]


@kernel
def sum_sliced_leaves(
    threads: Threads, program: Program, indexes: SearchIndexes, X: Matrix, room: Array, sums: Array, out: Array
) -> None:
    """Add each tree's leaf value to the row's line of `out`. `room` is (threads, 2, bytes of lines)."""
    parallel_for(threads, -(-len(out) // BLOCK_ROWS), _sum_block, (program, indexes, X, room, sums, out))


@step
def sum_one_block(
    n_rows: int, program: Program, indexes: SearchIndexes, X: Matrix, room: Array, sums: Array, out: Array
) -> None:
    _sum_block(0, 0, program, indexes, X, room, sums, out[:n_rows])
