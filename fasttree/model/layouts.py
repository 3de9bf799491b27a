"""Layouts that are derived from the flat arrays when a batch is large enough to repay making them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import MatrixTable, Table, as_matrix
from ..kernels import packed, ranking, shallow
from ..kernels.binning import BLOCK_ROWS, Matrix
from ..kernels.compiler import Array, frozen
from ..kernels.ladder import count_levels, make_ladder, rounded_down
from ..kernels.nodes import BIT_SET
from ..kernels.parallel import Team, per_thread
from .trees import Trees

TEST_TABLE_SIZES = (1 << 15, 1 << 18, 1 << 21)  # tried in turn; a model with more tests is walked as it is
MAX_COLUMNS = 1 << 15
# Rows × trees per kernel call and thread: a few tenths of a second, so that Ctrl-C gets through.
WALKS_PER_CALL = 4_000_000
# Rows that one task takes through all trees. More reuse a tree's cached nodes; fewer keep their own cells cached.
SLAB_ROWS = 65_536


def slab_rows(team: Team, n_rows: int, most: int = SLAB_ROWS) -> int:
    """Equal slabs, as many for each thread."""
    rounds = -(-n_rows // (most * team.n_threads))
    return -(-n_rows // (rounds * team.n_threads))


def are_bytes(table: Table) -> bool:
    return isinstance(table, MatrixTable) and table.matrix.dtype == np.uint8


class Ranks:
    """A model's distinct thresholds, and the ladders that rank values among them."""

    def __init__(self, tests: Array, schema: Schema) -> None:
        cells = np.flatnonzero(tests["feature"] >= 0)
        cells = cells[np.lexsort((tests["threshold"][cells], tests["feature"][cells]))]
        features, firsts, counts = np.unique(tests["feature"][cells], return_index=True, return_counts=True)
        tests["bound"][cells] = np.arange(1, len(cells) + 1) - np.repeat(firsts, counts)
        self.tests, self.features, self.most_cuts = tests, features.astype(np.int64), int(counts.max(initial=0))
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
        self._ladders: dict[np.dtype, ranking.Ladders] = {}

    @classmethod
    def of(cls, trees: Trees, schema: Schema) -> Ranks | None:
        """None if the keys would not fit in 16 bits."""
        for size in TEST_TABLE_SIZES:
            tests = np.zeros(size, ranking.TEST)
            tests["feature"] = -1
            if ranking.collect_tests(trees.routes, tests):
                ranks = cls(tests, schema)
                return ranks if ranks.most_cuts < packed.LEAF_BOUND and 0 < len(ranks.features) <= MAX_COLUMNS else None
        return None

    def ladders(self, dtype: np.dtype) -> ranking.Ladders:
        if dtype not in self._ladders:
            ladders = [make_ladder(cuts, max(1, n)) for cuts, n in zip(self._cuts, self._levels, strict=True)]
            starts = np.cumsum([0, *map(len, ladders[:-1])])
            rungs = rounded_down(np.concatenate(ladders), dtype)
            self._ladders[dtype] = ranking.Ladders(self.features, starts, np.array(self._levels), rungs)
        return self._ladders[dtype]

    def write_keys(self, team: Team, block: Matrix, n_rows: int, keys: Matrix) -> bool:
        """Returns whether the rows have gaps."""
        gaps = np.zeros(1, bool)
        ranking.rank_rows(team, block, n_rows, self.ladders(block.cells.dtype), keys, gaps)
        return bool(gaps[0])


