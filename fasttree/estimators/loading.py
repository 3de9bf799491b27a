"""Opening a saved estimator."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Mapping
from typing import Any

from ..data.archive import PathLike
from .reading import read_estimator

_FAMILIES = ("DecisionTree", "RandomForest", "ExtraTrees", "GradientBoosting", "AutoBoost")
_NAMES = [family + task for family in _FAMILIES for task in ("Classifier", "Regressor")]
_NAMES += ["GradientBoostingRanker", "ID3Classifier", "C45Classifier"]
_NAMES += ["GradientBoostingSurvival", "RandomSurvivalForest", "IsolationForest"]


class _Learners(Mapping[str, Any]):
    """The classes by name. A process that only serves one model imports no other learner."""

    def __getitem__(self, name: str) -> Any:
        if name not in _NAMES:
            raise KeyError(name)
        return getattr(importlib.import_module("fasttree"), name)

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


LEARNERS = _Learners()


def load(path: PathLike, mmap: bool = False) -> Any:
    """Open a file that `save` wrote. No code in the file runs, and every index is checked.

    With `mmap=True` the trees stay in the file, and all processes that open it share one copy in memory.
    """
    return read_estimator(path, LEARNERS, mmap)
