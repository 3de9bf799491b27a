"""Layouts that are derived from the flat arrays when a batch is large enough to repay making them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import MatrixTable, Table, as_matrix
from ..kernels.binning.search_index import count_levels, make_search_index, rounded_down
from ..kernels.jit import Array, Threads, frozen, per_thread
from ..kernels.jit.byte_blocks import BIT_TABLE, BYTE_BLOCK
from ..kernels.matrix import Matrix
from ..kernels.nodes import BIT_SET
from ..kernels.predict import packed, quantize, shallow
from .trees import Trees

TEST_TABLE_SIZES = (1 << 15, 1 << 18, 1 << 21)  # tried in turn; a model with more tests is walked as it is
MAX_COLUMNS = 1 << 15
MOST_SHALLOW_VALUES = 64  # That layout adds every column of a leaf, so with many classes the other is quicker.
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
        self.most_finite_cuts = int(
            np.bincount(tests["feature"][cells], tests["threshold"][cells] < np.inf).max(initial=0)
        )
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
        """None if the keys would not fit in 16 bits."""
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
        """Returns whether the rows have missing values."""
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
            tester = packed.ThresholdAndSetTests() if self.has_sets else packed.ThresholdTests()
            reader = packed.DoubledKeys() if has_missing else packed.SingleKeys()
            walk = packed.Walk(
                as_matrix(keys),
                len(keys),
                chunk_rows(threads, len(keys)),
                self.trees.starts,
                self.trees.values,
                out[rows],
            )
            packed.sum_packed_leaves(threads, reader, tester, self.packed, walk)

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
    return max(1, math.ceil(trees.mean_depth - 1e-6)) if trees.mean_depth <= 8 else 5


class ShallowForest:
    """Small binary trees in `kernels.predict.shallow`'s layout. Without a `quantizer`, they take bytes as keys."""

    def __init__(self, trees: Trees, schema: Schema, quantizer: Quantizer | None) -> None:
        self.trees = trees
        self.quantizer = quantizer
        nodes = trees.nodes
        inner = np.flatnonzero(nodes.feature >= 0)
        self.value = frozen(np.ascontiguousarray(trees.dense_value().T))
        tables = np.zeros((np.count_nonzero(nodes.kind == BIT_SET), BIT_TABLE), np.uint8)
        self.program = shallow.Program(
            np.zeros(len(inner), shallow.TEST), np.searchsorted(inner, trees.starts[:, 0]), tables
        )
        self.program.tests["column"] = quantizer.columns[nodes.feature[inner]] if quantizer else nodes.feature[inner]
        n_codes = schema.code_counts
        shallow.write_program(
            trees.routes, quantizer.tests if quantizer else np.empty(0, quantize.DISTINCT_TEST), n_codes, self.program
        )

    @staticmethod
    def suits(trees: Trees, schema: Schema, quantizer: Quantizer | None) -> bool:
        most_codes = max(map(schema.n_codes, quantizer.features.tolist())) if quantizer else 0
        has_byte_keys = quantizer is None or max(quantizer.most_finite_cuts + 1, most_codes) <= shallow.MISSING_KEY
        return (
            has_byte_keys
            and trees.n_values <= MOST_SHALLOW_VALUES
            and 1 < np.diff(trees.starts[:, 0]).max() <= shallow.MAX_NODES
        )

    def add_values(self, threads: Threads, table: Table, out: Array) -> None:
        width = len(self.quantizer.features) if self.quantizer else table.shape[1]
        most_rows = threads.n_threads * 20 * WALKS_PER_CALL // len(self.trees)
        keys = per_thread(threads.n_threads, (width * BYTE_BLOCK,), np.uint8)
        sums = per_thread(threads.n_threads, (out.shape[1], BYTE_BLOCK), np.float64)
        if self.quantizer is None:
            assert isinstance(table, MatrixTable)
            parts = [slice(first, min(len(out), first + most_rows)) for first in range(0, len(out), most_rows)]
            blocks: Any = ((rows, as_matrix(table.matrix[rows])) for rows in parts)
        else:
            blocks = table.blocks(most_rows)
        for rows, block in blocks:
            indexes = self.quantizer.indexes(block.cells.dtype) if self.quantizer else shallow.Bytes(width)
            batch = shallow.ShallowBatch(block, indexes, keys, sums, out[rows])
            shallow.sum_shallow_leaves(threads, self.program, self.trees.starts, self.value, batch)
