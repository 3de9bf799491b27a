"""The parts and working arrays that the grower is put together from."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..kernels import criteria, cuts, medians, multiway, oblique, partition, targets
from ..kernels.binning import Bins, Matrix
from ..kernels.compiler import Array, frozen
from ..kernels.monotone import Monotone
from ..kernels.parallel import PADDING, per_thread
from ..kernels.pool import MAX_TERMS, N_COUNTERS
from ..kernels.search import GROUP, SLOT, Absent, Buffers, Limits, Rules
from ..kernels.sorting import MAX_DIGIT_BITS
from ..kernels.subsets import EXHAUSTIVE_CATEGORIES, Subsets
from .interrupts import halt_flag
from .plans import Growth, Target

CRITERIA = {
    "gini": criteria.Gini(),
    "entropy": criteria.Entropy(),
    "log_loss": criteria.Entropy(),
    "squared_error": criteria.SquaredError(),
    "poisson": criteria.Poisson(),
    "absolute_error": criteria.AbsoluteError(),
}
MULTIWAY_RULES = {
    "gain": multiway.BY_GAIN,
    "gain_ratio": multiway.BY_RATIO,
    "textbook": multiway.TEXTBOOK,
    "release8": multiway.RELEASE_8,
}
WORK_AT_ONCE = 100_000_000  # cells that go into histograms in a few tenths of a second


def sample_type(target: Target, growth: Growth) -> np.dtype[Any]:
    """The narrowest record for a row in a node; whole weights let histograms count in integers."""
    is_whole = target.weights is None and growth.missing == "learn" and growth.n_draws <= 1000 * len(target.values)
    is_whole = is_whole and not growth.balances and target.values.ndim == 1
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
        self.n_channels = criteria.TARGETS + target.n_values + 1
        self.n_bins = max(SLOT, -(-(self.n_categories + 1) // 8) * 8 + PADDING)
        self.plane_size = GROUP * SLOT + self.n_bins
        self.sorts = bins.by_row.cells.dtype != np.uint8
        is_fractional = growth.missing == "fractional"
        self.rows_weigh_one = target.weights is None and not (growth.n_draws or is_fractional or growth.balances)
        self.counts_rows = is_fractional or (growth.min_samples_leaf > 1 and not self.rows_weigh_one)
        is_few = max(bins.n_rows, growth.n_draws) <= targets.MOST_PACKED_ROWS
        self.packs_rows = self.counts_rows and self.sample_type["weight"] == np.float32 and is_few

    def _array(self, *shape: int, dtype: Any = np.float64, fill: Any = 0) -> Array:
        return per_thread(self.n_threads, shape, dtype, fill)

    def limits(self) -> Limits:
        growth, n_features = self.growth, len(self.bins.features)
        slowness = 100 if growth.criterion == "absolute_error" else 10 if self.sorts or growth.oblique_cells else 1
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
            halt=halt_flag(),
            most_at_once=WORK_AT_ONCE // slowness,
        )

    def rules(self) -> Rules:
        growth, is_multiway = self.growth, self.growth.splitter in MULTIWAY_RULES
        splitter = self._multiway() if is_multiway else self._splitter()
        if is_multiway:
            subsets: Any = multiway.Branches(*self._subsets()[:2])
        else:
            subsets = self._subsets() if self.n_categories else Absent()
        return Rules(
            *self._scoring(is_multiway),
            splitter,
            subsets,
            cuts.SortedCuts() if self.sorts and isinstance(splitter, cuts.BestCuts) else Absent(),
            partition.Fractional() if growth.missing == "fractional" else partition.Learned(),
            self._medians() if growth.has_medians else Absent(),
            Absent() if growth.directions is None else self._monotone(growth.directions),
            Absent() if growth.oblique_cells is None else self._oblique(growth.oblique_cells),
        )

    def _scoring(self, is_multiway: bool) -> tuple[Any, Any]:
        """What is summed, and the criterion."""
        target, name = self.target, self.growth.criterion
        if target.values.ndim == 2:
            matrix, is_entropy = frozen(target.values), name in ("entropy", "log_loss")
            centres = matrix.mean(axis=0) * (name == "squared_error")
            scale, least_share = (
                1 / target.n_outputs / (math.log(2) if is_entropy else 1),
                -1.0 if is_entropy else 1e-11,
            )
            averaged = criteria.Averaged(matrix, scale, is_entropy or name == "poisson", least_share)
            return targets.Outputs(matrix, centres, self.plane_size), averaged
        if not target.n_classes:
            return targets.Values(), CRITERIA[name]
        return targets.TwoClasses() if target.n_classes == 2 and not is_multiway else targets.Classes(), CRITERIA[name]

    def _splitter(self) -> Any:
        is_random, n_rows = self.growth.splitter == "random", self.bins.n_rows
        if self.growth.criterion == "absolute_error":
            places = self._array(n_rows, dtype=np.uint32)
            return medians.MedianCuts(is_random, places, self._array(n_rows), self._array(4 * n_rows + 4))
        return cuts.RandomCuts() if is_random else cuts.BestCuts()

    def _multiway(self) -> multiway.Multiway:
        growth, features, values = self.growth, self.bins.features, self.bins.values
        with np.errstate(over="ignore", invalid="ignore"):
            ranges = values[features["first"] + features["n_codes"] - 1] - values[features["first"]]
            blur = np.fmin(1.0, ranges / 0.01) * (growth.splitter == "release8")
        is_many = features["is_categorical"] & (features["n_codes"] >= 0.3 * self.bins.n_rows - multiway.TOLERANCE)
        is_averaged = ~is_many | is_many.all() | (growth.splitter != "release8")
        return multiway.Multiway(
            MULTIWAY_RULES[growth.splitter],
            growth.criterion == "gini",
            float(growth.min_gain),
            float(growth.min_branch_weight),
            self.target.n_classes,
            blur,
            is_averaged,
            self._array(3, len(features)),
        )

    def _medians(self) -> medians.Medians:
        ranks = np.unique(self.target.values, return_inverse=True)[1].astype(np.uint32)
        keys, digits = self._array(2, len(ranks), dtype=np.uint64), self._array(1 << MAX_DIGIT_BITS, dtype=np.uint32)
        return medians.Medians(Matrix(ranks, 1, 0), keys, digits, self.growth.criterion == "absolute_error")

    def _monotone(self, directions: Array) -> Monotone:
        are_shares = self.target.n_classes > 0  # bounds are on the first class, and users speak of the second
        padded = np.append(directions, 0.0) * (-1 if are_shares else 1)
        return Monotone(padded, self._array(1), are_shares, self.growth.criterion == "absolute_error")

    def _oblique(self, cells: Matrix) -> oblique.ObliqueCuts:
        features, n_rows = self.bins.features, self.bins.n_rows
        is_free = ~features["is_categorical"] & (features["n_codes"] > 1)
        if self.growth.directions is not None:
            is_free &= self.growth.directions == 0
        return oblique.ObliqueCuts(
            cells,
            np.flatnonzero(is_free),
            self._array(len(features), dtype=np.int64),
            self._array(3, len(features)),
            self._array(oblique.FIT_ROWS * (MAX_TERMS + 2)),
            self._array(n_rows),
            self._array(n_rows, dtype=self.bins.by_row.cells.dtype),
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
        plane_size, n_values = self.plane_size, self.target.n_values
        tries_all = self.n_categories and (n_values > 2 or self.target.values.ndim == 2)
        n_cuts = max(self.n_bins, 1 << EXHAUSTIVE_CATEGORIES if tries_all else 0)
        is_whole = self.sample_type["weight"] == np.uint16
        return targets.Tally(
            histogram=self._array(
                plane_size * (self.target.n_classes or n_values + 1), dtype=np.int32 if is_whole else np.float64
            ),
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
        code_at, order = (
            self._array((cuts.IDENTITY + 1) * SLOT, dtype=np.int32),
            self._array(n_features, dtype=np.int32),
        )
        code_at[:, cuts.IDENTITY * SLOT :], order[:] = np.arange(SLOT + PADDING), np.arange(order.shape[1])
        needs_keys = self.sorts or self.growth.splitter != "best" or self.growth.criterion == "absolute_error"
        return Buffers(
            order=order,
            swaps=np.zeros_like(order),
            few_codes=self._array(GROUP * cuts.FEW, dtype=code_type),
            code_at=code_at,
            keys=self._array(2, self.bins.n_rows if needs_keys else 0, dtype=np.uint64),
            digits=self._array(1 << MAX_DIGIT_BITS, dtype=np.uint32),
            chunks=self._array(N_COUNTERS, 2, dtype=np.int64),
        )
