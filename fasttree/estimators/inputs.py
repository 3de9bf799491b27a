"""The steps that begin every fit: from the user's X, y and weights to a `Dataset`."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..builders.dataset import Dataset
from ..builders.examples import Examples, Target
from ..data.dataset import BinnedDataset, encode_input, with_own_target
from ..data.frames import Frame, read_frame
from ..data.schema import Schema, learn_schema
from ..data.targets import (
    class_factors,
    match_classes,
    read_censored,
    read_classes,
    read_columns,
    read_numbers,
    read_weights,
    split_outputs,
)
from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from .parameters import check_parameters
from .storage import check_storable_fit

EXACT_ROWS = 50_000  # `max_bins="auto"` is exact up to here


class Rows(NamedTuple):
    """Rows as the user gave them. `title` says which set of `eval_set` they are."""

    X: Any
    y: Any
    sample_weight: Any = None
    base_margin: Any = None
    qid: Any = None
    title: str = ""


class ReadTarget(NamedTuple):
    target: Target
    classes: Any = None
    class_factors: Array | None = None  # what `class_weight` has multiplied each class's weights by


def class_weights(choice: Any, n_outputs: int) -> list[Any] | None:
    """`class_weight`, with an entry for each output."""
    if choice is None or (choice == "balanced_subsample" and n_outputs == 1):
        return None  # the latter is applied by each tree
    if choice == "balanced_subsample":
        raise ValueError("class_weight='balanced_subsample' is not supported with several outputs; use 'balanced'")
    choices = choice if isinstance(choice, list) else [choice] * (n_outputs if isinstance(choice, str) else 1)
    if len(choices) != n_outputs:
        raise ValueError(f"class_weight must be a list of one dict for each of the {n_outputs} outputs")
    return choices


def _read_classes(columns: list[Any], class_weight: Any, weights: Array | None, n_rows: int) -> ReadTarget:
    outputs = [read_classes(column, n_rows) for column in columns]
    factors = None
    if (choices := class_weights(class_weight, len(outputs))) is not None:
        product = np.ones(n_rows) if weights is None else weights.copy()
        for (classes, codes), choice in zip(outputs, choices, strict=True):
            factors = class_factors(choice, classes, np.bincount(codes, weights, len(classes)))
            product *= factors[codes]
        weights = read_weights(product, n_rows, "sample_weight times class_weight")
    if len(outputs) == 1:
        return ReadTarget(Target(outputs[0][1], weights, len(outputs[0][0])), outputs[0][0], factors)
    one_hot = np.hstack([codes[:, None] == np.arange(len(classes)) for classes, codes in outputs])
    return ReadTarget(Target(one_hot.astype(np.float64), weights, 0, len(outputs)), [classes for classes, _ in outputs])


def read_target(estimator: Any, y: Any, sample_weight: Any, n_rows: int) -> ReadTarget:
    """A booster's several labels are a column of 0 and 1 each."""
    if estimator._estimator_type in ("survival", "outlier_detector"):
        values = read_censored(y, n_rows) if estimator._estimator_type == "survival" else np.zeros(n_rows)
        return ReadTarget(Target(values, read_weights(sample_weight, n_rows), 0))
    columns = split_outputs(y) if estimator._takes_outputs else [y]
    if estimator._estimator_type != "classifier":
        numbers = [read_numbers(column, n_rows, "y") for column in columns]
        values = numbers[0] if len(numbers) == 1 else np.column_stack(numbers)
        return ReadTarget(Target(values, read_weights(sample_weight, n_rows), 0, len(numbers)))
    if len(columns) == 1 or not estimator._is_boosted:
        return _read_classes(columns, estimator.class_weight, read_weights(sample_weight, n_rows), n_rows)
    if estimator.class_weight is not None or estimator.loss == "softmax":
        raise ValueError("class_weight and loss='softmax' are not supported with several labels")
    values = read_columns(y, n_rows, len(columns), "y, which has a column of 0 and 1 for each label,")
    classes = [np.array([0, 1], np.asarray(column).dtype) for column in columns]
    return ReadTarget(Target(values, read_weights(sample_weight, n_rows), 0, len(columns)), classes)


