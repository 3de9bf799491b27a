"""What makes an estimator one of censored times: risks, concordance and curves."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..builders.survival import concordance
from ..data.archive import require
from ..data.targets import read_censored, read_numbers, read_weights
from ..kernels.jit import Array
from ..model.fitted import Model
from .base import Estimator, recorded, with_parameters

SURVIVAL = """y says for each row whether its event was seen, and the time of that or of the end of watching.
It is a structured array as in scikit-survival, or a table with those two columns."""


class StepFunction(NamedTuple):
    """A curve with the values `y` from the times `x` on. Calling it gives its values at any times."""

    x: Array
    y: Array
    first: float

    def __call__(self, times: Any) -> Any:
        return np.append(self.first, self.y)[self.x.searchsorted(times, "right")]


@with_parameters
class Survival(Estimator):
    _estimator_type = "survival"
    _takes_outputs = False

    unique_times_ = recorded("times", "fasttree that has run to its end", "a curve, like unique_times_,")

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """Concordance: of the pairs in which one row is known to fail first, the share where it has the higher risk."""
        risks = self.predict(X, **{} if base_margin is None else {"base_margin": base_margin})  # type: ignore[attr-defined]
        return concordance(risks, read_censored(y, len(risks)), read_weights(sample_weight, len(risks)))

    def _curves(self, X: Any, times: Array, is_survival: bool, base_margin: Any) -> Array:
        raise NotImplementedError

    def _predict_curves(self, X: Any, return_array: bool, times: Any, is_survival: bool, base_margin: Any) -> Array:
        own = self.unique_times_ if times is None else read_numbers(np.atleast_1d(times), None, "times")
        curves = self._curves(X, own, is_survival, base_margin)
        if return_array or times is not None:
            return curves
        return np.fromiter((StepFunction(own, y, float(is_survival)) for y in curves), object, len(curves))

    def predict_survival_function(
        self, X: Any, return_array: bool = False, *, times: Any = None, base_margin: Any = None
    ) -> Array:
        """Each row's chance to be without an event, as a function with `x` and `y`.

        Given `times`, it is a (rows, times) array instead, and so it is with `return_array`, at `unique_times_`.
        """
        return self._predict_curves(X, return_array, times, True, base_margin)

    def predict_cumulative_hazard_function(
        self, X: Any, return_array: bool = False, *, times: Any = None, base_margin: Any = None
    ) -> Array:
        """Each row's cumulative hazard, in the forms of `predict_survival_function`."""
        return self._predict_curves(X, return_array, times, False, base_margin)

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        times = model.records.get("times", np.zeros(1))
        require(times.ndim == 1 and len(times) and (np.diff(times) > 0).all(), "the times do not ascend")
