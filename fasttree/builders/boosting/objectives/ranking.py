"""Rows in queries, their ranking metrics, and the objectives that order them."""

from __future__ import annotations

import numpy as np

from ....data.communicator import Communicator
from ....kernels.boosting.gradients import Schedule
from ....kernels.boosting.losses import GivenDerivatives
from ....kernels.boosting.ranking import N_LINES, TOP, Queries, compute_lambdas, sort_queries
from ....kernels.jit import Array
from ....kernels.jit.simd import LANES
from ...examples import Target
from ..scores import Measure, Scores, new_schedule
from .base import Gradients, Objective, check_domain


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
        """Rank the rows, and give each one's gain, and the place and the size of its run of equal scores."""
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


MAX_RELEVANCE = 31


class LambdaRank(Objective):
    """LambdaMART. The loss is 1 less the queries' mean NDCG at 30."""

    name = "lambdarank"
    default_metric = "ndcg@10"
    needs_queries = True
    fits_mean = False

    def check_targets(self, y: Array) -> None:
        check_domain(y, (y >= 0) & (y <= MAX_RELEVANCE), f"ranking needs relevances from 0 to {MAX_RELEVANCE}")

    def best_scores(self, y: Array, weights: Array, communicator: Communicator) -> Array:
        return np.zeros(1)

    def measure(self, scores: Scores) -> Measure:
        return self._bind(scores, new_schedule(share=0.0))[1]  # No query is drawn, so no pair is visited.

    def gradients(self, scores: Scores, schedule: Schedule) -> Gradients:
        return Gradients(*self._bind(scores, schedule), is_sampled=True)

    def _bind(self, scores: Scores, schedule: Schedule) -> tuple[GivenDerivatives, Measure]:
        queries = Ranking(scores.target, scores.threads.n_threads).queries._replace(is_pairwise=self.name == "pairwise")
        lambdas, ndcgs = GivenDerivatives(*np.zeros((2, 1, scores.n_padded))), np.empty(len(queries.ideals))
        n_queries = sum(scores.communicator.allgather(len(ndcgs)))
        out = np.empty(1)
        step = compute_lambdas.bind(
            scores.threads, queries, scores.rows.scores[0], schedule, lambdas, ndcgs, n_queries, out
        )

        def refresh() -> float:
            step()
            return scores.communicator.allreduce_sum(out).item()

        return lambdas, refresh


class Pairwise(LambdaRank):
    """RankNet's logistic loss on each pair. The loss that is reported is the same."""

    name = "pairwise"
