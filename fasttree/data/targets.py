"""Checking and encoding what stands beside X: class labels, numeric targets, weights, offsets and ids."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.jit import Array
from ..notices import warn
from .columns import LARGEST_EXACT, Labels, as_numbers, factorize, first_row, from_array, in_order, is_missing, kind_of
from .frames import as_array, is_sparse, named_columns

EVENT, TIME = range(2)  # the columns of a censored target
MAX_CLASSES = 65_535
MAX_TARGET = 1e100  # squares of sums of larger targets would overflow


def scikit_learn_class(name: str, fallback: type) -> Any:
    """scikit-learn's class of this name where the program has loaded it, so that its filters apply."""
    return getattr(sys.modules.get("sklearn.exceptions"), name, fallback)


def read_vector(values: Any, n_rows: int | None, name: str) -> Array:
    if values is None:
        raise ValueError(f"this estimator requires {name} to be passed, but the target {name} is None")
    if is_sparse(values):
        raise ValueError(f"{name} must be dense, but is a sparse matrix")
    array = as_array(values, name)
    if array.dtype == object and isinstance(values, list | tuple) and all(isinstance(x, str) for x in array.flat):
        array = array.astype(str)
    if array.ndim == 2 and array.shape[1] == 1 and name != "sample_weight":
        message = "A column-vector y was passed when a 1d array was expected; it is read as one."
        warn(message, scikit_learn_class("DataConversionWarning", UserWarning))
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} should be a 1d array with one entry per row, but has the shape {array.shape}")
    if n_rows is not None and len(array) != n_rows:
        raise ValueError(f"X has {n_rows} rows but {name} has {len(array)}: inconsistent numbers of samples")
    return array


def split_outputs(y: Any) -> list[Any]:
    """A target's columns, or just the target if it has one."""
    if len(named := named_columns(y) or []) > 1:
        return [column for _, column in named]
    if y is None or is_sparse(y) or getattr(y, "ndim", 2) == 1:
        return [y]
    array = as_array(y, "y")
    return list(array.T) if array.ndim == 2 and array.shape[1] > 1 else [y]


def read_numbers(values: Any, n_rows: int | None, name: str) -> Array:
    """Finite float64 values, one per row."""
    column = from_array(read_vector(values, n_rows, name), name)
    numbers = as_numbers(column) if isinstance(column, Labels) else column
    if numbers is None:
        assert isinstance(column, Labels)
        raise ValueError(f"{name} must be numeric, but holds text, first in {first_row(column, 'text')}")
    array = np.ascontiguousarray(numbers.values, np.float64)
    if not -MAX_TARGET <= array.min() <= array.max() <= MAX_TARGET:
        row = int(np.argmin(np.abs(array) <= MAX_TARGET))
        fault = (
            "NaN" if np.isnan(array[row]) else "infinity" if np.isinf(array[row]) else f"a value beyond ±{MAX_TARGET}"
        )
        raise ValueError(f"{name} contains {fault}, first in row {row}")
    return array


def read_columns(values: Any, n_rows: int, n_columns: int, name: str) -> Array:
    """(rows, columns): finite float64 values."""
    columns = split_outputs(values)
    if len(columns) != n_columns:
        raise ValueError(f"{name} has {len(columns)} column(s), but needs {n_columns}")
    if n_columns == 1 and np.ndim(values) == 2:
        columns = [as_array(values, name)[:, 0]]
    return np.column_stack([read_numbers(column, n_rows, name) for column in columns])


def read_censored(y: Any, n_rows: int, name: str = "y") -> Array:
    """(rows, 2): 1 for an event and 0 for a censored row, and the time. They may come in either order.

    A third column says that an event lies between the time and that value.
    """
    columns = split_outputs(y)
    if len(columns) not in (2, 3):
        raise ValueError(f"{name} needs two columns, the event and the time, as a structured array or a table")
    values = read_columns(y, n_rows, len(columns), name)
    are_flags = ((values == 0) | (values == 1)).all(axis=0)
    if len(columns) == 2 and are_flags[TIME] and (not are_flags[EVENT] or np.asarray(columns[TIME]).dtype == bool):
        values = values[:, ::-1].copy()
    elif not are_flags[EVENT]:
        raise ValueError(f"the events in {name} must be True or 1 where one was seen, and else False or 0")
    if (times := values[:, TIME]).min() < 0:
        raise ValueError(f"the times in {name} must not be negative, but row {times.argmin()} has {times.min():g}")
    if (is_reversed := values[:, -1] < times).any():
        raise ValueError(f"the third column of {name} is below the time, first in row {is_reversed.argmax()}")
    return values


def read_offsets(values: Any, n_rows: int, width: int, link: str, name: str) -> Array | None:
    """(rows, width). Quantiles may share one offset per row."""
    if values is None:
        return None
    if link == "sorted" and np.ndim(values) == 1:
        return read_columns(values, n_rows, 1, name).repeat(width, axis=1)
    return read_columns(values, n_rows, width, name)


def read_ids(values: Any, n_rows: int, name: str) -> tuple[list[Any], Array]:
    """The distinct ids of groups or queries, and each row's position among them."""
    ids = read_vector(values, n_rows, name)
    if ids.dtype.kind in "OT":
        column = factorize(ids, name)
        distinct, places, is_absent = column.labels, column.codes, column.codes < 0
    else:
        found, places = np.unique(ids, return_inverse=True)
        distinct, is_absent = found.tolist(), ids != ids
    if is_absent.any():
        raise ValueError(f"{name} has a missing value, first in row {is_absent.argmax()}")
    return distinct, places.astype(np.int64)


