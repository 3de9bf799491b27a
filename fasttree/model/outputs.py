"""From a model's outputs to its predictions and their scores, and from its leaves to the paths there."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..data.targets import match_classes, read_numbers, read_weights, split_outputs
from ..kernels import structure
from ..kernels.jit import Array
from .fitted import pick_classes
from .trees import Trees


def _columns_of(y: Any, n_outputs: int) -> list[Any]:
    columns = split_outputs(y)
    if len(columns) != n_outputs:
        raise ValueError(f"y has {len(columns)} columns, but had {n_outputs} in fit")
    return columns


def per_output(outputs: Array, classes: Any) -> list[Array]:
    """Probabilities side by side, parted into one array per output."""
    return np.split(outputs, np.cumsum([*map(len, classes[:-1])]), axis=1) if isinstance(classes, list) else [outputs]


def label_outputs(outputs: Array, classes: Any) -> Array:
    """What `predict` makes of probabilities or values."""
    if classes is None:
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
    if not isinstance(classes, list):
        return classes.take(pick_classes(outputs))
    columns = [label_outputs(*pair) for pair in zip(per_output(outputs, classes), classes, strict=True)]
    is_mixed = len({column.dtype.kind for column in columns}) > 1
    return np.column_stack([column.astype(object) if is_mixed else column for column in columns])


def _r_squared(predicted: Array, truth: Array, weights: Array | None) -> float:
    error = np.average((truth - predicted) ** 2, weights=weights)
    variance = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
    return float(1 - error / variance if variance > 0 else error == 0)


def score_outputs(outputs: Array, classes: Any, y: Any, sample_weight: Any) -> float:
    """The share of rows that are right in every output, or without classes the mean R²."""
    n_rows, weights = len(outputs), read_weights(sample_weight, len(outputs))
    if classes is None:
        pairs = zip(outputs.T, _columns_of(y, outputs.shape[1]), strict=True)
        return float(np.mean([_r_squared(own, read_numbers(column, n_rows, "y"), weights) for own, column in pairs]))
    parts, is_right = per_output(outputs, classes), np.ones(n_rows, bool)
    for part, own, column in zip(
        parts, classes if len(parts) > 1 else [classes], _columns_of(y, len(parts)), strict=True
    ):
        is_right &= pick_classes(part) == match_classes(column, n_rows, own, "y")
    return float(np.average(is_right, weights=weights))


class Paths(NamedTuple):
    """Stands in for SciPy's CSR matrix where SciPy is absent: row i passes `indices[indptr[i]:indptr[i + 1]]`."""

    indices: Array
    indptr: Array
    shape: tuple[int, int]

    def toarray(self) -> Array:
        dense = np.zeros(self.shape, np.int64)
        dense[np.repeat(np.arange(self.shape[0]), np.diff(self.indptr)), self.indices] = 1
        return dense


def trace_paths(trees: Trees, leaves: Array) -> Any:
    """A sparse (rows, nodes) matrix with a 1 for each node on the way to `leaves[row, tree]`."""
    members = [trees[t] for t in range(len(trees))]
    firsts = trees.starts[:-1, 0]
    depth = np.concatenate([tree.depth for tree in members])
    parent = np.concatenate(
        [np.where(t.parent < 0, -1, t.parent + first) for t, first in zip(members, firsts, strict=True)]
    )
    reached = (leaves + firsts).reshape(-1)
    ends = np.cumsum(depth[reached] + 1)
    indices = np.empty(ends[-1], np.int64)
    indptr = np.append(0, ends[len(trees) - 1 :: len(trees)])
    structure.list_paths(parent, reached, ends, indices)
    try:
        from scipy.sparse import csr_matrix
    except ImportError:
        return Paths(indices, indptr, (len(leaves), len(depth)))
    return csr_matrix((np.ones(len(indices), np.int64), indices, indptr), (len(leaves), len(depth)))
