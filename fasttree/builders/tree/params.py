"""A tree's parameters: as the user gives them, and as they hold for one dataset."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...data.tables import ALL, as_matrix
from ...kernels.jit import Array, Threads
from ...kernels.matrix import Matrix
from ...kernels.tree.pool import MAX_TERMS, MEDIAN, TERMS, UPPER_BOUND
from ...kernels.tree.targets import LogRank
from ..categories import FOREST_LABEL_ROWS, Encoding, Feature, derive_features
from ..dataset import Dataset
from ..params import LARGEST, count_features, count_rows, read_directions


@dataclass(kw_only=True, eq=False, repr=False)
class CartParams:
    """The estimators inherit these fields. `estimators/parameters.py` says what each means."""

    criterion: str = ""
    splitter: str = "best"
    split_axis: str = "parallel"
    max_depth: int | None = None
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: str | float | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    min_impurity: float = 0.0
    ccp_alpha: float = 0.0
    monotonic_cst: Any = None
    missing: str = "learn"


@dataclass(frozen=True)
class TreeParams:
    """How each tree is grown, with every share resolved to a count."""

    criterion: str
    splitter: str = "best"  # or "random", or one of `workspace.MULTIWAY_RULES`
    max_depth: int = 2**31 - 1
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    min_impurity: float = 0.0
    max_leaf_nodes: int | None = None
    max_features: int = 2**31 - 1
    n_draws: int = 0  # the size of a bootstrap sample; 0 takes every row once
    chances: Array | None = None  # see `Bootstrap`; they take the place of the weights
    ordered: frozenset[int] = frozenset()  # the categorical columns that are cut by their order
    draws_break_ties: bool = False
    balances: bool = False  # each tree balances the classes of its own sample
    missing: str = "learn"
    has_medians: bool = False
    min_gain: float = 0.0  # of ID3 and C4.5
    min_branch_weight: float = 0.0  # C4.5's M
    directions: Array | None = None  # per feature: 1 if predictions must rise with it, -1 fall, 0 neither
    oblique_cells: Matrix | None = None  # the table's own values, if tests may be oblique
    log_rank: LogRank | None = None  # in place of the target's values

    @property
    def may_be_sparse(self) -> bool:
        """Whether the grower can read sparse bins."""
        is_cart = self.splitter in ("best", "random") and self.criterion != "absolute_error"
        return is_cart and self.missing == "learn" and self.oblique_cells is None and self.log_rank is None

    def expected_times(self, n_rows: int) -> float:
        """How often a tree draws the likeliest row, on average."""
        if self.chances is None:
            return self.n_draws / n_rows
        return self.n_draws * float(np.diff(self.chances, prepend=0).max() / self.chances[-1])

    @property
    def n_extras(self) -> int:
        """The columns of `Pool.extras` that these trees need."""
        if self.oblique_cells is not None:
            return TERMS + 2 * MAX_TERMS
        return UPPER_BOUND + 1 if self.directions is not None else (MEDIAN + 1) * self.has_medians


def resolve_cart(params: CartParams, dataset: Dataset, leaf_value: str = "auto", **others: Any) -> TreeParams:
    """Check that the parameters suit each other and the dataset, and turn them into numbers."""
    is_oblique = params.split_axis == "oblique"
    if is_oblique and params.criterion == "absolute_error":
        raise ValueError("split_axis='oblique' is not supported with criterion='absolute_error'")
    if params.criterion == "poisson":
        _check_counts(dataset.target.values)
    return TreeParams(
        criterion=params.criterion.replace("friedman_mse", "squared_error"),  # the two choose the same splits
        splitter=params.splitter,
        max_depth=min(params.max_depth or LARGEST, LARGEST),
        min_samples_split=count_rows(params.min_samples_split, dataset.n_rows),
        min_samples_leaf=count_rows(params.min_samples_leaf, dataset.n_rows),
        min_weight_fraction_leaf=params.min_weight_fraction_leaf,
        min_impurity_decrease=params.min_impurity_decrease,
        min_impurity=params.min_impurity,
        max_leaf_nodes=params.max_leaf_nodes,
        max_features=count_features(params.max_features, dataset.schema.n_features),
        missing=params.missing,
        has_medians=_has_medians(params, leaf_value, dataset),
        directions=_directions(params, dataset),
        ordered=frozenset() if is_oblique else dataset.schema.ordered,
        oblique_cells=as_matrix(dataset.table.cells(ALL)) if is_oblique else None,
        **others,
    )


def encode_for_trees(threads: Threads, dataset: Dataset, is_oblique: bool, most_exact: int) -> Encoding:
    """Columns of over `most_exact` categories are tested by groups."""
    binned, schema = dataset.bin(threads), dataset.schema
    ordered = frozenset() if is_oblique else schema.ordered
    if all(schema.n_codes(j) <= most_exact for j in schema.categories.keys() - schema.ordered):
        return Encoding(binned, ordered)
    features = derive_features(dataset.examples, schema, "auto", FOREST_LABEL_ROWS, most_as_is=most_exact)
    if is_oblique:  # Groups must stay out of the weighted sums.
        features = [Feature(j, grouping and grouping._replace(is_ordered=False)) for j, grouping in features]
    return Encoding(binned, ordered, features)


def on_features(
    params: TreeParams, encoding: Encoding, dataset: Dataset, count_drawn: Callable[[int], int]
) -> TreeParams:
    """The parameters for an encoding's features. `count_drawn` gives `max_features` for their number."""
    if encoding.is_plain:
        return params
    return replace(
        params,
        max_features=count_drawn(len(encoding.sources)),
        directions=None if params.directions is None else params.directions[encoding.sources],
        oblique_cells=params.oblique_cells and as_matrix(encoding.apply(dataset.table).cells(ALL)),
    )


def _has_medians(params: CartParams, leaf_value: str, dataset: Dataset) -> bool:
    if leaf_value == "mean" and params.criterion == "absolute_error":
        raise ValueError("criterion='absolute_error' has median leaves; leave leaf_value at 'auto'")
    has_medians = leaf_value == "median" or params.criterion == "absolute_error"
    if has_medians and dataset.target.n_outputs > 1:
        raise ValueError("criterion='absolute_error' and leaf_value='median' are not supported with several outputs")
    return has_medians


def _directions(params: CartParams, dataset: Dataset) -> Array | None:
    directions = read_directions(params.monotonic_cst, dataset.schema)
    if directions is not None and params.split_axis == "oblique" and directions[[*dataset.schema.ordered]].any():
        raise ValueError("with split_axis='oblique', monotonic_cst takes no categorical column")
    if directions is not None and (dataset.target.n_outputs > 1 or dataset.target.n_classes > 2):
        raise ValueError("monotonic_cst is not supported with several outputs, or with more than two classes")
    return None if dataset.target.n_classes == 1 else directions


def _check_counts(y: Array) -> None:
    if y.min() < 0:
        raise ValueError(f"criterion='poisson' needs y of at least 0, but y has {y.min()}")
    if y.max() == 0:
        raise ValueError("criterion='poisson' needs some positive y, but y is 0 in every row")
