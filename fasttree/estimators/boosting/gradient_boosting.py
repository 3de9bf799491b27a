"""Gradient-boosted trees with XGBoost's objective, for classes and for numbers."""

from __future__ import annotations

from typing import Any, ClassVar, Self

import numpy as np

from ...builders.boosting.metrics import CLASS_METRICS, VALUE_METRICS
from ...builders.boosting.objectives.regression import REGRESSION
from ...builders.boosting.params import BoostingParams
from ...builders.reader import Rows
from ...data.archive import require
from ...kernels.binning.edges import MAX_FINE_BINS
from ...model.fitted import Model
from ..base import recorded, with_parameters
from ..docstrings import BOOSTER, documented
from ..ensemble import Ensemble
from ..parameters import FUNCTION, NONE, Allowed, one_of, whole
from .eval_sets import list_eval_sets, metrics_of
from .predicting import Boosted, BoostedClassifier, BoostedRegressor
from .translation import fit_booster


@with_parameters
class GradientBoosting(Boosted, Ensemble, BoostingParams):
    _takes_outputs = True
    _own_rules: ClassVar[dict[str, Allowed]] = {"max_bins": whole(2, MAX_FINE_BINS) | one_of("auto") | NONE}

    eval_metric: Any = "loss"
    max_bins: int | str | None = 255
    categorical_features: Any = "auto"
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


@documented(BOOSTER)
@with_parameters
class GradientBoostingClassifier(BoostedClassifier, GradientBoosting):
    """Boosted trees for classes, or for several labels."""

    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoosting._own_rules | {
        "loss": one_of("log_loss", "logistic", "softmax") | FUNCTION,
        "eval_metric": metrics_of(*one_of(*CLASS_METRICS)),
    }

    loss: Any = "log_loss"
    scale_pos_weight: float = 1.0


@documented(BOOSTER)
@with_parameters
class GradientBoostingRegressor(BoostedRegressor, GradientBoosting):
    """Boosted trees for one or several numbers, or for quantiles."""

    _own_rules: ClassVar[dict[str, Allowed]] = GradientBoosting._own_rules | {
        "loss": one_of(*REGRESSION) | FUNCTION,
        "eval_metric": metrics_of(*one_of(*VALUE_METRICS)),
    }

    loss: Any = "squared_error"
    quantile_alpha: Any = 0.5
    huber_slope: float = 1.0
    tweedie_variance_power: float = 1.5
