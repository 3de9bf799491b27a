"""The objective that orders each query's rows."""

from __future__ import annotations

import numpy as np

from ....data.communicator import Communicator
from ....kernels.boosting.losses import GivenDerivatives
from ....kernels.boosting.ranking import compute_lambdas
from ....kernels.boosting.schedule import Schedule
from ....kernels.jit import Array
from ..ranking import Ranking
from ..scores import Measure, Scores, new_schedule
from .base import Gradients, Objective, check_domain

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
        n_queries = sum(scores.communicator.gather(len(ndcgs)))
        out = np.empty(1)
        step = compute_lambdas.bind(
            scores.threads, queries, scores.rows.scores[0], schedule, lambdas, ndcgs, n_queries, out
        )

        def refresh() -> float:
            step()
            return scores.communicator.add(out).item()

        return lambdas, refresh


class Pairwise(LambdaRank):
    """RankNet's logistic loss on each pair. The loss that is reported is the same."""

    name = "pairwise"
