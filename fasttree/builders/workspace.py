"""The parts and working arrays that the grower is put together from."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels import criteria, cuts, partition, targets
from ..kernels.binning import Bins
from ..kernels.compiler import Array
from ..kernels.pool import N_COUNTERS
from ..kernels.search import GROUP, SLOT, Absent, Buffers, Limits, Rules
from ..kernels.sorting import MAX_DIGIT_BITS
from ..kernels.subsets import EXHAUSTIVE_CATEGORIES, Subsets

CRITERIA = {
    "gini": criteria.Gini(),
    "entropy": criteria.Entropy(),
    "log_loss": criteria.Entropy(),
    "squared_error": criteria.SquaredError(),
    "poisson": criteria.Poisson(),
}
CACHE_LINE = 64
PADDING = 16  # spare cells after a run of bins, as kernels read and clear whole vectors


class Target(NamedTuple):
    """What is learned, per row."""

    values: Array  # uint16 classes, or float64 numbers
    weights: Array | None  # all positive
    n_classes: int  # 0 for regression

    def take(self, rows: Array) -> Target:
        return Target(self.values[rows], None if self.weights is None else self.weights[rows], self.n_classes)


@dataclass(frozen=True)
class Growth:
    """How each tree is grown, with every share resolved to a count."""

    criterion: str
    splitter: str = "best"
    max_depth: int = 2**31 - 1
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    min_impurity: float = 0.0
    max_leaf_nodes: int | None = None
    max_features: int = 2**31 - 1
    n_draws: int = 0  # the size of a bootstrap sample; 0 takes every row once
    draws_break_ties: bool = False
    missing: str = "learn"


def per_thread(n_threads: int, shape: tuple[int, ...], dtype: Any, fill: Any = 0) -> Array:
    """An array for each thread, with at least `PADDING` spare cells in each line.

    Lines start on cache lines, so vectors do not straddle two, and no two threads write to one.
    """
    per_line = CACHE_LINE // np.dtype(dtype).itemsize
    shape = (n_threads, *shape[:-1], -(-(shape[-1] + PADDING) // per_line) * per_line)
    cells = np.zeros(math.prod(shape) + per_line, dtype)
    start = -cells.__array_interface__["data"][0] % CACHE_LINE // cells.itemsize
    if fill:
        cells.fill(fill)
    return cells[start : start + len(cells) - per_line].reshape(shape)


def sample_type(target: Target, growth: Growth) -> np.dtype[Any]:
    """The narrowest record for a row in a node; whole weights let histograms count in integers."""
    is_whole = target.weights is None and growth.missing == "learn" and growth.n_draws <= 1000 * len(target.values)
    if target.n_classes:
        fields = [("target", "u2"), ("weight", "u2")] if is_whole else [("target", "u4"), ("weight", "f8")]
    else:
        fields = [("weight", "f4" if is_whole else "f8"), ("target", "f8")]
    return _record_type(("row", "u4"), *fields, *([("share", "f8")] if growth.missing == "fractional" else []))


_RECORD_TYPES: dict[Any, np.dtype[Any]] = {}


def _record_type(*fields: tuple[str, str]) -> np.dtype[Any]:
    # Numba knows a record type by its identity, and would describe a fresh one again on every call.
    return _RECORD_TYPES.setdefault(fields, np.dtype(list(fields), align=True))


class Workspace:
    """Sizes and allocates what `n_threads` threads need for one kind of tree."""

    def __init__(self, n_threads: int, bins: Bins, target: Target, growth: Growth) -> None:
        self.n_threads, self.bins, self.target, self.growth = n_threads, bins, target, growth
        self.sample_type = sample_type(target, growth)
        features = bins.features
        self.n_categories = int(features["n_codes"][features["is_categorical"]].max(initial=0))
        self.n_channels = criteria.TARGETS + max(target.n_classes, 1) + 1
        self.sorts = bins.by_row.cells.dtype != np.uint8
        is_fractional = growth.missing == "fractional"
        self.rows_weigh_one = target.weights is None and not growth.n_draws and not is_fractional
        self.counts_rows = is_fractional or (growth.min_samples_leaf > 1 and not self.rows_weigh_one)
        is_few = max(bins.n_rows, growth.n_draws) <= targets.MOST_PACKED_ROWS
        self.packs_rows = self.counts_rows and self.sample_type["weight"] == np.float32 and is_few

    def _array(self, *shape: int, dtype: Any = np.float64, fill: Any = 0) -> Array:
        return per_thread(self.n_threads, shape, dtype, fill)

    def limits(self) -> Limits:
        growth, n_features = self.growth, len(self.bins.features)
        draws = growth.max_features < n_features
        return Limits(
            max_depth=int(growth.max_depth),
            min_rows_split=float(growth.min_samples_split),
            min_rows_leaf=float(growth.min_samples_leaf),
            min_weight_leaf=float(growth.min_samples_leaf * self.rows_weigh_one),
            min_weight_share=float(growth.min_weight_fraction_leaf),
            min_gain_share=float(growth.min_impurity_decrease),
            min_impurity=float(growth.min_impurity),
            max_features=int(min(growth.max_features, n_features)),
            shuffles=draws or growth.draws_break_ties,
            lowest_wins=draws and not growth.draws_break_ties,
            counts_rows=self.counts_rows,
            counts_apart=self.counts_rows and not self.packs_rows,
        )

    def rules(self) -> Rules:
        growth = self.growth
        is_random = growth.splitter == "random"
        return Rules(
            {0: targets.Values(), 2: targets.TwoClasses()}.get(self.target.n_classes, targets.Classes()),
            CRITERIA[growth.criterion],
            cuts.RandomCuts() if is_random else cuts.BestCuts(),
            self._subsets() if self.n_categories else Absent(),
            cuts.SortedCuts() if self.sorts and not is_random else Absent(),
            partition.Fractional() if growth.missing == "fractional" else partition.Learned(),
            Absent(),
        )

    def _subsets(self) -> Subsets:
        n = self.n_categories + 1
        return Subsets(
            position=self._array(n, dtype=np.int32, fill=-1),
            present=self._array(n, dtype=np.int32),
            sums=self._array(self.n_channels, n),
            order=self._array(n, dtype=np.int32),
            rank=self._array(n),
            chosen=self._array(n, dtype=np.int32),
            branches=self._array(n, dtype=np.uint8, fill=1),
        )

    def tally(self) -> targets.Tally:
        n_bins = max(SLOT, -(-(self.n_categories + 1) // 8) * 8 + PADDING)
        plane_size = GROUP * SLOT + n_bins
        n_cuts = max(n_bins, 1 << EXHAUSTIVE_CATEGORIES if self.n_categories and self.target.n_classes > 2 else 0)
        is_whole = self.sample_type["weight"] == np.uint16
        return targets.Tally(
            histogram=self._array(plane_size * (self.target.n_classes or 2), dtype=np.int32 if is_whole else np.float64),
            counts=self._array(plane_size, dtype=np.int32 if self.growth.missing == "learn" else np.float64),
            planes=self._array(self.target.n_classes, dtype=np.int64),
            left=self._array(self.n_channels, n_cuts),
            sums=self._array(targets.N_SUMS, self.n_channels),
            gains=self._array(n_cuts),
            plane_size=plane_size,
            row_unit=targets.ROW_UNIT * self.packs_rows,
        )

    def buffers(self) -> Buffers:
        n_features, code_type = len(self.bins.features), self.bins.by_row.cells.dtype
        code_at, order = self._array((cuts.IDENTITY + 1) * SLOT, dtype=np.int32), self._array(n_features, dtype=np.int32)
        code_at[:, cuts.IDENTITY * SLOT :], order[:] = np.arange(SLOT + PADDING), np.arange(order.shape[1])
        needs_keys = self.sorts or self.growth.splitter != "best"
        return Buffers(
            order=order,
            swaps=np.zeros_like(order),
            few_codes=self._array(GROUP * cuts.FEW, dtype=code_type),
            code_at=code_at,
            keys=self._array(2, self.bins.n_rows if needs_keys else 0, dtype=np.uint64),
            digits=self._array(1 << MAX_DIGIT_BITS, dtype=np.uint32),
            chunks=self._array(N_COUNTERS, 2, dtype=np.int64),
        )
