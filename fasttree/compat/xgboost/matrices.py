"""The rows of XGBoost's matrices."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np
import xgboost
from scipy.sparse import csr_matrix

from ...data.columns import Labels, Numbers, SparseNumbers, is_missing
from ...data.dialects import cut_labels
from ...data.frames import Frame, is_sparse, read_frame
from ...export.xgboost import xgboost_version
from ...kernels.jit import Array
from ...kernels.nodes import FIRST_NODE, THRESHOLD
from ...model.fitted import Model
from ...model.foreign import rounding_to_at_most
from ..hosting import refuse

LEAST_DENSE_SHARE = 0.25
# XGBoost's numbers for the types of labels.
LABEL_TYPES = {
    f"{sign}int{bits}": 9 + 2 * k + len(sign) for k, bits in enumerate((8, 16, 32, 64)) for sign in ("", "u")
}


@np.errstate(over="ignore")
def as_float32(X: Any, missing: Any) -> Frame:
    """The table as XGBoost reads it: in float32, and with NaN in the place of `missing`."""

    def rounded(values: Array) -> Array:
        values = values.astype(np.float32) if values.itemsize > 2 and values.dtype != np.float32 else values
        return values if is_missing(missing) else np.where(values == np.float32(missing), np.float32("nan"), values)

    frame = read_frame(X)
    if is_sparse(frame.matrix):
        matrix = frame.matrix.tocsr()
        return frame._replace(matrix=csr_matrix((rounded(matrix.data), matrix.indices, matrix.indptr), matrix.shape))
    if frame.matrix is not None:
        return frame._replace(matrix=rounded(frame.matrix))
    is_number = [isinstance(x, Numbers | SparseNumbers) and x.kind == "number" for x in frame.columns]
    columns: Any = frame.columns
    return frame._replace(
        columns=[Numbers(rounded(x.values)) if y else x for x, y in zip(columns, is_number, strict=True)]
    )


class KeptRows(xgboost.DMatrix):
    """An estimator's rows. XGBoost gets their labels, weights and names, and no cell to sketch."""

    feature_names: Any = None  # As XGBoost's properties, each of their many readings would decode them again.
    feature_types: Any = None

    def __init__(self, data: Any, missing: Any, feature_types: Any, **fields: Any) -> None:
        self.frame = frame = as_float32(data, missing)
        if not isinstance(feature_types, list | tuple):
            feature_types = ["c" if getattr(x, "is_declared", False) else "float" for x in frame.columns] or None
        self.dtypes = getattr(data, "dtypes", ())
        super().__init__(csr_matrix(frame.shape, dtype=np.float32), nthread=1, **fields)
        self.offsets = field_of(self, "base_margin")  # Ours stand in their place while XGBoost measures.
        self.feature_names, self.feature_types = frame.names or frame.keys, feature_types and [*feature_types]
        if {*"[]<"} & {*"".join(self.feature_names or ())}:
            raise ValueError("feature_names must be string, and may not contain [, ] or <")


def field_of(matrix: Any, name: str) -> Array | None:
    """(rows,) or (rows, columns). A ranker's weights are per query."""
    if name == "base_margin" and hasattr(matrix, "offsets"):
        return matrix.offsets
    values = matrix.get_float_info(name).astype(np.float64).reshape(-1)
    is_flat = name == "weight" or len(values) == matrix.num_row()
    return values.reshape(-1 if is_flat else (matrix.num_row(), -1)) if len(values) else None


def blank_like(matrix: Any) -> Any:
    """A matrix with the same labels, weights and queries, and no cells."""
    blank = xgboost.DMatrix(csr_matrix((matrix.num_row(), matrix.num_col()), dtype=np.float32), nthread=1)
    sizes = np.diff(matrix.get_uint_info("group_ptr"))
    fields = {
        name: field_of(matrix, name)
        for name in ("label", "weight", "base_margin", "label_lower_bound", "label_upper_bound")
    }
    blank.set_info(group=sizes if len(sizes) else None, **fields)
    return blank


def _labels(array: Any) -> list[Any]:
    """Text comes as XGBoost has cut it."""
    if len(buffers := array.buffers()) < 3:
        return array.to_pylist()
    return cut_labels(buffers[2].to_pybytes(), np.frombuffer(buffers[1], np.int32)[: len(array) + 1].tolist())


