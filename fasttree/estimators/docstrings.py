"""What `help()` says of an estimator. Defaults and ranges come from the class, so they cannot go out of date."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from .parameters import ALLOWED, defaults_of

Class = TypeVar("Class", bound=type)

# Each text goes on from the parameter's name. `help()` and docs/reference.md both show it.
MEANINGS = {
    "aft_distribution": "is the distribution of the noise in the logarithm of the time, with `loss='aft'`.",
    "aft_scale": "is the spread of that noise. It is not estimated, and the survival curves depend on it.",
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
    "drop_rate": "turns on DART. It is the share of the earlier rounds that are left out while a new round grows.",
    "early_stopping_rounds": "ends the fit after this many rounds without progress on held-out rows. The model keeps "
    "the rounds up to the best.",
    "effort": "sets how many settings are compared, and how many boosters are averaged.",
    "eval_metric": "is measured on held-out rows after each round. Of a list, the last one decides when to stop.",
    "extra_trees": "makes each node try only one random cut of each column.",
    "gamma": "is the least gain for which a node is split.",
    "huber_slope": "is the residual at which the Huber and pseudo-Huber losses turn linear, in the unit of y.",
    "importance_type": "says what `feature_importances_` measures: the gain of a column's splits, their cover, which "
    "is their sum of hessians, or their number.",
    "interaction_cst": "lists the columns that may share a path. Columns that no list names form one more list.",
    "intervals": "makes the fit also prepare `predict_interval`.",
    "keep_samples": "keeps the targets of each leaf for `predict_quantiles`, at four bytes for each row and tree.",
    "leaf_value": "says whether a leaf predicts its rows' mean or their median. 'auto' follows the criterion.",
    "learning_rate": "multiplies each tree's values.",
    "loss": "is what the fit minimises. Where a function is allowed, it takes y and the raw scores, and returns the "
    "gradients and the hessians.",
    "max_bins": "is the number of bins for each column. None splits exactly, and 'auto' does so up to 50,000 rows.",
    "max_delta_step": "limits a leaf's step, and 0 means no limit. None is 2 for the Poisson, gamma and Tweedie "
    "losses, and 0 for the others.",
    "max_depth": "is the largest number of tests on a path.",
    "max_drop": "is the largest number of rounds that DART leaves out at once.",
    "max_features": "is the count or the share of the columns that each node draws, or in an isolation forest each "
    "tree.",
    "max_leaf_nodes": "grows a tree best first, up to this many leaves. `max_depth` still holds.",
    "max_samples": "is the count or the share of the rows that each tree draws. They are then drawn by their weights.",
    "min_child_weight": "is the least sum of hessians in a child.",
    "min_data_per_group": "is the least number of rows on each side of a split of a column with more than three "
    "categories.",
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
    "reg_lambda": "is the L2 penalty on the leaves' values.",
    "sampling_method": "says how rows are drawn. 'gradient_based' draws by the size of the gradient and corrects the "
    "weights, usually with a `subsample` of 0.3. 'goss' uses `top_rate` and `other_rate` instead.",
    "scale_pos_weight": "multiplies the weights of the second of two classes.",
    "skip_drop": "is the chance that DART leaves nothing out in a round.",
    "split_axis": "allows oblique splits: a weighted sum of up to eight numeric columns then competes at each node.",
    "splitter": "says whether a node tries every cut of a column, or one random cut.",
    "subsample": "is the share of the rows that each round draws.",
    "subsample_freq": "is the number of rounds that share one uniform sample.",
    "subtree_raising": "lets error-based pruning replace a node by its largest branch.",
    "time_limit": "is the time for the fit, in seconds. With a limit, a seed no longer fixes the model.",
    "top_rate": "is the share of the rows, those with the largest gradients, that GOSS always keeps.",
    "tweedie_variance_power": "is the power of the Tweedie loss.",
    "validation_fraction": "is the share of the rows to hold out when `fit` gets no validation rows.",
    "variant": "chooses C4.5 release 8, as Weka's J48 has it, or the textbook's, without Quinlan's refinements.",
    "verbose": "shows the progress.",
    "voting": "says whether the trees' probabilities are averaged, or their votes counted.",
    "warm_start": "makes a further `fit` add to the trees, up to `n_estimators`.",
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
    return f"`{name}` {MEANINGS[name]} It takes {re.sub(_LISTED, ', ', allowed)}."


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
