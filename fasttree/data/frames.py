"""Reading arrays, lists, and pandas, polars and Arrow tables into columns. None of them is imported here."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from ..kernels.compiler import Array
from .columns import Column, Labels, Numbers, from_array, settle, without_gap_labels

MAX_ROWS = 2**31 - 1


class Frame(NamedTuple):
    """The input, before any schema applies: a real matrix, or else separate columns."""

    shape: tuple[int, int]
    names: list[str] | None
    matrix: Any  # a NumPy array, a SciPy sparse one, or None
    columns: list[Column]

    def column(self, j: int) -> Column:
        if is_sparse(self.matrix):
            raise TypeError("a sparse X cannot hold categories; pass X.toarray(), or no categorical_features")
        return self.columns[j] if self.matrix is None else Numbers(self.matrix[:, j])


def column_title(names: list[str] | None, j: int) -> str:
    return f"column {names[j]!r}" if names else f"column {j}"


def is_instance(value: Any, module: str, *classes: str) -> bool:
    """`isinstance` for an optional library: a value can be of its class only if the library is loaded."""
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, name, ()) for name in classes))


def is_sparse(value: Any) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def _from_pandas(series: Any, name: str) -> Column:
    dtype = series.dtype
    if dtype.name == "category":
        return without_gap_labels(Labels(series.array.codes, dtype.categories.tolist(), is_declared=True))
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(series.to_numpy(), name)
    if dtype.kind in "fiu":
        return Numbers(series.to_numpy(np.float64, na_value=np.nan))
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(sys.modules["pyarrow"].array(series), name)
    if dtype.kind == "M":
        return from_array(series.dt.tz_convert(None).to_numpy(), name)
    try:
        codes, labels = series.factorize()
    except TypeError as error:
        raise TypeError(f"{name}: each argument must be a string or a number ({error})") from None
    return settle(without_gap_labels(Labels(codes, labels.tolist())))


def _from_polars(series: Any, name: str) -> Column:
    polars, dtype = sys.modules["polars"], series.dtype
    is_declared = dtype == polars.Enum
    if dtype in (polars.String, polars.Categorical):
        text = series.cast(polars.String)
        series = text.cast(polars.Enum(text.drop_nulls().unique()))
    if series.dtype == polars.Enum:
        codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return Labels(codes, series.dtype.categories.to_list(), is_declared)
    if dtype.is_nested():
        raise ValueError(f"{name} has the nested type {dtype}; give each of its parts a column")
    return from_array((series.cast(polars.Float64) if dtype == polars.Decimal else series).to_numpy(), name)


def _from_arrow(array: Any, name: str) -> Column:
    arrow = sys.modules["pyarrow"]
    is_declared = arrow.types.is_dictionary(array.type)
    if is_declared or array.type in (arrow.string(), arrow.large_string()):
        array = array.combine_chunks() if isinstance(array, arrow.ChunkedArray) else array
        array = array.dictionary_encode()
        codes = array.indices.cast(arrow.int32()).fill_null(-1).to_numpy()
        return without_gap_labels(Labels(codes, array.dictionary.to_pylist(), is_declared))
    if arrow.types.is_nested(array.type):
        raise ValueError(f"{name} has the nested type {array.type}; give each of its parts a column")
    return from_array(array.to_numpy(zero_copy_only=False), name)


def read_column(values: Any, name: str) -> Column:
    """A series of any of the three libraries, or anything that NumPy makes a vector of."""
    if is_instance(values, "pandas", "Series"):
        return _from_pandas(values, name)
    if is_instance(values, "pandas", "Categorical"):
        return _from_pandas(sys.modules["pandas"].Series(values), name)
    if is_instance(values, "polars", "Series"):
        return _from_polars(values, name)
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(values, name)
    array = as_array(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has the shape {array.shape}")
    return from_array(array, name)


def as_array(values: Any, name: str) -> Array:
    """`numpy.asarray`, except that masked cells become gaps and numbers beside text stay numbers."""
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        return np.where(values.mask, np.nan if values.dtype.kind in "fiub" else None, values.data)  # type: ignore
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    return np.array(values, object) if array.dtype.kind in "US" and isinstance(values, list | tuple) else array


def _named_columns(X: Any) -> list[tuple[Any, Any]] | None:
    if is_instance(X, "pandas", "DataFrame"):
        return list(X.items())
    if is_instance(X, "polars", "DataFrame"):
        return [(series.name, series) for series in X.get_columns()]
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        return list(zip(X.schema.names, X.columns, strict=True))
    if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
        return [(name, X[name]) for name in X.dtype.names]
    return None


def _check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be a 2D table of rows by columns, but has the shape {shape}. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if shape[0] == 0:
        raise ValueError(f"X has no rows: 0 sample(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[1] == 0:
        raise ValueError(f"X has no columns: 0 feature(s) (shape={shape}) while a minimum of 1 is required.")
    if shape[0] > MAX_ROWS:
        raise ValueError(f"X has {shape[0]:,} rows, and the limit is {MAX_ROWS:,}")


def read_frame(X: Any) -> Frame:
    if type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "fiu":
        _check_shape(X.shape)
        return Frame(X.shape, None, X, [])
    named = _named_columns(X)
    if named is not None:
        _check_shape((len(X), len(named)))
        names = [str(name) for name, _ in named] if any(isinstance(name, str) for name, _ in named) else None
        if names and len(set(names)) < len(names):
            raise ValueError(f"X has several columns named {Counter(names).most_common(1)[0][0]!r}")
        columns = [read_column(values, column_title(names, j)) for j, (_, values) in enumerate(named)]
        return Frame((len(X), len(named)), names, None, columns)
    if is_sparse(X):
        _check_shape(X.shape)
        as_array(np.zeros(0, X.dtype), "X")
        return Frame(X.shape, None, X, [])
    array = as_array(X, "X")
    _check_shape(array.shape)
    if array.dtype.kind in "fiub":
        return Frame(array.shape, None, array.view(np.uint8) if array.dtype == bool else array, [])
    return Frame(array.shape, None, None, [from_array(values, f"column {j}") for j, values in enumerate(array.T)])
