"""XGBoost's models. It compares its input as float32, and what a sparse matrix omits is missing."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any

import numpy as np

from ..data.columns import is_missing
from ..data.dialects import Dialect, cut_labels
from ..estimators.base import adopt, fitted_model
from ..estimators.boosting.predicting import with_rounds
from ..estimators.parameters import ALLOWED
from ..lazy import need
from .boosters import Description, as_booster, check_task, read_constraints, read_tree, refuse

LOSSES = {
    **dict.fromkeys(["binary:logistic", "multi:softprob", "multi:softmax"], "log_loss"),
    **dict.fromkeys(["rank:ndcg", "rank:pairwise", "rank:map"], "ranking"),
    "reg:squarederror": "squared_error",
    "reg:squaredlogerror": "squared_log_error",
    "reg:logistic": "cross_entropy",
    "reg:absoluteerror": "absolute_error",
    "reg:pseudohubererror": "pseudo_huber",
    "reg:quantileerror": "quantile",
    "count:poisson": "poisson",
    "reg:gamma": "gamma",
    "reg:tweedie": "tweedie",
    "survival:aft": "gamma",  # It predicts times, and not risks, so it becomes a regressor with that link.
    "survival:cox": "cox",
}


FOREIGN_LOSSES = ("survival:aft", "rank:map")


def _labels(encoding: dict[str, Any]) -> list[Any]:
    """One column's categories. Text is stored as bytes, with the offset of each label."""
    if "offsets" not in encoding:
        return encoding["values"]
    text = np.array(encoding["values"], np.int64).astype(np.uint8).tobytes()
    return cut_labels(text, encoding["offsets"])


def _find(settings: Any, name: str) -> str:
    """A parameter's text, wherever it stands in XGBoost's nested settings."""
    if not isinstance(settings, dict):
        return ""
    return settings.get(name) or next(filter(None, (_find(x, name) for x in settings.values())), "")


def _parameters(objective: Any, config: Any, n_features: int) -> dict[str, Any]:
    parameters = read_constraints(
        _find(config, "monotone_constraints"), _find(config, "interaction_constraints"), n_features
    )
    for name in "quantile_alpha", "huber_slope", "tweedie_variance_power", "scale_pos_weight":
        values = re.findall(r"[\d.]+(?:[eE][-+]?\d+)?", _find(objective, name))
        if len(values) == 1 and ALLOWED[name].test(float(values[0])):
            parameters[name] = float(values[0])
    if rate := float(_find(config, "eta") or 0):
        parameters["learning_rate"] = float(f"{rate:.7g}")
    return parameters


def from_document(document: dict[str, Any], config: Any = None) -> Any:
    """`config` is that of a live Booster. A model file does not hold the constraints."""
    learner = document["learner"]
    booster, objective = learner["gradient_booster"], learner["objective"]["name"]
    if booster["name"] == "gblinear":
        refuse("booster='gblinear'")
    if objective not in LOSSES:
        refuse(f"objective={objective!r}")
    encodings = booster.get("gbtree", booster)["model"].pop("cats", {}).get("enc", [])  # Treelite refuses these.
    kinds = learner.get("feature_types", [])
    categories = {j: _labels(encodings[j]) if encodings else None for j, kind in enumerate(kinds) if kind == "c"}
    parameters = _parameters(learner["objective"], config, int(learner["learner_model_param"]["num_feature"]))
    version, gbtree = tuple(document["version"][:2]), booster.get("gbtree", booster)
    weights = gbtree["model"].pop("weight_drop", None) or booster.pop("weight_drop", None)  # of DART's trees
    learner |= {"objective": {"name": objective}, "gradient_booster": gbtree}
    source = need("treelite.frontend", "import").from_xgboost_json(json.dumps(document))
    trees = [read_tree(source, t, rounds_input=True) for t in range(source.num_tree)]
    if weights:
        trees = [tree._replace(value=tree.value * weight) for tree, weight in zip(trees, weights, strict=True)]
    names = learner.get("feature_names") or None
    names = None if names and all(map(str.isdigit, names)) else names  # those that it gives to numbered columns
    coded = frozenset(j for j, labels in categories.items() if labels)
    garbled = frozenset(j for j in coded if "offsets" in encodings[j] and any(x & 128 for x in encodings[j]["values"]))
    dialect = Dialect("xgboost", coded, garbled=garbled if version < (3, 4) else frozenset())
    about = Description(LOSSES[objective], names, categories, dialect=dialect, parameters=parameters)
    estimator = as_booster(source, trees, about._replace(foreign_loss=objective * (objective in FOREIGN_LOSSES)))
    if objective == "reg:quantileerror" and version >= (3, 4) and estimator.n_outputs_ > 1:
        adopt(estimator, dataclasses.replace(fitted_model(estimator), link="sorted"))
    attributes = learner.get("attributes", {})
    if task := json.loads(attributes.get("scikit_learn", "{}")).get("_estimator_type"):
        check_task(estimator, task == "classifier")
    if "scikit_learn" not in attributes or "best_iteration" not in attributes:
        return estimator
    n_rounds = len(booster.get("gbtree", booster)["model"]["iteration_indptr"]) - 1
    return with_rounds(estimator, (0, (int(attributes["best_iteration"]) + 1) * estimator.n_estimators_ // n_rounds))


def from_xgboost(model: Any) -> Any:
    """After early stopping, an estimator predicts from its best round, and a `Booster` from its last."""
    booster = model.copy() if not hasattr(model, "get_booster") else model.get_booster().copy()
    if hasattr(model, "get_booster") and not is_missing(model.missing):
        refuse(f"missing={model.missing!r}")
    task = "classifier" if hasattr(model, "predict_proba") else "regressor"
    booster.set_attr(scikit_learn=json.dumps({"_estimator_type": task}) if hasattr(model, "get_booster") else None)
    return from_document(json.loads(booster.save_raw("json")), json.loads(booster.save_config()))


def from_ubjson(content: bytes) -> Any:
    """XGBoost's own reader would run past the end of a file that is cut short."""
    return from_document(need("ubjson", "import").loadb(content, no_bytes=True))
