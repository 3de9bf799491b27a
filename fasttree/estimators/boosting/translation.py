"""From a gradient booster's parameters to the objective and the parameters that the builders take."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.objectives.classification import class_objective
from ...builders.boosting.objectives.custom import Custom
from ...builders.boosting.objectives.ranking import LambdaRank, Pairwise
from ...builders.boosting.objectives.regression import REGRESSION
from ...builders.boosting.objectives.survival import AcceleratedFailure, Cox
from ...builders.boosting.params import BoostingParams
from ...builders.dataset import Dataset
from ...builders.examples import Target
from ...data.frames import Frame
from ...data.schema import Schema, find_column, learn_schema
from ...kernels.jit import Array
from ...kernels.nodes import MAX_BIT_SET
from ..parameters import LARGEST, count_rows, read_directions


class Conventions(NamedTuple):
    """Where other libraries differ from us in ways that no parameter names. `compat` follows theirs."""

    learn: Callable[[Frame, Any, bool], Schema] = learn_schema
    objective: Callable[[Objective], Objective] = lambda ours: ours
    params: Mapping[str, Any] = MappingProxyType({})  # fields of `BoostingParams`


OWN_WAYS = Conventions()


def objective_for(estimator: Any, target: Target) -> Objective:
    if estimator._estimator_type == "ranker":
        return Pairwise() if estimator.loss == "pairwise" else LambdaRank()
    loss = estimator.loss
    if estimator._estimator_type == "survival":
        return Cox() if loss == "cox" else AcceleratedFailure(estimator.aft_distribution, estimator.aft_scale)
    if estimator._estimator_type == "classifier":
        objective = class_objective(
            target, "log_loss" if callable(loss) else loss, getattr(estimator, "scale_pos_weight", 1)
        )
    else:
        kind = REGRESSION["squared_error" if callable(loss) else loss]
        names = list(inspect.signature(kind).parameters)[1:]
        objective = kind(target.n_outputs, *(getattr(estimator, name) for name in names))
        if np.size(estimator.quantile_alpha) > 1 and objective.link != "sorted":
            raise ValueError("a list in quantile_alpha needs loss='quantile'")
    return Custom(loss, objective) if callable(loss) else objective


def params_for(
    estimator: Any, dataset: Dataset, objective: Objective, conventions: Conventions = OWN_WAYS
) -> BoostingParams:
    schema = dataset.schema
    for j in schema.categories:
        if dataset.is_exact and schema.n_codes(j) > MAX_BIT_SET:
            raise ValueError(
                f"{schema.name_of(j)!r} has {schema.n_codes(j):,} categories, and exact boosting takes "
                f"{MAX_BIT_SET}; max_bins=255 takes any number"
            )
    directions = (constraints := read_constraints(estimator, schema, objective))["directions"]
    is_auto = estimator.multi_strategy == "auto" and objective.prefers_vector_leaves and directions is None
    has_vector_leaves = objective.width > 1 and (is_auto or estimator.multi_strategy == "multi_output_tree")
    if directions is not None and has_vector_leaves:
        raise ValueError("monotonic_cst is not supported with multi_strategy='multi_output_tree'")
    if estimator.path_smooth and has_vector_leaves:
        raise ValueError("path_smooth is not supported with vector leaves; set multi_strategy='one_output_per_tree'")
    if (method := estimator.sampling_method) == "gradient_based" and objective.needs_queries:
        raise ValueError("sampling_method='gradient_based' is not supported in ranking, which samples whole queries")
    numbers = "learning_rate reg_lambda reg_alpha gamma min_child_weight cat_penalty cat_smooth subsample"
    numbers += " colsample_bytree colsample_bylevel colsample_bynode cat_l2 min_data_per_group path_smooth"
    numbers += " drop_rate skip_drop"
    floats: dict[str, Any] = {name: float(getattr(estimator, name)) for name in numbers.split()}
    if method == "goss":
        if estimator.subsample < 1 or estimator.top_rate + estimator.other_rate > 1:
            raise ValueError("sampling_method='goss' needs subsample=1, and a top_rate + other_rate of at most 1")
        floats.update(top_rate=float(estimator.top_rate), subsample=float(estimator.top_rate + estimator.other_rate))
    return BoostingParams(
        **floats,
        min_samples_leaf=min(
            count_rows(estimator.min_samples_leaf, sum(dataset.communicator.gather(dataset.n_rows))), LARGEST
        ),
        extra_trees=bool(estimator.extra_trees),
        max_drop=int(estimator.max_drop or LARGEST),
        cat_encoding=estimator.cat_encoding,
        base_score=estimator.base_score,
        has_vector_leaves=has_vector_leaves,
        **conventions.params,
        subsample_freq=int(estimator.subsample_freq),
        sampling_method=estimator.sampling_method,
        max_depth=int(min(estimator.max_depth or LARGEST, LARGEST)),
        max_leaf_nodes=estimator.max_leaf_nodes and int(estimator.max_leaf_nodes),
        max_delta_step=float(objective.max_delta_step if estimator.max_delta_step is None else estimator.max_delta_step)
        or math.inf,
        **constraints,
    )


def read_constraints(estimator: Any, schema: Schema, objective: Objective) -> dict[str, Any]:
    """As fields of `BoostingParams`."""
    directions, is_named = read_directions(estimator.monotonic_cst, schema), isinstance(estimator.interaction_cst, str)
    if directions is not None and objective.link == "softmax":
        raise ValueError("monotonic_cst is not supported with the softmax loss, or more than two classes")
    return {
        "directions": directions,
        "interactions": _read_interactions(None if is_named else estimator.interaction_cst, schema),
        "max_per_path": 1 + (estimator.interaction_cst == "pairwise") if is_named else LARGEST,
    }


def _read_interactions(choice: Any, schema: Schema) -> Array:
    """(sets, features). Columns that no set names form one more."""
    sets = np.zeros((0 if choice is None else len(choice) + 1, schema.n_features), bool)
    for members, columns in zip(sets, () if choice is None else choice, strict=False):
        for column in columns:
            members[find_column(schema.names or schema.keys, schema.n_features, column, "interaction_cst")] = True
    sets[-1:] = ~sets.any(axis=0)
    return sets
