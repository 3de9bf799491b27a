"""Writing an estimator to a model file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..builders.params import is_whole
from ..data.archive import PathLike, check_storable, to_plain, write_archive
from ..model.file import pack_model
from ..model.fitted import Model
from .parameters import check_parameters, defaults_of


def public_class(estimator: Any) -> Any:
    """The estimator's class, or for a user's subclass the learner that it extends."""
    return next(own for own in type(estimator).__mro__ if own.__module__.startswith(f"{__package__}."))


def plain_parameters(estimator: Any) -> dict[str, Any]:
    """Functions, generators and folds matter only to fitting, and are stored as the parameter's default."""
    defaults = defaults_of(type(estimator))
    values = {name: defaults[name] if _is_code(x) else x for name, x in estimator.get_params().items()}
    if "cv" in values and not is_whole(values["cv"]):
        values["cv"] = defaults["cv"]
    return {name: to_plain(_storable(value)) for name, value in values.items()}


def write_estimator(path: PathLike, estimator: Any, model: Model) -> None:
    header, arrays = pack_model(model)
    check_parameters(estimator)
    owner = public_class(estimator)
    parameters = {name: x for name, x in plain_parameters(estimator).items() if name in defaults_of(owner)}
    write_archive(path, {"estimator": owner.__name__, "parameters": parameters} | header, arrays)


def check_storable_parameters(estimator: Any) -> None:
    """Refuse, before the fit, parameters that `save` could not write or `load` could not read."""
    for name in "categorical_features", "class_weight", "derived_features", "interaction_cst", "monotonic_cst":
        if not isinstance(value := getattr(estimator, name, None), str | None):
            check_storable([_storable(value)], name)


def _is_code(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(callable, value))
    return callable(value) or isinstance(value, np.random.Generator | np.random.RandomState)


def _storable(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        items = [*map(_storable, value)]
        return tuple(items) if isinstance(value, tuple) else items
    return value
