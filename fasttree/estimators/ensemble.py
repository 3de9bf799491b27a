"""What forests and boosting share."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any

from ..kernels.jit import Array
from ..model.fitted import Model
from .base import Estimator, with_parameters
from .parameters import draw_seed
from .summary import summarise
from .training import Training


class ManyTrees(Estimator):
    _pools_categories = False

    @property
    def estimators_(self) -> Any:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __len__(self) -> int:
        return self._model.n_rounds

    def __bool__(self) -> bool:
        return True  # `__len__` needs a fit

    def _repr_html_(self) -> str | None:
        return summarise(self) if self.__sklearn_is_fitted__() else None

    def apply(self, X: Any) -> Array:
        """(rows, trees): the leaf that each row reaches in each tree."""
        return self._model.predictor.find_leaves(self._encode(X), self._n_jobs())


@with_parameters
class Ensemble(ManyTrees):
    """Those that grow a given number of trees, and can go on from an earlier model."""

    n_estimators: int = dataclasses.field(default=100, kw_only=False)
    warm_start: bool = False
    checkpoint: Any = None
    verbose: int = 0

    def _earlier_model(self) -> Model | None:
        if not (self.warm_start and self.__sklearn_is_fitted__()):
            return None
        self._model.trees.check_whole("warm_start")
        return self._model

    def _first_seed(self) -> int:
        """The seed of a fit that resumes from no checkpoint."""
        return draw_seed(vars(self)["random_state"])

    def _check_continuation(self, earlier: Model, training: Training, n_fitted: int, n_outputs: int) -> None:
        if self.n_estimators < n_fitted:
            raise ValueError(f"with warm_start, n_estimators={self.n_estimators} cannot be below the {n_fitted} fitted")
        if earlier.n_outputs != n_outputs or not have_same_classes(earlier.classes, training.classes):
            raise ValueError(f"with warm_start, y must have the same outputs and classes as before: {earlier.classes}")
        if self.n_estimators == n_fitted:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.",
                stacklevel=4 + 2 * self._is_boosted,
            )


def have_same_classes(first: Any, second: Any) -> bool:
    def labels(classes: Any) -> Any:
        return (
            classes if classes is None else [*map(labels, classes)] if isinstance(classes, list) else classes.tolist()
        )

    return labels(first) == labels(second)
