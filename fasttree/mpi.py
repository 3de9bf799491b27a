"""Fitting one model on the rows of many MPI ranks. Needs mpi4py; docs/hpc.md is the manual."""

from __future__ import annotations

from typing import Any

from .builders.reader import Rows
from .distributed.fitting import fit_across
from .distributed.ranks import Ranks
from .estimators.base import adopt
from .estimators.boosting.translation import list_eval_sets
from .kernels.jit import count_threads

__all__ = ["fit"]


def fit(
    estimator: Any,
    X: Any,
    y: Any = None,
    comm: Any = None,
    *,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    local: bool = False,
    base_margin: Any = None,
    qid: Any = None,
    eval_set: Any = None,
    sample_weight_eval_set: Any = None,
    base_margin_eval_set: Any = None,
    eval_qid: Any = None,
) -> Any:
    """Fit a forest or a booster on every rank's rows, and return it, the same on all ranks.

    Every rank of `comm` must call this; one without rows passes empty tables or None. With `local=True` a forest's
    trees each see one rank's rows, and no rows travel. The rows of a query must be on one rank.
    """
    ranks = Ranks(comm)
    by_set = sample_weight_eval_set, base_margin_eval_set, eval_qid
    eval_sets = ranks.run_or_fail_all(lambda: list_eval_sets(Rows(X_val, y_val, sample_weight_val), eval_set, *by_set))
    shards = ({ranks.rank: rows} for rows in (Rows(X, y, sample_weight, base_margin, qid), *eval_sets))
    return adopt(estimator, fit_across(ranks, estimator, *shards, local=local, most_threads=count_threads(None)))
