"""Single CART trees."""

from __future__ import annotations

from typing import Any, Self

from ..builders.growth import grow_trees
from ..kernels.compiler import Array
from ..kernels.parallel import gather_team
from ..model.file import require
from ..model.fitted import Model
from ..model.paths import trace_paths
from ..model.trees import Tree
from .base import Estimator, with_parameters
from .cart import CLASSIFICATION_RULES, REGRESSION_RULES, CartGrowth
from .parameters import count_features, draw_seed, spread_seed
from .tasks import Classifier, Regressor
from .training import read_training


@with_parameters
class SingleTree(Estimator):
    @property
    def tree_(self) -> Tree:
        return self._model.first_tree

    def get_depth(self) -> int:
        return self.tree_.max_depth

    def get_n_leaves(self) -> int:
        return self.tree_.n_leaves

    def apply(self, X: Any) -> Array:
        """The leaf that each row reaches. A gap that goes down every branch is followed down the heaviest."""
        return self._model.predictor.find_leaves(self._encode(X), self._n_jobs())[:, 0]

    def decision_path(self, X: Any) -> Any:
        """A sparse (rows, nodes) matrix that marks the nodes which each row passes."""
        return trace_paths(self.tree_, self.apply(X)[:, None])

    def _check_loaded(self, model: Model) -> None:
        super()._check_loaded(model)
        require(len(model.trees) == 1, "a single tree's file holds several")


@with_parameters
class DecisionTree(SingleTree, CartGrowth):
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        training = read_training(self, X, y, sample_weight)
        seeds = spread_seed(draw_seed(self.random_state), 1)
        with gather_team(self.n_jobs, training.n_cells) as team:
            bins = training.codes(team).as_bins(team)
            trees = grow_trees(team, bins, training.target, self._growth(training), seeds)
        return self._adopt(Model(training.schema, trees, training.classes))

    @property
    def max_features_(self) -> int:
        return count_features(self.max_features, self.n_features_in_)


@with_parameters
class DecisionTreeClassifier(DecisionTree, Classifier):
    """A CART classification tree: binary splits on thresholds and on subsets of categories.

    docs/reference.md describes the parameters.
    """

    _own_rules = CLASSIFICATION_RULES

    criterion: str = "gini"


@with_parameters
class DecisionTreeRegressor(DecisionTree, Regressor):
    """A CART regression tree: binary splits on thresholds and on subsets of categories.

    docs/reference.md describes the parameters.
    """

    _own_rules = REGRESSION_RULES

    criterion: str = "squared_error"
