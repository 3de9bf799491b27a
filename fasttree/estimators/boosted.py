"""What every fitted booster offers, however its trees were grown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..kernels.jit import Array
from ..model.file import require
from ..model.fitted import Model, apply_link
from ..model.predictor import Predictor
from .base import as_shares
from .ensemble import ManyTrees
from .tasks import Classifier, label_outputs
from .tree import DecisionTreeRegressor


class Boosted(ManyTrees):
    _is_boosted = True

    def _staged_scores(self, X: Any) -> Iterator[Array]:
        model = self._model
        table = self._encode(X)
        raw = np.tile(model.base, (table.shape[0], 1))  # type: ignore[arg-type]
        for trees in model.rounds():
            Predictor(trees, model.schema).add_values(table, self._n_jobs(), raw)
            yield raw.copy()

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The predictions after each round."""
        return (label_outputs(apply_link(self._model.link, raw), self._model.classes) for raw in self._staged_scores(X))

    @property
    def n_estimators_(self) -> int:
        """The rounds that the model holds."""
        return self._model.n_rounds

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._model.trees_per_round

    @property
    def estimators_(self) -> Array:
        """(rounds, trees per round): regression trees whose values are what they add to the raw score."""
        members = (DecisionTreeRegressor(n_jobs=self.n_jobs)._adopt(member) for member in self._model.members)
        return np.fromiter(members, object).reshape(-1, self._model.trees_per_round)

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits."""
        return as_shares(self._model.trees.sum_gains(self.n_features_in_).sum(axis=0))

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        n_classes = 0 if model.classes is None else len(model.classes)
        widths = {"logistic": n_classes == 2, "softmax": n_classes}.get(model.link, n_classes == 0)
        fits_width = model.width == widths and model.trees.nodes.value.shape[1] in (1, widths)
        is_whole = fits_width and len(model.trees) % model.trees_per_round == 0
        require(is_whole and model.trees.nodes.gap.max() <= 1, "the trees do not fit the link")


class BoostedClassifier(Classifier, Boosted):
    def _standings(self, X: Any) -> Array:
        raw = self._model.raw_outputs(self._encode(X), self._n_jobs())
        return raw if self._model.link == "softmax" else np.column_stack([np.zeros(len(raw)), raw])

    def decision_function(self, X: Any) -> Array:
        """The raw scores, before the link. For two classes, the log odds; for more, a score per row and class."""
        return _as_decisions(self._model.raw_outputs(self._encode(X), self._n_jobs()))

    def staged_predict_proba(self, X: Any) -> Iterator[Array]:
        return (apply_link(self._model.link, raw) for raw in self._staged_scores(X))

    def staged_decision_function(self, X: Any) -> Iterator[Array]:
        return map(_as_decisions, self._staged_scores(X))


def _as_decisions(raw: Array) -> Array:
    return raw[:, 1] - raw[:, 0] if raw.shape[1] == 2 else label_outputs(raw, None)
