"""Reading arrays, lists, and pandas, polars and Arrow tables into columns. None of them is imported here."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from ..host import check_memory
from ..kernels.jit import Array
from .columns import (
    LARGEST_EXACT,
    Column,
    Labels,
    Numbers,
    SparseNumbers,
    factorize,
    from_array,
    from_integers,
    is_all_missing,
    is_missing,
    merge_equal_labels,
    settle,
    without_missing_labels,
)
from .dates import zone_name


def decoded(array: Any) -> Any:
    """Convert an array to a layout that all of Arrow's functions take: no dictionary, runs, views or half floats."""
    arrow = sys.modules["pyarrow"]
    kind = array.type
    if not isinstance(array, arrow.ChunkedArray):
        array = arrow.chunked_array([array])
    if arrow.types.is_dictionary(kind):
        chunks = [part for chunk in array.chunks for part in decoded(chunk.dictionary).take(chunk.indices).chunks]
    elif arrow.types.is_run_end_encoded(kind):
        chunks = [part for chunk in array.chunks for part in _expand_runs(chunk).chunks]
    elif arrow.types.is_float16(kind):
        return arrow.chunked_array([arrow.array(array.to_numpy().astype(np.float32), from_pandas=True)])
    elif str(kind) in ("string_view", "binary_view"):
        return array.cast(arrow.large_string() if str(kind) == "string_view" else arrow.large_binary())
    else:
        return array
    return arrow.chunked_array(chunks or [arrow.nulls(0)])


def _expand_runs(chunk: Any) -> Any:
    rows = np.arange(chunk.offset, chunk.offset + len(chunk))
    return decoded(chunk.values).take(np.searchsorted(chunk.run_ends.to_numpy(), rows, side="right"))


def _from_dictionaries(chunks: list[Any], is_declared: bool) -> Labels:
    """Each chunk has its own dictionary, which may hold nulls and repeat a label."""
    arrow = sys.modules["pyarrow"]
    labels: list[Any] = []
    codes = [np.empty(0, np.int32)]
    dictionary = None
    offset = 0
    for chunk in chunks:
        if dictionary is None or not chunk.dictionary.equals(dictionary):
            dictionary = chunk.dictionary
            offset = len(labels)
            labels += decoded(dictionary).to_pylist()
        codes.append(chunk.indices.cast(arrow.int32()).fill_null(-1 - offset).to_numpy() + offset)
    return without_missing_labels(merge_equal_labels(Labels(np.concatenate(codes), labels, is_declared)))


def decimals_as_floats(array: Any) -> Any:
    """Through text, since Arrow's direct cast can miss the nearest float."""
    arrow = sys.modules["pyarrow"]
    return array.cast(arrow.string()).cast(arrow.float64())


def from_arrow(array: Any, name: str) -> Column:
    arrow = sys.modules["pyarrow"]
    types = arrow.types
    is_declared = types.is_dictionary(array.type) and not types.is_nested(array.type.value_type)
    if is_declared:
        column = _from_dictionaries(getattr(array, "chunks", [array]), is_declared=True)
        return column._replace(is_ordered=array.type.ordered)
    array = decoded(array)
    kind = array.type
    if kind in (arrow.string(), arrow.large_string()):
        return _from_dictionaries(array.cast(arrow.large_string()).dictionary_encode().chunks, is_declared=False)
    if types.is_integer(kind) and array.null_count:
        return from_integers(array.fill_null(0).to_numpy(), array.is_null().to_numpy(), name)
    if types.is_decimal(kind) and kind.precision <= 15:  # float64 tells all such decimals apart.
        return Numbers(decimals_as_floats(array).to_numpy())
    if types.is_nested(kind) and not types.is_union(kind):
        raise ValueError(f"{name} has the nested type {kind}; give each of its parts a column")
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or _counts_time(kind):
        return _in_zone(from_array(array.to_numpy(), name), getattr(kind, "tz", None))
    if getattr(kind, "extension_name", "") == "pandas.period":
        return _from_pandas(array.to_pandas(), name)
    return settle(factorize(np.fromiter(array.to_pylist(), object, len(array)), name), name)


