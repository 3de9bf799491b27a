"""What makes an estimator a classifier, a regressor or one of censored times: predicting and scoring."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..builders.survival import concordance
from ..data.archive import require
from ..data.dataset import with_own_target
from ..data.targets import read_censored, read_numbers, read_weights
from ..kernels.jit import Array
from ..model.fitted import Model
from ..model.outputs import label_outputs, per_output, score_outputs
from .base import Estimator, predict_one_row, predict_outputs, recorded, with_parameters


@with_parameters
class Classifier(Estimator):
    _estimator_type = "classifier"

    class_weight: Any = None

    @property
    def classes_(self) -> Any:
        return self._model.classes

    @property
    def n_classes_(self) -> Any:
        return [*map(len, self._model.classes)] if self.n_outputs_ > 1 else len(self._model.classes)

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes): probabilities, in the order of `classes_`. For several outputs, a list of those."""
        parts = per_output(predict_outputs(self, X), self._model.classes)
        return parts if len(parts) > 1 else parts[0]

    def predict_log_proba(self, X: Any) -> Any:
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [*map(np.log, probabilities)] if isinstance(probabilities, list) else np.log(probabilities)

    def predict(self, X: Any) -> Array:
        """Each row's most probable class; of equals, the first in `classes_`."""
        classes = self._model.classes
        if type(classes) is not list and (found := predict_one_row(self, X)):
            return classes[found[1] : found[1] + 1].copy()
        return label_outputs(self._standings(X), classes)

    def _standings(self, X: Any) -> Array:
        """Anything that orders the classes as their probabilities do."""
        return predict_outputs(self, X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of rows that are predicted right, in every output."""
        return score_outputs(predict_outputs(self, X), self._model.classes, *with_own_target(X, y, sample_weight))


@with_parameters
class Regressor(Estimator):
    _estimator_type = "regressor"

    def predict(self, X: Any) -> Array:
        return label_outputs(predict_outputs(self, X), None)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², the share of the target's variance that is explained; for several outputs, its mean."""
        return score_outputs(predict_outputs(self, X), None, *with_own_target(X, y, sample_weight))


SURVIVAL = """y says for each row whether its event was seen, and the time of that or of the end of watching.
It is a structured array as in scikit-survival, or a table with those two columns."""


class StepFunction(NamedTuple):
    """A curve with the values `y` from the times `x` on. Calling it gives its values at any times."""

    x: Array
    y: Array
    first: float

    def __call__(self, times: Any) -> Any:
        numbers = np.asarray(times)
        if numbers.dtype.kind not in "fiu":
            numbers = read_numbers(numbers.reshape(-1), None, "times").reshape(numbers.shape)
        return np.append(self.first, self.y)[self.x.searchsorted(numbers, "right")]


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
