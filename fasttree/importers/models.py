"""`from_model`: telling which library a model comes from."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from ..data.columns import is_missing
from ..estimators.base import unwrapped
from . import lightgbm, scikit_learn, xgboost


def _from_file(path: Path) -> Any:
    with open(path, "rb") as file:
        start = file.read(16)
    if start.startswith(b"tree"):
        return lightgbm.from_text(path.read_text("utf-8"))
    if start.startswith(b"{"):
        content = path.read_bytes()
        return xgboost.from_ubjson(content) if start[1:2].isalpha() else xgboost.from_document(json.loads(content))
    raise ValueError(
        "it is none of XGBoost's JSON, its UBJSON and LightGBM's text; load a pickle yourself, and pass the model"
    )


def _from_object(model: Any) -> Any:
    if (held := unwrapped(model)) is not model and is_missing(getattr(model, "missing", None)):
        return held
    for kind in type(model).__mro__:
        library = kind.__module__.partition(".")[0]
        if library == "xgboost":
            return xgboost.from_xgboost(model)
        if library == "lightgbm":
            return lightgbm.from_lightgbm(model)
        if library == "sklearn":
            return scikit_learn.from_scikit_learn(model, kind.__name__)
    raise TypeError(
        f"from_model takes a path, or a model of XGBoost, LightGBM or scikit-learn, but not a {type(model).__name__}"
    )


def from_model(model_or_path: Any) -> Any:
    """A fitted XGBoost, LightGBM or scikit-learn model, or a file of the first two, as a fitted fasttree estimator.

    It takes the same tables and gives the same predictions. What could not be exact is refused with a ValueError.
    """
    is_path = isinstance(model_or_path, str | os.PathLike)
    title = os.fspath(model_or_path) if is_path else f"this {type(model_or_path).__name__}"
    try:
        return _from_file(Path(model_or_path)) if is_path else _from_object(model_or_path)
    except (OSError, ImportError, TypeError, MemoryError):
        raise
    except Exception as error:  # Treelite and XGBoost each raise a class of their own.
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).partition("\nStack trace")[0]
        raise ValueError(f"cannot import {title}: {cause}") from error
