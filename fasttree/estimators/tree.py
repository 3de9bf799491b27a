"""Single CART trees."""

from __future__ import annotations

from .base import with_parameters
from .cart import CLASSIFICATION_RULES, REGRESSION_RULES, CartGrowth
from .docstrings import TREE, documented
from .parameters import count_features
from .single import SingleClassTree, SingleTree
from .tasks import Classifier, Regressor


@with_parameters
class DecisionTree(CartGrowth, SingleTree):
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
