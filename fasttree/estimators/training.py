"""The steps that begin every fit: from the user's X, y and weights to a table, a target and their bins."""

from __future__ import annotations

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..builders.examples import Examples, Target
from ..builders.folds import deal_folds, deal_groups, hold_out
from ..data import binning
from ..data.communicator import LOCAL, Communicator
from ..data.dataset import BinnedDataset, encode_input
from ..data.frames import read_frame
from ..data.layouts import bin_table
from ..data.schema import Schema, learn_schema
from ..data.tables import Table
from ..data.targets import match_classes, read_columns, read_ids, read_numbers, read_weights
from ..kernels.jit import Array, Threads
from .parameters import is_whole


@dataclass
class Training:
    """A fit's input, checked. Rows of weight 0 are in `whole` and `whole_target`, but not in the others."""

    schema: Schema
    classes: Any
    max_bins: int | None
    whole: Table
    whole_target: Target
    whole_binned: binning.Binned | None = None  # if X came binned
    class_factors: Array | None = None  # from `class_weight`
    communicator: Communicator = LOCAL

    def __post_init__(self) -> None:
        self.table = self.whole
        self.target = self.whole_target
        self.kept = None
        weights = self.target.weights
        if weights is not None and not weights.all():
            self.kept = np.flatnonzero(weights)
            self.table = self.table.take(self.kept)
            self.target = self.target.take(self.kept)
        if self.target.weights is not None and self.communicator.size == 1 and (self.target.weights == 1).all():
            self.target = self.target._replace(weights=None)

    @property
    def n_rows(self) -> int:
        return self.table.shape[0]

    @property
    def n_cells(self) -> int:
        return self.table.n_stored

    @property
    def is_exact(self) -> bool:
        return self.whole_binned.is_exact if self.whole_binned else self.max_bins is None

    @property
    def examples(self) -> Examples:
        return Examples(self.table, self.target)

    def binned(self, threads: Threads) -> binning.Binned:
        binned = self.whole_binned or bin_table(threads, self.table, self.schema, self.max_bins)
        self.has_missing = binned.features["has_missing"].copy()
        return binned if self.whole_binned is None or self.kept is None else binned.take(self.kept)

    def take(self, rows: Array) -> Training:
        """Some of the rows of positive weight."""
        binned = self.whole_binned and self.whole_binned.take(rows if self.kept is None else self.kept[rows])
        return dataclasses.replace(
            self, whole=self.table.take(rows), whole_target=self.target.take(rows), whole_binned=binned
        )

    def hold_out(self, share: float, seed: int) -> tuple[Training, Examples]:
        kept, held = hold_out(self.target, share, seed)
        return self.take(kept), self.examples.take(held)

    def read_folds(self, cv: Any, seed: int, groups: Any = None) -> list[tuple[Array, Array]]:
        """The rows to train on and to test on, by a number of folds, a splitter or a list.

        They count among the rows of positive weight.
        """
        if is_whole(cv) and groups is None:
            return deal_folds(self.target, cv, seed)
        rows = np.arange(self.whole.shape[0])
        kept = rows if self.kept is None else self.kept
        if is_whole(cv):
            return deal_groups(read_ids(groups, len(rows), "groups")[1][kept], cv, seed)
        if hasattr(cv, "split"):
            cv = cv.split(rows[:, None], self.whole_target.values, *([] if groups is None else [groups]))
        elif groups is not None:
            raise ValueError("groups cannot be used where cv lists the rows of each fold")
        folds = [(np.flatnonzero(np.isin(kept, a)), np.flatnonzero(np.isin(kept, b))) for a, b in cv]
        if not folds or not all(len(a) and len(b) for a, b in folds):
            raise ValueError("each fold of cv needs the indices of some rows to train on, and of some to test on")
        return folds

    def read_validation(self, X: Any, y: Any, sample_weight: Any) -> Examples | None:
        if X is None and y is None and sample_weight is None:
            return None
        if X is None or y is None:
            raise ValueError("X_val and y_val must be given together")
        try:
            table = encode_input(self.schema, X, "the model")
        except ValueError as error:
            raise ValueError(f"X_val: {error}") from None
        weights = read_weights(sample_weight, table.shape[0], "sample_weight_val")
        if (n_outputs := self.target.n_outputs) > 1:
            return Examples(table, Target(read_columns(y, table.shape[0], n_outputs, "y_val"), weights, 0, n_outputs))
        if self.classes is None:
            return Examples(table, Target(read_numbers(y, table.shape[0], "y_val"), weights, 0))
        codes = match_classes(y, table.shape[0], self.classes, "y_val")
        if codes.max() < 0:
            raise ValueError(f"y_val holds none of the classes of y, which are {self.classes.tolist()[:20]}")
        if self.class_factors is not None:
            weights = np.append(self.class_factors, 1.0)[codes] * (1.0 if weights is None else weights)
        return Examples(table, Target(codes, weights, len(self.classes)))


def _warn_of_unreachable_leaves(max_depth: int | None, max_leaf_nodes: int | None) -> None:
    if max_depth and max_leaf_nodes and 2 ** min(int(max_depth), 64) < max_leaf_nodes:
        message = (
            f"max_depth={max_depth} allows only {2**max_depth} of max_leaf_nodes={max_leaf_nodes}; set max_depth=None"
        )
        warnings.warn(message, stacklevel=4)


def read_training(estimator: Any, X: Any, y: Any, sample_weight: Any, schema: Schema | None = None) -> Training:
    """Check the parameters and the input. A given `schema` is kept, as when a model grows further."""
    estimator._check_parameters()
    _warn_of_unreachable_leaves(getattr(estimator, "max_depth", None), getattr(estimator, "max_leaf_nodes", None))
    owner = type(estimator).__name__
    if isinstance(X, BinnedDataset):
        own = X._schema if estimator._pools_categories else X._full_schema
        table = encode_input(schema or own, X, owner)
        target, classes, factors = estimator._read_target(y, sample_weight, len(X))
        estimator._check_storable(X._schema, classes)
        schema = schema.after_training_on(table) if schema else own
        return Training(schema, classes, None, table, target, X._binned, factors)
    frame = read_frame(X, (schema and schema.names) or ())
    target, classes, factors = estimator._read_target(y, sample_weight, frame.shape[0])
    max_bins = estimator._max_bins(frame.shape[0] if target.weights is None else np.count_nonzero(target.weights))
    if schema is None:
        schema = learn_schema(frame, estimator._categorical_features(frame), pools=max_bins is not None)
        schema = schema if estimator._pools_categories else schema.unpooled()
        schema = dataclasses.replace(schema, omits_missing=estimator._omits_missing)
        estimator._check_storable(schema, classes)
        return Training(schema, classes, max_bins, schema.encode(frame, owner), target, None, factors)
    if schema.pools != (max_bins is not None) and not schema.wide_columns:
        raise ValueError("with warm_start, max_bins cannot change between exact and binned splitting")
    table = schema.encode(frame, owner)
    return Training(schema.after_training_on(table), classes, max_bins, table, target, None, factors)
