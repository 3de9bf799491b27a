"""Tables, weights and queries as the originals read them."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from ..data.columns import Labels
from ..data.dialects import Dialect
from ..data.frames import Frame
from ..data.schema import Schema, chosen_columns, learn_schema
from ..data.targets import class_factors, read_classes, read_numbers, read_weights
from ..estimators.parameters import check_parameter
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array


def learn_like(library: str, frame: Frame, choice: Any, pools: bool) -> Schema:
    """Learn a schema as a library does.

    Only LightGBM cuts categories by their order: the ordered ones, or those that `choice` leaves out.
    It takes a negative code for a missing value.
    """
    schema = learn_schema(frame, choice, pools)
    if library == "sklearn":
        return dataclasses.replace(schema, ordered=frozenset())
    categories, coded, ordered = dict(schema.categories), set(), set()
    chosen = chosen_columns(frame, choice)
    for j, labels in schema.categories.items():
        column = frame.column(j)
        if not isinstance(column, Labels):
            least = -1 if library == "lightgbm" else -math.inf
            categories[j] = sorted({int(x) for x in labels if least < x < math.inf})
        elif column.is_declared:
            categories[j] = column.labels
            coded.add(j)
            is_cut = column.is_ordered if isinstance(choice, str) else j not in chosen
            ordered |= {j} if library == "lightgbm" and is_cut and 0 < len(labels) <= MAX_BINS else set()
        elif j in schema.ordered:
            ordered.add(j)
    return dataclasses.replace(
        schema,
        categories=categories,
        omits_missing=library == "xgboost",
        ordered=frozenset(ordered),
        dialect=Dialect(library, frozenset(coded)),
    )


def with_class_weight(choice: Any, y: Any, sample_weight: Any) -> Any:
    """The rows' weights. "balanced" counts the rows, whatever they weigh."""
    if choice is None:
        return sample_weight
    check_parameter("class_weight", choice)
    classes, codes = read_classes(y, None)
    weights = read_weights(sample_weight, len(codes))
    return class_factors(choice, classes, np.bincount(codes))[codes] * (1.0 if weights is None else weights)


def queries_of(sizes: Any, name: str, n_rows: int) -> Array:
    sizes = read_numbers(sizes, None, name)
    if sizes.sum() != n_rows or sizes.min() < 0 or (sizes % 1).any():
        raise ValueError(f"{name} sums to {sizes.sum():g}, but must count the {n_rows} rows")
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.int64))
