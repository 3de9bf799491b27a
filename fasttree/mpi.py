"""Fitting one model on the rows of many MPI ranks. Needs mpi4py; docs/hpc.md is the manual."""

from __future__ import annotations

from typing import Any

from .distributed.fitting import fit_across
from .distributed.ranks import Ranks

__all__ = ["fit"]


def fit(
    estimator: Any,
    X: Any,
    y: Any,
    comm: Any = None,
    *,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    local: bool = False,
) -> Any:
    """Fit a forest or a booster on every rank's rows, and return it, the same on all ranks.

    Every rank of `comm` must call this; one without rows passes empty tables or None. With `local=True` a forest's
    trees each see one rank's rows, and no rows travel.
    """
    return fit_across(Ranks(comm), estimator, (X, y, sample_weight), (X_val, y_val, sample_weight_val), local)
