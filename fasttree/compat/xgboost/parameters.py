"""XGBoost's parameters, as XGBoost itself has parsed them, and what each is here."""

from __future__ import annotations

import functools
import json
import math
import re
from typing import Any

import numpy as np
import xgboost
from scipy.sparse import csr_matrix

from ...builders.boosting.objectives.base import Objective
from ...builders.boosting.objectives.ranking import MAX_RELEVANCE
from ...builders.boosting.params import DropStyle, Variant
from ...builders.reader import Rows
from ...data.frames import Frame
from ...data.targets import known_classes
from ...estimators.boosting.translation import Conventions
from ...estimators.loading import LEARNERS
from ...export.xgboost import xgboost_version
from ...kernels.binning.edges import MAX_BINS, MAX_FINE_BINS
from ...kernels.jit import Array
from ..hosting import refuse
from ..objectives import LEAST_TWEEDIE_POWER, as_in_xgboost
from ..rounds import Plan, limit_shape, with_hessians_times
from ..tables import learn_like
from .matrices import field_of

# Each objective's task and loss here.
LOSSES = {
    "reg:squarederror": ("Regressor", "squared_error"),
    "reg:pseudohubererror": ("Regressor", "pseudo_huber"),
    "reg:squaredlogerror": ("Regressor", "squared_log_error"),
    "reg:absoluteerror": ("Regressor", "absolute_error"),
    "reg:quantileerror": ("Regressor", "quantile"),
    "reg:logistic": ("Regressor", "cross_entropy"),
    "count:poisson": ("Regressor", "poisson"),
    "reg:gamma": ("Regressor", "gamma"),
    "reg:tweedie": ("Regressor", "tweedie"),
    "binary:logistic": ("Classifier", "log_loss"),
    "multi:softprob": ("Classifier", "softmax"),
    "multi:softmax": ("Classifier", "softmax"),
    "survival:cox": ("Survival", "cox"),
    "survival:aft": ("Survival", "aft"),
    "rank:ndcg": ("Ranker", "lambdarank"),
    "rank:pairwise": ("Ranker", "pairwise"),
}
SAME = "gamma min_child_weight reg_alpha reg_lambda subsample colsample_bytree colsample_bylevel colsample_bynode"
# These change no tree, or are other spellings, or are read elsewhere.
HARMLESS = """device fail_on_invalid_gpu_id n_jobs random_state rng_state seed_per_iteration validate_parameters name
    num_trees updater_seq alpha lambda eta min_split_loss refresh_leaf sparse_threshold base_score boost_from_average
    num_class num_feature num_target disable_default_eval_metric max_cached_hist_node debug_synchronize"""


def flatten(config: Any) -> dict[str, str]:
    """The texts of a nested configuration by their names. An objective's own win."""
    found = {name: x for name, x in config.items() if isinstance(x, str)}
    for name in sorted(config, key=lambda name: name == "objective"):
        found |= flatten(config[name]) if isinstance(config[name], dict) else {}
    return found


@functools.lru_cache(8)
def empty_row(n_features: int, width: int = 1) -> Any:
    return xgboost.DMatrix(csr_matrix((1, n_features), dtype=np.float32), np.zeros((1, width)), nthread=1)


@functools.cache
def _defaults(objective: str) -> dict[str, str]:
    needed: dict[str, Any] = {"num_class": 2} if objective.startswith("multi") else {}
    needed |= {"quantile_alpha": 0.5} if objective == "reg:quantileerror" else {}
    row = empty_row(1)  # A Booster does not keep its matrices alive.
    return flatten(json.loads(xgboost.Booster({"objective": objective} | needed, [row]).save_config()))


