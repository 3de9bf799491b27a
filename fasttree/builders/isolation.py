"""Isolation trees as flat arrays. A leaf's value is minus the logarithm of 2, times its path over the usual path."""

from __future__ import annotations

import math

import numpy as np

from ..data.schema import Schema
from ..data.tables import Table
from ..host import check_memory
from ..kernels.isolation import NODE, grow_isolation_tree
from ..kernels.jit import Array
from ..model.foreign import ForeignTree, flatten
from ..model.trees import Trees


def usual_path(sizes: Array) -> Array:
    """The mean depth at which a tree on so many rows isolates one."""
    n = np.maximum(sizes, 2.0)
    return np.where(sizes <= 2, sizes - 1.0, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n)


def grow_isolating(table: Table, schema: Schema, sample: Array, features: Array, seed: np.uint64) -> Trees:
    """A missing value or a category that a node has not seen goes to its smaller side, as something rare would.

    A row that was drawn several times counts once, as in scikit-learn.
    """
    check_memory(8 * len(sample) * (table.shape[1] + 20), f"a tree on {len(sample):,} rows", "lower max_samples")
    cells = np.ascontiguousarray(table.cells(np.unique(sample)), np.float64)
    are_categorical = np.isin(np.arange(schema.n_features), [*schema.categories.keys() - schema.ordered])
    rows, nodes = np.arange(len(cells)), np.zeros(2 * len(cells), NODE)
    max_depth = math.ceil(math.log2(max(len(sample), 2)))
    nodes = nodes[: grow_isolation_tree(cells, are_categorical, features.copy(), max_depth, seed, rows, nodes)]
    left, sizes, feature = nodes["left"].copy(), nodes["size"], nodes["feature"]
    right = left + (left >= 0)
    is_left_smaller = sizes[left] < sizes[right]
    missing_left = np.where(nodes["n_missing"], nodes["missing_left"] > 0, is_left_smaller)
    sets = {}
    for k in np.flatnonzero((left >= 0) & np.isin(feature, [*schema.categories])).tolist():
        if not are_categorical[feature[k]]:
            sets[k] = np.arange(int(nodes["threshold"][k]) + 1)
            continue
        if is_left_smaller[k]:  # The larger side's categories are listed, and go left.
            left[k], right[k], missing_left[k] = right[k], left[k], not missing_left[k]
        codes = cells[rows[nodes["start"][left[k]] :][: sizes[left[k]]], feature[k]]
        sets[k] = codes[~np.isnan(codes)].astype(np.int64)
    paths = (nodes["depth"] + usual_path(sizes)) / usual_path(np.array(len(sample))) if len(sample) > 1 else np.ones(1)
    value, weight = -math.log(2) * paths[:, None], sizes.astype(np.float64)
    gain = np.minimum(weight[left], weight[right]) * (value[left, 0] - value[right, 0]) ** 2
    tree = ForeignTree(left, right, feature, nodes["threshold"], missing_left, sets, value, weight, sizes, gain=gain)
    return flatten(tree, schema.code_counts)
