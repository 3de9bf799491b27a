"""Boosting for censored times."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from ...kernels.jit import Array
from ...kernels.survival import DISTRIBUTIONS, as_cumulative_hazards
from ...model.fitted import apply_link
from ...model.predictor import check_outputs
from ..base import with_parameters
from ..docstrings import BOOSTER, documented
from ..parameters import Allowed, check_parameters, one_of
from ..survival import SURVIVAL, Survival
from .eval_sets import metrics_of
from .gradient_boosting import GradientBoosting
from .predicting import boosted_outputs, raw_scores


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
    aft_scale: float = 1.0

    def predict(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """Risks: with Cox's loss the hazard ratio, and with "aft" 1 over the typical time."""
        return boosted_outputs(self, X, base_margin, iteration_range)[:, 0]

    def _curves(self, X: Any, times: Array, is_survival: bool, base_margin: Any) -> Array:
        check_parameters(self)
        raw, known = raw_scores(self, X, base_margin), self.unique_times_
        check_outputs(len(raw), len(times))
        if self.loss == "cox":
            baseline = np.append(0, self._model.records["baseline"])[known.searchsorted(times, "right")]
            hazards = apply_link("exp", raw) * baseline
        else:
            with np.errstate(divide="ignore"):
                hazards = (np.log(times.clip(0)) + raw) / self.aft_scale
            as_cumulative_hazards(DISTRIBUTIONS.index(self.aft_distribution), hazards.reshape(-1))
        return np.exp(np.negative(hazards, out=hazards), out=hazards) if is_survival else hazards
