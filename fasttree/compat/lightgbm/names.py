"""LightGBM's names for parameters, objectives and metrics, and what each is here."""

from __future__ import annotations

from typing import Any

DEFAULTS = {
    "boosting_type": "gbdt",
    "num_leaves": 31,
    "max_depth": -1,
    "learning_rate": 0.1,
    "n_estimators": 100,
    "subsample_for_bin": 200_000,
    "objective": None,
    "class_weight": None,
    "min_split_gain": 0.0,
    "min_child_weight": 0.001,
    "min_child_samples": 20,
    "subsample": 1.0,
    "subsample_freq": 0,
    "colsample_bytree": 1.0,
    "reg_alpha": 0.0,
    "reg_lambda": 0.0,
    "random_state": None,
    "n_jobs": None,
    "importance_type": "split",
}
ALIASES = {
    "boosting_type": "boosting boost",
    "num_leaves": "num_leaf max_leaves max_leaf max_leaf_nodes",
    "learning_rate": "eta shrinkage_rate",
    "n_estimators": """num_iterations num_iteration n_iter num_tree num_trees num_round num_rounds nrounds
        num_boost_round max_iter""",
    "subsample_for_bin": "bin_construct_sample_cnt",
    "objective": "objective_type app application loss",
    "min_split_gain": "min_gain_to_split",
    "min_child_weight": "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian",
    "min_child_samples": "min_data_in_leaf min_data_per_leaf min_data min_samples_leaf",
    "subsample": "bagging_fraction sub_row bagging",
    "subsample_freq": "bagging_freq",
    "colsample_bytree": "feature_fraction sub_feature",
    "feature_fraction_bynode": "sub_feature_bynode colsample_bynode",
    "reg_alpha": "lambda_l1 l1_regularization",
    "reg_lambda": "lambda_l2 lambda l2_regularization",
    "random_state": "seed random_seed",
    "bagging_seed": "bagging_fraction_seed",
    "n_jobs": "num_threads num_thread nthread nthreads",
    "max_bin": "max_bins",
    "max_delta_step": "max_tree_output max_leaf_output",
    "monotone_constraints": "mc monotone_constraint monotonic_cst",
    "categorical_feature": "cat_feature categorical_column cat_column categorical_features",
    "is_unbalance": "unbalance unbalanced_sets",
    "metric": "metrics metric_types",
    "eval_at": "ndcg_eval_at ndcg_at map_eval_at map_at",
    "early_stopping_round": "early_stopping_rounds early_stopping n_iter_no_change",
    "extra_trees": "extra_tree",
    "linear_tree": "linear_trees",
    "drop_rate": "rate_drop",
    "num_class": "num_classes",
}
# LightGBM's own name of each parameter that its estimators call otherwise. It wins over every other spelling.
FIRST_NAMES = {
    "boosting_type": "boosting",
    "n_estimators": "num_iterations",
    "subsample_for_bin": "bin_construct_sample_cnt",
    "min_split_gain": "min_gain_to_split",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "min_child_samples": "min_data_in_leaf",
    "subsample": "bagging_fraction",
    "subsample_freq": "bagging_freq",
    "colsample_bytree": "feature_fraction",
    "reg_alpha": "lambda_l1",
    "reg_lambda": "lambda_l2",
    "random_state": "seed",
    "n_jobs": "num_threads",
}


def choose_spelling(name: str, spellings: list[str]) -> str:
    """After that the shortest wins. The estimators' `n_estimators`, `n_jobs` and `objective` give way to any."""
    gives_way = ("n_estimators", "n_jobs", "objective")
    return min(spellings, key=lambda x: (x in gives_way, x != FIRST_NAMES.get(name, name), len(x), x))


