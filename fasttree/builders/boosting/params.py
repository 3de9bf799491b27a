"""A booster's parameters: as the user gives them, and as they hold for one dataset."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...data.schema import Schema, find_column
from ...kernels.jit import Array
from ...kernels.nodes import MAX_BIT_SET
from ..dataset import Dataset
from ..measures import sampling_weight_scale, small_weight_scale
from ..params import LARGEST, copy_fields, count_rows, read_directions
from .objectives.base import Objective

USUAL_VALIDATION_FRACTION = 0.1


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingParams:
    """The estimators inherit these fields. `estimators/parameters.py` says what each means."""

    n_estimators: int = 100
    learning_rate: float = 0.1
    max_depth: int | None = 6
    max_leaf_nodes: int | None = None
    reg_lambda: float | None = None
    reg_alpha: float = 0.0
    gamma: float | None = 0.0
    min_child_weight: float | None = None
    min_samples_leaf: int | float = 1
    max_delta_step: float | None = None
    subsample: float = 1.0
    subsample_freq: int = 1
    sampling_method: str = "uniform"
    top_rate: float = 0.2
    other_rate: float = 0.1
    drop_rate: float = 0.0
    skip_drop: float = 0.5
    max_drop: int | None = 50
    extra_trees: bool = False
    path_smooth: float = 0.0
    colsample_bytree: float = 1.0
    colsample_bylevel: float = 1.0
    colsample_bynode: float = 1.0
    base_score: float | None = None
    monotonic_cst: Any = None
    interaction_cst: Any = None
    early_stopping_rounds: int | None = None
    min_delta: float = 0.0
    validation_fraction: float | None = None
    cat_encoding: str = "auto"
    cat_penalty: float = 1.0
    cat_smooth: float = 10.0
    cat_l2: float = 0.0
    min_data_per_group: int = 1
    multi_strategy: str = "auto"
    n_jobs: int | None = None
    verbose: int = 0


class DropStyle(NamedTuple):
    """How DART draws earlier rounds, and how it shares out their weight."""

    is_uniform: bool = False  # Else a round's chance follows its weight.
    drops_one: bool = False  # at least, unless the round skips dropping
    normalize: str = "count"  # The new round counts as one of the dropped; "tree" and "forest" are XGBoost's ways.


class Variant(NamedTuple):
    """Where another library's boosting differs from ours, in ways that no parameter names."""

    zeroes_light_categories: bool = False  # XGBoost 3.3 orders those below `min_child_weight` as if of value 0.
    sets_rare_categories_aside: bool = False  # LightGBM does so with those of fewer rows than `cat_smooth`.
    max_cat_threshold: int = 2**30
    most_one_hot: int = 3  # A split of a column with up to so many categories sets one apart.
    bounds_by_neighbours: bool = False  # LightGBM's "intermediate" monotonic constraints. It needs `max_leaf_nodes`.
    drop_style: DropStyle = DropStyle()
    rounds_columns: Callable[[float], int] = int  # from a share of the columns to their number
    is_native: bool = False  # Only our own boosters warn of their start, and mend one that is far off.


NATIVE_VARIANT = Variant(is_native=True)


@dataclass(kw_only=True, eq=False)
class RoundParams(BoostingParams):
    """The parameters for one dataset, with each share, name and None replaced by a number."""

    max_depth: int
    reg_lambda: float
    gamma: float
    min_child_weight: float
    max_delta_step: float
    max_drop: int
    directions: Any  # (columns,): the monotonic constraints, or None
    interactions: Array  # (sets, columns) booleans: a path's columns must share a set
    max_per_path: int  # the distinct columns on a path
    has_vector_leaves: bool
    variant: Variant
    leaders: Any = None  # see `Encoding`

    def count_columns(self, share: float, n_columns: int) -> int:
        return max(1, self.variant.rounds_columns(share * n_columns))

    def for_features(self, sources: Array, leaders: Array) -> RoundParams:
        """Pass the constraints on the user's columns on to the features that come from them."""
        directions = np.zeros(len(sources)) if self.directions is None else self.directions[sources]
        interactions = np.ascontiguousarray(self.interactions[:, sources])
        return dataclasses.replace(self, directions=directions, interactions=interactions, leaders=leaders)


def held_out_share(params: BoostingParams) -> float | None:
    """The share of the rows to hold out if there is no evaluation set."""
    return params.validation_fraction or (USUAL_VALIDATION_FRACTION if params.early_stopping_rounds else None)


