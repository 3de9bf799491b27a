"""What makes an estimator a classifier or a regressor: reading the target, predicting and scoring."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..builders.examples import Target
from ..data.targets import class_factors, match_classes, read_classes, read_numbers, read_weights, split_outputs
from ..kernels.jit import Array
from ..model.fitted import pick_classes
from .base import Estimator, with_parameters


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


@with_parameters
class Classifier(Estimator):
    _estimator_type = "classifier"

    class_weight: Any = None

    def _read_target(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Target, Any, Array | None]:
        """The target, the classes, and the factors that `class_weight` has put on them."""
        outputs = [read_classes(column, n_rows) for column in (split_outputs(y) if self._takes_outputs else [y])]
        weights = read_weights(sample_weight, n_rows)
        factors = None
        if (choices := self._class_weights(len(outputs))) is not None:
            product = np.ones(n_rows) if weights is None else weights.copy()
            for (classes, codes), choice in zip(outputs, choices, strict=True):
                factors = class_factors(choice, classes, np.bincount(codes, weights, len(classes)))
                product *= factors[codes]
            weights = read_weights(product, n_rows, "sample_weight times class_weight")
        if len(outputs) == 1:
            return Target(outputs[0][1], weights, len(outputs[0][0])), outputs[0][0], factors
        one_hot = np.hstack([codes[:, None] == np.arange(len(classes)) for classes, codes in outputs])
        return Target(one_hot.astype(np.float64), weights, 0, len(outputs)), [classes for classes, _ in outputs], None

    def _class_weights(self, n_outputs: int) -> list[Any] | None:
        choice = self.class_weight
        if choice is None or (choice == "balanced_subsample" and n_outputs == 1):
            return None  # the latter is applied by each tree
        if choice == "balanced_subsample":
            raise ValueError("class_weight='balanced_subsample' is not supported with several outputs; use 'balanced'")
        choices = choice if isinstance(choice, list) else [choice] * (n_outputs if isinstance(choice, str) else 1)
        if len(choices) != n_outputs:
            raise ValueError(f"class_weight must be a list of one dict for each of the {n_outputs} outputs")
        return choices

    @property
    def classes_(self) -> Any:
        return self._model.classes

    @property
    def n_classes_(self) -> Any:
        return [*map(len, self._model.classes)] if self.n_outputs_ > 1 else len(self._model.classes)

    def predict_proba(self, X: Any) -> Any:
        """(rows, classes): probabilities, in the order of `classes_`. For several outputs, a list of those."""
        parts = per_output(self._outputs(X), self._model.classes)
        return parts if len(parts) > 1 else parts[0]

    def predict_log_proba(self, X: Any) -> Any:
        probabilities = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return [*map(np.log, probabilities)] if isinstance(probabilities, list) else np.log(probabilities)

    def predict(self, X: Any) -> Array:
        """Each row's most probable class; of equals, the first in `classes_`."""
        classes = self._model.classes
        if type(classes) is not list and (found := self._one_row(X)):
            return classes[found[1] : found[1] + 1].copy()
        return label_outputs(self._standings(X), classes)

    def _standings(self, X: Any) -> Array:
        """Anything that orders the classes as their probabilities do."""
        return self._outputs(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows that are predicted right, in every output."""
        return self._score_outputs(self._outputs(X), self._model.classes, y, sample_weight)

    @staticmethod
    def _score_outputs(outputs: Array, classes: Any, y: Any, sample_weight: Any) -> float:
        parts = per_output(outputs, classes)
        is_right = np.ones(len(outputs), bool)
        for part, own, column in zip(
            parts, classes if len(parts) > 1 else [classes], _columns_of(y, len(parts)), strict=True
        ):
            is_right &= pick_classes(part) == match_classes(column, len(outputs), own, "y")
        return float(np.average(is_right, weights=read_weights(sample_weight, len(outputs))))


@with_parameters
class Regressor(Estimator):
    _estimator_type = "regressor"

    def _read_target(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Target, Any, Array | None]:
        columns = [read_numbers(column, n_rows, "y") for column in (split_outputs(y) if self._takes_outputs else [y])]
        values = columns[0] if len(columns) == 1 else np.column_stack(columns)
        return Target(values, read_weights(sample_weight, n_rows), 0, len(columns)), None, None

    def predict(self, X: Any) -> Array:
        return label_outputs(self._outputs(X), None)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², the share of the target's variance that is explained; for several outputs, its mean."""
        return self._score_outputs(self._outputs(X), None, y, sample_weight)

    @staticmethod
    def _score_outputs(outputs: Array, classes: None, y: Any, sample_weight: Any) -> float:
        weights = read_weights(sample_weight, len(outputs))
        scores = []
        for predicted, column in zip(outputs.T, _columns_of(y, outputs.shape[1]), strict=True):
            truth = read_numbers(column, len(outputs), "y")
            error = np.average((truth - predicted) ** 2, weights=weights)
            variance = np.average((truth - np.average(truth, weights=weights)) ** 2, weights=weights)
            scores.append(1 - error / variance if variance > 0 else error == 0)
        return float(np.mean(scores))
