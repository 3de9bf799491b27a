"""What makes an estimator a classifier or a regressor: reading the target, predicting and scoring."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builders.workspace import Target
from ..data.targets import match_classes, read_classes, read_numbers, read_weights, weigh_classes
from ..kernels.compiler import Array
from ..model.fitted import pick_classes
from .base import Estimator, with_parameters


@with_parameters
class Classifier(Estimator):
    _estimator_type = "classifier"

    class_weight: dict[Any, float] | str | None = None

    def _read_target(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Target, Array | None]:
        classes, codes = read_classes(y, n_rows)
        weights = weigh_classes(self.class_weight, classes, codes, read_weights(sample_weight, n_rows))
        return Target(codes, weights, len(classes)), classes

    @property
    def classes_(self) -> Array:
        assert self._model.classes is not None
        return self._model.classes

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict_proba(self, X: Any) -> Array:
        """(rows, classes): probabilities, in the order of `classes_`."""
        return self._outputs(X)

    def predict_log_proba(self, X: Any) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> Array:
        """Each row's most probable class; of equals, the first in `classes_`."""
        return self.classes_.take(pick_classes(self._outputs(X)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted right."""
        outputs = self._outputs(X)
        truth = match_classes(y, len(outputs), self.classes_, "y")
        return self._score_outputs(outputs, truth, read_weights(sample_weight, len(outputs)))

    @staticmethod
    def _score_outputs(outputs: Array, truth: Array, weights: Array | None) -> float:
        return float(np.average(pick_classes(outputs) == truth, weights=weights))


@with_parameters
class Regressor(Estimator):
    _estimator_type = "regressor"

    def _read_target(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Target, Array | None]:
        return Target(read_numbers(y, n_rows, "y"), read_weights(sample_weight, n_rows), 0), None

    def predict(self, X: Any) -> Array:
        return self._outputs(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the target's variance that is explained."""
        outputs = self._outputs(X)
        truth = read_numbers(y, len(outputs), "y")
        return self._score_outputs(outputs, truth, read_weights(sample_weight, len(outputs)))

    @staticmethod
    def _score_outputs(outputs: Array, truth: Array, weights: Array | None) -> float:
        error = np.average((truth - outputs[:, 0]) ** 2, weights=weights)
        variance = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
        return float(1 - error / variance if variance > 0 else error == 0)
