"""The nodes that rows pass on their way down."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..kernels.explain import structure
from ..kernels.jit import Array
from .trees import Trees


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
