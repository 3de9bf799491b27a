"""LightGBM's parameters, as LightGBM itself has parsed them, and what each is here."""

from __future__ import annotations

import contextlib
import functools
import json
import math
import re
from collections.abc import Iterator
from typing import Any

import lightgbm
import numpy as np
from lightgbm.basic import _ConfigAliases

from ...builders.boosting.params import DropStyle, Variant
from ...builders.reader import Rows
from ...data.binning import BinRules
from ...data.targets import known_classes
from ...estimators.boosting.translation import Conventions
from ...estimators.loading import LEARNERS
from ...kernels.binning.edges import MAX_FINE_BINS
from ...kernels.jit import Array
from ...notices import warn
from ..hosting import refuse
from ..objectives import LEAST_TWEEDIE_POWER, as_in_lightgbm
from ..rounds import Plan, limit_shape, with_hessians_times
from ..tables import learn_like
from .datasets import Fields

LOSSES = {"regression": "squared_error", "regression_l1": "absolute_error", "custom": "squared_error"}
LOSSES |= {name: name for name in ("huber", "quantile", "mape", "poisson", "gamma", "tweedie", "cross_entropy")}
LOSSES |= {"binary": "log_loss", "multiclass": "softmax", "multiclassova": "log_loss", "lambdarank": "lambdarank"}
SAME = "learning_rate cat_l2 cat_smooth min_data_per_group path_smooth top_rate other_rate skip_drop"
RENAMED = {name: name for name in SAME.split()} | {
    "min_sum_hessian_in_leaf": "min_child_weight",
    "feature_fraction": "colsample_bytree",
    "feature_fraction_bynode": "colsample_bynode",
    "lambda_l1": "reg_alpha",
    "lambda_l2": "reg_lambda",
    "min_gain_to_split": "gamma",
    "max_bin": "max_bins",
}
SEEDS = ("bagging_seed", "feature_fraction_seed", "drop_seed", "extra_seed")
# These change no tree: they serve LightGBM's own loop, metrics or machinery, or only a setting that is refused.
HARMLESS = """metric eval_at multi_error_top_k auc_mu_weights fair_c num_iterations early_stopping_round verbosity seed
    early_stopping_min_delta first_metric_only deterministic force_col_wise force_row_wise histogram_pool_size top_k
    tree_learner device_type gpu_platform_id gpu_device_id gpu_device_id_list gpu_use_dp num_gpu refit_decay_rate data
    saved_feature_importance_type data_random_seed objective_seed is_enable_sparse enable_bundle feature_pre_filter
    valid pre_partition two_round header precise_float_parser linear_lambda num_grad_quant_bins quant_train_renew_leaf
    stochastic_rounding local_listen_port time_out categorical_feature num_class alpha tweedie_variance_power"""
# LightGBM reads each of these only under some objectives.
ONLY_FOR: dict[str, Any] = dict.fromkeys(
    ("label_gain", "lambdarank_truncation_level", "lambdarank_norm"), ("lambdarank",)
)
ONLY_FOR |= dict.fromkeys(("is_unbalance", "scale_pos_weight"), ("binary", "multiclassova"))
ONLY_FOR |= {"sigmoid": ("binary", "multiclassova", "lambdarank"), "poisson_max_delta_step": ("poisson",)}
FOR_THE_PARSER = {"verbosity": -1, "device_type": "cpu", "tree_learner": "serial", "machines": None, "num_threads": 1}
FOR_THE_PARSER |= {
    "force_col_wise": True,
    "force_row_wise": False,
    "bagging_freq": 0,
}  # A bag of two rows may be empty.


def given_value(params: dict[str, Any], name: str, default: Any = None) -> Any:
    return next(
        (params[x] for x in (name, *sorted(_ConfigAliases.get(name), key=len)) if params.get(x) is not None), default
    )


