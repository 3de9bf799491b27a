"""TreeSHAP: path-dependent in one walk of each tree for eight rows at a time, and interventional.

On a path, let o be the part of the row that passes a feature's tests, and z the part of the training weight.
A leaf gives that feature `value × (o - z) × ∫ Π (t o' + (1 - t) z') dt`, over t from 0 to 1 and the path's other
features. The integrand is a polynomial, so Gauss-Legendre quadrature is exact. The product is built going down,
leaves are summed coming up, and each edge credits its feature with the change that it makes. Two edges together credit
their features' interaction with the product of their changes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .jit import Array, Threads, float64, inline, int64, kernel, parallel_for, stack_array
from .jit.simd import LANES, load, splat, store, where
from .matrix import Matrix
from .nodes import FIRST_NODE, Routes
from .predict.traversal import NO_CHILD, branch
from .vector_math import maximum

# Columns of `PathState.path`: a level's node, its next child, and the level that last tested its edge's feature.
NODE, NEXT, EARLIER = range(3)


class PathState(NamedTuple):
    """One thread's state per level of the path. Level 0 is the root, and stands for "no test yet"."""

    path: Array  # (levels, 3)
    taken: Array  # (levels, lanes): each row's branch
    rows: Array  # (levels, lanes): o
    weights: Array  # (levels,): z
    inverse: Array  # (levels, points, lanes): 1 / (t o + (1 - t) z)
    product: Array  # (levels, points, lanes)
    change: Array  # (levels, points, lanes): what the level's edge adds to its feature's (o - z) / (t o + (1 - t) z)
    below: Array  # (levels, values, points, lanes): the subtree's sum of value × product
    latest: Array  # per feature, the last level whose edge tests it; 0 between uses
    credit: Array  # (features, columns, lanes); zero between uses

    @inline
    def of(self, worker: int) -> PathState:
        return PathState(
            path=self.path[worker],
            taken=self.taken[worker],
            rows=self.rows[worker],
            weights=self.weights[worker],
            inverse=self.inverse[worker],
            product=self.product[worker],
            change=self.change[worker],
            below=self.below[worker],
            latest=self.latest[worker],
            credit=self.credit[worker],
        )


class Query(NamedTuple):
    routes: Routes
    value: Array  # (nodes, values)
    first_column: int  # of the output, that the first tree adds to
    points: Array  # of the quadrature on [0, 1]
    masses: Array  # its weights
    X: Matrix
    out: Array  # (rows, features, columns)
    pairs: Array  # (rows, features, features, columns): each interaction, on one side of the diagonal; may be empty


@inline
def _arrive(query: Query, path_state: PathState, tree: int, level: int, node: int, first_row: int) -> None:
    """Start a node's sum, and note the branch that each of the eight rows takes from it."""
    routes = query.routes
    feature = query.routes.feature[node]
    path_state.path[level, NODE] = node
    path_state.path[level, NEXT] = 0
    for k in range(query.value.shape[1]):
        value = query.value[node, k] if feature < 0 else 0.0
        for q in range(len(query.points)):
            store(path_state.below, (level, k, q, 0), load(path_state.product, (level, q, 0)) * value)
    if feature >= 0:
        for lane in range(LANES):
            path_state.taken[level, lane] = branch(
                routes, tree, node, query.X.at(min(first_row + lane, len(query.out) - 1), feature)
            )


@inline
def _go_down(query: Query, path_state: PathState, level: int, parent: int, child: int, taken: int) -> None:
    """Extend the path by one edge, replacing the factor of any earlier test of the same feature."""
    feature = query.routes.feature[parent]
    weight = query.routes.weight
    earlier = path_state.latest[feature]
    share = weight[child] / weight[parent] if weight[parent] > 0 else 0.0
    path_state.path[level, EARLIER] = earlier
    path_state.latest[feature] = level
    branches = load(path_state.taken, (level - 1, 0))
    before = load(path_state.rows, (earlier, 0))
    rows = before * where(branches <= NO_CHILD, share, where((branches >= taken) & (branches <= taken), 1.0, 0.0))
    store(path_state.rows, (level, 0), rows)
    path_state.weights[level] = path_state.weights[earlier] * share
    lead, lead_before = rows - path_state.weights[level], before - path_state.weights[earlier]
    for q in range(len(query.points)):
        factor = rows * query.points[q] + (1.0 - query.points[q]) * path_state.weights[level]
        inverse, inverse_before = 1.0 / maximum(factor, 1e-150), load(path_state.inverse, (earlier, q, 0))
        store(path_state.inverse, (level, q, 0), inverse)
        store(path_state.change, (level, q, 0), lead * inverse - lead_before * inverse_before)
        store(
            path_state.product,
            (level, q, 0),
            load(path_state.product, (level - 1, q, 0)) * inverse_before * factor,
        )


@inline
def _go_up(query: Query, path_state: PathState, level: int, column: int) -> None:
    """Credit the last edge's feature, and add the subtree's sum to its parent's."""
    feature = query.routes.feature[path_state.path[level - 1, NODE]]
    earlier = path_state.path[level, EARLIER]
    path_state.latest[feature] = earlier
    for k in range(query.value.shape[1]):
        credit = splat(0.0)
        for q in range(len(query.points)):
            below = load(path_state.below, (level, k, q, 0))
            credit += below * load(path_state.change, (level, q, 0)) * query.masses[q]
            store(path_state.below, (level - 1, k, q, 0), load(path_state.below, (level - 1, k, q, 0)) + below)
        store(path_state.credit, (feature, column + k, 0), load(path_state.credit, (feature, column + k, 0)) + credit)