def _in_zone(column: Any, zone: Any) -> Column:
    return column if zone is None else column._replace(zone=zone_name(zone))


def _counts_time(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    return types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)


MAX_ROWS = 2**31 - 1
SPARSE_COLUMN_BYTES = 100  # what even an empty column takes in a fit
STORED_INDEX = re.compile(r"__index_level_\d+__")  # what Arrow calls an unnamed index of pandas


class Frame(NamedTuple):
    """The input, before any schema applies: a real matrix, or else separate columns."""

    shape: tuple[int, int]
    names: list[str] | None  # if some column's name is text
    matrix: Any  # a NumPy array, a SciPy sparse one, or None
    columns: list[Column | Exception]  # A column that cannot be read raises when it is needed.
    keys: list[str] | None = None  # names of other types, such as years, spelled as text
    is_counted: Array | None = None  # (rows,): False where a row has no weight, and so adds no category

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.matrix) or any(isinstance(column, SparseNumbers) for column in self.columns)

    def column(self, j: int) -> Column:
        if is_sparse(self.matrix):
            return Numbers(self.matrix.tocsr()[:, [j]].toarray()[:, 0])
        column = self.columns[j] if self.matrix is None else Numbers(self.matrix[:, j])
        if isinstance(column, Exception):
            raise column
        return column

    def empty_columns(self) -> frozenset[int]:
        """The columns that are missing in every row."""
        if is_sparse(self.matrix):
            return frozenset()
        suspects = range(self.shape[1]) if self.matrix is None else np.flatnonzero(np.isnan(self.matrix[0])).tolist()
        return frozenset(j for j in suspects if is_all_missing(self.column(j)))


def spell_key(name: Any) -> str:
    """A column's name as text, the same for NumPy's numbers as for Python's."""
    if isinstance(name, tuple):
        return f"({', '.join(map(spell_key, name))})"
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def find_order(wanted: list[str] | None, found: list[str] | None) -> list[int] | None:
    """Where each wanted name is, if the same names were found in another order."""
    if not wanted or not found or wanted == found or set(wanted) != set(found):
        return None
    positions = {name: j for j, name in enumerate(found)}
    return [positions[name] for name in wanted]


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
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(series.values, name)
    if dtype.name == "category":
        return without_missing_labels(Labels(series.array.codes, dtype.categories.tolist(), True, bool(dtype.ordered)))
    if dtype.name.startswith("Sparse") and dtype.kind in "fiub":
        array = series.array
        fill = np.nan if is_missing(array.fill_value) else array.fill_value * 1
        stored = array.sp_values.view(np.uint8) if dtype.kind == "b" else array.sp_values
        return SparseNumbers(len(array), array.sp_index.to_int_index().indices, stored, fill)
    if hasattr(dtype, "pyarrow_dtype"):
        return from_arrow(sys.modules["pyarrow"].array(series), name)
    if dtype.kind in "iu":
        return from_integers(series.to_numpy(f"{dtype.kind}8", na_value=0), series.isna().to_numpy(), name)
    if dtype.kind == "f":
        return Numbers(series.to_numpy(np.float64, na_value=np.nan))
    if dtype.kind == "M":
        return _in_zone(from_array(series.dt.tz_convert(None).to_numpy(), name), dtype.tz)
    try:
        codes, labels = series.factorize()
    except TypeError as error:
        raise TypeError(f"{name}: each argument must be a string or a number ({error})") from None
    return settle(without_missing_labels(Labels(codes, labels.tolist())), name)


