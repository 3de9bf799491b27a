"""How each tree of a fit is to be grown."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...kernels.jit import Array
from ...kernels.matrix import Matrix
from ...kernels.tree.pool import MAX_TERMS, MEDIAN, TERMS, UPPER_BOUND
from ...kernels.tree.targets import LogRank


@dataclass(frozen=True)
class TreeParams:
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
    chances: Array | None = None  # see `Bootstrap`; they take the place of the weights
    ordered: frozenset[int] = frozenset()  # the categorical columns that are cut by their order
    draws_break_ties: bool = False
    balances: bool = False  # each tree balances the classes of its own sample
    missing: str = "learn"
    has_medians: bool = False
    min_gain: float = 0.0  # of ID3 and C4.5
    min_branch_weight: float = 0.0  # C4.5's M
    directions: Array | None = None  # per feature: 1 if predictions must rise with it, -1 fall, 0 neither
    oblique_cells: Matrix | None = None  # the table's own values, if tests may be oblique
    log_rank: LogRank | None = None  # in place of the target's values

    @property
    def may_be_sparse(self) -> bool:
        """Whether the grower can read sparse bins."""
        is_cart = self.splitter in ("best", "random") and self.criterion != "absolute_error"
        return is_cart and self.missing == "learn" and self.oblique_cells is None and self.log_rank is None

    def expected_times(self, n_rows: int) -> float:
        """How often a tree draws the likeliest row, on average."""
        if self.chances is None:
            return self.n_draws / n_rows
        return self.n_draws * float(np.diff(self.chances, prepend=0).max() / self.chances[-1])

    @property
    def n_extras(self) -> int:
        """The columns of `Pool.extras` that these trees need."""
        if self.oblique_cells is not None:
            return TERMS + 2 * MAX_TERMS
        return UPPER_BOUND + 1 if self.directions is not None else (MEDIAN + 1) * self.has_medians
