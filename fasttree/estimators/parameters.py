"""Each parameter's range, meaning and names elsewhere. A name has one meaning, except in `OWN_MEANINGS`."""

from __future__ import annotations

import dataclasses
import difflib
import functools
import inspect
import math
import numbers
import os
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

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
MOST_LEVELS = 999  # Each costs as much as a target.


def _are_levels(value: Any) -> bool:
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)
    return (
        is_list and 0 < len(value) <= MOST_LEVELS and all(map(_LEVEL.test, value)) and bool((np.diff(value) > 0).all())
    )


def _is_splitter(value: Any) -> bool:
    return isinstance(value, list | tuple) or hasattr(value, "get_n_splits")


ALLOWED = {
    "aft_distribution": one_of("normal", "logistic", "extreme"),
    "aft_scale": _POSITIVE | NONE,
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
    "derived_features": one_of("auto") | FLAG | _COLUMNS | NONE,
    "decay_rate": real("[0, 1]"),
    "drop_rate": real("[0, 1]"),
    "early_stopping_rounds": whole(1) | NONE,
    "effort": one_of("low", "medium", "high"),
    "extra_trees": FLAG,
    "gamma": NOT_NEGATIVE | NONE,
    "huber_slope": _POSITIVE | NONE,
    "importance_type": one_of("total_gain", "gain", "total_cover", "cover", "weight", "count"),
    "interaction_cst": one_of("pairwise", "no_interactions")
    | Allowed("a list of lists of columns", lambda value: _COLUMNS.test(value) and all(map(_COLUMNS.test, value)))
    | NONE,
    "intervals": FLAG,
    "keep_predictions": FLAG,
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
    "min_child_weight": NOT_NEGATIVE | NONE,
    "min_data_per_group": whole(1),
    "min_delta": NOT_NEGATIVE,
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
    "quantile_alpha": _LEVEL | Allowed(f"an ascending list of up to {MOST_LEVELS} of those", _are_levels),
    "random_state": whole(0) | _GENERATOR | NONE,
    "reg_alpha": NOT_NEGATIVE,
    "reg_lambda": NOT_NEGATIVE | NONE,
    "sampling_method": one_of("uniform", "gradient_based", "goss"),
    "scale_pos_weight": _POSITIVE,
    "skip_drop": real("[0, 1]"),
    "split_axis": one_of("parallel", "oblique"),
    "splitter": one_of("best", "random"),
    "subsample": real("(0, 1]"),
    "subsample_freq": whole(1, LARGEST),
    "subtree_raising": FLAG,
    "ties": one_of("auto", "breslow", "grouped"),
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
        raise ValueError(
            f"{owner}{': ' if owner else ''}{name} must be {words}, but is {textwrap.shorten(repr(value), 300)}"
        )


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


# What `help()` says of an estimator. Defaults and ranges come from the class, so they cannot go out of date.


Class = TypeVar("Class", bound=type)

# Each text goes on from the parameter's name. `help()` and docs/reference.md both show it.
MEANINGS = {
    "aft_distribution": "is the distribution of the noise in the logarithm of the time, with `loss='aft'`.",
    "aft_scale": "is the spread of the noise, with `loss='aft'`. None estimates it by a few further fits.",
    "alpha": "is the cost of each leaf when pruning by entropy.",
    "base_score": "is the prediction before the first tree. With None it is the best constant.",
    "bootstrap": "says whether each tree draws its rows with replacement.",
    "callbacks": "are called after each round. One that returns True ends the fit.",
    "cat_encoding": "says whether trees test categories by sets of labels, or by their mean targets.",
    "cat_l2": "is a further L2 penalty on the two sides of a split of a column with more than three categories.",
    "cat_penalty": "lowers a categorical split's gain by about what the best of so many sets would gain by chance.",
    "cat_smooth": "is the number of average rows that are added to each category before the categories are ordered.",
    "categorical_features": "names the categorical columns. 'auto' takes text, categorical and boolean ones, and text "
    "is categorical in any case.",
    "ccp_alpha": "is the cost of each leaf in cost-complexity pruning.",
    "checkpoint": "is a file to save to while fitting. Running the same fit again resumes from it.",
    "class_weight": "multiplies the weights of each class's rows. 'balanced' gives all classes the same total.",
    "colsample_bylevel": "is the share of a tree's columns that each level draws.",
    "colsample_bynode": "is the share of a level's columns that each node draws.",
    "colsample_bytree": "is the share of the columns that each tree draws.",
    "confidence": "is the confidence level of error-based pruning. A lower one prunes more.",
    "contamination": "is the share of the training rows that count as outliers. With 'auto', rows whose anomaly score "
    "is above one half do.",
    "criterion": "measures the quality of a split.",
    "cv": "gives the folds of cross-validation.",
    "derived_features": "names the dates that also give their weekday, day and time, and the texts that give their "
    "words. 'auto' takes all dates and what reads as free text, and None takes none.",
    "drop_rate": "turns on DART. It is the share of the earlier rounds that are left out while a new round grows.",
    "early_stopping_rounds": "ends the fit after this many rounds without progress on held-out rows. The model keeps "
    "the rounds up to the best.",
    "effort": "sets how many settings are compared, and how many boosters are averaged.",
    "eval_metric": "is measured on held-out rows after each round. Of a list, the last one decides when to stop.",
    "extra_trees": "makes each node try only one random cut of each column.",
    "gamma": "is the least gain for which a node is split. None is 10 for the survival losses, and 0 for the others.",
    "huber_slope": "is the residual at which the Huber and pseudo-Huber losses turn linear, in the unit of y. "
    "None is twice the median distance of y from its median.",
    "importance_type": "says what `feature_importances_` measures: the gain of a column's splits, their cover, which "
    "is their sum of hessians, or their number.",
    "interaction_cst": "lists the columns that may share a path. Columns that no list names form one more list.",
    "intervals": "makes the fit also prepare `predict_interval`.",
    "keep_predictions": "gives every fold a booster, and keeps their predictions as `oof_predictions_`.",
    "keep_samples": "keeps the targets of each leaf for `predict_quantiles`, at four bytes for each row and tree.",
    "leaf_value": "says whether a leaf predicts its rows' mean or their median. 'auto' follows the criterion.",
    "learning_rate": "multiplies each tree's values.",
    "loss": "is what the fit minimises.",
    "max_bins": "is the number of bins for each column. None splits exactly, and 'auto' does so up to 50,000 rows.",
    "max_delta_step": "limits a leaf's step, and 0 means no limit. None is 2 for the Poisson, gamma, Tweedie and "
    "Cox losses, and 0 for the others.",
    "max_depth": "is the largest number of tests on a path.",
    "max_drop": "is the largest number of rounds that DART leaves out at once.",
    "max_features": "is the count or the share of the columns that each node draws.",
    "max_leaf_nodes": "grows a tree best first, up to this many leaves. `max_depth` still holds.",
    "max_samples": "is the count or the share of the rows that each tree draws. They are then drawn by their weights.",
    "min_child_weight": "is the least sum of hessians in a child. None is 1, scaled to the units of the weights and "
    "the target.",
    "min_data_per_group": "is the least number of rows on each side of a split of a column with more than three "
    "categories.",
    "min_delta": "is the amount by which the metric must improve for early stopping to count that as progress.",
    "min_gain": "is the least gain for which a node is split, or where ratios decide, the least gain ratio.",
    "min_impurity": "is the impurity up to which a node is not split.",
    "min_impurity_decrease": "is the least gain for which a node is split, divided by the weight of all rows.",
    "min_samples_leaf": "is the least count or share of the rows in a leaf.",
    "min_samples_split": "is the least count or share of the rows in a node that is split.",
    "min_weight_fraction_leaf": "is the least share of the weight in a leaf.",
    "missing": "says where missing values go. With 'learn' they take the better branch, or the heavier one if the node "
    "saw none. With 'fractional' they take all branches in proportion.",
    "monotonic_cst": "says for each column whether predictions must rise with it (1), must fall (-1) or are free (0).",
    "multi_strategy": "says whether a round grows a tree for each output, or one tree with vector leaves. 'auto' takes "
    "vector leaves only for a list of quantiles without `monotonic_cst`.",
    "n_estimators": "is the number of trees in a forest, or of rounds in boosting.",
    "n_jobs": "is the number of threads. None and -1 take all that the process is allowed. The model does not depend "
    "on it.",
    "one_standard_error": "chooses the smallest tree whose error is within a standard error of the least.",
    "oob_score": "scores each row by the trees that did not draw it. A function takes y and the predictions.",
    "other_rate": "is the share of all rows that GOSS draws among those with small gradients.",
    "path_smooth": "draws each node's value towards its parent's, as if by so many rows.",
    "prune_ties": "makes reduced-error pruning also cut where the error stays the same.",
    "pruning": "is the pruning method.",
    "quantile_alpha": "is the level of the quantile loss. A list predicts a column for each, in order.",
    "random_state": "is the seed. None draws one from NumPy's global generator.",
    "reg_alpha": "is the L1 penalty on the leaves' values.",
    "reg_lambda": "is the L2 penalty on the leaves' values. None is 1, scaled to the units of the weights and "
    "the target.",
    "sampling_method": "says how rows are drawn. 'gradient_based' draws by the size of the gradient and corrects the "
    "weights, usually with a `subsample` of 0.3. 'goss' uses `top_rate` and `other_rate` instead.",
    "scale_pos_weight": "multiplies the weights of the second of two classes.",
    "skip_drop": "is the chance that DART leaves nothing out in a round.",
    "split_axis": "allows oblique splits: a weighted sum of up to eight numeric columns then competes at each node.",
    "splitter": "says whether a node tries every cut of a column, or one random cut.",
    "subsample": "is the share of the rows that each round draws.",
    "subsample_freq": "is the number of rounds that share one uniform sample.",
    "subtree_raising": "lets error-based pruning replace a node by its largest branch.",
    "ties": "says how Cox's loss treats events at one time. 'breslow' gives them one risk set, and 'grouped' takes the "
    "times as whole periods. 'auto' does so where many events are tied.",
    "time_limit": "is the time for the fit, in seconds. With a limit, a seed no longer fixes the model.",
    "top_rate": "is the share of the rows, those with the largest gradients, that GOSS always keeps.",
    "tweedie_variance_power": "is the power of the Tweedie loss.",
    "validation_fraction": "is the share of the rows to hold out when `fit` gets no validation rows.",
    "variant": "chooses C4.5 release 8, as Weka's J48 has it, or the textbook's, without Quinlan's refinements.",
    "verbose": "shows the progress.",
    "voting": "says whether the trees' probabilities are averaged, or their votes counted.",
    "warm_start": "makes a further `fit` add to the trees, up to `n_estimators`.",
}

# Where a learner gives a name a meaning of its own.
OWN_MEANINGS = {
    "C45Classifier": {
        "min_samples_leaf": "is the weight that at least two branches need. None is 2, or in the textbook's variant 0."
    },
    "IsolationForest": {
        "max_features": "is the count or the share of the columns that each tree draws.",
        "max_samples": "is the count or the share of the rows that each tree draws. 'auto' is 256.",
    },
}

_LISTED = r"(?<=') or (?=.* or )"  # after a name that is not the last but one
INPUT = """X may be an array, a sparse matrix, a `BinnedDataset`, or a pandas, polars or Arrow table.
Text columns need no encoding. NaN, None and null are missing values."""
TREE = "`tree_`, the nodes as parallel arrays, which `export_text`, `export_rules` and `plot_tree` show"
FOREST = "`estimators_`, and with `oob_score` also `oob_score_`"
BOOSTER = "`n_estimators_` and `train_loss_`; with held-out rows also `evals_result_` and `best_iteration_`"
AUTO = "`best_params_`, `trials_`, and `best_score_`, the held-out loss"


def describe(learner: Any, name: str) -> str:
    allowed = (ALLOWED | learner._own_rules)[name].words
    meaning = OWN_MEANINGS.get(learner.__name__, {}).get(name, MEANINGS[name])
    return f"`{name}` {meaning} It takes {re.sub(_LISTED, ', ', allowed)}."


def documented(attributes: str, target: str = "") -> Callable[[Class], Class]:
    """Add the input, the fitted `attributes` and every parameter to a class's docstring."""

    def add(cls: Any) -> Any:
        lines = []
        for name, default in defaults_of(cls).items():
            lines += [f"{name}={default!r}", _wrapped(describe(cls, name), "    ")]
        fitted = _wrapped(f"A fit sets {attributes}. Every model has `feature_importances_`, `explain` and `save`.")
        summary = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = "\n\n".join(
            [summary, f"{INPUT}\n{target}".strip(), fitted, "\n".join(["Parameters", "----------", *lines])]
        )
        return cls

    return add


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)


