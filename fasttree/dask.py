"""Fitting and predicting on Dask DataFrames and Arrays. Needs the `dask` extra; docs/hpc.md is the manual."""

from __future__ import annotations

import copy
import functools
import uuid
from collections.abc import Iterable
from typing import Any

import numpy as np

from .builders.params import is_whole
from .builders.reader import Rows
from .data.frames import is_empty, is_instance
from .distributed.attempts import fit_on_workers
from .distributed.fitting import check_fit
from .estimators.base import adopt, fitted_model
from .estimators.boosting.translation import list_eval_sets
from .lazy import need
from .model.outputs import label_outputs

__all__ = ["fit", "predict", "predict_proba"]


def _divided(name: str, given: Any, X: Any) -> list[Any]:
    """The delayed partitions of X, or of what stands beside it. A table in memory is one partition."""
    dask = need("dask", "dask")
    if not dask.is_dask_collection(X):
        return [dask.delayed(given, traverse=False)]
    if not dask.is_dask_collection(given):
        raise TypeError(f"X is a Dask collection, so {name} must be one too, but is a {type(given).__name__}")
    if not is_instance(given, "dask.array", "Array"):  # Optimised apart, X and y would get other partitions.
        return given.to_delayed(optimize_graph=False)
    is_known = is_instance(X, "dask.array", "Array") and len({X.shape[0] - given.shape[0], 0}) == 1
    rows = {0: X.chunks[0]} if is_known else {}
    return given.rechunk(rows | dict.fromkeys(range(1, given.ndim), -1)).to_delayed().ravel().tolist()


def _aligned(number: int, *fields: Any) -> tuple[Any, ...]:
    X = fields[0]
    for name, own in zip(Rows._fields[1:], fields[1:], strict=False):
        if own is not None and (n_rows := np.shape(X)[0]) != len(own):
            raise ValueError(f"in partition {number}, X has {n_rows} rows but {name} has {len(own)}")
        are_indexed = all(is_instance(x, "pandas", "DataFrame", "Series") for x in (X, own))
        if are_indexed and not X.index.equals(own.index) and X.index.sort_values().equals(own.index.sort_values()):
            raise ValueError(f"in partition {number}, X and {name} differ in order; persist the table that both are of")
    return fields


def _partitions(rows: Rows) -> list[Any]:
    fields = [_divided("X", rows.X, rows.X)]
    for name, given in zip(Rows._fields[1:5], rows[1:], strict=False):
        fields.append([None] * len(fields[0]) if given is None else _divided(name, given, rows.X))
        if len(fields[-1]) != len(fields[0]):
            raise ValueError(f"X has {len(fields[0])} partitions, but {name} has {len(fields[-1])}")
    return [need("dask", "dask").delayed(_aligned)(k, *own) for k, own in enumerate(zip(*fields, strict=True))]


def fit(
    estimator: Any,
    X: Any,
    y: Any,
    client: Any = None,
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
    ports: Iterable[int] | None = None,
) -> Any:
    """Fit a forest or a booster on the workers that hold the partitions, and return it.

    The model is that of one process on the partitions in order, also if workers are lost on the way. With `local=True`
    a forest's trees each see one worker's rows instead. The rows of a query must be in one partition.
    Each worker listens for the others on the first free one of `ports`, or on any free port.
    """
    if not (ports := [0] if ports is None else [*ports]) or not all(is_whole(x) and 0 <= x < 2**16 for x in ports):
        raise ValueError("ports must be numbers from 0 to 65535, such as range(9000, 9100)")
    by_set = sample_weight_eval_set, base_margin_eval_set, eval_qid
    eval_sets = list_eval_sets(Rows(X_val, y_val, sample_weight_val), eval_set, *by_set)
    rows = Rows(X, y, sample_weight, base_margin, qid)
    check_fit(estimator, [rows], bool(eval_sets), local)
    client = client or need("distributed", "dask").get_client()
    sets, titles = [*map(_partitions, [rows, *eval_sets])], [x.title for x in eval_sets]
    return adopt(estimator, fit_on_workers(client, estimator, sets, titles, local, ports))


def _predict_part(estimator: Any, method: str, empty: Any, fields: tuple[Any, ...]) -> Any:
    X, base_margin = fields[0], fields[3]
    options = {} if base_margin is None else {"base_margin": base_margin}
    found = np.asarray(empty) if is_empty(X) else getattr(estimator, method)(X, **options)
    if isinstance(empty, np.ndarray):
        return found
    names = {"name": empty.name} if empty.ndim == 1 else {"columns": empty.columns}
    return type(empty)(found, index=X.index, **names).astype(empty.dtypes)


def _lazily(method: str, estimator: Any, X: Any, base_margin: Any, empty: np.ndarray[Any, Any], columns: Any) -> Any:
    """`empty` is the result for no rows."""
    dask = need("dask", "dask")
    if not dask.is_dask_collection(X):
        raise TypeError(f"X must be a Dask DataFrame or Array, but is a {type(X).__name__}")
    serial = copy.copy(estimator).set_params(n_jobs=estimator.n_jobs or 1)  # Dask runs the partitions side by side.
    model = dask.delayed(serial, name=f"fasttree-model-{uuid.uuid4().hex}", traverse=False)
    meta: Any = empty
    if not (is_array := is_instance(X, "dask.array", "Array")):
        pandas = need("pandas", "dask")
        meta = pandas.Series(empty, name="prediction") if empty.ndim == 1 else pandas.DataFrame(empty, columns=columns)
        meta.index = X._meta.index
    run = functools.partial(dask.delayed(_predict_part), model, method, dask.delayed(meta, traverse=False))
    parts = [*map(run, _partitions(Rows(X, None, None, base_margin)))]
    if not is_array:
        return need("dask.dataframe", "dask").from_delayed(parts, meta, X.divisions, verify_meta=False)
    arrays, shapes = need("dask.array", "dask"), [(size, *empty.shape[1:]) for size in X.chunks[0]]
    return arrays.concatenate([arrays.from_delayed(*part, meta=empty) for part in zip(parts, shapes, strict=True)])


def predict(estimator: Any, X: Any, *, base_margin: Any = None) -> Any:
    """Lazy predictions: a Dask Series or DataFrame with the index of X, or for an Array a Dask Array."""
    model = fitted_model(estimator)
    classes = model.classes
    width = model.n_outputs if classes is None else sum(map(len, classes)) if model.n_outputs > 1 else len(classes)
    example = np.zeros((1, width), np.int64 if estimator._estimator_type == "outlier_detector" else np.float64)
    return _lazily("predict", estimator, X, base_margin, label_outputs(example, classes)[:0], None)


def predict_proba(estimator: Any, X: Any, *, base_margin: Any = None) -> Any:
    """Lazy probabilities, with a column for each of `classes_`. Its name is text, as Parquet needs."""
    if fitted_model(estimator).classes is None or isinstance(classes := estimator.classes_, list):
        raise ValueError("predict_proba needs a classifier, and if it is no booster, one of a single output")
    return _lazily("predict_proba", estimator, X, base_margin, np.empty((0, len(classes))), [*map(str, classes)])
