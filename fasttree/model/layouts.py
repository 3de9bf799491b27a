"""Layouts that are derived from the flat arrays when a batch is large enough to repay making them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.sparse import as_starts
from ..data.tables import MatrixTable, Table, as_matrix
from ..kernels.binning.assign import count_levels, make_search_index, rounded_down
from ..kernels.jit import Array, Threads, frozen, per_thread
from ..kernels.jit.steps import BoundStep
from ..kernels.matrix import Matrix
from ..kernels.nodes import BIT_SET, FIRST_NODE
from ..kernels.predict import packed, quantize, sliced
from .trees import Trees

TEST_TABLE_SIZES = (1 << 15, 1 << 18, 1 << 21)  # tried in turn; a model with more tests is walked as it is
MAX_COLUMNS = 1 << 15
# Rows × trees per kernel call and thread: a few tenths of a second, so that Ctrl-C gets through.
WALKS_PER_CALL = 4_000_000
# Rows that one task takes through all trees. More reuse a tree's cached nodes; fewer keep their own cells cached.
CHUNK_ROWS = 65_536


def chunk_rows(threads: Threads, n_rows: int, most: int = CHUNK_ROWS) -> int:
    """Equal slabs, as many for each thread."""
    rounds = -(-n_rows // (most * threads.n_threads))
    return -(-n_rows // (rounds * threads.n_threads))


def are_bytes(table: Table) -> bool:
    return isinstance(table, MatrixTable) and table.matrix.dtype == np.uint8


class Quantizer:
    """A model's distinct thresholds, and the indexes that rank values among them."""

    def __init__(self, tests: Array, schema: Schema) -> None:
        cells = np.flatnonzero(tests["feature"] >= 0)
        cells = cells[np.lexsort((tests["threshold"][cells], tests["feature"][cells]))]
        features, firsts, counts = np.unique(tests["feature"][cells], return_index=True, return_counts=True)
        tests["bound"][cells] = np.arange(1, len(cells) + 1) - np.repeat(firsts, counts)
        self.tests = tests
        self.features = features.astype(np.int64)
        self.most_cuts = int(counts.max(initial=0))
        is_categorical = np.isin(features, [*schema.categories])
        self.n_keys = np.where(is_categorical, schema.code_counts[features], counts + 1)
        self.columns = np.zeros(schema.n_features, np.int64)
        self.columns[features] = np.arange(len(features))
        self._cuts = np.split(tests["threshold"][cells], firsts[1:])
        self._levels = [
            0 if j in schema.categories else count_levels(n)
            for j, n in zip(features.tolist(), counts.tolist(), strict=True)
        ]
        self._indexes: dict[np.dtype, quantize.SearchIndexes] = {}

    @classmethod
    def of(cls, trees: Trees, schema: Schema) -> Quantizer | None:
        """Lay out the trees, or give None if the keys would not fit in 16 bits."""
        for size in TEST_TABLE_SIZES:
            tests = np.zeros(size, quantize.DISTINCT_TEST)
            tests["feature"] = -1
            if quantize.collect_tests(trees.routes, tests):
                quantizer = cls(tests, schema)
                return (
                    quantizer
                    if quantizer.most_cuts < packed.LEAF_BOUND and 0 < len(quantizer.features) <= MAX_COLUMNS
                    else None
                )
        return None

    def indexes(self, dtype: np.dtype) -> quantize.SearchIndexes:
        if dtype not in self._indexes:
            indexes = [
                make_search_index(cuts[None], max(1, n))[0] for cuts, n in zip(self._cuts, self._levels, strict=True)
            ]
            starts = np.cumsum([0, *map(len, indexes[:-1])])
            cuts = rounded_down(np.concatenate(indexes), dtype)
            self._indexes[dtype] = quantize.SearchIndexes(self.features, starts, np.array(self._levels), cuts)
        return self._indexes[dtype]

    def write_keys(self, threads: Threads, block: Matrix, n_rows: int, keys: Matrix) -> bool:
        """Write the rows' keys, and return whether they have missing values."""
        saw_missing = np.zeros(1, bool)
        quantize.quantize_rows(threads, block, n_rows, self.indexes(block.cells.dtype), keys, saw_missing)
        return bool(saw_missing[0])


