"""What makes an estimator a classifier or a regressor: predicting and scoring."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.dataset import with_own_target
from ..kernels.jit import Array
from ..model.outputs import label_outputs, per_output, score_outputs
from .base import Estimator, predict_one_row, predict_outputs, with_parameters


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