class XGBoostSettings:
    def __init__(self, config: str) -> None:
        self.values = flatten(json.loads(config))
        self.used = {"objective"}

    def text(self, name: str, default: str = "") -> str:
        self.used.add(name)
        return self.values.get(name, default)

    def __getitem__(self, name: str) -> Any:
        """A float is the shortest that rounds to XGBoost's float32."""
        text = self.text(name, "0")
        return int(text) if re.fullmatch(r"-?\d+", text) else float(str(np.float32(text)))

    def refuse(self, name: str, remark: str = "") -> None:
        text = self.values[name]
        refuse(name, self[name] if re.fullmatch(r"-?[\d.]+", text) else text, remark)

    def refuse_unused(self) -> None:
        """So a parameter of a later version is refused too, once it is set."""
        defaults = _defaults(self.values["objective"])
        for name in sorted((self.values.keys() & defaults.keys()) - self.used - {*HARMLESS.split()}):
            if self.values[name] != defaults[name]:
                self.refuse(name)


def check_support(parsed: XGBoostSettings) -> None:
    if parsed.text("booster") == "gblinear":
        parsed.refuse("booster")
    if parsed.text("updater") not in ("grow_quantile_histmaker", "grow_histmaker", "grow_colmaker,prune"):
        parsed.refuse("updater")
    if parsed.values["objective"] not in LOSSES:
        parsed.refuse("objective", f"it takes {', '.join(LOSSES)}")


def _tree_parameters(parsed: XGBoostSettings, n_features: int) -> dict[str, Any]:
    shape, max_bin = limit_shape(parsed["max_depth"], parsed["max_leaves"]), parsed["max_bin"]
    if parsed.text("grow_policy") != "lossguide" and shape["max_leaf_nodes"]:
        parsed.refuse("max_leaves", "it needs grow_policy='lossguide'")
    if max_bin > MAX_FINE_BINS + 1:
        parsed.refuse("max_bin", f"it takes up to {MAX_FINE_BINS + 1}")
    directions = dict(enumerate(map(int, re.findall(r"-?\d+", parsed.text("monotone_constraints")))))
    groups = json.loads(parsed.text("interaction_constraints").replace("(", "[").replace(")", "]") or "[]")
    alone = [[j] for j in sorted(set(range(n_features)) - {j for group in groups for j in group})] if groups else []
    return {
        **{name: parsed[name] for name in (*SAME.split(), "max_delta_step", "skip_drop")},
        **shape,
        "learning_rate": max(parsed["learning_rate"], np.finfo(float).tiny),
        "max_bins": None
        if parsed.text("tree_method") == "exact" or "colmaker" in parsed.text("updater")
        else max_bin - (max_bin in (MAX_BINS + 1, MAX_FINE_BINS + 1)),
        "sampling_method": parsed.text("sampling_method"),
        "multi_strategy": parsed.text("multi_strategy"),
        "monotonic_cst": directions or None,
        "interaction_cst": groups + alone or None,
        "drop_rate": parsed["rate_drop"],
        "max_drop": None,
        "random_state": parsed["seed"] % 2**63,
        "n_jobs": max(0, parsed["nthread"]) or None,
        "cat_encoding": "sets",
        "cat_penalty": 0.0,
        "cat_smooth": 0.0,
    }


def _variant(parsed: XGBoostSettings) -> Variant:
    is_uniform, normalize = parsed.text("sample_type") != "weighted", parsed.text("normalize_type", "tree")
    return Variant(
        zeroes_light_categories=tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4),
        most_one_hot=parsed["max_cat_to_onehot"] - 1,
        max_cat_threshold=2**30 if parsed["max_cat_threshold"] == 64 else parsed["max_cat_threshold"] - 1,
        drop_style=DropStyle(is_uniform, bool(parsed["one_drop"]), normalize),
    )


def _loss_parameters(parsed: XGBoostSettings, loss: str) -> dict[str, Any]:
    if loss == "aft":
        return {
            "aft_distribution": parsed.text("aft_loss_distribution"),
            "aft_scale": parsed["aft_loss_distribution_scale"],
        }
    if loss == "quantile":
        levels = [
            float(str(np.float32(x))) for x in re.findall(r"[\d.]+(?:[eE][-+]?\d+)?", parsed.text("quantile_alpha"))
        ]
        return {"quantile_alpha": levels if len(levels) > 1 else levels[0]}
    if loss == "tweedie":
        return {"tweedie_variance_power": max(parsed["tweedie_variance_power"], LEAST_TWEEDIE_POWER)}
    return {"huber_slope": parsed["huber_slope"]} if loss == "pseudo_huber" else {}


