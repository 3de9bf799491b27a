"""Putting a grower together: the parts that one kind of tree needs, with their working arrays."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ...kernels.binning.layouts import Bins, SparseBins
from ...kernels.jit import Array, frozen, per_thread
from ...kernels.matrix import Matrix
from ...kernels.sorting import MAX_DIGIT_BITS
from ...kernels.tree import criteria, multiway
from ...kernels.tree.categorical import EXHAUSTIVE_CATEGORIES, CategorySubsets, NoCategories
from ...kernels.tree.constraints import MonotoneConstraints, NoConstraints
from ...kernels.tree.grower import Grower
from ...kernels.tree.medians import CELL, MeanLeaves, MedianLeaves, MedianSplitter
from ...kernels.tree.oblique import FIT_ROWS, LINE, NoOblique, ObliqueSplitter
from ...kernels.tree.partition import FractionalMissing, LearnedMissing
from ...kernels.tree.pool import Pool
from ...kernels.tree.random_cuts import RandomSplitter
from ...kernels.tree.search import GrowerParams, SplitRules
from ...kernels.tree.sparse import InPlace, SparseSplitter
from ...kernels.tree.splitting import BestSplitter, NoSorting, SortedCuts
from ...kernels.tree.targets import MOST_PACKED_ROWS, ROW_UNIT, Classes, Outputs, TwoClasses, Values
from ...kernels.tree.workspace import TARGETS, Accumulators, new_accumulators, new_scratch
from ..examples import Target
from ..interrupts import halt_flag
from .params import TreeParams

CRITERIA = {
    "gini": criteria.Gini(),
    "entropy": criteria.Entropy(),
    "log_loss": criteria.Entropy(),
    "squared_error": criteria.SquaredErrorCriterion(),
    "log_rank": criteria.SquaredErrorCriterion(),
    "poisson": criteria.PoissonCriterion(),
    "absolute_error": criteria.AbsoluteErrorCriterion(),
}
MULTIWAY_RULES = {
    "gain": multiway.BY_GAIN,
    "gain_ratio": multiway.BY_RATIO,
    "textbook": multiway.TEXTBOOK,
    "release8": multiway.RELEASE_8,
}
WORK_AT_ONCE = 100_000_000  # cells that go into histograms in a few tenths of a second
# In sparse bins, counted in entries of a column that are passed over: the cost of reaching a column, of looking at a
# cell in a row, and of sorting a cell whose feature is drawn.
COLUMN_COST = 20
CELL_COST = 2
DRAWN_CELL_COST = 10


def has_few_draws(params: TreeParams, n_rows: int) -> bool:
    """Whether 16 bits can count how often a row is drawn."""
    return params.expected_times(n_rows) <= 1000


def sample_type(target: Target, params: TreeParams) -> np.dtype[Any]:
    """The narrowest record for a row in a node. Whole weights let histograms count in integers."""
    is_weighted = target.weights is not None or params.balances or params.missing == "fractional"
    is_whole = not is_weighted and has_few_draws(params, len(target.values)) and target.values.ndim == 1
    if target.n_classes:
        fields = [("target", "u2"), ("weight", "u2")] if is_whole else [("target", "u4"), ("weight", "f8")]
    else:
        fields = [("weight", "f4" if is_whole else "f8"), ("target", "f8")]
    if params.missing == "fractional":
        fields.append(("share", "f8"))
    return _record_type(("row", "u4"), *fields)


@functools.cache
def _record_type(*fields: tuple[str, str]) -> np.dtype[Any]:
    """Cached, since Numba knows a record type by its identity, and would describe a fresh one on every call."""
    return np.dtype(list(fields), align=True)


class Workspace:
    def __init__(
        self, n_threads: int, bins: Bins, target: Target, params: TreeParams, n_trees: int, samples_per_tree: int
    ) -> None:
        """Allocate the arrays for `n_trees` at a time."""
        self.n_threads = n_threads
        self.n_trees = n_trees
        self.samples_per_tree = samples_per_tree
        self.is_sparse = isinstance(bins.sparse, SparseBins)
        self.n_drawn = int(min(params.max_features, len(bins.features)))
        self.bins = bins
        self.target = target
        self.params = params
        self.sample_type = sample_type(target, params)
        features = bins.features
        self.n_categories = int(features["n_bins"][features["is_categorical"]].max(initial=0))
        self.sorts = bins.by_row.cells.dtype != np.uint8
        self.is_fractional = params.missing == "fractional"
        self.rows_weigh_one = target.weights is None and not (params.n_draws or self.is_fractional or params.balances)
        self.counts_rows = self.is_fractional or (params.min_samples_leaf > 1 and not self.rows_weigh_one)
        are_few = max(bins.n_rows, params.n_draws) <= MOST_PACKED_ROWS
        self.packs_rows = self.counts_rows and self.sample_type["weight"] == np.float32 and are_few

    def grower(self, pool: Pool) -> Grower:
        params = self.params
        accumulators = self._accumulators()
        leaves = self._median_leaves() if params.has_medians else MeanLeaves()
        needs_keys = self.is_sparse or self.sorts or params.splitter != "best" or params.criterion == "absolute_error"
        bin_type = self.bins.by_row.cells.dtype
        return Grower(
            bins=self.bins,
            rules=self._rules(accumulators.plane_size),
            splitter=self._splitter(leaves),
            oblique=NoOblique() if params.oblique_cells is None else self._oblique(params.oblique_cells),
            leaves=leaves,
            params=self._limits(),
            pool=pool,
            accumulators=accumulators,
            scratch=new_scratch(
                self.n_threads,
                len(self.bins.features),
                self.bins.n_rows * needs_keys,
                bin_type,
                pool.n_values,
                self.n_trees,
            ),
        )

    def _array(self, *shape: int, dtype: Any = np.float64, fill: int = 0) -> Array:
        array = per_thread(self.n_threads, shape, dtype)
        if fill:
            array.fill(fill)
        return array

    def _limits(self) -> GrowerParams:
        params, n_features = self.params, len(self.bins.features)
        slowness = 100 if params.criterion == "absolute_error" else 10 if self.sorts or params.oblique_cells else 1
        draws = params.max_features < n_features
        work_per_row, most_node_work = float(self.n_drawn), math.inf
        if self.is_sparse:
            work_per_row, most_node_work = self._cost_per_cell() * self._cells_per_row(), self._cost_of_columns()
        return GrowerParams(
            max_depth=int(params.max_depth),
            min_rows_split=float(params.min_samples_split),
            min_rows_leaf=float(params.min_samples_leaf),
            min_weight_leaf=float(params.min_samples_leaf * self.rows_weigh_one),
            min_weight_share=float(params.min_weight_fraction_leaf),
            min_gain_share=float(params.min_impurity_decrease),
            min_impurity=float(params.min_impurity),
            max_features=self.n_drawn,
            shuffles=draws or params.draws_break_ties,
            lowest_wins=draws and not params.draws_break_ties,
            counts_rows=self.counts_rows,
            counts_apart=self.counts_rows and not self.packs_rows,
            allows_any_cut=self._allows_any_cut(),
            halt=halt_flag(),
            max_work=WORK_AT_ONCE // slowness,
            work_per_row=work_per_row,
            most_node_work=most_node_work,
        )

    def _allows_any_cut(self) -> bool:
        """Very uneven weights forbid some, and so does the Poisson deviance."""
        params, weights = self.params, self.target.weights
        has_limits = params.min_samples_leaf > 1 or params.min_weight_fraction_leaf > 0 or params.directions is not None
        are_even = weights is None or weights.max() < 1e3 * weights.min()
        return bool(are_even and not (has_limits or self.is_fractional or params.criterion == "poisson"))

    def _cells_per_row(self) -> float:
        return 1 + len(self.bins.sparse.by_row.cells) / self.bins.n_rows

    def _cost_of_columns(self) -> float:
        """The cost, in entries, of a node that reads its drawn features' columns."""
        return self.n_drawn * (COLUMN_COST + len(self.bins.sparse.by_row.cells) / len(self.bins.features))

    def _cost_per_cell(self) -> float:
        """The cost, in entries, of each stored cell of a node that reads its own rows."""
        return CELL_COST + DRAWN_CELL_COST * self.n_drawn / len(self.bins.features)

    def _sparse_splitter(self) -> SparseSplitter:
        most_cells = int(self._cost_of_columns() / self._cost_per_cell())
        return SparseSplitter(
            categorical=NoCategories(),
            is_random=self.params.splitter == "random",
            most_rows=int(most_cells / self._cells_per_row()),
            by_draw=self._array(2, 2 * most_cells, dtype=np.uint64),
            cells=self._array(2 * most_cells, dtype=np.uint64),
        )

    def _partitioner(self) -> Any:
        if self.is_sparse:
            return InPlace(np.empty((self.n_trees, self.bins.n_rows), np.int32), self.samples_per_tree)
        return FractionalMissing() if self.is_fractional else LearnedMissing()

    def _accumulators(self) -> Accumulators:
        target = self.target
        tries_all_subsets = self.n_categories and (target.n_values > 2 or target.values.ndim == 2)
        return new_accumulators(
            n_threads=self.n_threads,
            n_values=target.n_values,
            n_classes=target.n_classes,
            n_categories=self.n_categories,
            n_cuts=1 << EXHAUSTIVE_CATEGORIES if tries_all_subsets else 0,
            sum_type=np.int32 if self.sample_type["weight"] == np.uint16 else np.float64,
            count_type=np.float64 if self.is_fractional else np.int32,
            row_unit=ROW_UNIT * self.packs_rows,
        )

    def _rules(self, plane_size: int) -> SplitRules:
        target, params = self.target, self.params
        criterion: Any = CRITERIA[params.criterion]
        if target.values.ndim == 2:
            targets, criterion = self._several_outputs(plane_size)
        elif target.n_classes == 2 and params.splitter not in MULTIWAY_RULES:
            targets = TwoClasses()
        else:
            targets = params.log_rank or (Classes() if target.n_classes else Values())
        return SplitRules(
            targets=targets,
            criterion=criterion,
            missing=self._partitioner(),
            constraints=NoConstraints() if params.directions is None else self._monotone(params.directions),
        )

    def _several_outputs(self, plane_size: int) -> tuple[Any, Any]:
        matrix, name = frozen(self.target.values), self.params.criterion
        is_entropy = name in ("entropy", "log_loss")
        averaged = criteria.Averaged(
            matrix=matrix,
            scale=1 / self.target.n_outputs / (math.log(2) if is_entropy else 1),
            is_deviance=is_entropy or name == "poisson",
            least_share=-1.0 if is_entropy else 1e-11,
        )
        return Outputs(matrix, matrix.mean(axis=0) * (name == "squared_error"), plane_size), averaged

    def _splitter(self, leaves: Any) -> Any:
        params, n_rows = self.params, self.bins.n_rows
        if params.splitter in MULTIWAY_RULES:
            return self._multiway()
        if self.is_sparse:
            return self._sparse_splitter()
        categorical = self._subsets()
        if params.criterion == "absolute_error":
            return MedianSplitter(
                categorical=categorical,
                leaves=leaves,
                is_random=params.splitter == "random",
                ranks=self._array(n_rows, dtype=np.uint32),
                targets=self._array(n_rows),
                sums=self._array(CELL * (n_rows + 1)),
            )
        if params.splitter == "random":
            return RandomSplitter(categorical)
        return BestSplitter(categorical, SortedCuts() if self.sorts else NoSorting())

    def _multiway(self) -> multiway.MultiwaySplitter:
        params, features, values = self.params, self.bins.features, self.bins.values
        is_release_8 = params.splitter == "release8"
        with np.errstate(over="ignore", invalid="ignore"):
            ranges = values[features["first"] + features["n_bins"] - 1] - values[features["first"]]
            scales = multiway.scale_of_allowances(ranges) * is_release_8
        has_many = features["is_categorical"] & (features["n_bins"] >= 0.3 * self.bins.n_rows - multiway.TOLERANCE)
        subsets = self._subsets()
        return multiway.MultiwaySplitter(
            categorical=multiway.CategoryBranches(subsets.place_of, subsets.present),
            rule=MULTIWAY_RULES[params.splitter],
            uses_gini=params.criterion == "gini",
            min_gain=float(params.min_gain),
            min_weight=float(params.min_branch_weight),
            n_classes=self.target.n_classes,
            scales=scales,
            is_averaged=~has_many | has_many.all() | (not is_release_8),
            gains=self._array(len(features)),
            ratios=self._array(len(features)),
            cuts=self._array(len(features), dtype=np.int64),
        )

    def _median_leaves(self) -> MedianLeaves:
        ranks = np.unique(self.target.values, return_inverse=True)[1].astype(np.uint32)
        return MedianLeaves(
            target_ranks=Matrix(ranks, 1, 0),
            keys=self._array(2, len(ranks), dtype=np.uint64),
            digit_counts=self._array(1 << MAX_DIGIT_BITS, dtype=np.uint32),
            sets_impurity=self.params.criterion == "absolute_error",
        )

    def _monotone(self, directions: Array) -> MonotoneConstraints:
        are_shares = self.target.n_classes > 0  # The bounds are on the first class, and users speak of the second.
        return MonotoneConstraints(
            directions=np.append(directions, 0.0) * (-1 if are_shares else 1),
            direction=self._array(1),
            are_shares=are_shares,
            uses_medians=self.params.criterion == "absolute_error",
        )

    def _oblique(self, cells: Matrix) -> ObliqueSplitter:
        features, n_rows = self.bins.features, self.bins.n_rows
        is_eligible = ~features["is_categorical"] & (features["n_bins"] > 1)
        if self.params.directions is not None:
            is_eligible &= self.params.directions == 0
        return ObliqueSplitter(
            X=cells,
            eligible=np.flatnonzero(is_eligible),
            drawn=self._array(len(features), dtype=np.int64),
            means=self._array(len(features)),
            spreads=self._array(len(features)),
            ranks=self._array(len(features)),
            design=self._array(FIT_ROWS * LINE),
            positions=self._array(n_rows),
            sides=self._array(n_rows, dtype=self.bins.by_row.cells.dtype),
        )

    def _subsets(self) -> CategorySubsets:
        n = self.n_categories + 1
        return CategorySubsets(
            place_of=self._array(n, dtype=np.int32, fill=-1),
            present=self._array(n, dtype=np.int32),
            sums=self._array(TARGETS + self.target.n_values + 1, n),
            order=self._array(n, dtype=np.int32),
            rank=self._array(n),
            chosen=self._array(n, dtype=np.int32),
            branches=self._array(n, dtype=np.uint8, fill=1),
        )
