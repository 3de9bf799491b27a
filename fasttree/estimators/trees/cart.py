"""Single CART trees."""

from __future__ import annotations

from ...builders.dataset import Dataset
from ...builders.params import copy_fields, count_features
from ...builders.tree.params import CartParams, TreeParams, resolve_cart
from ..base import with_parameters
from ..docstrings import TREE, documented
from ..tasks import Classifier, Regressor
from .growth import CLASSIFICATION_RULES, REGRESSION_RULES, CartGrowth
from .single import SingleClassTree, SingleTree


@with_parameters
class DecisionTree(CartGrowth, SingleTree):
    def _tree_params(self, dataset: Dataset) -> TreeParams:
        return resolve_cart(copy_fields(self, CartParams), dataset, getattr(self, "leaf_value", "auto"))

    @property
    def max_features_(self) -> int:
        return count_features(self.max_features, self.n_features_in_)


@documented(TREE)
@with_parameters
class DecisionTreeClassifier(DecisionTree, SingleClassTree, Classifier):
    """A CART classification tree: binary splits on thresholds and on subsets of categories."""

    _own_rules = CLASSIFICATION_RULES

    criterion: str = "gini"


@documented(TREE)
@with_parameters
class DecisionTreeRegressor(DecisionTree, Regressor):
    """A CART regression tree: binary splits on thresholds and on subsets of categories."""

    _own_rules = REGRESSION_RULES

    criterion: str = "squared_error"
    leaf_value: str = "auto"