class PackedForest:
    """Binary trees in `kernels.packed`'s layout. Without `ranks`, they take bytes as keys."""

    def __init__(self, team: Team, trees: Trees, schema: Schema, ranks: Ranks | None) -> None:
        self.trees, self.ranks = trees, ranks
        nodes, sizes = trees.nodes, np.diff(trees.starts[:, 0])
        n_codes = np.array([schema.n_codes(j) for j in range(schema.n_features)])
        self.has_sets = len(nodes.categories) > 0
        if self.has_sets:
            sets = np.flatnonzero(nodes.kind == BIT_SET)
            room = np.append(0, np.cumsum((n_codes[nodes.feature[sets]] + 64) >> 6))
            sizes += np.diff(room[np.searchsorted(sets, trees.starts[:, 0])])
        cells = np.zeros(packed.MARGIN + sizes.sum(), packed.PACKED)
        firsts, origins = packed.MARGIN + sizes.cumsum() - sizes, np.empty(len(cells) * self.has_sets, np.uint32)
        self.packed = packed.Packed(cells, cells.view(np.uint64), firsts, origins, _steps_per_round(trees))
        tests, columns = (ranks.tests, ranks.columns) if ranks else (np.empty(0, ranking.TEST), np.arange(len(n_codes)))
        places = np.empty(len(nodes.feature) * self.has_sets, np.int32)
        packed.pack(team, trees.routes, packed.Packing(tests, columns, n_codes, nodes.value, places), self.packed)

    def add_values(self, team: Team, table: Table, out: Array) -> None:
        n_rows, width = table.shape[0], len(self.ranks.features) if self.ranks else table.shape[1]
        step = team.n_threads * max(packed.FLOCK, min(SLAB_ROWS, WALKS_PER_CALL // len(self.trees), (1 << 23) // width))
        step = -(-n_rows // -(-n_rows // step))
        for start in range(0, n_rows, step):
            rows = slice(start, min(start + step, n_rows))
            keys, has_gaps = self._keys(team, table, rows)
            test = packed.NumbersAndSets() if self.has_sets else packed.Numbers()
            stepper = (packed.Doubled() if has_gaps else packed.Single(), test)
            nodes, starts = self.trees.nodes, self.trees.starts
            walk = packed.Walk(as_matrix(keys), len(keys), slab_rows(team, len(keys)), starts, nodes.value, out[rows])
            packed.sum_leaves(team, stepper, self.packed, walk)

    def _keys(self, team: Team, table: Table, rows: slice) -> tuple[Array, bool]:
        if self.ranks is None:
            assert isinstance(table, MatrixTable)
            return np.ascontiguousarray(table.matrix[rows]), False
        keys, has_gaps = np.empty((rows.stop - rows.start, len(self.ranks.features)), np.uint16), False
        for part, block in table.blocks(rows=rows):
            target = Matrix(keys[part.start - rows.start :].reshape(-1), keys.shape[1], 1)
            has_gaps |= self.ranks.write_keys(team, block, part.stop - part.start, target)
        if has_gaps:
            single, keys = keys, np.empty((len(keys), 2 * keys.shape[1]), np.uint16)
            packed.double_keys(team, single.reshape(-1), keys.reshape(-1))
        return frozen(keys), has_gaps


def _steps_per_round(trees: Trees) -> int:
    """Shallow trees end in one round. In deep ones, longer rounds waste steps at leaves, shorter ones on checks."""
    return max(1, math.ceil(trees.mean_depth - 1e-6)) if trees.mean_depth <= 8 else 5


class ShallowForest:
    """Small binary trees in `kernels.shallow`'s layout. Without `ranks`, they take bytes as keys."""

    def __init__(self, trees: Trees, schema: Schema, ranks: Ranks | None) -> None:
        self.trees, self.ranks, nodes = trees, ranks, trees.nodes
        inner = np.flatnonzero(nodes.feature >= 0)
        self.value = frozen(np.ascontiguousarray(nodes.value.T))
        tables = np.zeros((np.count_nonzero(nodes.kind == BIT_SET), shallow.TABLE), np.uint8)
        self.program = shallow.Program(
            np.zeros(len(inner), shallow.TEST), np.searchsorted(inner, trees.starts[:, 0]), tables
        )
        self.program.tests["column"] = ranks.columns[nodes.feature[inner]] if ranks else nodes.feature[inner]
        n_codes = np.array([schema.n_codes(j) for j in range(schema.n_features)])
        shallow.translate(trees.routes, ranks.tests if ranks else np.empty(0, ranking.TEST), n_codes, self.program)

    @staticmethod
    def suits(trees: Trees, schema: Schema, ranks: Ranks | None) -> bool:
        most_codes = max(map(schema.n_codes, schema.categories), default=0)
        has_byte_keys = ranks is None or max(ranks.most_finite_cuts + 1, most_codes) <= shallow.GAP_KEY
        return has_byte_keys and 1 < np.diff(trees.starts[:, 0]).max() <= shallow.MAX_NODES

    def add_values(self, team: Team, table: Table, out: Array) -> None:
        width = len(self.ranks.features) if self.ranks else table.shape[1]
        most_rows = team.n_threads * 20 * WALKS_PER_CALL // len(self.trees)
        keys = per_thread(team.n_threads, (width * BLOCK_ROWS,), np.uint8)
        sums = per_thread(team.n_threads, (out.shape[1], BLOCK_ROWS), np.float64)
        if self.ranks is None:
            assert isinstance(table, MatrixTable)
            parts = [slice(first, min(len(out), first + most_rows)) for first in range(0, len(out), most_rows)]
            blocks: Any = ((rows, as_matrix(table.matrix[rows])) for rows in parts)
        else:
            blocks = table.blocks(most_rows)
        for rows, block in blocks:
            ladders = self.ranks.ladders(block.cells.dtype) if self.ranks else shallow.Bytes(width)
            batch = shallow.Batch(block, ladders, keys, sums, out[rows])
            shallow.sum_leaves(team, self.program, self.trees.starts, self.value, batch)