THEIR_NAMES = {
    "n_estimators": "max_iter num_iterations num_boost_round num_round num_trees iterations",
    "learning_rate": "eta shrinkage_rate",
    "max_depth": "depth",
    "max_leaf_nodes": "num_leaves max_leaves",
    "min_samples_leaf": "min_child_samples min_data_in_leaf min_data",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "gamma": "min_split_gain min_gain_to_split min_split_loss",
    "reg_lambda": "lambda lambda_l2 l2_regularization l2_leaf_reg",
    "reg_alpha": "lambda_l1",
    "subsample": "bagging_fraction",
    "subsample_freq": "bagging_freq",
    "colsample_bytree": "feature_fraction",
    "colsample_bylevel": "rsm",
    "colsample_bynode": "feature_fraction_bynode max_features",
    "derived_features": "text_features",
    "max_bins": "max_bin border_count",
    "loss": "objective loss_function",
    "quantile_alpha": "quantile alpha",
    "eval_metric": "metric scoring",
    "early_stopping_rounds": "n_iter_no_change early_stopping early_stopping_round od_wait",
    "min_delta": "early_stopping_min_delta tol",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "categorical_feature cat_features enable_categorical",
    "class_weight": "is_unbalance class_weights auto_class_weights",
    "n_jobs": "nthread num_threads thread_count",
    "random_state": "seed random_seed",
    "verbose": "verbosity",
}
REMARKS = {"max_leaf_nodes": ", with max_depth=None unless the depth is to be limited too"}


def advise(name: str, ours: Collection[str]) -> str:
    """The end of a message about a parameter that is not among ours. It may be empty."""
    for own, theirs in THEIR_NAMES.items():
        if name in theirs.split() and own in ours:
            return f"; here it is {own}{REMARKS.get(own, '')}. fasttree.compat takes other libraries' own parameters"
    if name in ("tree_method", "booster", "boosting_type", "grow_policy", "device"):
        return "; fasttree.compat takes other libraries' own parameters"
    return "".join(f"; did you mean {own}?" for own in difflib.get_close_matches(name, ours, 1, 0.8))
