"""Path-dependent TreeSHAP in one walk of each tree, for eight rows at a time.

On a path, let o be the part of the row that passes a feature's tests, and z the part of the training weight.
A leaf gives that feature `value × (o - z) × ∫ Π (t o' + (1 - t) z') dt`, over t from 0 to 1 and the path's other
features. The integrand is a polynomial, so Gauss-Legendre quadrature is exact. The product is built going down,
leaves are summed coming up, and each edge credits its feature with the change that it makes.
"""

from __future__ import annotations

from typing import NamedTuple

from numba import int64

from .binning import Matrix
from .compiler import Array, kernel, step
from .lanes import LANES, load, maximum, splat, store, where
from .nodes import NO_CHILD, Routes, branch
from .parallel import Team, parallel_for

# Columns of `Trail.path`: a level's node, its next child, and the level that last tested its edge's feature.
NODE, NEXT, EARLIER = range(3)


class Trail(NamedTuple):
    """One thread's state per level of the path. Level 0 is the root, and stands for "no test yet"."""

    path: Array  # (levels, 3)
    taken: Array  # (levels, lanes): each row's branch
    rows: Array  # (levels, lanes): o
    weights: Array  # (levels,): z
    inverse: Array  # (levels, points, lanes): 1 / (t o + (1 - t) z)
    product: Array  # (levels, points, lanes)
    below: Array  # (levels, values, points, lanes): the subtree's sum of value × product
    latest: Array  # per feature, the last level whose edge tests it; 0 between uses
    credit: Array  # (features, columns, lanes); zero between uses

    @step
    def of(self, worker: int) -> Trail:
        a, b, c, d, e, f, g, h, i = self
        return Trail(a[worker], b[worker], c[worker], d[worker], e[worker], f[worker], g[worker], h[worker], i[worker])


class Question(NamedTuple):
    routes: Routes
    value: Array
    points: Array  # of the quadrature on [0, 1]
    masses: Array  # its weights
    X: Matrix
    out: Array  # (rows, features, columns)


@step
def _arrive(ask: Question, trail: Trail, tree: int, level: int, node: int, first_row: int) -> None:
    routes, feature = ask.routes, ask.routes.feature[node]
    trail.path[level, NODE], trail.path[level, NEXT] = node, 0
    for k in range(ask.value.shape[1]):
        value = ask.value[node, k] if feature < 0 else 0.0
        for q in range(len(ask.points)):
            store(trail.below, (level, k, q, 0), load(trail.product, (level, q, 0)) * value)
    if feature >= 0:
        for lane in range(LANES):
            trail.taken[level, lane] = branch(
                routes, tree, node, ask.X.at(min(first_row + lane, len(ask.out) - 1), feature)
            )


@step
def _go_down(ask: Question, trail: Trail, level: int, parent: int, child: int, taken: int) -> None:
    feature, weight = ask.routes.feature[parent], ask.routes.weight
    earlier, share = trail.latest[feature], weight[child] / weight[parent] if weight[parent] > 0 else 0.0
    trail.path[level, EARLIER], trail.latest[feature] = earlier, level
    branches, before = load(trail.taken, (level - 1, 0)), load(trail.rows, (earlier, 0))
    rows = before * where(branches <= NO_CHILD, share, where((branches >= taken) & (branches <= taken), 1.0, 0.0))
    store(trail.rows, (level, 0), rows)
    trail.weights[level] = trail.weights[earlier] * share
    for q in range(len(ask.points)):
        factor = rows * ask.points[q] + (1.0 - ask.points[q]) * trail.weights[level]
        store(trail.inverse, (level, q, 0), 1.0 / maximum(factor, 1e-150))
        store(
            trail.product,
            (level, q, 0),
            load(trail.product, (level - 1, q, 0)) * load(trail.inverse, (earlier, q, 0)) * factor,
        )


@step
def _go_up(ask: Question, trail: Trail, level: int, column: int) -> None:
    feature, earlier = ask.routes.feature[trail.path[level - 1, NODE]], trail.path[level, EARLIER]
    trail.latest[feature] = earlier
    now = load(trail.rows, (level, 0)) - trail.weights[level]
    before = load(trail.rows, (earlier, 0)) - trail.weights[earlier]
    for k in range(ask.value.shape[1]):
        credit = splat(0.0)
        for q in range(len(ask.points)):
            below = load(trail.below, (level, k, q, 0))
            change = now * load(trail.inverse, (level, q, 0)) - before * load(trail.inverse, (earlier, q, 0))
            credit += below * change * ask.masses[q]
            store(trail.below, (level - 1, k, q, 0), load(trail.below, (level - 1, k, q, 0)) + below)
        store(trail.credit, (feature, column + k, 0), load(trail.credit, (feature, column + k, 0)) + credit)


@step
def _explain_rows(task: int, worker: int, ask: Question, trails: Trail, first_tree: int, stop_tree: int) -> None:
    trail, routes, first_row = trails.of(worker), ask.routes, task * LANES
    for tree in range(first_tree, stop_tree):
        first, level = routes.starts[tree, 0], 0
        _arrive(ask, trail, tree, 0, first, first_row)
        while True:
            node, taken = trail.path[level, NODE], trail.path[level, NEXT]
            if routes.feature[node] >= 0 and routes.left[node] + taken <= routes.right[node]:
                child, trail.path[level, NEXT], level = first + int64(routes.left[node]) + taken, taken + 1, level + 1
                _go_down(ask, trail, level, node, child, taken)
                _arrive(ask, trail, tree, level, child, first_row)
            elif level:
                _go_up(ask, trail, level, tree * ask.value.shape[1] % ask.out.shape[2])
                level -= 1
            else:
                break
    for feature in range(ask.out.shape[1]):
        for k in range(ask.out.shape[2]):
            for lane in range(min(LANES, len(ask.out) - first_row)):
                ask.out[first_row + lane, feature, k] += trail.credit[feature, k, lane]
            store(trail.credit, (feature, k, 0), 0.0)


@kernel
def explain(team: Team, ask: Question, trails: Trail, first_tree: int, stop_tree: int) -> None:
    """Add some trees' Shapley values to `ask.out`. Level 0 of `trails` comes filled with ones."""
    parallel_for(team, -(-len(ask.out) // LANES), _explain_rows, (ask, trails, first_tree, stop_tree))
