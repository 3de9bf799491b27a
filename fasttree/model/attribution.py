"""SHAP values of a model's raw output."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.tables import ALL, SparseTable, Table, select_columns
from ..host import check_memory
from ..kernels import shapley
from ..kernels.jit import Array, frozen, per_thread, use_threads
from ..kernels.jit.simd import LANES
from ..kernels.nodes import FIRST_NODE, Routes
from ..kernels.shapley import Contrast, contrast_rows
from ..lazy import need
from .fitted import Model

NODES_PER_GROUP = 50_000  # of trees that all rows walk before the next ones, so that they stay in the cache
STEPS_PER_CALL = 100_000_000  # rows × nodes × points × values per thread, so that Ctrl-C gets through


def expected_values(model: Model) -> Array:
    model.trees.check_whole("expected_value_")
    parts = []
    for _, trees in model.explained_trees.in_groups(NODES_PER_GROUP):
        nodes, firsts = trees.nodes, trees.starts[:-1, FIRST_NODE]
        weights = np.where(nodes.feature < 0, nodes.weight, 0.0)
        weights[firsts] = nodes.feature[firsts] < 0  # a lone leaf counts, however light
        totals = np.add.reduceat(weights, firsts)[:, None]
        parts.append(
            np.add.reduceat(weights[:, None] * trees.dense_value(), firsts) / np.where(totals > 0, totals, 1.0)
        )
    means = np.concatenate(parts)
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
        change=levels(n_points, LANES),
        below=levels(n_values, n_points, LANES),
        latest=np.zeros((n_threads, n_features + LANES), np.int64),
        credit=np.zeros((n_threads, n_features + 1, width, LANES)),
    )


def _logarithmic_mean(first: Array, second: Array) -> Array:
    """(p − q) / (log p − log q), given the logarithms."""
    gap = np.abs(first - second).clip(1e-300)
    return np.exp(np.maximum(first, second)) * -np.expm1(-gap) / gap


def _through_link(values: Array, own: Array, other: Array, is_softmax: bool) -> Array:
    """Scale (rows, columns, outputs) values that add up to `own − other` in raw scores to add up in probabilities.

    With m the logarithmic means of the two rows' probabilities, diag(m) − m mᵀ / Σ m maps the one difference to the
    other exactly. For two classes that is the ratio of the differences, as in the shap package.
    """
    if is_softmax:
        means = _logarithmic_mean(*(x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in (own, other)))[:, None]
        return means * (values - (values * means).sum(axis=2, keepdims=True) / means.sum(axis=2, keepdims=True))
    no, yes = (_logarithmic_mean(-np.logaddexp(0, sign * own), -np.logaddexp(0, sign * other)) for sign in (1, -1))
    return values * (no * yes / (no + yes))[:, None]


class Explainer:
    """Finds SHAP values on the columns that the trees test, which in a sparse table are few. Others get 0."""

    def __init__(self, model: Model, table: Table, n_jobs: int | None) -> None:
        model.trees.check_whole("finding SHAP values")
        if model.trees.is_oblique:
            raise ValueError("SHAP values are not supported for oblique trees, whose tests mix features")
        self.model = model
        self.n_jobs = n_jobs
        self.whole_table = table
        self.trees, self.columns, self.table = model.explained_trees, np.arange(table.shape[1]), table
        if isinstance(table, SparseTable):
            self.trees, self.columns = model.explained_trees.on_used_columns()
            self.table = select_columns(table, self.columns)
        self.sources, self.places = np.unique(model.schema.sources[self.columns], return_inverse=True)
        self.is_mirrored = (
            model.base is None and model.n_outputs == 1 and model.width == 2
        )  # Two classes' are opposite.
        self.width = 1 if self.is_mirrored else model.width
        self.depth = model.trees.depth_of_deepest

    def _groups(self) -> Iterator[tuple[Routes, Array, int]]:
        """Runs of trees, with their nodes' values and the column that their first tree adds to."""
        for first, trees in self.trees.in_groups(NODES_PER_GROUP):
            value = trees.dense_value()
            value = frozen(value[:, 1:].copy()) if self.is_mirrored else value
            yield trees.routes, value, first * value.shape[1] % self.width

    def _zeros(self, *shape: int) -> Array:
        job = f"{math.prod(shape) * self.model.width:,} SHAP values"
        check_memory(8 * math.prod(shape) * self.model.width, job, "explain fewer rows at a time")
        return np.zeros((*shape, self.width))

    def _by_column(self, values: Array) -> Array:
        """Add up the features, which are the second axis, by the user's columns."""
        if not self.model.schema.derived:
            return values
        return np.einsum("rfk,fc->rck", values, np.eye(len(self.sources))[self.places], optimize=True)

    def _finished(self, out: Array) -> Array:
        if self.model.base is None:
            out /= len(self.trees)
        return np.concatenate([-out, out], axis=-1) if self.is_mirrored else out

    def path_dependent(self) -> Array:
        """(rows, columns, outputs)."""
        return self._finished(self._by_column(self._walk(np.zeros((0, 0, 0, 0)))))

    def interactions(self) -> Array:
        """(rows, features, features, outputs). Each row's matrix is symmetric, and its lines sum to its SHAP values."""
        n_rows, n_columns = self.table.shape
        out = self._zeros(n_rows, self.model.schema.n_columns, self.model.schema.n_columns)
        pairs = self._zeros(n_rows, n_columns, n_columns)
        values, columns = self._by_column(self._walk(pairs)), self.sources
        for row, own in zip(out, pairs, strict=True):
            own = self._by_column(self._by_column(own).transpose(1, 0, 2))
            row[np.ix_(columns, columns)] = (own + own.transpose(1, 0, 2)) / 2
        out[:, columns, columns] += values - out.sum(axis=2)[:, columns]
        return self._finished(out)

    def interventional(self, background: Table) -> Array:
        """(rows, columns, outputs), against the mean output of the background's rows."""
        (sums,) = self._contrast(background, background.shape[0])
        return self._finished(self._by_column(sums / background.shape[0]))

    def of_probabilities(self, background: Table) -> Array:
        """A booster's interventional values, with those against each background row scaled to its probabilities."""
        own, theirs = (self.model.raw_outputs(table, self.n_jobs) for table in (self.whole_table, background))
        out = self._zeros(*self.table.shape)
        for values, other in zip(self._contrast(background, 1), theirs, strict=True):
            out += _through_link(values, own, other[None], self.model.link == "softmax")
        return self._by_column(out / len(theirs))

    def _contrast(self, background: Table, n_together: int) -> Iterator[Array]:
        """The sum of the values against each run of so many background rows."""
        table, (n_rows, n_columns) = self.table, self.table.shape
        table = table.in_memory() if n_together < background.shape[0] else table
        others = np.array(select_columns(background, self.columns).cells(ALL), np.float64, order="C")
        if self.model.predictor.blends and (np.isnan(others).any() or np.isnan(table.cells(ALL)).any()):
            raise ValueError("a background is not supported where fractional missing values go down every branch")
        most = min(self.depth, n_columns)
        a, b = np.ogrid[: most + 1, : most + 1]
        logs = np.append(0, np.log(np.arange(1, 2 * most + 1)).cumsum())  # of the factorials
        shares = np.exp(logs[(a - 1).clip(0)] + logs[b] - logs[a + b])
        groups = [*self._groups()] if n_together < len(others) else self._groups()
        for run in np.split(others, len(others) // n_together):
            out = self._zeros(n_rows, n_columns)
            with use_threads(self.n_jobs, n_rows * len(run) * len(self.trees) * self.depth) as threads:
                sources = per_thread(threads.n_threads, (n_columns,), np.uint8)
                partings = per_thread(threads.n_threads, (2, most), np.int64)
                for routes, value, column in groups:
                    most_rows = threads.n_threads * max(1, STEPS_PER_CALL // (len(value) * len(run)))
                    for rows, block in table.blocks(most_rows):
                        contrast = Contrast(routes, value, column, shares, block, run, out[rows], sources, partings)
                        contrast_rows(threads, contrast)
            yield out

    def _walk(self, pairs: Array) -> Array:
        n_rows, n_columns = self.table.shape
        points, masses = np.polynomial.legendre.leggauss(max(1, (min(self.depth, n_columns) + 1) // 2))
        out = self._zeros(n_rows, n_columns)
        with use_threads(self.n_jobs, n_rows * len(self.trees.nodes.feature)) as threads:
            n_values = min(self.width, self.trees.n_values)
            states = _path_states(threads.n_threads, self.depth + 1, len(points), n_values, n_columns, self.width)
            for routes, value, column in self._groups():
                most_rows = threads.n_threads * LANES * max(1, STEPS_PER_CALL // (LANES * value.size * len(points)))
                for rows, block in self.table.blocks(most_rows):
                    query = shapley.Query(
                        routes, value, column, (points + 1) / 2, masses / 2, block, out[rows], pairs[rows]
                    )
                    shapley.explain(threads, query, states)
        return out

    def as_dense(self, values: Array) -> Array:
        """Spread the values out over all of the model's columns."""
        n_features = self.model.schema.n_columns
        if len(self.sources) == n_features:
            return values
        job = f"a dense array of {len(values):,} × {n_features:,} SHAP values"
        check_memory(8 * len(values) * n_features * values.shape[2], job, "pass sparse=True, or fewer rows")
        dense = np.zeros((len(values), n_features, values.shape[2]))
        dense[:, self.sources] = values
        return dense

    def as_sparse(self, values: Array) -> list[Any]:
        """A SciPy CSR matrix for each output."""
        csr_matrix = need("scipy.sparse", "sparse").csr_matrix
        parts = (csr_matrix(values[..., k]) for k in range(values.shape[2]))
        shape = len(values), self.model.schema.n_columns
        return [csr_matrix((part.data, self.sources[part.indices], part.indptr), shape) for part in parts]
