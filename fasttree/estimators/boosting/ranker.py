"""Learning to rank."""

from __future__ import annotations

import re
from typing import Any, ClassVar, Self

from ...builders.boosting.objectives.ranking import LambdaRank
from ...builders.boosting.ranking import Ranking
from ...builders.reader import ReadSpec, Rows, read_target
from ..base import with_parameters
from ..docstrings import BOOSTER, documented
from ..parameters import NONE, Allowed, one_of
from .eval_sets import list_eval_sets, metrics_of
from .gradient_boosting import GradientBoosting
from .predicting import BoostedRegressor
from .translation import fit_booster

SCORED_RANKS = 10


@documented(BOOSTER)
@with_parameters
class GradientBoostingRanker(BoostedRegressor, GradientBoosting):
    """LambdaMART: boosted trees whose scores order each query's rows by relevance."""

    _estimator_type = "ranker"
    _takes_outputs = False
    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoosting._own_rules | {
        "loss": one_of("lambdarank", "pairwise"),
        "eval_metric": metrics_of(
            "'loss', 'ndcg', 'map', 'ndcg@k' or 'map@k'", re.compile(r"loss|(ndcg|map)(@[1-9]\d*)?").fullmatch
        ),
        "base_score": NONE,
    }

    loss: str = "lambdarank"
    eval_metric: Any = LambdaRank.default_metric

    def fit(  # type: ignore[override]
        self,
        X: Any,
        y: Any = None,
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
        eval_sets = list_eval_sets(Rows(None, None), eval_set, sample_weight_eval_set, base_margin_eval_set, eval_qid)
        return fit_booster(self, Rows(X, y, sample_weight, base_margin, qid), eval_sets, callbacks)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, qid: Any = None, base_margin: Any = None
    ) -> float:
        """The queries' mean NDCG at 10."""
        scores = self.predict(X, base_margin=base_margin)
        spec = ReadSpec(task="ranker", objective_for=lambda _: LambdaRank())
        target = read_target(Rows(X, y, sample_weight, qid=qid), {0: len(scores)}, spec).target
        return Ranking(target).ndcg(scores, SCORED_RANKS)
