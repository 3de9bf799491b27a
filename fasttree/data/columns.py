"""One column as it arrived: numbers, or labels with a code per row."""

from __future__ import annotations

import datetime
import decimal
import itertools
import math
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..kernels.jit import Array
from .dates import DAY, NAIVE, as_seconds, zone_name, zone_of_offsets

LARGEST_EXACT = 2**53  # float64 holds every whole number up to here


class Numbers(NamedTuple):
    values: Array  # of any real dtype; NaN is missing
    kind: str = "number"  # or "date", "duration" or "time" of day, all in seconds
    exact: Labels | None = None  # the same column as labels, if float64 does not tell them
    zone: str = NAIVE  # of dates


class SparseNumbers(NamedTuple):
    """A sparse column of pandas. It reads as `Numbers` too."""

    n_rows: int
    rows: Array
    stored: Array  # the values in those rows
    fill: float  # the value in the others
    kind: str = "number"
    exact: None = None
    zone: str = NAIVE

    @property
    def values(self) -> Array:
        values = np.full(self.n_rows, self.fill, np.result_type(self.stored.dtype, self.fill))
        values[self.rows] = self.stored
        return values


class Labels(NamedTuple):
    codes: Array  # positions in `labels`; -1 is missing
    labels: list[Any]
    is_declared: bool = False  # the column's type lists the labels, so their order counts
    is_ordered: bool = False  # and says that they ascend


Column: TypeAlias = Numbers | SparseNumbers | Labels


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA has no truth value
        return True


def in_order(labels: Iterable[Any]) -> list[Any]:
    """Sorted, even if the labels are of types that do not compare."""
    labels = list(labels)
    try:
        return sorted(labels)
    except TypeError:
        return sorted(labels, key=lambda label: (type(label).__name__, repr(label)))


def factorize(values: Array, name: str) -> Labels:
    """Any 1-D array as labels."""
    if values.dtype.kind not in "OT":
        distinct, codes = np.unique(values, return_inverse=True)
        labels = distinct.tolist()
    else:
        seen: dict[Any, int] = {}
        try:
            codes = np.array([seen.setdefault(value, len(seen)) for value in values.tolist()], np.intp)
        except TypeError as error:
            raise TypeError(f"{name}: each argument must be a string or a number ({error})") from None
        labels = list(seen)
    return without_missing_labels(Labels(codes, labels))


def without_missing_labels(column: Labels) -> Labels:
    """Give the column plain Python labels, none of them None or NaN."""
    labels = [label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label for label in column.labels]
    is_known = np.array([not is_missing(label) for label in labels] + [False])
    if is_known[:-1].all():
        return column._replace(labels=labels)
    codes = np.where(is_known, np.cumsum(is_known) - 1, -1)[column.codes]
    return column._replace(codes=codes, labels=list(itertools.compress(labels, is_known)))


def merge_equal_labels(column: Labels) -> Labels:
    """List each label of the column once."""
    positions: dict[Any, int] = {}
    codes = np.array([positions.setdefault(label, len(positions)) for label in column.labels] + [-1])
    if len(positions) == len(column.labels):
        return column
    return column._replace(codes=codes[column.codes], labels=list(positions))


def from_integers(values: Array, is_missing: Array, name: str) -> Numbers:
    """Whole numbers, some of which are missing. `values` holds any number in those rows."""
    if not is_missing.any():
        return Numbers(values)
    floats = np.where(is_missing, np.nan, values)
    if not (np.abs(floats) >= LARGEST_EXACT).any():
        return Numbers(floats)
    known = factorize(values[~is_missing], name)
    codes = np.full(len(values), -1)
    codes[~is_missing] = known.codes
    return Numbers(floats, exact=Labels(codes, known.labels))


def is_all_missing(column: Column) -> bool:
    if isinstance(column, Labels):
        return bool(column.codes[0] < 0 and column.codes.max() < 0)
    if isinstance(column, SparseNumbers):
        return (math.isnan(column.fill) or len(column.rows) == column.n_rows) and bool(np.isnan(column.stored).all())
    return bool(np.isnan(column.values[0]) and np.isnan(column.values).all())


