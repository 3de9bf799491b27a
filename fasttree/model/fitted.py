"""Everything that a fit produces, as one object, so that an estimator changes state in a single step."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import Table
from ..kernels import traversal
from ..kernels.compiler import Array
from .predictor import Predictor
from .trees import Tree, Trees


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    trees: Trees
    classes: Array | None  # None for regression
    records: dict[str, Any] = field(default_factory=dict)  # what else the fit found: arrays and plain values

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @functools.cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees, self.schema)

    @functools.cached_property
    def first_tree(self) -> Tree:
        return self.trees[0]

    @functools.cached_property
    def members(self) -> list[Model]:
        """Each tree as a model of its own."""
        return [Model(self.schema, self.trees[t], self.classes) for t in range(len(self.trees))]

    def outputs(self, table: Table, n_jobs: int | None, votes: bool = False) -> Array:
        """(rows, k): class probabilities, or values."""
        sums = np.zeros((table.shape[0], self.trees.nodes.value.shape[1]))
        self.predictor.add_values(table, n_jobs, sums, votes)
        sums /= len(self.trees)
        return sums


def pick_classes(probabilities: Array) -> Array:
    """Each row's most probable class: the first of those that are equal up to rounding."""
    picks = np.empty(len(probabilities), np.intp)
    traversal.pick_largest(probabilities, picks)
    return picks
