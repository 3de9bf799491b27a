"""Opening a saved estimator."""

from __future__ import annotations

from typing import Any

from ..model.archive import PathLike
from .boosting.auto_boost import AutoBoostClassifier, AutoBoostRegressor
from .boosting.gradient_boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .boosting.ranker import GradientBoostingRanker
from .forests.random_forest import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from .reading import read_estimator
from .trees.cart import DecisionTreeClassifier, DecisionTreeRegressor
from .trees.classic import C45Classifier, ID3Classifier

LEARNERS: dict[str, Any] = {
    learner.__name__: learner
    for learner in (
        DecisionTreeClassifier,
        DecisionTreeRegressor,
        RandomForestClassifier,
        RandomForestRegressor,
        ExtraTreesClassifier,
        ExtraTreesRegressor,
        GradientBoostingClassifier,
        GradientBoostingRegressor,
        GradientBoostingRanker,
        AutoBoostClassifier,
        AutoBoostRegressor,
        ID3Classifier,
        C45Classifier,
    )
}


def load(path: PathLike, mmap: bool = False) -> Any:
    """Open a file that `save` wrote. No code in the file runs, and every index is checked.

    With `mmap=True` the trees stay in the file, and all processes that open it share one copy in memory.
    """
    return read_estimator(path, LEARNERS, mmap)
