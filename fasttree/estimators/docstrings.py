"""What `help()` says of an estimator. Defaults and ranges come from the class, so they cannot go out of date."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from .parameters import ALLOWED, defaults_of

Class = TypeVar("Class", bound=type)

MEANINGS = {
    "aft_distribution": "The distribution of the noise in the logarithm of the time, with `loss='aft'`.",
    "aft_scale": "The spread of the noise in the logarithm of the time, with `loss='aft'`.",
    "alpha": "The cost of a leaf, for pruning by entropy.",
    "base_score": "The first prediction; None is the best constant.",
    "bootstrap": "Whether each tree draws its rows with replacement.",
    "callbacks": "Called after each round. One that returns True ends the fit.",
    "cat_encoding": "Whether trees test a categorical column by sets of labels, or by its categories' mean targets.",
    "cat_l2": "A further L2 penalty on the two sides of a split of a column with more than three categories.",
    "cat_penalty": "How much gain a split loses for its freedom to choose a set of categories.",
    "cat_smooth": "The average rows that are added to each category before categories are ordered.",
    "categorical_features": "The categorical columns; 'auto' takes text, categories and booleans.",
    "ccp_alpha": "The cost of a leaf in cost-complexity pruning.",
    "checkpoint": "Where to save while fitting, and to resume from.",
    "class_weight": "A factor on the weights of each class's rows.",
    "colsample_bylevel": "The share of a tree's columns that each level draws.",
    "colsample_bynode": "The share of a level's columns that each node draws.",
    "colsample_bytree": "The share of the columns that each tree draws.",
    "confidence": "The level of error-based pruning; a lower one prunes more.",
    "contamination": "The share of the training rows that count as outliers; 'auto' takes scores above one half.",
    "criterion": "What scores a split.",
    "cv": "The folds of cross-validation.",
    "drop_rate": "DART: the share of the earlier rounds that are left out while a new round grows.",
    "early_stopping_rounds": "Stop after this many rounds without progress on held-out rows, and keep the best.",
    "effort": "How many settings are compared, and how many boosters are averaged.",
    "eval_metric": "What is measured on held-out rows after each round. Early stopping watches the last.",
    "extra_trees": "Whether each node tries only one random cut of each column.",
    "gamma": "A split's least gain.",
    "huber_slope": "The residual at which Huber's loss turns linear.",
    "importance_type": "What `feature_importances_` shares out.",
    "interaction_cst": "The columns that may share a path.",
    "intervals": "Whether the fit also prepares `predict_interval`.",
    "keep_samples": "Keep the targets of each leaf, for `predict_quantiles`.",
    "leaf_value": "What a leaf predicts; 'auto' follows the criterion.",
    "learning_rate": "The factor on each tree's values.",
    "loss": "What is minimised. A function takes (y, raw scores) and gives (gradients, hessians).",
    "max_bins": "Bins per column. None is exact, and 'auto' is exact up to 50,000 rows.",
    "max_delta_step": "A leaf's largest step; 0 is no limit. None is 2 for losses with a log link, and else 0.",
    "max_depth": "The most tests on a path.",
    "max_drop": "DART leaves out at most so many rounds at once.",
    "max_features": "The columns that each node draws, as a count or a share.",
    "max_leaf_nodes": "Grow best first to this many leaves. `max_depth` still holds.",
    "max_samples": "The rows that each tree draws, as a count or a share.",
    "min_child_weight": "A child's least sum of hessians.",
    "min_data_per_group": "The fewest rows on each side of a split of a column with more than three categories.",
    "min_gain": "A split's least gain, or where ratios decide, its least ratio.",
    "min_impurity": "A node this pure is not split.",
    "min_impurity_decrease": "A split's least gain, per weight of the tree.",
    "min_samples_leaf": "The fewest rows of a leaf.",
    "min_samples_split": "The fewest rows of a node that is split.",
    "min_weight_fraction_leaf": "A leaf's least share of the weight.",
    "missing": "Whether missing values take the better branch, or all branches in fractions.",
    "monotonic_cst": "For each column, whether predictions must fall or rise with it.",
    "multi_strategy": "Whether a round grows a tree for each output, or one tree with vector leaves.",
    "n_estimators": "The number of trees, or of rounds.",
    "n_jobs": "Threads; None and -1 take all that are allowed. The model does not depend on them.",
    "one_standard_error": "Take the smallest tree whose error is within a standard error of the least.",
    "oob_score": "Score each row by the trees that did not draw it.",
    "other_rate": "The share of all rows that GOSS draws among those with small gradients.",
    "path_smooth": "Each node's value is drawn towards its parent's, as if by so many rows.",
    "prune_ties": "Whether reduced-error pruning also cuts where the error stays the same.",
    "pruning": "The pruning method.",
    "quantile_alpha": "The level of the quantile loss. A list predicts a column for each.",
    "random_state": "The seed; None draws one from NumPy's global generator.",
    "reg_alpha": "The L1 penalty on leaves.",
    "reg_lambda": "The L2 penalty on leaves.",
    "sampling_method": "Whether rows are drawn alike, by the size of their gradients, or by GOSS.",
    "scale_pos_weight": "Of two classes, a factor on the second one's weights.",
    "skip_drop": "The chance that DART leaves nothing out in a round.",
    "split_axis": "With 'oblique', a sum of up to eight columns competes at each node.",
    "splitter": "Every cut of a column, or one random cut.",
    "subsample": "The share of the rows that each round draws.",
    "subsample_freq": "The rounds that share one uniform sample.",
    "subtree_raising": "Whether error-based pruning may replace a node by its largest branch.",
    "time_limit": "Seconds. With a limit, a seed no longer fixes the model.",
    "top_rate": "The share of the rows, those with the largest gradients, that GOSS always keeps.",
    "tweedie_variance_power": "The power of the Tweedie loss.",
    "validation_fraction": "The share of the rows to hold out, where `fit` gets no validation rows.",
    "variant": "C4.5 as Weka's J48 has it, or without Quinlan's refinements.",
    "verbose": "Show progress.",
    "voting": "Whether the trees' probabilities are averaged, or their votes counted.",
    "warm_start": "Whether a further `fit` adds to the trees.",
}

INPUT = """X may be an array, a sparse matrix, a `BinnedDataset`, or a pandas, polars or Arrow table.
Text columns need no encoding. NaN, None and null are missing values."""
TREE = "`tree_`, the nodes as parallel arrays, which `export_text`, `export_rules` and `plot_tree` show"
FOREST = "`estimators_`, and with `oob_score` also `oob_score_`"
BOOSTER = "`n_estimators_` and `train_loss_`; with held-out rows also `evals_result_` and `best_iteration_`"
AUTO = "`best_params_`, `trials_`, and `best_score_`, the held-out loss"


def documented(attributes: str, target: str = "") -> Callable[[Class], Class]:
    """Add the input, the fitted `attributes` and every parameter to a class's docstring."""

    def add(cls: Any) -> Any:
        lines = []
        for name, default in defaults_of(cls).items():
            allowed = (ALLOWED | cls._own_rules)[name].words
            lines += [f"{name}={default!r}", _wrapped(f"{MEANINGS[name]} It takes {allowed}.", "    ")]
        fitted = _wrapped(f"A fit sets {attributes}. Every model has `feature_importances_`, `explain` and `save`.")
        summary = inspect.cleandoc(cls.__doc__ or "")
        cls.__doc__ = "\n\n".join(
            [summary, f"{INPUT}\n{target}".strip(), fitted, "\n".join(["Parameters", "----------", *lines])]
        )
        return cls

    return add


def _wrapped(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False)
