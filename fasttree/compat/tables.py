"""Tables as the originals read them."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from ..data.columns import Labels
from ..data.dialects import Dialect
from ..data.frames import Frame
from ..data.schema import Schema, chosen_columns, learn_schema
from ..kernels.binning.edges import MAX_BINS


def learn_like(library: str, frame: Frame, choice: Any, pools: bool) -> Schema:
    """Learn a schema as a library does.

    Only LightGBM cuts categories by their order: the ordered ones, or those that `choice` leaves out.
    It takes a negative code for a missing value.
    """
    are_wide = [isinstance(x, Labels) and len(x.labels) > MAX_BINS for x in frame.columns]  # They stay categories.
    columns: Any = zip(frame.columns, are_wide, strict=True)
    frame = frame._replace(columns=[x._replace(is_ordered=False) if is_wide else x for x, is_wide in columns])
    if library == "sklearn":
        return dataclasses.replace(learn_schema(frame, choice, pools), ordered=frozenset())
    chosen = chosen_columns(frame, choice)
    typed = [j for j, column in enumerate(frame.columns) if getattr(column, "is_declared", False)]
    schema = learn_schema(frame, choice if isinstance(choice, str) else [*chosen, *typed], pools)
    categories, coded, ordered = dict(schema.categories), set(), set()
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
