"""Gradient-boosted trees with XGBoost's objective, for classes and for numbers."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np

from ..builders.boosting.losses import Loss, class_loss, value_loss
from ..builders.boosting.metrics import CLASS_METRICS, VALUE_METRICS
from ..builders.examples import Target
from ..data.targets import read_columns, read_weights, split_outputs
from ..kernels.jit import Array
from .base import with_parameters
from .boosted import BoostedClassifier, BoostedRegressor
from .docstrings import BOOSTER, documented
from .gradient_boosting import GradientBoosting
from .parameters import FUNCTION, Allowed, one_of
from .watching import Given, list_eval_sets, metrics_of


class _Fitting(GradientBoosting):
    _takes_outputs = True

    def fit(
        self,
        X: Any,
        y: Any,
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
        single = Given(X_val, y_val, sample_weight_val)
        eval_sets = list_eval_sets(single, eval_set, sample_weight_eval_set, base_margin_eval_set)
        return self._read_and_fit(Given(X, y, sample_weight, base_margin), eval_sets, callbacks)


@documented(BOOSTER)
@with_parameters
class GradientBoostingClassifier(BoostedClassifier, _Fitting):
    """Boosted trees for classes, or for several labels."""

    _own_rules: ClassVar[dict[str, Allowed]] = {
        "loss": one_of("log_loss", "logistic", "softmax") | FUNCTION,
        "eval_metric": metrics_of(*one_of(*CLASS_METRICS)),
    }

    loss: Any = "log_loss"
    scale_pos_weight: float = 1.0

    def _read_target(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Target, Any, Array | None]:
        """Several labels are a column of 0 and 1 each."""
        columns = split_outputs(y)
        if len(columns) == 1:
            return super()._read_target(y, sample_weight, n_rows)
        if self.class_weight is not None or self.loss == "softmax":
            raise ValueError("class_weight and loss='softmax' are not supported with several labels")
        values = read_columns(y, n_rows, len(columns), "y, which has a column of 0 and 1 for each label,")
        classes = [np.array([0, 1], np.asarray(column).dtype) for column in columns]
        return Target(values, read_weights(sample_weight, n_rows), 0, len(columns)), classes, None

    def _loss(self, target: Target) -> Loss:
        if self.scale_pos_weight != 1 and target.n_classes != 2:
            raise ValueError("scale_pos_weight is for one target of two classes; use class_weight or sample_weight")
        if target.n_outputs > 1:
            return dataclasses.replace(class_loss(self.loss, 2), width=target.n_outputs)
        return class_loss(self.loss, target.n_classes)

    def _weighted(self, target: Target) -> Target:
        if self.scale_pos_weight == 1:
            return target
        factors = np.where(target.values == 1, float(self.scale_pos_weight), 1.0)
        return target._replace(weights=factors if target.weights is None else factors * target.weights)


@documented(BOOSTER)
@with_parameters
class GradientBoostingRegressor(BoostedRegressor, _Fitting):
    """Boosted trees for one or several numbers, or for quantiles."""

    _own_rules: ClassVar[dict[str, Allowed]] = {
        "loss": one_of("squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie")
        | FUNCTION,
        "eval_metric": metrics_of(*one_of(*VALUE_METRICS)),
    }

    loss: Any = "squared_error"
    quantile_alpha: Any = 0.5
    huber_slope: float = 1.0
    tweedie_variance_power: float = 1.5

    def _loss(self, target: Target) -> Loss:
        loss = value_loss(self.loss, self.quantile_alpha, self.huber_slope, self.tweedie_variance_power)
        if loss.levels and target.n_outputs > 1:
            raise ValueError("a list in quantile_alpha is not supported with several targets")
        if np.size(self.quantile_alpha) > 1 and not loss.levels:
            raise ValueError("a list in quantile_alpha needs loss='quantile'")
        return loss if loss.levels else dataclasses.replace(loss, width=target.n_outputs)
