"""A model for callers that have one number per column: compiled code, other formats, and a single NumPy row."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.columns import kind_of
from ..data.schema import Schema
from ..kernels import rows
from ..kernels.compiler import Array, frozen

if TYPE_CHECKING:
    from .fitted import Model

LINKS = {"identity": rows.IDENTITY, "exp": rows.EXP, "logistic": rows.LOGISTIC, "softmax": rows.SOFTMAX}
_PLAIN_NUMBERS = {float, int, np.float64, np.float32, np.int64}


def _stand_for_themselves(labels: list[Any]) -> bool:
    return all(
        kind_of(label) in ("number", "boolean") and abs(label) < 2**53 and float(label) == label for label in labels
    )


def category_numbers(schema: Schema, j: int) -> tuple[Array, Array]:
    """The number that stands for each category of a column, and its code.

    Categories that are all numbers stand for themselves; otherwise each one's position stands for it.
    """
    labels = schema.categories[j]
    numbers = np.array(labels if _stand_for_themselves(labels) else range(len(labels)), np.float64)
    return numbers, np.minimum(np.arange(len(labels)), schema.n_codes(j) - 1)


def gather_arrays(model: Model, votes: bool) -> rows.Arrays:
    schema, trees, labels = model.schema, model.trees, [np.empty((0, 2))]
    if votes and model.predictor.blends:
        raise ValueError("voting='hard' together with missing='fractional' cannot be embedded; use voting='soft'")
    for j in sorted(schema.categories):
        pairs = np.column_stack(category_numbers(schema, j))
        labels.append(pairs[pairs[:, 0].argsort()])
    label_starts = np.cumsum(
        [0, *(len(schema.categories.get(j, ())) for j in range(schema.n_features))], dtype=np.int64
    )
    base, divisor = (np.zeros(model.width), len(trees)) if model.base is None else (model.base, 1)
    settings = np.array([LINKS[model.link], divisor, votes, model.width + (model.link == "logistic")], np.int64)
    others = trees.nodes.value, base, np.concatenate(labels), label_starts, settings
    return rows.Arrays._make(frozen(np.ascontiguousarray(array)) for array in (*trees.routes, *others))


class PinnedModel:
    """`address` is valid for as long as this object lives."""

    def __init__(self, model: Model, votes: bool) -> None:
        self.arrays, self.pins, schema = (
            gather_arrays(model, votes),
            np.zeros(rows.PINNED_WORDS, np.int64),
            model.schema,
        )
        self.address = self.pins.__array_interface__["data"][0]
        rows.pin(self.address, self.arrays)
        self.shape, self.out_shape = (1, schema.n_features), (1, int(self.arrays.settings[rows.N_OUTPUTS]))
        self.has_dates = not set(schema.kinds) <= {"number", "category"}
        self.takes_numbers = not self.has_dates and all(map(_stand_for_themselves, schema.categories.values()))
        self.lookups = [
            (j, dict(zip(labels, category_numbers(schema, j)[0].tolist(), strict=True)))
            for j, labels in schema.categories.items()
        ]

    def predict(self, X: Array) -> tuple[Array, int] | None:
        """The outputs and the place of the largest; None for a row that needs the full checks."""
        if X.shape != self.shape:
            return None
        kind = X.dtype.kind
        cells = X.astype(np.float64, "C") if kind in "fiu" and self.takes_numbers else self._read(X, kind)
        if cells is None:
            return None
        out = np.empty(self.out_shape)
        return out, rows.predict_pinned(self.address, cells, out)

    def _read(self, X: Array, kind: str) -> Array | None:
        if kind != "O" or self.has_dates:
            return None
        cells = X.tolist()[0]
        try:
            for j, lookup in self.lookups:
                cell = cells[j]
                cells[j] = math.nan if cell is None or cell != cell else lookup[cell]
        except (KeyError, TypeError, ValueError):
            return None
        return np.array([cells], np.float64) if _PLAIN_NUMBERS.issuperset(map(type, cells)) else None
