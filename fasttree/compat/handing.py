"""What `booster_` and `get_booster()` give: our estimator, to a caller who may expect the original's Booster."""

from __future__ import annotations

import functools
import warnings
from typing import Any


class Handing:
    _library: str
    _estimator_type: str

    def predict(self, X: Any, **options: Any) -> Any:
        if self._estimator_type == "classifier":
            message = "this is a fasttree estimator, whose predict gives classes; predict_proba gives probabilities"
            warnings.warn(message, stacklevel=2)
        return super().predict(X, **options)  # type: ignore[misc]


@functools.cache
def _handing_class(kind: type, library: str) -> type:
    """It has the name of our class, and so is saved and pickled as one."""
    return type(kind.__name__, (Handing, kind), {"_library": library, "__module__": kind.__module__})


def as_original(booster: Any, library: str) -> Any:
    """The same estimator, with the same state."""
    kind: Any = type(booster)
    view: Any = object.__new__(_handing_class(kind, library))
    view.__dict__ = vars(booster)
    return view