def from_array(values: Array, name: str) -> Column:
    kind = values.dtype.kind
    if kind in "fiu":
        return Numbers(values)
    if kind == "b":
        return Labels(values.view(np.int8), [False, True])
    if kind == "M":
        return Numbers(as_seconds(values), "date")
    if kind == "m":
        return Numbers(values / np.timedelta64(1, "s"), "duration")
    if kind in "OUST":
        return settle(factorize(values, name), name)
    raise ValueError(f"{name} has the type {values.dtype}; only real numbers, text, booleans and dates are supported")


def _is_period(label: Any) -> bool:
    return hasattr(type(label), "start_time")


def kind_of(label: Any) -> str:
    if type(label) is str:
        return "text"
    if isinstance(label, bool):
        return "boolean"
    if isinstance(label, numbers.Real | decimal.Decimal):
        return "number"
    if isinstance(label, datetime.date | np.datetime64) or _is_period(label):
        return "date"
    if isinstance(label, datetime.time):
        return "time"
    return "duration" if isinstance(label, datetime.timedelta) else "text"


def as_float(label: Any) -> float:
    """A period counts by its start."""
    if _is_period(label):
        return as_float(label.start_time)
    if isinstance(label, datetime.time):
        return as_float(datetime.datetime.combine(datetime.date(1970, 1, 1), label)) % DAY
    if isinstance(label, np.datetime64):
        return float((label - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
    if isinstance(label, datetime.datetime):
        return (label if label.tzinfo else label.replace(tzinfo=datetime.UTC)).timestamp()
    if isinstance(label, datetime.date):
        return (label - datetime.date(1970, 1, 1)).total_seconds()
    return label.total_seconds() if isinstance(label, datetime.timedelta) else float(label)


def _zone_of(labels: list[Any], seconds: list[float], name: str) -> str:
    """Times of day with a zone count in UTC."""
    zones = {zone_name(getattr(label, "tzinfo", None)) for label in labels}
    if len(zones) > 1 and NAIVE in zones:
        raise ValueError(f"{name} mixes times with and without a time zone")
    if isinstance(labels[0], datetime.time) and NAIVE not in zones:
        return "UTC"
    if len(zones) == 1:
        return zones.pop()
    return zone_of_offsets(np.array(seconds), np.array([label.utcoffset().total_seconds() for label in labels]))


def as_numbers(column: Labels, name: str = "a column") -> Numbers | None:
    """The labels' own values, if all are of one kind other than text."""
    if column.labels and type(column.labels[0]) is str:
        return None
    kinds = {kind_of(label).replace("boolean", "number") for label in column.labels} or {"number"}
    if len(kinds) > 1 or kinds == {"text"}:
        return None
    floats, kind = [*map(as_float, column.labels)], kinds.pop()
    is_exact = floats == column.labels if kind == "number" else kind != "time" and not _is_period(column.labels[0])
    zone = _zone_of(column.labels, floats, name) if kind in ("date", "time") else NAIVE
    return Numbers(np.array([*floats, np.nan])[column.codes], kind, None if is_exact else column, zone)


def settle(column: Labels, name: str) -> Column:
    """A column of Python objects is numeric unless it holds text or booleans."""
    if column.labels and all(isinstance(label, bool) for label in column.labels):
        return column
    return as_numbers(column, name) or column


def as_labels(column: Column, name: str) -> Labels:
    """Numbers taken as category names. Whole ones become ints, so that 3.0 reads as 3."""
    if isinstance(column, Labels):
        return column
    if column.exact and column.kind != "number":
        return column.exact
    codes, labels, *_ = column.exact or factorize(column.values, name)
    return merge_equal_labels(Labels(codes, [*map(_plainest_number, labels)]))


def _plainest_number(number: Any) -> Any:
    """An int if it is whole, and a float if that is spelled with the same digits."""
    if math.isfinite(number) and number == int(number):
        return int(number)
    if isinstance(number, decimal.Decimal) and decimal.Decimal(repr(float(number))) != number:
        return number
    return float(number)


def first_row(column: Labels, kind: str) -> str | None:
    """Where a label of this kind first occurs, as words for an error message."""
    matches = np.array([kind_of(label) == kind for label in column.labels] + [False])[column.codes]
    if not matches.any():
        return None
    row = int(matches.argmax())
    return f"row {row}: {column.labels[column.codes[row]]!r}"
