"""What builders are told: the target, and how trees are to be grown and pruned."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..data.tables import Table
from ..kernels.binning import Matrix
from ..kernels.compiler import Array
from ..kernels.pool import HIGH, MAX_TERMS, MEDIAN, TERMS


class Target(NamedTuple):
    """What is learned, per row."""

    values: Array  # uint16 classes or float64 numbers; for several outputs a matrix, with classes one-hot
    weights: Array | None
    n_classes: int  # 0 for regression, and for several outputs
    n_outputs: int = 1

    @property
    def n_values(self) -> int:
        """The width of a node's value."""
        return self.values.shape[1] if self.values.ndim == 2 else max(self.n_classes, 1)

    def take(self, rows: Array) -> Target:
        return self._replace(values=self.values[rows], weights=None if self.weights is None else self.weights[rows])


class Examples(NamedTuple):
    """Rows with their targets. Among held-out rows, a class that training lacked is -1."""

    table: Table
    target: Target

    def take(self, rows: Array) -> Examples:
        return Examples(self.table.take(rows), self.target.take(rows))


@dataclass(frozen=True)
class Growth:
    """How each tree is grown, with every share resolved to a count."""

    criterion: str
    splitter: str = "best"  # or "random", or one of `workspace.MULTIWAY_RULES`
    max_depth: int = 2**31 - 1
    min_samples_split: float = 2
    min_samples_leaf: float = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    min_impurity: float = 0.0
    max_leaf_nodes: int | None = None
    max_features: int = 2**31 - 1
    n_draws: int = 0  # the size of a bootstrap sample; 0 takes every row once
    draws_break_ties: bool = False
    balances: bool = False  # each tree balances the classes of its own sample
    missing: str = "learn"
    has_medians: bool = False
    min_gain: float = 0.0  # of ID3 and C4.5
    min_branch_weight: float = 0.0  # C4.5's M
    directions: Array | None = None  # per feature: 1 if predictions must rise with it, -1 fall, 0 neither
    oblique_cells: Matrix | None = None  # the table's own values, if tests may be oblique

    @property
    def n_notes(self) -> int:
        if self.oblique_cells is not None:
            return TERMS + 2 * MAX_TERMS
        return HIGH + 1 if self.directions is not None else (MEDIAN + 1) * self.has_medians
