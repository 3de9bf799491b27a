"""Random forests and extra trees."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from ...builders.checkpoints import Checkpoint
from ...builders.params import copy_fields
from ...builders.reader import Partitions, Rows
from ...builders.tree.fitting import ForestParams, fit_forest
from ...data.archive import require
from ...data.communicator import LOCAL, Communicator
from ...kernels.binning.edges import MAX_BINS
from ...kernels.jit import Array
from ...model import quantiles as leaf_quantiles
from ...model.fitted import Model
from ...model.outputs import label_outputs, per_output
from ...model.paths import trace_paths
from ..base import Results, adopt, encode_rows, n_jobs_of, recorded, with_parameters
from ..checkpoints import seed_and_checkpoint
from ..docstrings import FOREST, documented
from ..ensemble import Ensemble, earlier_model
from ..inputs import read_input
from ..parameters import CLASS_WEIGHTS, defaults_of, one_of
from ..tasks import Classifier, Regressor
from ..trees.cart import DecisionTree, DecisionTreeClassifier, DecisionTreeRegressor
from ..trees.growth import CLASSIFICATION_RULES, REGRESSION_RULES, CartGrowth
from .out_of_bag import bags_of, permutation_importance


@with_parameters
class Forest(CartGrowth, Ensemble):
    _member: ClassVar[type[DecisionTree]]

    max_bins: int | str | None = 255
    bootstrap: bool = True
    max_samples: float | None = None
    oob_score: bool | Callable[[Array, Array], float] = False

    oob_score_ = recorded("oob_score", "oob_score=True")
    _oob_outputs = recorded("oob_outputs", "oob_score=True", "the out-of-bag prediction")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        return adopt(self, fit_forest_estimator(self, {0: Rows(X, y, sample_weight)}))

    def oob_permutation_importance(self, X: Any, y: Any, n_repeats: int = 3, random_state: Any = None) -> Results:
        """How far the out-of-bag score falls when a column is shuffled. X and y must be the training rows.

        Gives `importances` (features, repeats), `importances_mean` and `importances_std`.
        """
        return permutation_importance(self, X, y, n_repeats, random_state)

    @property
    def estimator_(self) -> Any:
        """An unfitted tree with the members' parameters."""
        shared = (name for name in defaults_of(self._member) if name in defaults_of(type(self)) and self._model)
        return self._member(**{name: getattr(self, name) for name in shared if name != "class_weight"})

    @property
    def estimators_(self) -> list[Any]:
        """The trees, as fitted single-tree estimators that share the forest's arrays."""
        template = self.estimator_
        return [adopt(copy.copy(template), member) for member in self._model.members]

    @property
    def estimators_samples_(self) -> list[Array]:
        """The rows that each tree drew, in order, each as often as it was drawn."""
        bags = bags_of(self._model)
        return [np.repeat(np.arange(bags.n_rows), bags.times_drawn(t)) for t in range(len(bags.seeds))]

    def decision_path(self, X: Any) -> tuple[Any, Array]:
        """A sparse (rows, nodes of all trees) matrix of the nodes passed, and where each tree's nodes start."""
        self._model.trees.check_whole("decision_path")
        return trace_paths(self._model.trees, self.apply(X)), self._model.trees.starts[:, 0].copy()

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        if "oob_outputs" in model.records:
            require(
                np.shape(model.records["oob_outputs"])[1:] == (model.width,), "the out-of-bag predictions are uneven"
            )


def fit_forest_estimator(
    forest: Forest,
    partitions: Partitions,
    communicator: Communicator = LOCAL,
    checkpoint: Checkpoint | None = None,
    local: bool = False,
) -> Model:
    """Read the rows and call `fit_forest`. A given `checkpoint` takes the place of the estimator's own."""
    earlier = earlier_model(forest)
    max_bins = MAX_BINS if local and forest.max_bins == "auto" else forest.max_bins  # Exact bins need all rows.
    dataset = read_input(forest, partitions, communicator, schema=earlier and earlier.schema, max_bins=max_bins)
    seed, checkpoint = seed_and_checkpoint(forest, communicator, checkpoint)
    return fit_forest(dataset, copy_fields(forest, ForestParams, local=local), seed, earlier, checkpoint)


@with_parameters
class ForestClassifier(Classifier, Forest):
    _own_rules = CLASSIFICATION_RULES | {"class_weight": one_of("balanced", "balanced_subsample") | CLASS_WEIGHTS}
    _member = DecisionTreeClassifier

    criterion: str = "gini"
    max_features: str | float | None = "sqrt"
    voting: str = "soft"

    @property
    def oob_decision_function_(self) -> Any:
        parts = per_output(self._oob_outputs, self.classes_)
        return parts if len(parts) > 1 else parts[0]


@with_parameters
class ForestRegressor(Regressor, Forest):
    _own_rules = REGRESSION_RULES
    _member = DecisionTreeRegressor

    criterion: str = "squared_error"
    max_features: str | float | None = 1.0
    leaf_value: str = "auto"
    keep_samples: bool = False

    @property
    def oob_prediction_(self) -> Array:
        return label_outputs(self._oob_outputs, None)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Array:
        """(rows, quantiles): quantiles of y given each row, by Meinshausen's method. Needs `keep_samples=True`."""
        return leaf_quantiles.predict_quantiles(self._model, encode_rows(self, X), quantiles, n_jobs_of(self))


@documented(FOREST)
@with_parameters
class RandomForestClassifier(ForestClassifier):
    """Breiman's random forest for classes."""


@documented(FOREST)
@with_parameters
class RandomForestRegressor(ForestRegressor):
    """Breiman's random forest for numbers."""


@documented(FOREST)
@with_parameters
class ExtraTreesClassifier(ForestClassifier):
    """A forest for classes that draws one random cut per feature."""

    splitter: str = "random"
    bootstrap: bool = False


@documented(FOREST)
@with_parameters
class ExtraTreesRegressor(ForestRegressor):
    """A forest for numbers that draws one random cut per feature."""

    splitter: str = "random"
    bootstrap: bool = False
