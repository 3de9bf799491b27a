"""What makes an estimator a classifier or a regressor: predicting and scoring."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.dataset import with_own_target
from ..data.targets import match_classes, read_numbers, read_weights, split_outputs
from ..kernels.jit import Array
from ..model.fitted import pick_classes
from .base import Estimator, predict_one_row, predict_outputs, with_parameters


def _columns_of(y: Any, n_outputs: int) -> list[Any]:
    columns = split_outputs(y)
    if len(columns) != n_outputs:
        raise ValueError(f"y has {len(columns)} columns, but had {n_outputs} in fit")
    return columns


def per_output(outputs: Array, classes: Any) -> list[Array]:
    """Probabilities side by side, parted into one array per output."""
    return np.split(outputs, np.cumsum([*map(len, classes[:-1])]), axis=1) if isinstance(classes, list) else [outputs]


def label_outputs(outputs: Array, classes: Any) -> Array:
    """What `predict` makes of probabilities or values."""
    if classes is None:
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs
    if not isinstance(classes, list):
        return classes.take(pick_classes(outputs))
    columns = [label_outputs(*pair) for pair in zip(per_output(outputs, classes), classes, strict=True)]
    is_mixed = len({column.dtype.kind for column in columns}) > 1
    return np.column_stack([column.astype(object) if is_mixed else column for column in columns])


def _r_squared(predicted: Array, truth: Array, weights: Array | None) -> float:
    error = np.average((truth - predicted) ** 2, weights=weights)
    variance = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
    return float(1 - error / variance if variance > 0 else error == 0)


def score_outputs(outputs: Array, classes: Any, y: Any, sample_weight: Any) -> float:
    """The share of rows that are right in every output, or without classes the mean R²."""
    n_rows, weights = len(outputs), read_weights(sample_weight, len(outputs))
    if classes is None:
        pairs = zip(outputs.T, _columns_of(y, outputs.shape[1]), strict=True)
        return float(np.mean([_r_squared(own, read_numbers(column, n_rows, "y"), weights) for own, column in pairs]))
    parts, is_right = per_output(outputs, classes), np.ones(n_rows, bool)
    for part, own, column in zip(
        parts, classes if len(parts) > 1 else [classes], _columns_of(y, len(parts)), strict=True
    ):
        is_right &= pick_classes(part) == match_classes(column, n_rows, own, "y")
    return float(np.average(is_right, weights=weights))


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
