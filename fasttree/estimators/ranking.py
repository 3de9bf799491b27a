"""Learning to rank."""

from __future__ import annotations

import re
from typing import Any, ClassVar, Self

from ..builders.boosting.losses import Loss
from ..builders.boosting.ranking import LAMBDARANK, Ranking
from ..builders.examples import Target
from .base import with_parameters
from .boosted import BoostedRegressor
from .docstrings import BOOSTER, documented
from .gradient_boosting import GradientBoosting
from .parameters import NONE, Allowed
from .watching import Given, list_eval_sets, metrics_of, with_companions

SCORED_RANKS = 10


@documented(BOOSTER)
@with_parameters
class GradientBoostingRanker(BoostedRegressor, GradientBoosting):
    """LambdaMART: boosted trees whose scores order each query's rows by relevance."""

    _estimator_type = "ranker"
    _ranks = True
    _own_rules: ClassVar[dict[str, Allowed]] = {
        "eval_metric": metrics_of(
            "'loss', 'ndcg', 'map', 'ndcg@k' or 'map@k'", re.compile(r"loss|(ndcg|map)(@[1-9]\d*)?").fullmatch
        ),
        "base_score": NONE,
    }

    eval_metric: Any = "ndcg@10"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        qid: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        eval_qid: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """`y` is each row's relevance, from 0 to 31, and `qid` its query. A query's rows need not be adjacent."""
        eval_sets = list_eval_sets(Given(None, None), eval_set, sample_weight_eval_set, base_margin_eval_set, eval_qid)
        return self._read_and_fit(Given(X, y, sample_weight, base_margin, qid), eval_sets, callbacks)

    def _loss(self, target: Target) -> Loss:
        return LAMBDARANK

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None, base_margin: Any = None) -> float:
        """The queries' mean NDCG at 10."""
        scores = self.predict(X, base_margin=base_margin)
        target = with_companions(self._read_target(y, sample_weight, len(scores))[0], Given(X, y, qid=qid), LAMBDARANK)
        LAMBDARANK.check_targets(target.values)
        return Ranking(target).ndcg(scores, SCORED_RANKS)