def read_weights(
    sample_weight: Any, n_rows: int, name: str = "sample_weight", may_vanish: bool = False
) -> Array | None:
    if sample_weight is None:
        return None
    is_scalar = isinstance(sample_weight, int | float | np.number)
    weights = read_numbers(np.full(n_rows, sample_weight) if is_scalar else sample_weight, n_rows, name)
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise ValueError(f"{name} must not be negative, but is {weights[row]} in row {row}")
    if weights.max() == 0 and not may_vanish:
        raise ValueError(f"{name} is zero in every row; at least one weight must be a non-zero number")
    return weights


def _small_whole_classes(labels: Array) -> tuple[Array, Array] | None:
    """The usual labels, whole numbers in a short range, by counting instead of sorting."""
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() > MAX_CLASSES:
        return None
    is_used = np.zeros(int(labels.max()) + 1, bool)
    is_used[labels] = True
    codes = labels.astype(np.uint16) if is_used.all() else (np.cumsum(is_used) - 1).astype(np.uint16)[labels]
    return np.flatnonzero(is_used).astype(labels.dtype), codes


@dataclass
class KnownClasses:
    """A y whose classes are given, so that some may have no row."""

    classes: Array
    codes: Array
    ndim = 1

    def __len__(self) -> int:
        return len(self.codes)


def known_classes(y: Any, n_classes: int) -> KnownClasses:
    """Read labels that are numbered from 0, of which some may have no row."""
    codes = read_numbers(y, None, "label")
    if n_classes > MAX_CLASSES:
        raise ValueError(f"num_class is {n_classes:,}, and the limit is {MAX_CLASSES:,}")
    if not (is_class := (codes >= 0) & (codes < n_classes) & (codes % 1 == 0)).all():
        fault = f"row {is_class.argmin()} has {codes[is_class.argmin()]:g}"
        raise ValueError(f"with {n_classes} classes a label must be a whole number below that, but {fault}")
    return KnownClasses(np.arange(n_classes), codes.astype(np.uint16))


def read_classes(y: Any, n_rows: int | None, name: str = "y") -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them."""
    if isinstance(y, KnownClasses):
        return y.classes, read_vector(y.codes, n_rows, name)
    labels = read_vector(y, n_rows, name)
    if found := _small_whole_classes(labels):
        classes, codes = found
    elif labels.dtype.kind in "OT":
        column = factorize(labels, name)
        if column.codes.min() < 0:
            raise ValueError(
                f"{name} contains NaN or None, first in row {column.codes.argmin()}; every row needs a class"
            )
        ordered = in_order(column.labels)
        positions = {label: code for code, label in enumerate(ordered)}
        classes = np.fromiter(ordered, object, len(ordered))
        codes = np.array([positions[label] for label in column.labels])[column.codes]
    else:
        classes, codes = np.unique(labels, return_inverse=True)
        if is_missing(classes[-1]):
            raise ValueError(
                f"{name} contains NaN, first in row {np.argmax(labels != labels)}; every row needs a class"
            )
    for label in classes.tolist() if classes.dtype.kind in "fO" else ():
        if isinstance(label, float) and not label.is_integer():
            fault = "infinity" if np.isinf(label) else f"continuous values such as {label}"
            raise ValueError(f"Unknown label type: {name} contains {fault}. Use a regressor, or name the classes.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(f"{name} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Use a regressor?")
    return classes, codes.astype(np.uint16, copy=False)


def match_classes(y: Any, n_rows: int, classes: Array, name: str) -> Array:
    """Each row's position among known classes; -1 for another label."""
    own, codes = read_classes(y, n_rows, name)
    if own.dtype.kind == classes.dtype.kind in "Mm":  # Their Python values depend on the unit.
        own, classes = (x.astype(np.result_type(own, classes)) for x in (own, classes))
    positions = {label: code for code, label in enumerate(classes.tolist())}
    return np.array([positions.get(label, -1) for label in own.tolist()])[codes]


def unite_classes(lists: list[Array]) -> Array:
    """The classes of several parts, which must agree on their type."""
    types = [{(kind_of(label), isinstance(label, bytes)) for label in classes.tolist()} for classes in lists]
    for classes, own in zip(lists, types, strict=True):
        if own.isdisjoint(types[0]):
            first = lists[0].tolist()[0]
            later = classes.tolist()[0]
            raise ValueError(f"the classes are of different types: {first!r} in one part and {later!r} in another")
    if np.result_type(*lists).kind == "f" and any(classes.dtype.kind in "iu" for classes in lists):
        whole = [int(label) for classes in lists for label in classes.tolist()]
        if max(map(abs, whole)) >= LARGEST_EXACT:
            return read_classes(np.array(whole, object), None)[0]
    return read_classes(np.concatenate(lists), None)[0]


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Array:
    """What `class_weight` multiplies each class by, given the classes' total weights."""
    if isinstance(class_weight, str):
        return np.divide(totals.sum() / np.count_nonzero(totals), totals, np.zeros(len(classes)), where=totals > 0)
    labels = classes.tolist()
    unknown = [label for label in class_weight if label not in labels]
    if unknown and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {unknown[0]!r}, which is not among the classes {labels[:20]}")
    return np.array([class_weight.get(label, 1.0) for label in labels], np.float64)


def have_same_classes(first: Any, second: Any) -> bool:
    def labels(classes: Any) -> Any:
        return (
            classes if classes is None else [*map(labels, classes)] if isinstance(classes, list) else classes.tolist()
        )

    return labels(first) == labels(second)