# Our name, and LightGBM's default.
RENAMED: dict[str, tuple[str, Any]] = {
    **{
        name: (name, DEFAULTS[name])
        for name in ("learning_rate", "n_estimators", "min_child_weight", "colsample_bytree")
    },
    **{name: (name, 0.0) for name in ("reg_alpha", "reg_lambda")},
    "min_split_gain": ("gamma", 0.0),
    "feature_fraction_bynode": ("colsample_bynode", 1.0),
    "monotone_constraints": ("monotonic_cst", None),
    **{name: (name, x) for name, x in {"cat_l2": 10.0, "cat_smooth": 10.0, "min_data_per_group": 100}.items()},
    **{name: (name, x) for name, x in {"path_smooth": 0.0, "top_rate": 0.2, "other_rate": 0.1}.items()},
    "extra_trees": ("extra_trees", False),
    "skip_drop": ("skip_drop", 0.5),
}
WITHOUT_EFFECT = """verbose verbosity silent device device_type gpu_platform_id gpu_device_id gpu_use_dp deterministic
    force_col_wise force_row_wise histogram_pool_size is_enable_sparse enable_bundle feature_pre_filter num_class
    metric_freq importance_type data_random_seed objective_seed is_provide_training_metric two_round"""
ONLY = {
    "tree_learner": ("serial",),
    "monotone_constraints_method": ("basic",),
    "subsample_for_bin": (200_000,),
    "min_data_in_bin": (3,),
    "max_cat_to_onehot": (4,),
    "lambdarank_truncation_level": (30,),
    "class_weight": (None,),
    "is_unbalance": (False,),
    **dict.fromkeys(["sigmoid", "scale_pos_weight", "pos_bagging_fraction", "neg_bagging_fraction"], (1,)),
    **dict.fromkeys(["boost_from_average", "use_missing", "lambdarank_norm"], (True,)),
    **dict.fromkeys(["linear_tree", "zero_as_missing", "use_quantized_grad", "reg_sqrt"], (False,)),
    "monotone_penalty": (0,),
}


def _spellings(table: dict[str, Any]) -> dict[str, Any]:
    return {name: meaning for names, meaning in table.items() for name in names.split()}


# By task: our loss, and the default metric.
OBJECTIVES = {
    "classifier": _spellings(
        {"binary": ("log_loss", "binary_logloss"), "multiclass softmax": ("softmax", "multi_logloss")}
    ),
    "regressor": _spellings(
        {
            "regression regression_l2 l2 mean_squared_error mse": ("squared_error", "l2"),
            "l2_root root_mean_squared_error rmse": ("squared_error", "rmse"),
            "regression_l1 l1 mean_absolute_error mae": ("absolute_error", "l1"),
            **{name: (name, name) for name in ("quantile", "huber")},
            "mape mean_absolute_percentage_error": ("mape", "mape"),
            "cross_entropy xentropy": ("cross_entropy", "cross_entropy"),
            **{name: (name, f"{name}-deviance") for name in ("poisson", "gamma", "tweedie")},
        }
    ),
    "ranker": {"lambdarank": ("", "ndcg")},
}
# The title of its results, our metric, and the power of ours if that is not 1.
METRICS = _spellings(
    {
        "l2 mse mean_squared_error regression_l2 regression": ("l2", "rmse", 2),
        "rmse root_mean_squared_error l2_root": ("rmse", "rmse"),
        "l1 mae mean_absolute_error regression_l1": ("l1", "mae"),
        "quantile": ("quantile", "pinball"),
        "mape mean_absolute_percentage_error": ("mape", "capped-mape"),
        "cross_entropy xentropy": ("cross_entropy", "cross_entropy"),
        **{name: (name, name) for name in ("huber", "poisson", "gamma", "tweedie")},
        "binary_logloss binary": ("binary_logloss", "logloss"),
        "multi_logloss multiclass softmax": ("multi_logloss", "logloss"),
        "binary_error": ("binary_error", "error"),
        "multi_error": ("multi_error", "error"),
        "auc": ("auc", "auc"),
        "average_precision": ("average_precision", "aucpr"),
        "ndcg lambdarank": ("ndcg", "ndcg"),
        "map mean_average_precision": ("map", "map"),
        **{f"{name}-deviance": (f"{name}-deviance",) * 2 for name in ("poisson", "gamma", "tweedie")},
    }
)
