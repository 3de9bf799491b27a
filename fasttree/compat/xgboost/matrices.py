"""The rows that a `DMatrix` holds."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ...builders.reader import Rows
from ...data.columns import Labels, Numbers
from ...data.dialects import cut_labels
from ...data.frames import Frame
from ...estimators.base import adopt, fitted_model
from ...kernels.jit import Array
from ...kernels.nodes import THRESHOLD
from ...lazy import need

LEAST_DENSE_SHARE = 0.25


def _labels(array: Any) -> list[Any]:
    """Text comes as XGBoost has cut it."""
    if len(buffers := array.buffers()) < 3:
        return array.to_pylist()
    return cut_labels(buffers[2].to_pybytes(), np.frombuffer(buffers[1], np.int32)[: len(array) + 1].tolist())


def _table(matrix: Any) -> Any:
    cells, kinds = matrix.get_data(), matrix.feature_types or []
    if "c" not in kinds and cells.nnz < LEAST_DENSE_SHARE * cells.shape[0] * cells.shape[1]:
        return Frame(cells.shape, matrix.feature_names, cells, [])
    if cells.nnz == cells.shape[0] * cells.shape[1] and cells.has_sorted_indices:
        dense = cells.data.reshape(cells.shape)
    else:
        dense = np.full(cells.shape, np.nan, np.float32)
        dense[np.arange(len(dense)).repeat(np.diff(cells.indptr)), cells.indices] = cells.data
    if "c" not in kinds or matrix.get_categories().empty():
        return Frame(dense.shape, matrix.feature_names, dense, [])
    columns: Any = [
        Numbers(x) if labels is None else Labels(np.fmax(x, -1).astype(np.int32), _labels(labels), is_declared=True)
        for x, (_, labels) in zip(dense.T, matrix.get_categories(export_to_arrow=True).to_arrow(), strict=True)
    ]
    return Frame(dense.shape, matrix.feature_names, None, columns)


def read_matrix(matrix: Any, title: str, has_bounds: bool) -> Rows:
    """A ranker's weights are per query there. With `has_bounds`, y is the lower and the upper bound of the label."""
    if not isinstance(matrix, need("xgboost", "xgboost").DMatrix):
        raise TypeError(f"{title or 'dtrain'} must be an xgboost.DMatrix, but is a {type(matrix).__name__}")

    def by_row(values: Array) -> Array | None:
        is_flat = values.size == matrix.num_row()
        return values.reshape(-1 if is_flat else (matrix.num_row(), -1)).astype(np.float64) if values.size else None

    if len(matrix.get_float_info("feature_weights")):
        raise ValueError("a DMatrix's feature_weights cannot be honoured")
    sizes, weights = np.diff(matrix.get_uint_info("group_ptr")), matrix.get_weight()
    qid = np.arange(len(sizes)).repeat(sizes) if len(sizes) else None
    weights = weights[qid] if len(sizes) and len(weights) else weights
    y, offsets = by_row(matrix.get_label()), by_row(matrix.get_base_margin())
    if has_bounds:
        bounds = [matrix.get_float_info(f"label_{side}_bound") for side in ("lower", "upper")]
        if not all(map(len, bounds)):
            raise ValueError("survival:aft needs the DMatrix's label_lower_bound and label_upper_bound")
        y = by_row(np.column_stack(bounds))
    return Rows(_table(matrix), y, by_row(weights), offsets, qid, title)


def for_rows_like(booster: Any, matrix: Any, n_earlier: int) -> Any:
    """The booster with labels as the matrix has cut them.

    A `QuantileDMatrix` gives each value as the lower edge of its bin, so new thresholds move up to the next edge.
    """
    model = fitted_model(booster)
    schema, nodes = model.schema, model.trees.nodes
    assert schema.dialect is not None
    schema = dataclasses.replace(schema, dialect=schema.dialect._replace(garbled=schema.dialect.coded))
    if isinstance(matrix, need("xgboost", "xgboost").QuantileDMatrix):
        (starts, edges), threshold = matrix.get_quantile_cut(), nodes.threshold.copy()
        is_new = np.arange(len(threshold)) >= model.trees.starts[n_earlier * model.trees_per_round, 0]
        for j, own in enumerate(np.split(edges.astype(np.float64), starts[1:-1].astype(np.intp))):
            chosen = (nodes.feature == j) & (nodes.kind == THRESHOLD) & is_new
            above = np.append(own, np.inf)[own.searchsorted(threshold[chosen], "right")]
            threshold[chosen] = np.nextafter(above, -np.inf)
        nodes = nodes._replace(threshold=threshold)
    return adopt(booster, dataclasses.replace(model, schema=schema, trees=model.trees.with_nodes(nodes)))
