"""What each parameter may be. A name means the same in every estimator, so it is checked here once."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..builders.params import LARGEST, is_whole
from ..kernels.binning.edges import MAX_BINS


class Allowed(NamedTuple):
    words: str
    test: Callable[[Any], bool]

    def __or__(self, other: Allowed) -> Allowed:
        return Allowed(f"{self.words} or {other.words}", lambda value: self.test(value) or other.test(value))


def whole(least: int, most: int | None = None) -> Allowed:
    words = f"an int of at least {least}" if most is None else f"an int from {least} to {most}"
    return Allowed(words, lambda value: is_whole(value) and least <= value <= (math.inf if most is None else most))


def real(interval: str) -> Allowed:
    """A number in an interval written as usual, such as "(0, 1]"."""
    low, high = map(float, interval[1:-1].split(","))

    def test(value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, float | numbers.Real):
            return False
        return (
            low < float(value) < high
            or (value == low and interval[0] == "[")
            or (value == high and interval[-1] == "]")
        )

    return Allowed(f"a number in {interval}", test)


def share(interval: str) -> Allowed:
    inside = real(interval).test
    return Allowed(f"a float in {interval}", lambda value: not is_whole(value) and inside(value))


def one_of(*options: str) -> Allowed:
    return Allowed(" or ".join(map(repr, options)), lambda value: isinstance(value, str) and value in options)


NONE = Allowed("None", lambda value: value is None)
FLAG = Allowed("True or False", lambda value: isinstance(value, bool | np.bool_))
NOT_NEGATIVE = real("[0, inf)")
_WEIGHTS = Allowed(
    "a dict from class to a weight of at least 0",
    lambda value: isinstance(value, Mapping) and all(map(NOT_NEGATIVE.test, value.values())),
)
_COLUMNS = Allowed(
    "a list of column names, indices or booleans",
    lambda value: isinstance(value, Iterable) and not isinstance(value, str | Iterator),
)
_GENERATOR = Allowed("a NumPy generator", lambda value: isinstance(value, np.random.Generator | np.random.RandomState))

FUNCTION = Allowed("a function", callable)
_POSITIVE = real("(0, inf)")
CLASS_WEIGHTS = (
    _WEIGHTS
    | Allowed("a list of those", lambda value: isinstance(value, list) and all(map(_WEIGHTS.test, value)))
    | NONE
)


def _are_directions(value: Any) -> bool:
    items = value.values() if isinstance(value, Mapping) else value
    return _COLUMNS.test(items) and all(isinstance(item, numbers.Real) and item in (-1, 0, 1) for item in items)


_LEVEL = real("(0, 1)")


def _are_levels(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return is_list and len(value) > 0 and all(map(_LEVEL.test, value)) and bool((np.diff(value) > 0).all())


def _is_splitter(value: Any) -> bool:
    return isinstance(value, list | tuple) or hasattr(value, "get_n_splits")


ALLOWED = {
    "aft_distribution": one_of("normal", "logistic", "extreme"),
    "aft_scale": _POSITIVE,
    "alpha": NOT_NEGATIVE,
    "base_score": real("(-inf, inf)") | NONE,
    "bootstrap": FLAG,
    "callbacks": Allowed("a list of functions", lambda x: isinstance(x, list | tuple) and all(map(callable, x))) | NONE,
    "cat_encoding": one_of("auto", "sets", "means", "both"),
    "cat_l2": NOT_NEGATIVE,
    "cat_penalty": NOT_NEGATIVE,
    "cat_smooth": NOT_NEGATIVE,
    "categorical_features": one_of("auto", "from_dtype", "all") | _COLUMNS | NONE,
    "ccp_alpha": NOT_NEGATIVE,
    "checkpoint": Allowed("a path", lambda value: isinstance(value, str | os.PathLike)) | NONE,
    "class_weight": one_of("balanced") | CLASS_WEIGHTS,
    "colsample_bylevel": real("(0, 1]"),
    "colsample_bynode": real("(0, 1]"),
    "colsample_bytree": real("(0, 1]"),
    "confidence": real("(0, 0.5]"),
    "contamination": one_of("auto") | real("(0, 0.5]"),
    "cv": whole(2) | Allowed("a splitter or a list of (train, test) rows", _is_splitter),
    "drop_rate": real("[0, 1]"),
    "early_stopping_rounds": whole(1) | NONE,
    "effort": one_of("low", "medium", "high"),
    "extra_trees": FLAG,
    "gamma": NOT_NEGATIVE,
    "huber_slope": _POSITIVE,
    "importance_type": one_of("total_gain", "gain", "total_cover", "cover", "weight", "count"),
    "interaction_cst": one_of("pairwise", "no_interactions")
    | Allowed("a list of lists of columns", lambda value: _COLUMNS.test(value) and all(map(_COLUMNS.test, value)))
    | NONE,
    "intervals": FLAG,
    "keep_samples": FLAG,
    "leaf_value": one_of("auto", "mean", "median"),
    "learning_rate": _POSITIVE,
    "max_bins": whole(2, MAX_BINS) | one_of("auto") | NONE,
    "max_delta_step": NOT_NEGATIVE | NONE,
    "max_depth": whole(1) | NONE,
    "max_drop": whole(1) | NONE,
    "max_features": one_of("sqrt", "log2") | whole(1) | share("(0, 1]") | NONE,
    "max_leaf_nodes": whole(2) | NONE,
    "max_samples": whole(1, LARGEST) | share("(0, inf)") | NONE,
    "min_child_weight": NOT_NEGATIVE,
    "min_data_per_group": whole(1),
    "min_gain": NOT_NEGATIVE,
    "min_impurity": NOT_NEGATIVE,
    "min_impurity_decrease": NOT_NEGATIVE,
    "min_samples_leaf": whole(1) | share("(0, 1)"),
    "min_samples_split": whole(2) | share("(0, 1]"),
    "min_weight_fraction_leaf": real("[0, 0.5]"),
    "missing": one_of("learn", "fractional"),
    "monotonic_cst": Allowed("a list or a dict of -1, 0 and 1", _are_directions) | NONE,
    "multi_strategy": one_of("auto", "one_output_per_tree", "multi_output_tree"),
    "n_estimators": whole(1, LARGEST),
    "n_jobs": Allowed("an int other than 0", lambda value: is_whole(value) and value != 0) | NONE,
    "one_standard_error": FLAG,
    "oob_score": FLAG | FUNCTION,
    "other_rate": real("(0, 1)"),
    "path_smooth": NOT_NEGATIVE,
    "prune_ties": FLAG,
    "pruning": one_of("pre_validation", "reduced_error", "entropy", "cost_complexity", "error_based") | NONE,
    "quantile_alpha": _LEVEL | Allowed("an ascending list of those", _are_levels),
    "random_state": whole(0) | _GENERATOR | NONE,
    "reg_alpha": NOT_NEGATIVE,
    "reg_lambda": NOT_NEGATIVE,
    "sampling_method": one_of("uniform", "gradient_based", "goss"),
    "scale_pos_weight": _POSITIVE,
    "skip_drop": real("[0, 1]"),
    "split_axis": one_of("parallel", "oblique"),
    "splitter": one_of("best", "random"),
    "subsample": real("(0, 1]"),
    "subsample_freq": whole(1, LARGEST),
    "subtree_raising": FLAG,
    "time_limit": _POSITIVE | NONE,
    "top_rate": real("(0, 1)"),
    "tweedie_variance_power": real("(1, 2)"),
    "validation_fraction": real("(0, 1)") | NONE,
    "variant": one_of("release8", "textbook"),
    "verbose": whole(0) | FLAG,
    "voting": one_of("soft", "hard"),
    "warm_start": FLAG,
}


def check_parameter(name: str, value: Any, allowed: Allowed | None = None, owner: str = "") -> None:
    words, test = allowed or ALLOWED[name]
    if not test(value):
        raise ValueError(f"{owner}{': ' if owner else ''}{name} must be {words}, but is {value!r}")


def _defaults_of(learner: Any) -> dict[str, Any]:
    """The parameters of an estimator's class, by name."""
    return dict(sorted((field.name, field.default) for field in dataclasses.fields(learner)))


defaults_of: Callable[[Any], dict[str, Any]] = functools.cache(_defaults_of)


def check_parameters(estimator: Any) -> None:
    for name, default in defaults_of(type(estimator)).items():
        if getattr(estimator, name) is not default:
            check_parameter(name, getattr(estimator, name), estimator._own_rules.get(name), type(estimator).__name__)


def draw_seed(random_state: Any) -> int:
    """One number that all of a fit's randomness follows from. None draws it from NumPy's global generator."""
    if is_whole(random_state):
        return int(random_state)
    return int.from_bytes((random_state or np.random).bytes(8), "little")
