"""The steps that begin every fit: from the user's X, y and weights to a table, a target and their codes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..builders.workspace import Target
from ..data import binning
from ..data.frames import read_frame
from ..data.schema import Schema, learn_schema
from ..data.tables import Table
from ..kernels.binning import MAX_BINS
from ..kernels.compiler import Array
from ..kernels.parallel import Team

EXACT_ROWS = 50_000  # `max_bins="auto"` is exact up to here


@dataclass
class Training:
    """A fit's input, checked. Rows of weight 0 are in `whole` and `whole_target`, but not in the others."""

    schema: Schema
    classes: Array | None
    max_bins: int | None
    whole: Table
    whole_target: Target

    def __post_init__(self) -> None:
        self.table, self.target, self.kept = self.whole, self.whole_target, None
        weights = self.target.weights
        if weights is not None and weights.min() == 0:
            self.kept = np.flatnonzero(weights)
            self.table, self.target = self.table.take(self.kept), self.target.take(self.kept)
        if self.target.weights is not None and (self.target.weights == 1).all():
            self.target = self.target._replace(weights=None)

    @property
    def n_rows(self) -> int:
        return self.table.shape[0]

    @property
    def n_cells(self) -> int:
        return self.n_rows * self.schema.n_features

    def codes(self, team: Team) -> binning.Codes:
        return binning.encode(team, self.table, self.schema, self.max_bins)


def read_training(estimator: Any, X: Any, y: Any, sample_weight: Any, schema: Schema | None = None) -> Training:
    """Check the parameters and the input. A given `schema` is kept, as when a model grows further."""
    estimator._check_parameters()
    frame, max_bins = read_frame(X), getattr(estimator, "max_bins", None)
    target, classes = estimator._read_target(y, sample_weight, frame.shape[0])
    if max_bins == "auto":
        n_rows = frame.shape[0] if target.weights is None else np.count_nonzero(target.weights)
        max_bins = None if n_rows <= EXACT_ROWS else MAX_BINS
    if schema is None:
        schema = learn_schema(frame, getattr(estimator, "categorical_features", "all"), pools=max_bins is not None)
    elif schema.pools != (max_bins is not None):
        raise ValueError("with warm_start, max_bins cannot change between exact and binned splitting")
    return Training(schema, classes, max_bins, schema.encode(frame, type(estimator).__name__), target)