def resolve(params: BoostingParams, dataset: Dataset, objective: Objective, variant: Variant) -> RoundParams:
    """Check that the parameters suit each other, the dataset and the objective, and turn them into numbers."""
    _check_exact_categories(dataset)
    directions = read_directions(params.monotonic_cst, dataset.schema)
    if directions is not None and objective.link == "softmax":
        raise ValueError("monotonic_cst is not supported with the softmax loss, or more than two classes")
    if params.sampling_method == "gradient_based" and objective.needs_queries:
        raise ValueError("sampling_method='gradient_based' is not supported in ranking, which samples whole queries")
    is_named = isinstance(params.interaction_cst, str)
    max_delta_step = objective.max_delta_step if params.max_delta_step is None else params.max_delta_step
    return copy_fields(
        params,
        RoundParams,
        **_as_python_numbers(params) | _sampled_shares(params) | _penalties(params, dataset, objective),
        max_depth=int(min(params.max_depth or LARGEST, LARGEST)),
        min_samples_leaf=min(count_rows(params.min_samples_leaf, dataset.count_all_rows()), LARGEST),
        max_leaf_nodes=params.max_leaf_nodes and int(params.max_leaf_nodes),
        max_delta_step=float(max_delta_step) or math.inf,
        max_drop=int(params.max_drop or LARGEST),
        directions=directions,
        interactions=_read_interactions(None if is_named else params.interaction_cst, dataset.schema),
        max_per_path=1 + (params.interaction_cst == "pairwise") if is_named else LARGEST,
        has_vector_leaves=_has_vector_leaves(params, objective, is_monotone=directions is not None),
        variant=variant,
    )


def _as_python_numbers(params: BoostingParams) -> dict[str, Any]:
    """Convert each number to the type of its field, since kernels compile again for any other."""
    types: dict[Any, type] = {"float": float, "int": int, "bool": bool}
    fields = (field for field in dataclasses.fields(BoostingParams) if field.type in types)
    return {field.name: types[field.type](getattr(params, field.name)) for field in fields}


def _penalties(params: BoostingParams, dataset: Dataset, objective: Objective) -> dict[str, float]:
    """Those that are None follow the units of the weights and of the target."""
    given = {"reg_lambda": params.reg_lambda, "min_child_weight": params.min_child_weight, "gamma": params.gamma}
    usual = {}
    if None in given.values():
        weight = small_weight_scale(dataset.target.weights, dataset.communicator)
        if dataset.target.is_censored:
            weight = sampling_weight_scale(dataset.target.weights, dataset.communicator)
        hessian = weight * objective.hessian_scale(dataset.target, dataset.communicator)
        lightest = hessian * objective.fewest_leaf_rows(dataset.target, dataset.communicator)
        usual = {"reg_lambda": hessian, "min_child_weight": lightest, "gamma": weight * objective.gamma}
    return {name: float(usual[name] if value is None else value) for name, value in given.items()}


def _sampled_shares(params: BoostingParams) -> dict[str, float]:
    """The shares of the rows that sampling uses. In GOSS, `subsample` is the sum of both rates."""
    if params.sampling_method != "goss":
        return {"top_rate": 0.0}
    if params.subsample < 1 or params.top_rate + params.other_rate > 1:
        raise ValueError("sampling_method='goss' needs subsample=1, and a top_rate + other_rate of at most 1")
    return {"subsample": float(params.top_rate + params.other_rate)}


def _has_vector_leaves(params: BoostingParams, objective: Objective, is_monotone: bool) -> bool:
    is_preferred = params.multi_strategy == "auto" and objective.prefers_vector_leaves and not is_monotone
    if objective.width == 1 or not (is_preferred or params.multi_strategy == "multi_output_tree"):
        return False
    if is_monotone:
        raise ValueError("monotonic_cst is not supported with multi_strategy='multi_output_tree'")
    if params.path_smooth:
        raise ValueError("path_smooth is not supported with vector leaves; set multi_strategy='one_output_per_tree'")
    return True


def _check_exact_categories(dataset: Dataset) -> None:
    schema = dataset.schema
    for j in schema.categories:
        if dataset.is_exact and schema.n_codes(j) > MAX_BIT_SET:
            raise ValueError(
                f"{schema.name_of(j)!r} has {schema.n_codes(j):,} categories, and exact boosting takes "
                f"{MAX_BIT_SET}; max_bins=255 takes any number"
            )


def _read_interactions(choice: Any, schema: Schema) -> Array:
    """(sets, features). Columns that no set names form one more."""
    sets = np.zeros((0 if choice is None else len(choice) + 1, schema.n_columns), bool)
    for members, columns in zip(sets, () if choice is None else choice, strict=False):
        for column in columns:
            members[find_column(schema.names or schema.keys, schema.n_columns, column, "interaction_cst")] = True
    sets[-1:] = ~sets.any(axis=0)
    return sets[:, schema.sources]
