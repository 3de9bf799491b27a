"""Training rows with their targets, as every builder takes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..data.communicator import Communicator
from ..data.placement import Placement, place_rows
from ..data.tables import Table, join_tables
from ..kernels.jit import Array


class Target(NamedTuple):
    """What is learned, per row."""

    values: Array  # uint16 classes or float64 numbers; for several outputs a matrix, with classes one-hot
    weights: Array | None
    n_classes: int  # 0 for regression, and for several outputs
    n_outputs: int = 1
    offsets: Array | None = None  # (rows, columns of scores): where boosting starts, in place of its base
    queries: Array | None = None  # a number for each row's query, in ranking
    parts: Array | None = None  # in a cluster, each row's part of the table; see `place_rows`

    @property
    def n_values(self) -> int:
        """The width of a node's value."""
        return self.values.shape[1] if self.values.ndim == 2 else max(self.n_classes, 1)

    @property
    def is_censored(self) -> bool:
        """Whether the target holds survival times and events."""
        return self.values.ndim == 2 and self.n_outputs == 1

    def placement(self, communicator: Communicator) -> Placement:
        return place_rows(self.parts, len(self.values), communicator)

    def map(self, function: Callable[[Array], Array]) -> Target:
        """Apply a function to each field that has an entry per row."""
        arrays: Any = {name: function(x) for name, x in self._asdict().items() if isinstance(x, np.ndarray)}
        return self._replace(**arrays)

    def take(self, rows: Array) -> Target:
        return self.map(lambda array: array[rows])


class Examples(NamedTuple):
    """Rows with their targets. Among held-out rows, a class that training lacked is -1."""

    table: Table
    target: Target

    def take(self, rows: Array) -> Examples:
        return Examples(self.table.take(rows), self.target.take(rows))


def join_examples(own: list[Examples], keys: Array, communicator: Communicator) -> Examples:
    """Give every process the examples of all as one set, in the order of their rows' keys. There must be some."""
    theirs = communicator.gather([(table.in_memory(), target) for table, target in own if table.shape[0]])
    tables, targets = zip(*(examples for part in theirs for examples in part), strict=True)
    if any(x.weights is not None for x in targets):
        targets = tuple(x._replace(weights=np.ones(len(x.values))) if x.weights is None else x for x in targets)
    fields = zip(*(target._replace(parts=None) for target in targets), strict=True)
    target = Target._make(np.concatenate(x) if isinstance(x[0], np.ndarray) else x[0] for x in fields)
    table, target = Examples(join_tables(list(tables)), target).take(communicator.join(keys).argsort(kind="stable"))
    return Examples(table.in_memory(), target)
