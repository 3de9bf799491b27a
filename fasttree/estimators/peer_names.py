"""What XGBoost, LightGBM, CatBoost and scikit-learn call our parameters."""

from __future__ import annotations

import difflib
from collections.abc import Collection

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
    "max_bins": "max_bin border_count",
    "loss": "objective loss_function",
    "quantile_alpha": "quantile alpha",
    "eval_metric": "metric scoring",
    "early_stopping_rounds": "n_iter_no_change early_stopping early_stopping_round",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "categorical_feature cat_features enable_categorical",
    "class_weight": "is_unbalance class_weights",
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
