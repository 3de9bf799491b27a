"""Rows in queries, and their ranking metrics."""

from __future__ import annotations

import numpy as np

from ...kernels.boosting.ranking import N_LINES, TOP, Queries, sort_queries
from ...kernels.jit import Array
from ...kernels.jit.simd import LANES
from ..examples import Target


class Ranking:
    """A query without a relevant row scores 1. A query's weight is the mean of its rows'.

    A metric is its mean over all orders of the rows with equal scores, or with `credits_order` that of the given one.
    """

    def __init__(self, target: Target, n_threads: int = 1, credits_order: bool = False) -> None:
        self.credits_order = credits_order
        assert target.queries is not None
        rows = np.argsort(target.queries, kind="stable")
        self.sizes = np.unique(target.queries, return_counts=True)[1]
        starts = np.append(0, self.sizes.cumsum())
        self.first_of = np.repeat(starts[:-1], self.sizes)
        self.query_of = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.ranks = np.arange(len(rows)) - self.first_of
        gains = 2.0**target.values - 1
        longest = int(self.sizes.max(initial=0)) + 2 * LANES
        self.discounts = 1 / np.log2(np.arange(longest) + 2)
        self.best_gains = gains[np.lexsort((-gains, target.queries))]
        self.weights = np.ones(len(self.sizes))
        if target.weights is not None:
            self.weights = self._per_query(target.weights[rows] / (target.weights.max(initial=0) or 1)) / self.sizes
        ideals, room = self._dcg(self.best_gains, TOP), np.zeros((n_threads, N_LINES, longest))
        self.queries = Queries(starts, rows, self.ranks.astype(np.int32), gains, self.discounts, ideals, False, room)

    def _per_query(self, terms: Array) -> Array:
        return np.bincount(self.query_of, terms, len(self.sizes)).astype(np.float64)

    def _dcg(self, ranked_gains: Array, k: float) -> Array:
        return self._per_query(ranked_gains * self.discounts[self.ranks] * (self.ranks < k))

    def _ranked(self, scores: Array) -> tuple[Array, Array, Array]:
        """By rank: each row's gain, and the place and the size of the run of equal scores that it is in."""
        sort_queries(self.queries, np.array(scores))
        rows = self.queries.rows[self.first_of + self.queries.order]
        is_first = (self.ranks == 0) | (scores[rows] != np.roll(scores[rows], 1)) | self.credits_order
        firsts = np.flatnonzero(is_first)
        return self.queries.gains[rows], firsts, np.diff(firsts, append=len(rows))

    def _mean_share(self, found: Array, best: Array) -> float:
        return float(np.average(np.divide(found, best, np.ones(len(best)), where=best > 0), weights=self.weights))

    def ndcg(self, scores: Array, k: float) -> float:
        gains, firsts, sizes = self._ranked(scores)
        gains = np.repeat(np.add.reduceat(gains, firsts) / sizes, sizes)
        return self._mean_share(self._dcg(gains, k), self._dcg(self.best_gains, k))

    def mean_average_precision(self, scores: Array, k: float) -> float:
        """Any relevance above 0 counts. The mean over tied rows' orders is that of McSherry and Najork (2008)."""
        gains, firsts, sizes = self._ranked(scores)
        is_hit = (gains > 0).astype(np.int64)
        first, size, n_hits = (np.repeat(x, sizes) for x in (firsts, sizes, np.add.reduceat(is_hit, firsts)))
        before = is_hit.cumsum() - is_hit
        within = (np.arange(len(gains)) - first) * (n_hits - 1) / (size - 1).clip(1)
        precisions = n_hits / size * (before[first] - before[self.first_of] + within + 1) / (self.ranks + 1)
        return self._mean_share(self._per_query(precisions * (self.ranks < k)), self._per_query(is_hit).clip(max=k))