class LightGBMSettings:
    """A Booster on two rows parses the parameters and checks them. It also knows the metrics."""

    def __init__(self, params: dict[str, Any], n_features: int) -> None:
        self.given = params
        if (way := given_value(params, "boosting")) in ("rf", "random_forest"):
            refuse("boosting", way)
        self.params = {name: x for name, x in params.items() if name not in _ConfigAliases.get("categorical_feature")}
        self.params |= FOR_THE_PARSER
        self.rows = lightgbm.Dataset(np.zeros((2, n_features)), [1, 1], group=[2], params=self.params)
        self.verbosity = given_value(params, "verbosity", 1)
        with self.booster() as booster:
            text = booster.model_to_string()
            self.metrics = [
                (result[1], result[3]) for result in booster.eval_train()
            ]  # titles, and which are maximised
        self.objective_line = "".join(re.findall("^objective=(.*)", text, re.MULTILINE))
        self.values: dict[str, str] = dict(re.findall(r"^\[(\w+): (.*)]$", text, re.MULTILINE))
        self.values |= {
            name: str(given_value(params, name, x))
            for name, x in (("verbosity", 1), ("num_threads", 0), ("bagging_freq", 0))
        }
        is_goss = "goss" in (way, params.get("data_sample_strategy"))
        self.values.setdefault("data_sample_strategy", "goss" if is_goss else "bagging")  # The first 4.x omit it.
        self.used: set[str] = set()
        self.exact = {f"{x:g}": x for x in params.values() if isinstance(x, float)}  # The text has six digits.

    @contextlib.contextmanager
    def booster(self) -> Iterator[Any]:
        """It is quiet. LightGBM's level of logging is global, and is set back afterwards."""
        yield lightgbm.Booster(self.params, self.rows)
        self.rows._update_params({"verbosity": self.verbosity})

    def text(self, name: str) -> str:
        self.used.add(name)
        return self.values[name]

    def __getitem__(self, name: str) -> Any:
        text = self.text(name)
        return (
            self.exact[text] if text in self.exact and not text.isdigit() else json.loads(text.replace("inf", "1e308"))
        )

    def refuse(self, name: str, remark: str = "") -> None:
        spelling = next((x for x in sorted(_ConfigAliases.get(name)) if x in self.given), name)
        refuse(spelling, self.given.get(spelling, self.values[name]), remark)

    def refuse_unused(self) -> None:
        """So a parameter of a later version is refused too, once it is set."""
        defaults = _defaults()
        for name in sorted(self.values.keys() - self.used - {*HARMLESS.split()}):
            if self.values[name] != defaults[name]:
                self.refuse(name)
        for name in sorted(self.given.keys() - spellings().keys()) if int(self.verbosity) >= 0 else ():
            warn(f"Unknown parameter: {name}")

    def evaluate(self, fields: Fields, raw: Array) -> list[float]:
        """LightGBM's metrics of these scores: those of a Booster without trees, on empty rows that start from them."""
        from scipy.sparse import csr_matrix

        empty = csr_matrix(fields.X.shape, dtype=np.float32)
        with self.booster() as booster:
            rows = self.rows.create_valid(empty, fields.label, fields.weight, fields.group, raw.ravel("F"), self.params)
            return [result[2] for result in booster.add_valid(rows, "").eval_valid()]


@functools.cache
def _defaults() -> dict[str, str]:
    return LightGBMSettings({}, 1).values


@functools.cache
def spellings() -> dict[str, list[str]]:
    return {name: names for names in _ConfigAliases._get_all_param_aliases().values() for name in names}


def _tree_parameters(parsed: LightGBMSettings, n_features: int) -> dict[str, Any]:
    if parsed["max_bin"] > MAX_FINE_BINS:
        parsed.refuse("max_bin", f"it takes up to {MAX_FINE_BINS}")
    groups = json.loads(f"[{parsed.text('interaction_constraints')}]")
    if groups and len({j for group in groups for j in group}) < n_features:
        parsed.refuse("interaction_constraints", "list every column, and drop from X those not to be used")
    is_goss, share = parsed.text("data_sample_strategy") == "goss", parsed["bagging_fraction"]
    return {
        **{ours: parsed[name] for name, ours in RENAMED.items()},
        **limit_shape(parsed["max_depth"], parsed["num_leaves"]),
        "subsample": share if parsed["bagging_freq"] > 0 and not is_goss else 1.0,
        "subsample_freq": max(1, parsed["bagging_freq"]),
        "sampling_method": "goss" if is_goss else "uniform",
        "min_samples_leaf": max(1, parsed["min_data_in_leaf"]),
        "max_delta_step": max(0.0, parsed["max_delta_step"]),
        "monotonic_cst": json.loads(f"[{parsed.text('monotone_constraints')}]") or None,
        "interaction_cst": groups or None,
        "extra_trees": bool(parsed["extra_trees"]),
        "drop_rate": parsed["drop_rate"] * (parsed.text("boosting") == "dart"),
        "max_drop": max(0, parsed["max_drop"]) or None,
        "random_state": int(np.random.SeedSequence([parsed[name] % 2**32 for name in SEEDS]).generate_state(1)[0]),
        "n_jobs": max(0, parsed["num_threads"]) or None,
        "cat_encoding": "sets",
        "cat_penalty": 0.0,
    }


