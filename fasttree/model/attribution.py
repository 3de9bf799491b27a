"""SHAP values of a model's raw output."""

from __future__ import annotations

import numpy as np

from ..data.tables import Table
from ..kernels.explain import shapley
from ..kernels.jit import Array, frozen, use_threads
from ..kernels.jit.simd import LANES
from .fitted import Model

NODES_PER_GROUP = 50_000  # of trees that all rows walk before the next ones, so that they stay in the cache
STEPS_PER_CALL = 100_000_000  # rows × nodes × points × values per thread, so that Ctrl-C gets through


def expected_values(model: Model) -> Array:
    nodes = model.trees.nodes
    firsts = model.trees.starts[:-1, 0]
    weights = np.where(nodes.feature < 0, nodes.weight, 0.0)
    weights[firsts] = nodes.feature[firsts] < 0  # a lone leaf counts, however light
    totals = np.add.reduceat(weights, firsts)[:, None]
    means = np.add.reduceat(weights[:, None] * nodes.value, firsts) / np.where(totals > 0, totals, 1.0)
    return means.mean(axis=0) if model.base is None else model.base + means.reshape(-1, model.width).sum(axis=0)


def _path_states(
    n_threads: int, n_levels: int, n_points: int, n_values: int, n_features: int, width: int
) -> shapley.PathState:
    def levels(*shape: int) -> Array:
        return np.ones((n_threads, n_levels + 1, *shape))  # the spare level keeps threads apart

    return shapley.PathState(
        path=levels(3).astype(np.int64),
        taken=levels(LANES),
        rows=levels(LANES),
        weights=levels(),
        inverse=levels(n_points, LANES),
        product=levels(n_points, LANES),
        below=levels(n_values, n_points, LANES),
        latest=np.zeros((n_threads, n_features + LANES), np.int64),
        credit=np.zeros((n_threads, n_features + 1, width, LANES)),
    )


def shap_values(model: Model, table: Table, n_jobs: int | None) -> Array:
    """(rows, features, columns of the raw output)."""
    trees = model.trees
    value = model.trees.nodes.value
    n_rows, n_features = table.shape
    if trees.is_oblique:
        raise ValueError("SHAP values are not supported for oblique trees, whose tests mix features")
    is_mirrored = (
        model.base is None and model.n_outputs == 1 and value.shape[1] == 2
    )  # two classes' values are opposite
    value = frozen(value[:, 1:].copy()) if is_mirrored else value
    depth = max(trees[t].max_depth for t in range(len(trees)))
    points, masses = np.polynomial.legendre.leggauss(max(1, (min(depth, n_features) + 1) // 2))
    out = np.zeros((n_rows, n_features, 1 if is_mirrored else model.width))
    cuts = np.unique(np.searchsorted(trees.starts[:, 0], np.arange(0, trees.starts[-1, 0], NODES_PER_GROUP)))
    groups = list(zip(cuts.tolist(), [*cuts[1:].tolist(), len(trees)], strict=True))
    steps = max(trees.starts[stop, 0] - trees.starts[first, 0] for first, stop in groups) * len(points) * value.shape[1]
    with use_threads(n_jobs, n_rows * len(value)) as threads:
        path_states = _path_states(threads.n_threads, depth + 1, len(points), value.shape[1], n_features, out.shape[2])
        for rows, block in table.blocks(threads.n_threads * LANES * max(1, STEPS_PER_CALL // LANES // int(steps))):
            query = shapley.Query(trees.routes, value, (points + 1) / 2, masses / 2, block, out[rows])
            for first, stop in groups:
                shapley.explain(threads, query, path_states, first, stop)
    if model.base is None:
        out /= len(trees)
    return np.concatenate([-out, out], axis=2) if is_mirrored else out