def _as_in_xgboost(ours: Objective) -> Objective:
    if ours.link == "sorted" and xgboost_version() < (3, 4):
        ours.link = "identity"
    return as_in_xgboost(ours)


def _labels(matrix: Any, loss: str, width: int) -> Any:
    if loss == "aft":
        lower, upper = (matrix.get_float_info(f"label_{side}_bound").astype(np.float64) for side in ("lower", "upper"))
        return np.column_stack([upper < np.inf, lower, np.where(upper < np.inf, upper, lower)])
    y: Any = field_of(matrix, "label")
    if loss == "pairwise" and not 0 <= y.min() <= y.max() <= MAX_RELEVANCE:  # Only their order counts.
        ranks = np.unique(y, return_inverse=True)[1]
        return ranks / max(1, ranks.max())
    if loss == "cox":  # A negative label is a censored time.
        return np.column_stack([y > 0, np.abs(y)])
    return known_classes(y, max(2, width)) if loss == "softmax" or (loss == "log_loss" and y.ndim == 1) else y


def plan_fit(parsed: XGBoostSettings, matrix: Any, table: Frame, base: Array, is_custom: bool) -> Plan:
    """`base` is XGBoost's own first scores."""
    (task, loss), n_rows, width = LOSSES[parsed.values["objective"]], table.shape[0], len(base)
    y: Any = field_of(matrix, "label")
    weights, sizes = field_of(matrix, "weight"), np.diff(matrix.get_uint_info("group_ptr"))
    queries = np.arange(len(sizes)).repeat(sizes) if len(sizes) else np.zeros(n_rows, np.int64)
    weights = weights[queries] if weights is not None and len(weights) == len(sizes) else weights
    parameters = _tree_parameters(parsed, table.shape[1]) | _loss_parameters(parsed, loss)
    factor = math.exp(parsed["max_delta_step"]) if loss == "poisson" else 2.0 if task == "Ranker" else 1.0
    positive = parsed["scale_pos_weight"] or 1
    if is_custom:  # Only the link counts. The function reads the labels and applies the weights itself.
        if task in ("Survival", "Ranker"):
            task, loss = "Regressor", "poisson" if task == "Survival" else "squared_error"
        y, weights, factor = (
            np.ones((n_rows, width) if width > 1 and loss not in ("softmax", "quantile") else n_rows),
            None,
            1.0,
        )
        y = known_classes(y, max(2, width)) if task == "Classifier" and y.ndim == 1 else y
    else:
        task, loss = ("Regressor", "cross_entropy") if loss == "log_loss" and (y % 1).any() else (task, loss)
        if positive != 1 and y.ndim > 1:
            parsed.refuse("scale_pos_weight", "it takes one target")
        if positive != 1 and task == "Classifier":
            parameters["scale_pos_weight"] = positive
        elif positive != 1:
            weights = np.where(y == 1, positive, 1.0) * (1.0 if weights is None else weights)
        y = _labels(matrix, loss, width)
    kinds = matrix.feature_types or ()
    parameters |= {"loss": loss, "categorical_features": [kind == "c" for kind in kinds] if "c" in kinds else "auto"}
    plan = Plan(
        LEARNERS["GradientBoosting" + task](**with_hessians_times(factor, parameters)),
        Rows(table, y, weights, field_of(matrix, "base_margin"), queries if task == "Ranker" else None),
        Conventions(functools.partial(learn_like, "xgboost"), _as_in_xgboost, _variant(parsed)),
        hessian_factor=factor,
        base=base,
    )
    parsed.refuse_unused()
    return plan