@inline
def _credit_pairs(query: Query, path_state: PathState, level: int, column: int, first_row: int) -> None:
    """Credit the last edge's feature together with that of each edge above it."""
    feature = query.routes.feature[path_state.path[level - 1, NODE]]
    lanes = stack_array(LANES, np.float64)
    for above in range(1, level):
        other = query.routes.feature[path_state.path[above - 1, NODE]]
        if other == feature:
            continue
        for k in range(query.value.shape[1]):
            credit = splat(0.0)
            for q in range(len(query.points)):
                own = load(path_state.below, (level, k, q, 0)) * load(path_state.change, (level, q, 0))
                credit += own * load(path_state.change, (above, q, 0)) * query.masses[q]
            store(lanes, 0, credit)
            for lane in range(min(LANES, len(query.out) - first_row)):
                query.pairs[first_row + lane, feature, other, column + k] += lanes[lane]


@inline
def _explain_rows(task: int, worker: int, query: Query, path_states: PathState) -> None:
    path_state = path_states.of(worker)
    routes = query.routes
    first_row = task * LANES
    for tree in range(len(routes.starts) - 1):
        first = routes.starts[tree, FIRST_NODE]
        level = 0
        _arrive(query, path_state, tree, 0, first, first_row)
        while True:
            node = path_state.path[level, NODE]
            taken = path_state.path[level, NEXT]
            if routes.feature[node] >= 0 and routes.left[node] + taken <= routes.right[node]:
                child = first + int64(routes.left[node]) + taken
                path_state.path[level, NEXT] = taken + 1
                level = level + 1
                _go_down(query, path_state, level, node, child, taken)
                _arrive(query, path_state, tree, level, child, first_row)
            elif level:
                column = (query.first_column + tree * query.value.shape[1]) % query.out.shape[2]
                if len(query.pairs):
                    _credit_pairs(query, path_state, level, column, first_row)
                _go_up(query, path_state, level, column)
                level -= 1
            else:
                break
    for feature in range(query.out.shape[1]):
        for k in range(query.out.shape[2]):
            for lane in range(min(LANES, len(query.out) - first_row)):
                query.out[first_row + lane, feature, k] += path_state.credit[feature, k, lane]
            store(path_state.credit, (feature, k, 0), 0.0)


@kernel
def explain(threads: Threads, query: Query, path_states: PathState) -> None:
    """Add the trees' Shapley values to `query.out`. Level 0 of `path_states` comes filled with ones."""
    parallel_for(threads, -(-len(query.out) // LANES), _explain_rows, (query, path_states))


# Interventional TreeSHAP (Lundberg et al., 2020): an absent feature takes its value from a background row.
#
# A row and a background row walk a tree together. Where they part, the feature is first taken from one, then from the
# other. A leaf that needs a features from the row and b from the background gives each of the former value × (a − 1)!
# b! / (a + b)!, and takes value × a! (b − 1)! / (a + b)! from each of the latter.


EITHER, ROW, BACKGROUND = range(3)  # where a feature's value comes from


class Contrast(NamedTuple):
    routes: Routes
    value: Array  # (nodes, values)
    first_column: int  # of the output, that the first tree adds to
    shares: Array  # shares[a, b] = (a − 1)! b! / (a + b)!
    X: Matrix
    background: Array  # (rows, features)
    out: Array  # (rows, features, columns): summed over the background
    sources: Array  # (threads, features); EITHER between uses
    partings: Array  # (threads, 2, depth): each one's feature, and the background's child


@inline
def _walk_pair(contrast: Contrast, tree: int, row: int, other: int, worker: int) -> None:
    routes, sources, out = contrast.routes, contrast.sources[worker], contrast.out[row]
    parted, children = contrast.partings[worker, 0], contrast.partings[worker, 1]
    column = (contrast.first_column + tree * contrast.value.shape[1]) % out.shape[1]
    root = node = routes.starts[tree, FIRST_NODE]
    n_parted = n_own = 0
    while True:
        feature = routes.feature[node]
        if feature >= 0:
            left = root + routes.left[node]
            own = branch(routes, tree, node, float64(contrast.X.at(row, feature)))
            theirs = branch(routes, tree, node, contrast.background[other, feature])
            if own != theirs and sources[feature] == EITHER:
                sources[feature] = ROW
                parted[n_parted], children[n_parted] = feature, left + theirs
                n_parted += 1
                n_own += 1
            node = left + (theirs if sources[feature] == BACKGROUND else own)
            continue
        gain, loss = contrast.shares[n_own, n_parted - n_own], contrast.shares[n_parted - n_own, n_own]
        for feature in parted[:n_parted]:
            for k in range(contrast.value.shape[1]):
                out[feature, column + k] += contrast.value[node, k] * (gain if sources[feature] == ROW else -loss)
        while n_parted and sources[parted[n_parted - 1]] == BACKGROUND:
            n_parted -= 1
            sources[parted[n_parted]] = EITHER
        if n_parted == 0:
            return
        sources[parted[n_parted - 1]] = BACKGROUND
        n_own -= 1
        node = children[n_parted - 1]


@inline
def _contrast_row(row: int, worker: int, contrast: Contrast) -> None:
    for tree in range(len(contrast.routes.starts) - 1):
        for other in range(len(contrast.background)):
            _walk_pair(contrast, tree, row, other, worker)


@kernel
def contrast_rows(threads: Threads, contrast: Contrast) -> None:
    """Add the trees' values to `contrast.out`. No row may meet a test that blends its missing value."""
    parallel_for(threads, len(contrast.out), _contrast_row, (contrast,))
