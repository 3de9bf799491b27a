"""Gradient boosting, ranking, AutoBoost and `cv`."""

import sys
from typing import Any


def __getattr__(name: str) -> Any:
    """Pickles of the first release look for their classes here."""
    if name.startswith("GradientBoosting"):
        return getattr(sys.modules["fasttree"], name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
