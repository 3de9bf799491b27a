"""Gradient-boosted trees for classes, numbers, rankings and censored times."""

from __future__ import annotations

import re
from typing import Any, ClassVar, Self

import numpy as np

from ...builders.boosting.metrics import CLASS_METRICS, VALUE_METRICS
from ...builders.boosting.objectives.ranking import LambdaRank, Ranking
from ...builders.boosting.objectives.regression import REGRESSION
from ...builders.boosting.params import BoostingParams
from ...builders.reader import ReadSpec, Rows, read_target
from ...data.archive import require
from ...kernels.binning.edges import MAX_FINE_BINS
from ...kernels.jit import Array
from ...kernels.survival import DISTRIBUTIONS, as_cumulative_hazards
from ...model.fitted import Model, apply_link
from ...model.predictor import check_outputs
from ..base import recorded, with_parameters
from ..ensemble import Ensemble
from ..parameters import BOOSTER, FUNCTION, NONE, Allowed, check_parameters, documented, one_of, whole
from ..tasks import SURVIVAL, Survival
from .predicting import Boosted, BoostedClassifier, BoostedRegressor, boosted_outputs, raw_scores
from .translation import fit_booster, list_eval_sets, metrics_of, metrics_or_scorers, refit_booster


@with_parameters
class GradientBoosting(Boosted, Ensemble, BoostingParams):
    _takes_outputs = True
    _own_rules: ClassVar[dict[str, Allowed]] = {"max_bins": whole(2, MAX_FINE_BINS) | one_of("auto") | NONE}

    eval_metric: Any = "loss"
    max_bins: int | str | None = 255
    categorical_features: Any = "auto"
    derived_features: Any = None
    importance_type: str = "total_gain"
    callbacks: Any = None
    random_state: Any = None

    train_loss_ = recorded("train_loss", "any parameters")
    validation_loss_ = recorded("validation_loss", "validation rows")
    best_iteration_ = recorded("best_iteration", "validation rows")
    best_score_ = recorded("best_score", "validation rows")

    @property
    def evals_result_(self) -> dict[str, dict[str, list[float]]]:
        """Each evaluation set's metrics after each round."""
        found = self._model.records.get("evals_result") or {
            "validation_0": {str(self.eval_metric): self.validation_loss_}
        }
        return {name: {metric: x.tolist() for metric, x in columns.items()} for name, columns in found.items()}

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        require(
            type(model.records["seed"]) is int and np.ndim(model.records["train_loss"]) == 1, "the history is missing"
        )

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        base_margin: Any = None,
        eval_set: Any = None,
        sample_weight_eval_set: Any = None,
        base_margin_eval_set: Any = None,
        callbacks: Any = None,
    ) -> Self:
        """`eval_set` is a list of (X, y) pairs to measure after each round.

        `base_margin` gives rows their first scores.
        """
        single = Rows(X_val, y_val, sample_weight_val)
        eval_sets = list_eval_sets(single, eval_set, sample_weight_eval_set, base_margin_eval_set)
        return fit_booster(self, Rows(X, y, sample_weight, base_margin), eval_sets, callbacks)

    def refit(
        self,
        X: Any,
        y: Any = None,
        decay_rate: float = 0.9,
        *,
        sample_weight: Any = None,
        base_margin: Any = None,
        qid: Any = None,
    ) -> Self:
        """A new booster with the same splits and constraints, and with leaves that are boosted again on these rows.

        Each leaf keeps `decay_rate` of its old value. This booster stays as it is.
        """
        return refit_booster(self, self, self._model, Rows(X, y, sample_weight, base_margin, qid), decay_rate)


@documented(BOOSTER)
@with_parameters
class GradientBoostingClassifier(BoostedClassifier, GradientBoosting):
    """Boosted trees for classes, or for several labels."""

    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoosting._own_rules | {
        "loss": one_of("log_loss", "logistic", "softmax") | FUNCTION,
        "eval_metric": metrics_or_scorers(CLASS_METRICS),
    }

    loss: Any = "log_loss"
    scale_pos_weight: float = 1.0


@documented(BOOSTER)
@with_parameters
class GradientBoostingRegressor(BoostedRegressor, GradientBoosting):
    """Boosted trees for one or several numbers, or for quantiles."""

    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoosting._own_rules | {
        "loss": one_of(*REGRESSION) | FUNCTION,
        "eval_metric": metrics_or_scorers(VALUE_METRICS),
    }

    loss: Any = "squared_error"
    quantile_alpha: Any = 0.5
    huber_slope: float | None = None
    tweedie_variance_power: float = 1.5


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


@documented(f"`unique_times_`, {BOOSTER}", SURVIVAL)
@with_parameters
class GradientBoostingSurvival(Survival, GradientBoosting):
    """Boosted trees for the time until an event, by proportional hazards or by accelerated failure times."""

    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoosting._own_rules | {
        "loss": one_of("cox", "aft"),
        "eval_metric": metrics_of(*one_of("loss", "concordance")),
    }

    loss: str = "cox"
    aft_distribution: str = "normal"
    aft_scale: float | None = None
    ties: str = "auto"
    max_depth: int | None = 3
    gamma: float | None = None

    @property
    def aft_scale_(self) -> float:
        """The scale of the noise that the curves use, whether it was given or estimated."""
        scale = self._model.records.get("aft_scale", self.aft_scale)
        if self.loss != "aft" or scale is None:
            raise AttributeError("aft_scale_ exists only after a fit with loss='aft'")
        return scale

    def predict(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """Risks: with Cox's loss the hazard ratio, and with "aft" 1 over the typical time."""
        return boosted_outputs(self, X, base_margin, iteration_range)[:, 0]

    def _curves(self, X: Any, times: Array, is_survival: bool, base_margin: Any) -> Array:
        check_parameters(self)
        raw, known = raw_scores(self, X, base_margin), self.unique_times_
        check_outputs(len(raw), len(times))
        if self.loss == "cox":
            baseline = np.append(0, self._model.records["baseline"])[known.searchsorted(times, "right")]
            hazards = apply_link("exp", raw - self._model.records.get("baseline_score", 0.0)) * baseline
        else:
            with np.errstate(divide="ignore"):
                hazards = (np.log(times.clip(0)) + raw) / self.aft_scale_
            as_cumulative_hazards(DISTRIBUTIONS.index(self.aft_distribution), hazards.reshape(-1))
        return np.exp(np.negative(hazards, out=hazards), out=hazards) if is_survival else hazards