def _label_arrays(matrix: Any) -> list[Any]:
    if "c" not in (matrix.feature_types or ()) or matrix.get_categories().empty():
        return []
    return [array for _, array in matrix.get_categories(export_to_arrow=True).to_arrow()]


def label_types(matrix: Any) -> dict[int, int]:
    """XGBoost's type for each column whose labels are whole numbers."""
    if isinstance(matrix, KeptRows):
        types = {j: x.categories.dtype for j, x in enumerate(matrix.dtypes) if hasattr(x, "ordered")}
    else:
        types = {j: x.type for j, x in enumerate(_label_arrays(matrix)) if x is not None}
    return {j: LABEL_TYPES[str(kind)] for j, kind in types.items() if str(kind) in LABEL_TYPES}


def _edges_of(matrix: Any) -> dict[int, Array]:
    """Each numeric column's edges, if the matrix holds only bins. It gives a value as the lower edge of its bin."""
    if not isinstance(matrix, xgboost.QuantileDMatrix):
        return {}
    starts, edges = matrix.get_quantile_cut()
    kinds = matrix.feature_types or [""] * matrix.num_col()
    return {j: own for j, own in enumerate(np.split(edges, starts[1:-1].astype(np.intp))) if kinds[j] != "c"}


def table_of(matrix: Any, training: Any) -> Frame:
    """A matrix's cells, in the bins of the training matrix if that has only those."""
    if len(weights := matrix.get_float_info("feature_weights")):
        refuse("feature_weights", weights.tolist())
    if isinstance(matrix, KeptRows):
        return matrix.frame
    cells, arrays = matrix.get_data(), _label_arrays(matrix)
    if not isinstance(matrix, xgboost.QuantileDMatrix) and (edges := _edges_of(training)):
        cells = cells.tocsc()
        for j, own in edges.items():
            values = cells.data[cells.indptr[j] : cells.indptr[j + 1]]
            values[:] = own[own[1:-1].searchsorted(values, "right")]
        cells = cells.tocsr()
    if "c" not in (matrix.feature_types or ()) and cells.nnz < LEAST_DENSE_SHARE * cells.shape[0] * cells.shape[1]:
        return Frame(cells.shape, matrix.feature_names, cells, [])
    if cells.nnz == cells.shape[0] * cells.shape[1] and cells.has_sorted_indices:
        dense = cells.data.reshape(cells.shape)
    else:
        dense = np.full(cells.shape, np.nan, np.float32)
        dense[np.arange(len(dense)).repeat(np.diff(cells.indptr)), cells.indices] = cells.data
    columns: Any = [
        Numbers(x) if labels is None else Labels(np.fmax(x, -1).astype(np.int32), _labels(labels), is_declared=True)
        for x, labels in zip(dense.T, arrays, strict=False)
    ]
    return Frame(dense.shape, matrix.feature_names, None if arrays else dense, columns)


def for_raw_rows(model: Model, training: Any, n_earlier: int) -> Model:
    """Move the new rounds' thresholds so that a float64 goes where XGBoost would send its float32.

    Those between the bins of a `QuantileDMatrix` first move up to the next edge.
    """
    schema, nodes, threshold = model.schema, model.trees.nodes, model.trees.nodes.threshold.copy()
    is_new = np.arange(len(threshold)) >= model.trees.starts[n_earlier * model.trees_per_round, FIRST_NODE]
    is_new &= (nodes.feature >= 0) & (nodes.kind == THRESHOLD)
    for j, own in _edges_of(training).items():
        chosen = is_new & (nodes.feature == j)
        above = np.append(own, np.inf).astype(np.float64)[own.searchsorted(threshold[chosen], "right").clip(1)]
        threshold[chosen] = np.where(above < np.inf, np.nextafter(above, -np.inf), np.inf)
    threshold[is_new] = rounding_to_at_most(threshold[is_new])
    if schema.dialect and not isinstance(training, KeptRows) and xgboost_version() < (3, 4):
        texts = frozenset(j for j in schema.dialect.coded if str in map(type, schema.categories[j][:1]))
        schema = dataclasses.replace(schema, dialect=schema.dialect._replace(garbled=texts))
    trees, records = (
        model.trees.with_nodes(nodes._replace(threshold=threshold)),
        model.records | {"reads_float32": True},
    )
    return dataclasses.replace(model, schema=schema, trees=trees, records=records)
