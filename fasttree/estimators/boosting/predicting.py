"""What every fitted booster offers, however its trees were grown."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...builders.params import is_whole
from ...data.archive import require
from ...data.dataset import with_own_target
from ...data.targets import read_offsets
from ...kernels.jit import Array
from ...model.fitted import Model, apply_link
from ...model.outputs import label_outputs, score_outputs
from ...model.predictor import Predictor
from ..base import adopt, as_shares, encode_rows, fitted_model, n_jobs_of, predict_outputs
from ..ensemble import ManyTrees
from ..loading import LEARNERS
from ..parameters import check_parameter
from ..tasks import Classifier, Regressor


def with_rounds(booster: Any, iteration_range: Any) -> Any:
    """The estimator with only some of its rounds. None is all, and a stop of 0 is the end."""
    if iteration_range is None:
        return booster
    is_pair = isinstance(iteration_range, tuple | list) and len(iteration_range) == 2
    if not (is_pair and all(map(is_whole, iteration_range))):
        raise ValueError(f"iteration_range must be a pair of ints, but is {iteration_range!r}")
    model = fitted_model(booster)
    first, stop = iteration_range[0], iteration_range[1] or model.n_rounds
    if not 0 <= first < stop <= model.n_rounds:
        raise ValueError(f"iteration_range={iteration_range!r} is no part of the model's {model.n_rounds} rounds")
    return adopt(copy.copy(booster), model.with_rounds(first, stop))


def raw_scores(booster: Any, X: Any, base_margin: Any = None) -> Array:
    """(rows, columns). `base_margin` takes the place of the model's base."""
    model, table = fitted_model(booster), encode_rows(booster, X)
    offsets = read_offsets(base_margin, table.shape[0], model.width, model.link, "base_margin")
    return model.raw_outputs(table, n_jobs_of(booster), offsets=offsets)


def boosted_outputs(booster: Any, X: Any, base_margin: Any = None, iteration_range: Any = None) -> Array:
    booster = with_rounds(booster, iteration_range)
    if base_margin is None:
        return predict_outputs(booster, X)
    return apply_link(fitted_model(booster).link, raw_scores(booster, X, base_margin))


def importances(booster: Any, importance_type: str) -> Array:
    check_parameter("importance_type", importance_type)
    trees, schema, n_columns = fitted_model(booster).trees, fitted_model(booster).schema, booster.n_features_in_
    trees.check_whole("finding importances")
    is_inner = trees.nodes.feature >= 0
    columns = schema.sources[trees.nodes.feature[is_inner]]
    counts = np.bincount(columns, minlength=n_columns).astype(np.float64)
    if importance_type in ("weight", "count"):
        return counts
    if importance_type.endswith("gain"):
        totals = schema.by_column(trees.sum_gains(schema.n_features).sum(axis=0))
    else:
        totals = np.bincount(columns, trees.nodes.weight[is_inner], n_columns).astype(np.float64)
    return totals if importance_type.startswith("total") else totals / counts.clip(1)


class Boosted(ManyTrees):
    """A fitted booster.

    In prediction, `base_margin` takes the place of the model's base, and `iteration_range` chooses rounds.
    """

    _is_boosted = True

    def _staged_scores(self, X: Any, base_margin: Any) -> Iterator[Array]:
        model, table = self._model, encode_rows(self, X)
        offsets = read_offsets(base_margin, table.shape[0], model.width, model.link, "base_margin")
        raw = dataclasses.replace(model, trees=model.trees.slice(0, 0)).raw_outputs(table, 1, offsets=offsets)
        for trees in model.rounds():
            Predictor(trees, model.schema).add_values(table, n_jobs_of(self), raw)
            yield raw.copy()

    def staged_predict(self, X: Any, *, base_margin: Any = None) -> Iterator[Array]:
        """The predictions after each round."""
        model = self._model
        return (label_outputs(apply_link(model.link, x), model.classes) for x in self._staged_scores(X, base_margin))

    def apply(self, X: Any, *, iteration_range: Any = None) -> Array:
        """(rows, trees): the leaf that each row reaches in each tree."""
        return ManyTrees.apply(with_rounds(self, iteration_range), X)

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
        members = (
            adopt(LEARNERS["DecisionTreeRegressor"](n_jobs=self.n_jobs), member) for member in self._model.members
        )
        return np.fromiter(members, object).reshape(-1, self._model.trees_per_round)

    def get_score(self, importance_type: str = "weight") -> dict[str, float]:
        """Measure each column's splits.

        "weight" and "count" give their number, "gain" and "cover" their means, and "total_gain" and "total_cover" their
        sums.
        """
        names = map(self._model.schema.name_of, range(self.n_features_in_))
        return dict(zip(names, importances(self, importance_type).tolist(), strict=True))

    @property
    def feature_importances_(self) -> Array:
        """Each feature's share of the gain of all splits, or of what `importance_type` names."""
        return as_shares(importances(self, getattr(self, "importance_type", "total_gain")))

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        sizes = [] if model.classes is None else [*map(len, model.classes if model.n_outputs > 1 else [model.classes])]
        wanted = {"logistic": [2] * model.width, "softmax": [model.width]}.get(model.link, [])
        has_rounds = model.trees.n_values in (1, model.width) and len(model.trees) % model.trees_per_round == 0
        require(sizes == wanted and has_rounds and model.trees.nodes.gap.max() <= 1, "the trees do not fit the link")


