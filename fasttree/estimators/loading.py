"""Opening a saved estimator."""

from __future__ import annotations

import os
from typing import Any

from ..model.archive import ModelFileError, PathLike, read_archive
from ..model.file import unpack_model
from ..model.plain import from_plain
from .boosting import GradientBoostingClassifier, GradientBoostingRegressor
from .classic import C45Classifier, ID3Classifier
from .forest import ExtraTreesClassifier, ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from .tree import DecisionTreeClassifier, DecisionTreeRegressor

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
        ID3Classifier,
        C45Classifier,
    )
}


def load(path: PathLike, mmap: bool = False) -> Any:
    """Open a file that `save` wrote. No code in the file runs, and every index is checked.

    With `mmap=True` the trees stay in the file, and all processes that open it share one copy in memory.
    """
    try:
        header, arrays = read_archive(path, mmap)
        if header["estimator"] not in LEARNERS:
            raise ModelFileError(f"it holds a {header['estimator']!r}, which this fasttree lacks; upgrade fasttree")
        estimator = LEARNERS[header["estimator"]](**{name: from_plain(x) for name, x in header["parameters"].items()})
        model = unpack_model(header, arrays)
        estimator._check_parameters()
        estimator._check_loaded(model)
    except ModelFileError as error:
        raise ModelFileError(f"cannot load {os.fspath(path)}: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ModelFileError(f"cannot load {os.fspath(path)}: it is damaged: {error!r}") from error
    return estimator._adopt(model)
