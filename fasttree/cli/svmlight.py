"""SVMlight and LibSVM files, which scikit-learn reads. A feature's number is its column, and it is 0 where absent."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any, NamedTuple

from ..kernels.jit import Array
from ..optional import need
from .companions import Companions

COLUMN_FLAGS = ("target", "weight", "offset", "group", "drop", "categorical", "keep")


class SparseFile(NamedTuple):
    X: Any
    y: Array
    companions: Companions


def read_svmlight(arguments: argparse.Namespace, estimator: Any = None) -> SparseFile:
    """For a fitted estimator, X gets its number of columns. No tree tests those beyond."""
    for flag in COLUMN_FLAGS:
        if getattr(arguments, flag, None):
            raise ValueError(f"--{flag} names a column, but those of an SVMlight file have no names")
    load = need("sklearn.datasets", "sparse").load_svmlight_file
    try:
        X, y, queries = load(Path(arguments.data), zero_based=True, query_id=True)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{arguments.data} is no SVMlight file: {error}") from None
    if not len(y) or len(queries) not in (0, len(y)):
        raise ValueError(f"{arguments.data} has {'a qid in only some rows' if len(y) else 'no rows'}")
    if estimator is not None:
        X.resize(len(y), estimator.n_features_in_)
        if "offset" in estimator._model.records.get("command_line", {}):
            raise ValueError("the model was fitted with --offset, and an SVMlight file has no column for it")
    return SparseFile(X, y, Companions(group=queries if len(queries) else None))
