"""The parameters of CART's growth, which single trees and forests share."""

from __future__ import annotations

from typing import Any

from ...builders.dataset import Dataset
from ...builders.tree.params import TreeParams
from ...data.tables import ALL, as_matrix
from ...kernels.jit import Array
from ..base import Estimator, with_parameters
from ..parameters import LARGEST, count_features, count_rows, one_of, read_directions

CLASSIFICATION_RULES = {"criterion": one_of("gini", "entropy", "log_loss")}
REGRESSION_RULES = {"criterion": one_of("squared_error", "friedman_mse", "absolute_error", "poisson")}


@with_parameters
class CartGrowth(Estimator):
    _takes_outputs = True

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
    max_bins: int | str | None = "auto"
    categorical_features: Any = "auto"
    n_jobs: int | None = None
    random_state: Any = None


def cart_params(estimator: Any, dataset: Dataset, **others: Any) -> TreeParams:
    is_oblique = estimator.split_axis == "oblique"
    if is_oblique and estimator.criterion == "absolute_error":
        raise ValueError("split_axis='oblique' is not supported with criterion='absolute_error'")
    if estimator.criterion == "poisson":
        _check_counts(dataset.target.values)
    return TreeParams(
        criterion=estimator.criterion.replace("friedman_mse", "squared_error"),  # the two choose the same splits
        splitter=estimator.splitter,
        max_depth=min(estimator.max_depth or LARGEST, LARGEST),
        min_samples_split=count_rows(estimator.min_samples_split, dataset.n_rows),
        min_samples_leaf=count_rows(estimator.min_samples_leaf, dataset.n_rows),
        min_weight_fraction_leaf=estimator.min_weight_fraction_leaf,
        min_impurity_decrease=estimator.min_impurity_decrease,
        min_impurity=estimator.min_impurity,
        max_leaf_nodes=estimator.max_leaf_nodes,
        max_features=count_features(estimator.max_features, dataset.schema.n_features),
        missing=estimator.missing,
        has_medians=_has_medians(estimator, dataset),
        directions=_directions(estimator, dataset),
        ordered=frozenset() if is_oblique else dataset.schema.ordered,
        oblique_cells=as_matrix(dataset.table.cells(ALL)) if is_oblique else None,
        **others,
    )


def _has_medians(estimator: Any, dataset: Dataset) -> bool:
    leaf_value = getattr(estimator, "leaf_value", "auto")
    if leaf_value == "mean" and estimator.criterion == "absolute_error":
        raise ValueError("criterion='absolute_error' has median leaves; leave leaf_value at 'auto'")
    has_medians = leaf_value == "median" or estimator.criterion == "absolute_error"
    if has_medians and dataset.target.n_outputs > 1:
        raise ValueError("criterion='absolute_error' and leaf_value='median' are not supported with several outputs")
    return has_medians


def _directions(estimator: Any, dataset: Dataset) -> Array | None:
    directions = read_directions(estimator.monotonic_cst, dataset.schema)
    if directions is not None and estimator.split_axis == "oblique" and directions[[*dataset.schema.ordered]].any():
        raise ValueError("with split_axis='oblique', monotonic_cst takes no categorical column")
    if directions is not None and (dataset.target.n_outputs > 1 or dataset.target.n_classes > 2):
        raise ValueError("monotonic_cst is not supported with several outputs, or with more than two classes")
    return None if dataset.target.n_classes == 1 else directions


def _check_counts(y: Array) -> None:
    if y.min() < 0:
        raise ValueError(f"criterion='poisson' needs y of at least 0, but y has {y.min()}")
    if y.max() == 0:
        raise ValueError("criterion='poisson' needs some positive y, but y is 0 in every row")
