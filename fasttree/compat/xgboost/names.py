"""XGBoost's names for parameters, objectives and metrics, and what each is here."""

from __future__ import annotations

import math

from ...builders.boosting.metrics import CLASS_METRICS, VALUE_METRICS

NAMED = """max_depth max_leaves max_bin grow_policy learning_rate n_estimators verbosity booster tree_method n_jobs
    gamma min_child_weight max_delta_step subsample sampling_method colsample_bytree colsample_bylevel
    colsample_bynode reg_alpha reg_lambda scale_pos_weight base_score random_state num_parallel_tree
    monotone_constraints interaction_constraints importance_type device validate_parameters feature_types
    feature_weights max_cat_to_onehot max_cat_threshold multi_strategy eval_metric early_stopping_rounds callbacks"""
DEFAULTS = dict.fromkeys(NAMED.split()) | {"missing": math.nan, "enable_categorical": False}
ALIASES = {
    "learning_rate": "eta",
    "gamma": "min_split_loss",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "n_jobs": "nthread",
    "random_state": "seed",
}
SAME = {
    "n_estimators": 100,
    "learning_rate": 0.3,
    "gamma": 0.0,
    "min_child_weight": 1.0,
    "reg_alpha": 0.0,
    "reg_lambda": 1.0,
    **dict.fromkeys(["subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode"], 1.0),
    "sampling_method": "uniform",
    "multi_strategy": "one_output_per_tree",
    "base_score": None,
    "random_state": 0,
}
WITHOUT_EFFECT = """verbosity silent device gpu_id predictor validate_parameters use_label_encoder enable_categorical
    num_class missing importance_type"""
ONLY = {
    "tree_method": ("hist", "auto", "gpu_hist"),
    "num_parallel_tree": (1,),
    "max_cat_to_onehot": (4,),
    "max_cat_threshold": (64,),
    "scale_pos_weight": (1,),
}
# By task: our loss, and the default metric.
OBJECTIVES: dict[str, dict[str, tuple[str, str]]] = {
    "classifier": {
        "binary:logistic": ("log_loss", "logloss"),
        "multi:softprob": ("softmax", "mlogloss"),
        "multi:softmax": ("softmax", "mlogloss"),
    },
    "regressor": {
        "reg:squarederror": ("squared_error", "rmse"),
        "reg:linear": ("squared_error", "rmse"),
        "reg:pseudohubererror": ("pseudo_huber", "mphe"),
        "reg:squaredlogerror": ("squared_log_error", "rmsle"),
        "reg:logistic": ("cross_entropy", "rmse"),
        "binary:logistic": ("cross_entropy", "logloss"),
        "reg:absoluteerror": ("absolute_error", "mae"),
        "reg:quantileerror": ("quantile", "quantile"),
        "count:poisson": ("poisson", "poisson-deviance"),
        "reg:gamma": ("gamma", "gamma-deviance"),
        "reg:tweedie": ("tweedie", "tweedie-deviance"),
    },
    "survival": {"survival:cox": ("cox", "cox-nloglik"), "survival:aft": ("aft", "aft-nloglik")},
    "ranker": {"rank:ndcg": ("", "ndcg@32"), "rank:pairwise": ("pairwise", "ndcg@32")},
}
METRICS = {name: name for name in (*CLASS_METRICS, *VALUE_METRICS, "ndcg", "map")}
METRICS |= {"quantile": "pinball", "mphe": "pseudo_huber", "poisson-nloglik": "poisson-nloglik"}
METRICS |= {"gamma-nloglik": "gamma", "tweedie-nloglik": "tweedie", "cox-nloglik": "loss", "aft-nloglik": "loss"}
MAXIMISED = ("auc", "pre", "map", "ndcg")  # A metric whose name starts so, but "mape", is maximised.
