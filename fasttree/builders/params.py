"""What the parameters that all learners share mean for a given table: counts, shares, constraints and seeds."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from ..data.schema import Schema, find_column
from ..data.targets import have_same_classes
from ..kernels.jit import Array
from ..model.fitted import Model
from ..notices import warn

LARGEST = 2**31 - 1  # stands for a count without a limit
Params = TypeVar("Params")


def copy_fields(source: Any, kind: type[Params], **others: Any) -> Params:
    """Make a dataclass from `others`, and from the attributes of `source` that have the names of its fields."""
    names = (field.name for field in dataclasses.fields(kind))  # type: ignore[arg-type]
    return kind(**{name: getattr(source, name) for name in names if hasattr(source, name)} | others)


def is_whole(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def count_rows(amount: float, n_rows: int) -> int:
    """A parameter that is a count, or else a share of the rows."""
    return int(amount) if is_whole(amount) else math.ceil(amount * n_rows)


def count_features(max_features: str | float | None, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, str):
        return max(1, int(math.sqrt(n_features) if max_features == "sqrt" else math.log2(n_features)))
    return min(n_features, int(max_features)) if is_whole(max_features) else max(1, int(max_features * n_features))


def read_directions(monotonic_cst: Any, schema: Schema) -> Array | None:
    """`monotonic_cst` as a number per feature; None if it constrains none."""
    if monotonic_cst is None:
        return None
    directions = np.zeros(schema.n_features)
    if isinstance(monotonic_cst, Mapping):
        for column, direction in monotonic_cst.items():
            directions[find_column(schema.names or schema.keys, schema.n_columns, column, "monotonic_cst")] = direction
    elif len(monotonic_cst) == schema.n_columns:
        directions[: schema.n_columns] = monotonic_cst
    else:
        raise ValueError(f"monotonic_cst has {len(monotonic_cst)} entries, but X has {schema.n_columns} columns")
    for j in schema.categories.keys() - schema.ordered:
        if directions[j]:
            raise ValueError(
                f"monotonic_cst constrains {schema.name_of(j)!r}, which is categorical and has no order; "
                "it takes booleans and ordered categoricals"
            )
    for j in (j for j in schema.parts if directions[j]):
        raise ValueError(f"monotonic_cst constrains {schema.name_of(j)!r}, but X already has features derived from it")
    return directions if directions.any() else None


def spread_seed(seed: int, n: int) -> Any:
    """`n` independent uint64 seeds; a longer list starts with the shorter one."""
    return np.random.SeedSequence(seed).generate_state(n, np.uint64)


def check_continuation(earlier: Model, n_estimators: int, classes: Any, n_outputs: int) -> None:
    """Check that `warm_start` can grow the earlier model to `n_estimators` on a target of these classes."""
    if n_estimators < earlier.n_rounds:
        raise ValueError(f"with warm_start, n_estimators={n_estimators} cannot be below the {earlier.n_rounds} fitted")
    if earlier.n_outputs != n_outputs or not have_same_classes(earlier.classes, classes):
        raise ValueError(f"with warm_start, y must have the same outputs and classes as before: {earlier.classes}")
    if n_estimators == earlier.n_rounds:
        warn("Warm-start fitting without increasing n_estimators does not fit new trees.")
