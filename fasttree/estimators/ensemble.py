"""What forests and boosting share."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..kernels.jit import Array
from ..model.fitted import Model
from .base import Estimator, encode_rows, fitted_model, n_jobs_of, with_parameters
from .summary import summarise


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
        return self._model.predictor.find_leaves(encode_rows(self, X), n_jobs_of(self))


@with_parameters
class Ensemble(ManyTrees):
    """Those that grow a given number of trees, and can go on from an earlier model."""

    n_estimators: int = dataclasses.field(default=100, kw_only=False)
    warm_start: bool = False
    checkpoint: Any = None
    verbose: int = 0


def earlier_model(estimator: Any) -> Model | None:
    """The model that `warm_start` continues."""
    if not (estimator.warm_start and estimator.__sklearn_is_fitted__()):
        return None
    fitted_model(estimator).trees.check_whole("warm_start")
    return fitted_model(estimator)
