"""Isolation trees as flat arrays. A leaf's value is minus the logarithm of 2, times its path over the usual path."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import SparseTable, Table, as_matrix
from ..host import check_memory
from ..kernels.isolation import NODE, SparseCells, grow_isolation_tree
from ..kernels.jit import Array
from ..kernels.sparse import CompressedMatrix
from ..model.foreign import ForeignTree, flatten
from ..model.trees import Trees

# Categories that a sample lacks are rare if they hold up to this share of the rows, and ordinary from twice that.
RARE_UNSEEN_SHARE = 0.1


def usual_path(sizes: Array) -> Array:
    """The mean depth at which a tree on so many rows isolates one."""
    n = np.maximum(sizes, 2.0)
    return np.where(sizes <= 2, sizes - 1.0, 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n)


def _cells_of(table: Table, sample: Array, features: Array) -> tuple[Any, Array]:
    """The sample's rows for the kernel, and those of the features that can vary in them."""
    if isinstance(table, SparseTable):
        matrix = table.matrix[sample]
        starts, columns, cells = matrix.rows
        rows = CompressedMatrix(np.array(starts), np.array(columns), cells.astype(np.float64))
        return SparseCells(rows, matrix.fills.astype(np.float64)), np.intersect1d(features, columns)
    check_memory(8 * len(sample) * (table.shape[1] + 20), f"a tree on {len(sample):,} rows", "lower max_samples")
    return as_matrix(np.ascontiguousarray(table.cells(sample), np.float64)), features.copy()


def _unseen_go_left(codes: Array, left_share: float, rng: np.random.Generator) -> bool:
    """Choose the side of the categories that a node's `codes` lack.

    They are rare, and go to the smaller side, unless many of the node's categories came only once. By Good and Turing's
    estimate, new rows of such categories are then common, and take a side as any row does.
    """
    unseen_share = np.count_nonzero(np.unique(codes, return_counts=True)[1] == 1) / max(1, len(codes))
    is_ordinary = rng.random() < (unseen_share - RARE_UNSEEN_SHARE) / RARE_UNSEEN_SHARE
    return bool(rng.random() < left_share) if is_ordinary else left_share < 0.5


def _is_wide(schema: Schema, j: int, n_rows: int) -> bool:
    return schema.n_codes(j) > n_rows * RARE_UNSEEN_SHARE


def _isolate_new_labels(
    tree: ForeignTree, depths: Array, schema: Schema, columns: list[int], n_rows: int
) -> ForeignTree:
    """Before each path's first test on one of these columns, send a label that training lacked to a leaf of its own."""
    tested: dict[int, frozenset[int]] = {0: frozenset()}
    firsts = []
    for k in np.flatnonzero(tree.left >= 0).tolist() if columns else ():
        j = int(tree.feature[k])
        firsts += [k] if j in columns and j not in tested[k] else []
        tested[int(tree.left[k])] = tested[int(tree.right[k])] = tested[k] | {j}
    if not firsts:
        return tree
    moved, leaves = len(depths) + np.arange(2 * len(firsts)).reshape(2, -1)
    order = np.concatenate([np.arange(len(depths)), firsts, firsts])
    arrays: Any = {name: x[order] for name, x in tree._asdict().items() if isinstance(x, np.ndarray)}
    tree = tree._replace(**arrays, sets=tree.sets | {int(m): tree.sets[k] for m, k in zip(moved, firsts, strict=True)})
    for k in firsts:
        j = int(tree.feature[k])
        tree.sets[k], tree.missing_left[k] = np.arange(schema.n_codes(j) - schema.has_unknown(j)), schema.has_unknown(j)
    tree.left[firsts], tree.right[firsts], tree.left[leaves], arrays["gain"][firsts] = moved, leaves, -1, 0
    tree.value[leaves, 0] = -math.log(2) * (depths[firsts] + 1) / usual_path(np.array(n_rows))
    tree.weight[leaves] = tree.n_rows[leaves] = 0
    return tree


def grow_isolating(table: Table, schema: Schema, sample: Array, features: Array, seed: np.uint64) -> Trees:
    """Grow a tree on the rows `sample`. A missing value that a node has not seen goes to its smaller side."""
    cells, features = _cells_of(table, sample, features)
    are_categorical = np.zeros(schema.n_features, bool)
    are_categorical[[*schema.categories.keys() - schema.ordered]] = True
    rows, nodes = np.arange(len(sample)), np.zeros(2 * len(sample), NODE)
    max_depth = math.ceil(math.log2(max(len(sample), 2)))
    nodes = nodes[: grow_isolation_tree(cells, are_categorical, features, max_depth, seed, rows, nodes)]
    left, sizes, feature = nodes["left"].copy(), nodes["size"], nodes["feature"]
    right = left + (left >= 0)
    is_left_smaller = sizes[left] < sizes[right]
    missing_left = np.where(nodes["n_missing"], nodes["missing_left"] > 0, is_left_smaller)
    sets, rng = {}, np.random.default_rng(seed)
    column = functools.cache(table.take(sample).column)
    for k in np.flatnonzero((left >= 0) & np.isin(feature, [*schema.categories])).tolist():
        j = int(feature[k])
        if not are_categorical[j]:
            unknown = [schema.n_codes(j) - 1] if schema.has_unknown(j) and is_left_smaller[k] else []
            sets[k] = np.array([*range(int(nodes["threshold"][k]) + 1), *unknown])
            continue
        codes = column(j)[rows[nodes["start"][k] :][: sizes[k]]]
        known, sides = codes[~np.isnan(codes)], np.split(codes, [sizes[left[k]]])
        is_wide = _is_wide(schema, j, len(sample))
        goes_left = _unseen_go_left(known, sizes[left[k]] / sizes[k], rng) if is_wide else is_left_smaller[k]
        if goes_left:  # The other side's categories are listed, and go left.
            left[k], right[k], missing_left[k] = right[k], left[k], not missing_left[k]
        listed = sides[int(goes_left)]
        sets[k] = listed[~np.isnan(listed)].astype(np.int64)
        missing_left[k] &= nodes["n_missing"][k] > 0  # Else it stands for a new label, which is one of the unseen.
    paths = (nodes["depth"] + usual_path(sizes)) / usual_path(np.array(len(sample))) if len(sample) > 1 else np.ones(1)
    value, weight = -math.log(2) * paths[:, None], sizes.astype(np.float64)
    gain = np.minimum(weight[left], weight[right]) * (value[left, 0] - value[right, 0]) ** 2
    tree = ForeignTree(left, right, feature, nodes["threshold"], missing_left, sets, value, weight, sizes, gain=gain)
    few = [j for j in schema.categories if are_categorical[j] and not _is_wide(schema, j, len(sample))]
    return flatten(_isolate_new_labels(tree, nodes["depth"], schema, few, len(sample)), schema.code_counts)
