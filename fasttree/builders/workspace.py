"""The parts and working arrays that the grower is put together from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..kernels import criteria, cuts, partition, targets
from ..kernels.binning import Bins
from ..kernels.compiler import Array
from ..kernels.pool import N_COUNTERS
from ..kernels.search import GROUP, Absent, Buffers, Limits, Rules
from ..kernels.sorting import MAX_DIGIT_BITS
from ..kernels.subsets import EXHAUSTIVE_CATEGORIES, Subsets

CRITERIA = {
    "gini": criteria.Gini(),
    "entropy": criteria.Entropy(),
    "log_loss": criteria.Entropy(),
    "squared_error": criteria.SquaredError(),
    "poisson": criteria.Poisson(),
}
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
    """An array for each thread. A short one is lengthened, so that no two threads write to one cache line."""
    array = np.zeros((n_threads, *shape[:-1], max(shape[-1], 128 // np.dtype(dtype).itemsize) + PADDING), dtype)
    if fill:
        array.fill(fill)
    return array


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


def make_limits(bins: Bins, growth: Growth) -> Limits:
    n_features = len(bins.features)
    draws = growth.max_features < n_features
    return Limits(
        int(growth.max_depth),
        float(growth.min_samples_split),
        float(growth.min_samples_leaf),
        float(growth.min_weight_fraction_leaf),
        float(growth.min_impurity_decrease),
        float(growth.min_impurity),
        int(min(growth.max_features, n_features)),
        draws or growth.draws_break_ties,
        draws and not growth.draws_break_ties,
        growth.min_samples_leaf > 1 or growth.missing == "fractional",
    )


class Workspace:
    """Sizes and allocates what `n_threads` threads need for one kind of tree."""

    def __init__(self, n_threads: int, bins: Bins, target: Target, growth: Growth) -> None:
        self.n_threads, self.bins, self.target, self.growth = n_threads, bins, target, growth
        self.sample_type = sample_type(target, growth)
        features = bins.features
        self.n_categories = int(features["n_codes"][features["is_categorical"]].max(initial=0))
        self.n_channels = criteria.TARGETS + max(target.n_classes, 1) + 1
        self.sorts = bins.by_row.cells.dtype != np.uint8

    def _array(self, *shape: int, dtype: Any = np.float64, fill: Any = 0) -> Array:
        return per_thread(self.n_threads, shape, dtype, fill)

    def rules(self) -> Rules:
        growth = self.growth
        is_random = growth.splitter == "random"
        return Rules(
            targets.Classes() if self.target.n_classes else targets.Values(),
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
        plane_size = max(cuts.WINDOW, -(-(self.n_categories + 1) // 8) * 8) + PADDING
        slot_size = plane_size * (self.target.n_classes or 2)
        n_cuts = max(plane_size, 1 << EXHAUSTIVE_CATEGORIES if self.n_categories and self.target.n_classes > 2 else 0)
        is_whole = self.sample_type["weight"] == np.uint16
        return targets.Tally(
            histogram=self._array((GROUP + 1) * slot_size, dtype=np.int32 if is_whole else np.float64),
            counts=self._array((GROUP + 1) * plane_size, dtype=np.int32 if self.growth.missing == "learn" else np.float64),
            planes=self._array(self.target.n_classes, dtype=np.int64),
            left=self._array(self.n_channels, n_cuts),
            sums=self._array(targets.N_SUMS, self.n_channels),
            gains=self._array(n_cuts),
            plane_size=plane_size,
            slot_size=slot_size,
        )

    def buffers(self) -> Buffers:
        n_features, code_type = len(self.bins.features), self.bins.by_row.cells.dtype
        code_at, order = self._array(GROUP + 2, cuts.WINDOW, dtype=np.int32), self._array(n_features, dtype=np.int32)
        code_at[:, cuts.IDENTITY], order[:] = np.arange(code_at.shape[2]), np.arange(order.shape[1])
        needs_keys = self.sorts or self.growth.splitter != "best"
        return Buffers(
            order=order,
            swaps=np.zeros_like(order),
            offsets=self._array(GROUP + 1, dtype=np.int64),
            few_codes=np.zeros((self.n_threads, GROUP + 1, cuts.FEW), code_type),
            code_at=code_at,
            keys=self._array(2, self.bins.n_rows if needs_keys else 0, dtype=np.uint64),
            digits=self._array(1 << MAX_DIGIT_BITS, dtype=np.uint32),
            chunks=self._array(N_COUNTERS, 2, dtype=np.int64),
        )
