"""The objective that orders each query's rows."""

from __future__ import annotations

import numpy as np

from ....data.communicator import Communicator
from ....kernels.boosting.losses import GivenDerivatives
from ....kernels.boosting.ranking import compute_lambdas
from ....kernels.boosting.schedule import Schedule
from ....kernels.jit import Array
from ....kernels.jit.programs import Line
from ..ranking import Ranking
from ..scores import Scores, new_schedule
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

    def measure(self, scores: Scores, out: Array) -> list[Line]:
        return self.gradients(scores, new_schedule(share=0.0), out).lines  # No query is drawn, so no pair is visited.

    def gradients(self, scores: Scores, schedule: Schedule, out: Array) -> Gradients:
        queries = Ranking(scores.target, scores.threads.n_threads).queries._replace(is_pairwise=self.name == "pairwise")
        lambdas, ndcgs = GivenDerivatives(*np.zeros((2, 1, scores.n_padded))), np.empty(len(queries.ideals))
        n_queries = sum(scores.communicator.gather(len(ndcgs)))
        bound = compute_lambdas.bind(
            scores.threads, queries, scores.rows.scores[0], schedule, lambdas, ndcgs, n_queries, out
        )
        return Gradients(lambdas, [Line(bound), *scores.add_across_ranks(out)], is_sampled=True)


class Pairwise(LambdaRank):
    """RankNet's logistic loss on each pair. The loss that is reported is the same."""

    name = "pairwise"
