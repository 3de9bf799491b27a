"""Training rows with their targets, as every builder takes them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..data.communicator import Communicator
from ..data.placement import Placement, place_rows
from ..data.tables import Table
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
        """Then `values` is as from `read_censored`."""
        return self.values.ndim == 2 and self.n_outputs == 1

    def placement(self, communicator: Communicator) -> Placement:
        return place_rows(self.parts, len(self.values), communicator)

    def take(self, rows: Array) -> Target:
        return self._replace(**{name: x[rows] for name, x in self._asdict().items() if isinstance(x, np.ndarray)})  # type: ignore[arg-type]


class Examples(NamedTuple):
    """Rows with their targets. Among held-out rows, a class that training lacked is -1."""

    table: Table
    target: Target

    def take(self, rows: Array) -> Examples:
        return Examples(self.table.take(rows), self.target.take(rows))
