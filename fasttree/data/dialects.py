"""How XGBoost and LightGBM read a table, for models that come from them or stand in for them.

Both turn pandas categories into codes, and take a number in a categorical column as a code, cut to a whole one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.jit import Array
from .columns import Column, Labels, Numbers, as_labels, without_missing_labels
from .frames import Frame, column_title

LIBRARIES = ("xgboost", "lightgbm")


class Dialect(NamedTuple):
    library: str
    coded: frozenset[int] = frozenset()  # the columns with labels, for which an array holds the labels' positions
    # LightGBM's text has the labels of each pandas category, but does not say which column that is. So it gives them
    # to the categorical types of each frame, in turn. `coded` is then only a guess, or empty.
    label_lists: Sequence[list[Any]] = ()
    garbled: frozenset[int] = frozenset()  # the columns whose labels XGBoost may have stored cut: see `cut_labels`

    def rounded(self, frame: Frame) -> Frame:
        """LightGBM reads an array of integers as float32."""
        if self.library == "lightgbm" and isinstance(frame.matrix, np.ndarray) and frame.matrix.itemsize > 2:
            return frame._replace(matrix=frame.matrix.astype(np.float32)) if frame.matrix.dtype.kind in "iu" else frame
        return frame

    def reader(self, frame: Frame, order: Sequence[int], categories: dict[int, list[Any]]) -> Callable[[int], Column]:
        """A function that gives each column with labels where the frame has codes."""
        lists = self._match_lists(frame, order)

        def read(j: int) -> Column:
            column = frame.column(order[j])
            if isinstance(column, Labels) and j in self.garbled:
                return _match_garbled(column, categories[j], column_title(frame.names, order[j]))
            if isinstance(column, Labels) and j in lists:
                column = Numbers(_positions(column, lists[j]))
            if j not in categories or isinstance(column, Labels):
                return column
            column = whole_labels(column)
            if j not in self.coded or not (lists or frame.matrix is not None):
                return column
            labels = [categories[j][code] if 0 <= code < len(categories[j]) else None for code in column.labels]
            return without_missing_labels(column._replace(labels=labels))

        return read

    def _match_lists(self, frame: Frame, order: Sequence[int]) -> dict[int, list[Any]]:
        """The labels by column, if the guess is wrong for this frame."""
        if not self.label_lists or frame.matrix is not None:
            return {}
        typed = [j for j, source in enumerate(order) if getattr(frame.columns[source], "is_declared", False)]
        if len(typed) == len(self.label_lists) and set(typed) != self.coded:
            return dict(zip(typed, self.label_lists, strict=True))
        if not self.coded:
            raise ValueError(
                f"this model was fitted on {len(self.label_lists)} column(s) of pandas categories, and X has "
                f"{len(typed)}; give them that type, or pass an array of their codes"
            )
        return {}


def cut_labels(text: bytes, offsets: Iterable[int]) -> list[str]:
    """Cut XGBoost's stored labels apart. Its offsets count characters for pandas, and bytes for polars."""
    return [text[first:stop].decode(errors="backslashreplace") for first, stop in itertools.pairwise(offsets)]


def _match_garbled(column: Labels, known: list[Any], title: str) -> Labels:
    labels = [*map(str, column.labels)]
    if cut_labels("".join(labels).encode(), itertools.accumulate(map(len, labels), initial=0)) == known:
        return column._replace(labels=known)
    if unknown := set(labels) - set(known):
        raise ValueError(
            f"{title} has {min(unknown)!r}, which the model lacks. XGBoost garbles a pandas category with letters "
            "beyond ASCII, so give the column the very categorical type that it had in fit."
        )
    return column


def whole_labels(column: Any) -> Labels:
    """Numbers as labels, without their fractions."""
    return as_labels(Numbers(np.trunc(column.values)) if column.values.dtype.kind == "f" else column, "X")


def _positions(column: Labels, labels: list[Any]) -> Array:
    places = {label: place for place, label in enumerate(labels)}
    return np.array([places.get(label, np.nan) for label in column.labels] + [np.nan])[column.codes]