def _from_polars(series: Any, name: str) -> Column:
    polars = sys.modules["polars"]
    dtype = series.dtype
    is_declared = dtype == polars.Enum
    if dtype in (polars.String, polars.Categorical):
        text = series.cast(polars.String)
        series = text.cast(polars.Enum(text.drop_nulls().unique()))
    if series.dtype == polars.Enum:
        codes = series.to_physical().cast(polars.Int32).fill_null(-1).to_numpy()
        return Labels(codes, series.dtype.categories.to_list(), is_declared, is_ordered=is_declared)
    if dtype.is_nested():
        raise ValueError(f"{name} has the nested type {dtype}; give each of its parts a column")
    if dtype == polars.Decimal or str(dtype).endswith("Int128"):
        return from_array(np.array(series.to_list(), object), name)
    if dtype.is_integer() and series.null_count():
        return from_integers(series.fill_null(0).to_numpy(), series.is_null().to_numpy(), name)
    return _in_zone(from_array(series.to_numpy(), name), getattr(dtype, "time_zone", None))


def read_column(values: Any, name: str) -> Column:
    """A series of any of the three libraries, or anything that NumPy makes a vector of."""
    if is_instance(values, "pandas", "Series"):
        return _from_pandas(values, name)
    if is_instance(values, "pandas", "Categorical"):
        return _from_pandas(sys.modules["pandas"].Series(values), name)
    if is_instance(values, "polars", "Series"):
        return _from_polars(values, name)
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(values, name)
    array = as_array(values, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has the shape {array.shape}")
    return from_array(array, name)


def _may_be_rounded(array: Array) -> bool:
    """Whether converting to this array may have rounded a whole number."""
    return array.dtype.kind in "fiu" and bool(((array >= LARGEST_EXACT) | (array <= -LARGEST_EXACT)).any())


def as_array(values: Any, name: str) -> Array:
    """`numpy.asarray`, except that masked cells become missing values and numbers beside text stay numbers."""
    if isinstance(values, np.ndarray) and hasattr(values, "mask"):
        cells = np.asarray(values)
        fits_floats = cells.dtype.kind in "fb" or (cells.dtype.kind in "iu" and not _may_be_rounded(cells))
        return np.where(values.mask, np.nan if fits_floats else None, cells)  # type: ignore[arg-type]
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        values = decoded(values)
    is_rows = isinstance(values, list | tuple) and bool(values) and isinstance(values[0], list | tuple)
    has_text = is_rows and str in map(type, values[0])  # NumPy would give each cell the room of the longest.
    try:
        array = np.asarray(values, object if has_text else None)
        if has_text and array.ndim < 2:
            raise ValueError
    except ValueError:
        raise ValueError(f"the rows of {name} differ in length") from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers")
    is_changed = isinstance(values, list | tuple) and (
        array.dtype.kind in "US" or (array.dtype.kind == "f" and _may_be_rounded(array))
    )
    return np.array(values, object) if is_changed else array


def collected(X: Any) -> Any:
    """The table that a lazy one stands for."""
    if is_instance(X, "dask.dataframe", "DataFrame"):
        return X.compute()
    return X.collect() if is_instance(X, "polars", "LazyFrame") else X


def named_columns(X: Any) -> list[tuple[Any, Any]] | None:
    if is_instance(X, "pandas", "DataFrame"):
        return list(X.items())
    if is_instance(X, "polars", "DataFrame"):
        return [(series.name, series) for series in X.get_columns()]
    if is_instance(X, "pyarrow", "Table", "RecordBatch"):
        return list(zip(X.schema.names, X.columns, strict=True))
    if isinstance(X, np.ndarray) and X.dtype.names and X.ndim == 1:
        return [(name, X[name]) for name in X.dtype.names]
    if hasattr(type(X), "columns") and hasattr(X, "__array__"):  # another library's frame
        return [(name, X[name]) for name in X.columns]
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


def _without_unused_labels(values: Any) -> Any:
    """A few rows are read without the many other categories of their type."""
    if is_instance(values, "pandas", "Series") and values.dtype.name == "category":
        if len(values) < len(values.dtype.categories):
            used, codes = np.unique(values.array.codes, return_inverse=True)
            labels = [None] * int(used[0] < 0) + values.dtype.categories.take(used[used >= 0]).tolist()
            return without_missing_labels(Labels(codes, labels, is_declared=True))
    elif is_instance(values, "polars", "Series") and isinstance(values.dtype, sys.modules["polars"].Enum):
        return values.cast(str) if len(values) < len(values.dtype.categories) else values
    elif is_instance(values, "pyarrow", "ChunkedArray") and hasattr(values.type, "ordered") and values.num_chunks:
        return decoded(values) if len(values) < len(values.chunk(0).dictionary) else values
    return values


def _try_column(values: Any, title: str) -> Column | Exception:
    try:
        return values if isinstance(values, Labels) else read_column(values, title)
    except OverflowError:
        return ValueError(f"{title} has a number that is too large for a float")
    except (ValueError, TypeError) as error:
        return error


def is_empty(X: Any) -> bool:
    return X is None or (X.shape[0] if hasattr(X, "shape") else len(X)) == 0


def from_named_columns(X: Any, named: list[tuple[Any, Any]], needed: Collection[str] = ()) -> Frame:
    """Some of a table's columns. An unnamed pandas index that an Arrow table stores is left out, unless `needed`."""
    n_rows, is_arrow = len(X), is_instance(X, "pyarrow", "Table", "RecordBatch")
    named = [(name, x) for name, x in named if not (is_arrow and STORED_INDEX.fullmatch(name)) or name in needed]
    _check_shape((n_rows, len(named)))
    names = keys = None
    if any(isinstance(name, str) for name, _ in named):
        names = [str(name) for name, _ in named]
        if len(set(names)) < len(names):
            raise ValueError(f"X has several columns named {Counter(names).most_common(1)[0][0]!r}")
    elif len({spell_key(name) for name, _ in named}) == len(named):
        keys = [spell_key(name) for name, _ in named]
    columns = [_try_column(values, column_title(names or keys, j)) for j, (_, values) in enumerate(named)]
    return Frame((n_rows, len(named)), names, None, columns, keys)


def read_frame(X: Any, needed: Collection[str] = (), lists_unused: bool = True) -> Frame:
    """Without `lists_unused`, a column may lack those categories of its type that no row has."""
    if type(X) is Frame:
        return X
    if type(X) in (np.ndarray, np.memmap) and X.dtype.kind in "fiu":
        _check_shape(X.shape)
        return Frame(X.shape, None, X, [])
    X = collected(X)
    named = named_columns(X)
    if named is not None:
        named = named if lists_unused or not len(X) else [(name, _without_unused_labels(x)) for name, x in named]
        return from_named_columns(X, named, needed)
    if is_sparse(X):
        _check_shape(X.shape)
        as_array(np.zeros(0, X.dtype), "X")
        check_memory(SPARSE_COLUMN_BYTES * X.shape[1], f"a table of {X.shape[1]:,} columns", "drop the empty ones")
        return Frame(X.shape, None, X, [])
    array = as_array(X, "X")
    if array.ndim == 1 and array.dtype == object and len(array) and isinstance(array[0], dict):
        raise ValueError("a first fit needs a table, and not a list of dicts; pass pandas.DataFrame(X)")
    if array.ndim == 0 and array.dtype == object:
        raise ValueError(f"X must be a 2D table of rows by columns, but is a {type(X).__name__}")
    _check_shape((0, 0) if isinstance(X, list) and not X else array.shape)
    if array.dtype.kind in "fiub":
        return Frame(array.shape, None, array.view(np.uint8) if array.dtype == bool else array, [])
    return Frame(array.shape, None, None, [_try_column(values, f"column {j}") for j, values in enumerate(array.T)])