def _variant(parsed: LightGBMSettings, is_monotone: bool) -> Variant:
    return Variant(
        rounds_columns=lambda x: int(x + 0.5),
        sets_rare_categories_aside=True,
        max_cat_threshold=parsed["max_cat_threshold"],
        most_one_hot=parsed["max_cat_to_onehot"] - 1,  # LightGBM counts a bin for the other values.
        bounds_by_neighbours=parsed.text("monotone_constraints_method") != "basic" and is_monotone,
        drop_style=DropStyle(bool(parsed["uniform_drop"]), False, "tree" if parsed["xgboost_dart_mode"] else "count"),
    )


def _weigh_classes(parsed: LightGBMSettings, fields: Fields, parameters: dict[str, Any]) -> dict[str, Any]:
    """`is_unbalance` raises the weight of the rarer class. Neither it nor `scale_pos_weight` moves the first score."""
    negative, positive, counts = 1.0, parsed["scale_pos_weight"], np.bincount(fields.label > 0, minlength=2)
    if parsed["is_unbalance"] and counts.all():
        negative, positive = counts.max() / counts * (1, positive)
    if negative == positive:
        return parameters
    share = np.average(fields.label > 0, weights=fields.weight)
    start = {"base_score": float(share)} if fields.init_score is None and 0 < share < 1 else {}
    penalties = {
        name: parameters[name] / negative for name in ("reg_lambda", "reg_alpha", "min_child_weight", "gamma", "cat_l2")
    }
    return parameters | penalties | start | {"scale_pos_weight": positive / negative}


def _target(objective: str, width: int, fields: Fields) -> Rows:
    y: Any = fields.label
    if objective == "custom":  # The function reads the labels and applies the weights itself.
        return Rows(fields.X, np.zeros((len(y), width)[: 1 + (width > 1)]), None, fields.init_score)
    if objective in ("binary", "multiclass", "multiclassova"):
        y = known_classes(y > 0, 2) if objective == "binary" else known_classes(y.astype(np.int64), width)
        y = np.eye(width)[y.codes] if objective == "multiclassova" else y
    if objective == "lambdarank" and fields.group is None:
        raise lightgbm.basic.LightGBMError("Ranking tasks require query information")
    queries = (
        np.arange(len(fields.group)).repeat(fields.group)
        if objective == "lambdarank" and fields.group is not None
        else None
    )
    return Rows(fields.X, y, fields.weight, fields.init_score, queries)


def plan_fit(parsed: LightGBMSettings, fields: Fields, categorical: Any) -> Plan:
    objective, width, factor, row_shares = parsed.text("objective"), parsed["num_class"], 1.0, None
    if objective not in LOSSES:
        parsed.refuse("objective", f"it takes {', '.join(LOSSES)}")
    parameters = _tree_parameters(parsed, fields.X.shape[1])
    parameters |= {"loss": LOSSES[objective], "categorical_features": categorical}
    task = "Classifier" if objective in ("binary", "multiclass", "multiclassova") else "Regressor"
    if objective == "binary":
        parameters = _weigh_classes(parsed, fields, parameters)
    shares = parsed["pos_bagging_fraction"], parsed["neg_bagging_fraction"]
    if objective == "binary" and min(shares) < 1 and parsed["bagging_freq"] > 0:
        parameters["subsample"], row_shares = 1.0, np.where(fields.label > 0, *shares)
    if objective == "multiclass":  # Our hessian is 2 p (1 − p), and LightGBM's K / (K − 1) p (1 − p).
        factor = width / (width - 1) / 2
    if objective == "poisson":
        factor = math.exp(parsed["poisson_max_delta_step"])
    if objective == "tweedie":
        parameters["tweedie_variance_power"] = max(parsed["tweedie_variance_power"], LEAST_TWEEDIE_POWER)
    if own := {"huber": "huber_slope", "quantile": "quantile_alpha"}.get(objective):
        parameters[own] = parsed["alpha"]
    variant = _variant(parsed, any(parameters["monotonic_cst"] or ()))
    if variant.bounds_by_neighbours:
        parameters["max_leaf_nodes"] = min(parsed["num_leaves"], 2 ** min(parameters["max_depth"] or 30, 30))
    parsed.used |= {name for name, users in ONLY_FOR.items() if objective not in users}
    plan = Plan(
        LEARNERS["GradientBoosting" + ("Ranker" if objective == "lambdarank" else task)](
            **with_hessians_times(factor, parameters)
        ),
        _target(objective, width, fields),
        Conventions(functools.partial(learn_like, "lightgbm"), as_in_lightgbm, variant),
        hessian_factor=factor,
        base=None if parsed["boost_from_average"] and objective != "custom" else np.zeros(width),
        adds_offsets=True,
        bin_rules=BinRules(parsed["bin_construct_sample_cnt"], parsed["min_data_in_bin"]),
        row_shares=row_shares,
    )
    parsed.refuse_unused()
    return plan