def _warn_of_unreachable_leaves(max_depth: int | None, max_leaf_nodes: int | None) -> None:
    if max_depth and max_leaf_nodes and 2 ** min(int(max_depth), 64) < max_leaf_nodes:
        message = (
            f"max_depth={max_depth} allows only {2**max_depth} of max_leaf_nodes={max_leaf_nodes}; set max_depth=None"
        )
        warnings.warn(message, stacklevel=4)


def read_dataset(
    estimator: Any,
    rows: Rows,
    schema: Schema | None = None,
    *,
    count_bins: Callable[[int], int] | None = None,
    learn: Callable[[Frame, Any, bool], Schema] = learn_schema,
) -> Dataset:
    """Check the parameters and the input. A given `schema` is kept, as when a model grows further.

    `count_bins` takes the place of `max_bins`, given the number of rows.
    """
    check_parameters(estimator)
    _warn_of_unreachable_leaves(getattr(estimator, "max_depth", None), getattr(estimator, "max_leaf_nodes", None))
    X, owner = rows.X, type(estimator).__name__
    if isinstance(X, BinnedDataset):
        own = X._schema if estimator._pools_categories else X._full_schema
        table = encode_input(schema or own, X, owner)
        target, classes, factors = read_target(estimator, *with_own_target(*rows[:3]), len(X))
        check_storable_fit(estimator, X._schema, classes)
        schema = schema.after_training_on(table) if schema else own
        return Dataset(schema, classes, Examples(table, target), None, X._binned, factors)
    frame = read_frame(X, (schema and schema.names) or ())
    target, classes, factors = read_target(estimator, rows.y, rows.sample_weight, frame.shape[0])
    n_rows = frame.shape[0] if target.weights is None else int(np.count_nonzero(target.weights))
    if target.weights is not None and n_rows < frame.shape[0]:
        frame = frame._replace(is_counted=target.weights > 0)
    max_bins: Any = count_bins(n_rows) if count_bins else getattr(estimator, "max_bins", None)
    if max_bins == "auto":
        max_bins = None if n_rows <= EXACT_ROWS else MAX_BINS
    if schema is None:
        schema = learn(frame, getattr(estimator, "categorical_features", "all"), max_bins is not None)
        schema = schema if estimator._pools_categories else schema.unpooled()
        check_storable_fit(estimator, schema, classes)
        table = schema.encode(frame, owner)
    else:
        if schema.pools != (max_bins is not None) and not schema.wide_columns:
            raise ValueError("with warm_start, max_bins cannot change between exact and binned splitting")
        table = schema.encode(frame, owner)
        schema = schema.after_training_on(table)
        if getattr(estimator, "warm_start", False):
            schema.warn_of_new_labels(frame)
    return Dataset(schema, classes, Examples(table, target), max_bins, None, factors)


def read_validation(dataset: Dataset, X: Any, y: Any, sample_weight: Any) -> Examples | None:
    y, sample_weight = with_own_target(X, y, sample_weight)
    if X is None and y is None and sample_weight is None:
        return None
    if X is None or y is None:
        raise ValueError("X_val and y_val must be given together")
    try:
        table = encode_input(dataset.schema, X, "the model")
    except ValueError as error:
        raise ValueError(f"X_val: {error}") from None
    weights = read_weights(sample_weight, table.shape[0], "sample_weight_val")
    if dataset.target.is_censored:
        return Examples(table, Target(read_censored(y, table.shape[0], "y_val"), weights, 0))
    if (n_outputs := dataset.target.n_outputs) > 1:
        return Examples(table, Target(read_columns(y, table.shape[0], n_outputs, "y_val"), weights, 0, n_outputs))
    if dataset.classes is None:
        return Examples(table, Target(read_numbers(y, table.shape[0], "y_val"), weights, 0))
    codes = match_classes(y, table.shape[0], dataset.classes, "y_val")
    if codes.max() < 0:
        raise ValueError(f"y_val holds none of the classes of y, which are {dataset.classes.tolist()[:20]}")
    if dataset.class_factors is not None:
        weights = np.append(dataset.class_factors, 1.0)[codes] * (1.0 if weights is None else weights)
    return Examples(table, Target(codes, weights, len(dataset.classes)))