class BoostedRegressor(Regressor, Boosted):
    def predict(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """(rows,), or (rows, k) for several targets or quantiles."""
        return label_outputs(boosted_outputs(self, X, base_margin, iteration_range), None)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """R², as a mean over the targets. Of several quantiles, the middle one is scored."""
        outputs = boosted_outputs(self, X, base_margin)
        if self._model.link == "sorted":
            outputs = outputs[:, [outputs.shape[1] // 2]]
        return score_outputs(outputs, None, *with_own_target(X, y, sample_weight))


class BoostedClassifier(Classifier, Boosted):
    @property
    def classes_(self) -> Array:
        """The classes, or for several labels their positions."""
        classes = self._model.classes
        return np.arange(len(classes)) if isinstance(classes, list) else classes

    def _standings(self, X: Any, base_margin: Any = None) -> Array:
        raw = raw_scores(self, X, base_margin)
        return raw if self._model.link == "softmax" else np.dstack([np.zeros_like(raw), raw]).reshape(len(raw), -1)

    def predict(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """Each row's most probable class; of equals, the first in `classes_`."""
        part = with_rounds(self, iteration_range)
        if base_margin is None:
            return Classifier.predict(part, X)
        return label_outputs(part._standings(X, base_margin), self._model.classes)

    def predict_proba(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """(rows, classes), in the order of `classes_`. For several labels, (rows, labels): the probabilities of 1."""
        return as_probabilities(boosted_outputs(self, X, base_margin, iteration_range), self._model.classes)

    def predict_log_proba(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X, base_margin=base_margin, iteration_range=iteration_range))

    def decision_function(self, X: Any, *, base_margin: Any = None, iteration_range: Any = None) -> Array:
        """The raw scores, before the link. For two classes, the log odds; else a score per row and class or label."""
        return as_decisions(raw_scores(with_rounds(self, iteration_range), X, base_margin), self._model.classes)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None, *, base_margin: Any = None) -> float:
        """The share of rows that are predicted right, in every label."""
        return score_outputs(
            boosted_outputs(self, X, base_margin), self._model.classes, *with_own_target(X, y, sample_weight)
        )

    def staged_predict_proba(self, X: Any, *, base_margin: Any = None) -> Iterator[Array]:
        stages = self._staged_scores(X, base_margin)
        return (as_probabilities(apply_link(self._model.link, raw), self._model.classes) for raw in stages)

    def staged_decision_function(self, X: Any, *, base_margin: Any = None) -> Iterator[Array]:
        return (as_decisions(raw, self._model.classes) for raw in self._staged_scores(X, base_margin))


def as_probabilities(outputs: Array, classes: Any) -> Array:
    return outputs[:, 1::2].copy() if isinstance(classes, list) else outputs


def as_decisions(raw: Array, classes: Any) -> Array:
    is_two_classes = raw.shape[1] == 2 and not isinstance(classes, list)
    return raw[:, 1] - raw[:, 0] if is_two_classes else label_outputs(raw, None)