class PackedForest:
    """Binary trees in `kernels.predict.packed`'s layout. Without a `quantizer`, they take bytes as keys."""

    def __init__(self, threads: Threads, trees: Trees, schema: Schema, quantizer: Quantizer | None) -> None:
        self.trees = trees
        self.quantizer = quantizer
        nodes = trees.nodes
        sizes = np.diff(trees.starts[:, 0])
        n_codes = schema.code_counts
        self.has_sets = len(nodes.categories) > 0
        self.tester = packed.ThresholdAndSetTests() if self.has_sets else packed.ThresholdTests()
        if self.has_sets:
            sets = np.flatnonzero(nodes.kind == BIT_SET)
            room = np.append(0, np.cumsum((n_codes[nodes.feature[sets]] + 64) >> 6))
            sizes += np.diff(room[np.searchsorted(sets, trees.starts[:, 0])])
        cells = np.zeros(packed.MARGIN + sizes.sum(), packed.PACKED)
        firsts = packed.MARGIN + sizes.cumsum() - sizes
        origins = np.empty(len(cells) * self.has_sets, np.uint32)
        self.packed = packed.Packed(cells, cells.view(np.uint64), firsts, origins, _steps_per_round(trees))
        tests, columns = (
            (quantizer.tests, quantizer.columns)
            if quantizer
            else (np.empty(0, quantize.DISTINCT_TEST), np.arange(len(n_codes)))
        )
        places = np.empty(len(nodes.feature) * self.has_sets, np.int32)
        packed.pack(threads, trees.routes, packed.Packing(tests, columns, n_codes, trees.values, places), self.packed)

    def add_values(self, threads: Threads, table: Table, out: Array) -> None:
        n_rows = table.shape[0]
        width = len(self.quantizer.features) if self.quantizer else table.shape[1]
        step = threads.n_threads * max(
            packed.ROWS_IN_FLIGHT, min(CHUNK_ROWS, WALKS_PER_CALL // len(self.trees), (1 << 23) // width)
        )
        step = -(-n_rows // -(-n_rows // step))
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            keys, has_missing = self._keys(threads, table, rows)
            reader = packed.DoubledKeys() if has_missing else packed.SingleKeys()
            walk = packed.Walk(
                as_matrix(keys),
                len(keys),
                chunk_rows(threads, len(keys)),
                self.trees.values,
                out[rows],
            )
            packed.sum_packed_leaves(threads, reader, self.tester, self.packed, walk)

    def bind(self, X: Array, out: Array) -> BoundStep:
        assert self.quantizer is not None
        width = 2 * len(self.quantizer.features)
        keys, indexes = Matrix(np.empty(len(X) * width, np.uint16), width, 2), self.quantizer.indexes(X.dtype)
        return packed.sum_few_leaves.bind(self.tester, self.packed, indexes, as_matrix(X), keys, self.trees.values, out)

    def _keys(self, threads: Threads, table: Table, rows: slice) -> tuple[Array, bool]:
        if self.quantizer is None:
            assert isinstance(table, MatrixTable)
            return np.ascontiguousarray(table.matrix[rows]), False
        keys = np.empty((rows.stop - rows.start, len(self.quantizer.features)), np.uint16)
        has_missing = False
        for part, block in table.blocks(rows=rows):
            target = Matrix(keys[part.start - rows.start :].reshape(-1), keys.shape[1], 1)
            has_missing |= self.quantizer.write_keys(threads, block, part.stop - part.start, target)
        if has_missing:
            single = keys
            keys = np.empty((len(keys), 2 * keys.shape[1]), np.uint16)
            packed.double_keys(threads, single.reshape(-1), keys.reshape(-1))
        return frozen(keys), has_missing


def _steps_per_round(trees: Trees) -> int:
    """Shallow trees end in one round. In deep ones, longer rounds waste steps at leaves, shorter ones on checks."""
    return max(1, math.ceil(trees.mean_depth - 1e-6)) if trees.mean_depth <= 12 else 5


class SlicedForest:
    """Binary trees in `kernels.predict.sliced`'s layout."""

    def __init__(self, trees: Trees, schema: Schema, quantizer: Quantizer) -> None:
        self.quantizer = quantizer
        nodes, sizes = trees.nodes, np.diff(trees.starts[:, FIRST_NODE])
        n_steps, sets = (len(nodes.feature) - len(trees)) // 2, nodes.feature[nodes.kind == BIT_SET]
        leaves = np.empty(n_steps + len(trees), np.int64)
        self.program = program = sliced.Program(
            steps=np.empty((2, n_steps), sliced.STEP),
            starts=np.zeros((len(trees) + 1, 3), np.int64),
            firsts=as_starts(quantizer.n_keys + 1),
            members=np.empty((schema.code_counts[sets] // 2 + 4).sum(), np.uint16),
            values=np.full((trees.n_values, len(leaves) + 1), -0.0),
        )
        work = np.empty((2, sizes.max()), np.int64)
        sliced.write_program(trees.routes, quantizer.tests, quantizer.columns, work, program, leaves)
        program.values[:, :-1] = trees.dense_value().take(leaves, axis=0).T
        self.n_lines = self.count_lines(trees, quantizer)
        self.n_trees = len(trees)

    @staticmethod
    def count_lines(trees: Trees, quantizer: Quantizer) -> int:
        most_leaves = np.diff(trees.starts[:, FIRST_NODE]).max() // 2 + 1
        return int(2 * (quantizer.n_keys + 1).sum() + most_leaves + sliced.UNROLLED)

    def _new_room(self, n_threads: int, width: int) -> tuple[Array, Array]:
        room = per_thread(n_threads, (2, self.n_lines * sliced.BYTES), np.uint8)
        return room, per_thread(n_threads, (width, sliced.BLOCK_ROWS), np.float64)

    def add_values(self, threads: Threads, table: Table, out: Array) -> None:
        room = self._new_room(threads.n_threads, out.shape[1])
        indexes = self.quantizer.indexes(table.dtype)
        step = threads.n_threads * max(sliced.BLOCK_ROWS, 20 * WALKS_PER_CALL // self.n_trees)
        for rows, block in table.blocks(step, keeps_bytes=True):
            sliced.sum_sliced_leaves(threads, self.program, indexes, block, *room, out[rows])

    def bind(self, X: Array, out: Array) -> BoundStep:
        indexes = self.quantizer.indexes(X.dtype)
        return sliced.sum_one_block.bind(self.program, indexes, as_matrix(X), *self._new_room(1, out.shape[1]), out)


class SmallCall:
    """A layout's kernel, bound to room for a few rows. Copying them costs less than passing the layout's arrays."""

    def __init__(self, layout: PackedForest | SlicedForest, shape: tuple[int, int], dtype: Any, width: int) -> None:
        self.X, self.out = np.empty(shape, dtype), np.empty((shape[0], width))
        self.step = layout.bind(self.X, self.out)

    def add_values(self, X: Array, out: Array) -> None:
        n_rows = len(X)
        self.X[:n_rows], self.out[:n_rows] = X, out
        self.step(n_rows)
        out[:] = self.out[:n_rows]
