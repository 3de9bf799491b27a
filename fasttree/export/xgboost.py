"""Models as XGBoost's JSON."""

from __future__ import annotations

import importlib.util
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..estimators.base import unwrapped
from ..kernels.jit import Array
from ..kernels.nodes import MISSING_LEFT
from ..lazy import need
from ..model.fitted import Model
from .binary import Sum, as_sum, directions_of, first_nodes, numeric_tests

NO_PARENT = 2**31 - 1
INT64 = 15  # XGBoost's number for the type of a column's labels
LARGEST = float(np.finfo(np.float32).max)
FEW_CUTS = 8  # So many may be one cut, as midpoints of different values.
LEAST_SHARE = 1e-6  # XGBoost holds a first probability this far from 0 and 1.
LARGEST_REST = 4e-4  # of a raw score, which is at most 1e-4 of a probability
OBJECTIVES = {
    "identity": {
        "": "reg:squarederror",
        "absolute_error": "reg:absoluteerror",
        "pseudo_huber": "reg:pseudohubererror",
        "squared_log_error": "reg:squaredlogerror",
        "quantile": "reg:quantileerror",
        "lambdarank": "rank:ndcg",
        "pairwise": "rank:pairwise",
    },
    "exp": {"": "count:poisson", "gamma": "reg:gamma", "tweedie": "reg:tweedie", "cox": "survival:cox"},
    "sigmoid": {"": "reg:logistic"},
    "logistic": {"": "binary:logistic"},
    "softmax": {"": "multi:softprob"},
}


def _huber_slope(model: Model, estimator: Any) -> float:
    return float(np.mean(model.records.get("huber_slope", getattr(estimator, "huber_slope", None) or 1)))


def _objective(total: Sum, estimator: Any) -> dict[str, Any]:
    """Each objective reads its own among these parameters."""
    names, width = OBJECTIVES[total.model.link], len(total.base)
    loss = "" if total.loss == "quantile" and width > 1 else total.loss
    return {
        "name": names.get(loss, names[""]),
        "reg_loss_param": {"scale_pos_weight": "1"},
        "poisson_regression_param": {"max_delta_step": "0.7"},
        "tweedie_regression_param": {"tweedie_variance_power": str(getattr(estimator, "tweedie_variance_power", 1.5))},
        "pseudo_huber_param": {"huber_slope": str(_huber_slope(total.model, estimator))},
        "quantile_loss_param": {"quantile_alpha": str(np.ravel(getattr(estimator, "quantile_alpha", 0.5)).tolist())},
        "softmax_multiclass_param": {"num_class": str(width)},
    }


def _base_score(base: Array, link: str) -> tuple[Array, Array]:
    """The first prediction as float32, and what the trees must add to the raw score that XGBoost makes of it.

    Offsets replace only the former, so the latter must be negligible.
    """
    with np.errstate(all="ignore"):
        if link in ("logistic", "sigmoid"):
            score = (1 / (1 + np.exp(-base))).clip(LEAST_SHARE, 1 - LEAST_SHARE).astype(np.float32)
            rest = base + np.log((np.float32(1) / score - np.float32(1)).astype(np.float64))
        else:
            score = (np.exp(base) if link == "exp" else base).astype(np.float32)
            is_held = np.isfinite(score) & ((score >= np.finfo(np.float32).tiny) | (link != "exp"))
            rest = np.where(is_held, 0.0, np.inf)
    if np.abs(rest).max() > LARGEST_REST:
        remedy = "rescale y" if link in ("identity", "exp") else "fit with base_score=0.5"
        raise ValueError(f"XGBoost cannot hold the first score {base.tolist()} in float32; {remedy}, or use to_onnx")
    return score, rest


def _check_cuts(model: Model) -> None:
    """XGBoost rounds its input to float32."""
    features, thresholds = numeric_tests(model)
    if model.records.get("reads_float32"):
        return
    faulty = {*model.records.get("finer_than_float32", ())} & {*features.tolist()}
    faulty |= {*features[(np.abs(thresholds) > LARGEST) & (np.abs(thresholds) < 1e308)].tolist()}
    for j in np.flatnonzero(np.bincount(features) > FEW_CUTS).tolist():  # Older models lack the record.
        cuts = np.unique(thresholds[(features == j) & (np.abs(thresholds) < LARGEST)])
        if len(cuts) > FEW_CUTS and np.ptp(cuts) < len(cuts) * np.abs(cuts).max() * 2.0**-24:
            faulty.add(j)
    for j in sorted(faulty):
        raise ValueError(
            f"XGBoost reads its input as float32, which cannot tell the values of {model.schema.name_of(j)!r} apart; "
            "shift or rescale the column before the fit, or use to_lightgbm"
        )


def _just_above(thresholds: Array) -> Array:
    """The least float32 values above them, since XGBoost tests `x < threshold`."""
    rounded = thresholds.clip(-LARGEST, LARGEST).astype(np.float32)
    return np.where(rounded > thresholds, rounded, np.nextafter(rounded, np.float32(LARGEST)))


def _trees(total: Sum, values: Array) -> Iterator[dict[str, Any]]:
    """XGBoost sends a set to the right, and needs the right child to follow the left. So some siblings swap.

    So do those of a test that parts only missing values from all others, since no number is above an infinite one.
    """
    nodes, firsts = total.model.trees.nodes, first_nodes(total.model.trees)
    order = np.arange(len(firsts))
    takes_all = (nodes.feature >= 0) & ~total.is_set & (nodes.threshold == np.inf)
    swapped = (firsts + nodes.left)[(total.is_set & (nodes.gap != MISSING_LEFT)) | takes_all]
    order[swapped], order[swapped + 1] = swapped + 1, swapped
    left, is_set, values = nodes.left[order], total.is_set[order], values[order]
    inner, parents = np.flatnonzero(left >= 0), np.full(len(order), NO_PARENT)
    parents[(firsts + left)[inner]] = parents[(firsts + left)[inner] + 1] = inner - firsts[inner]
    arrays = {
        "left_children": left,
        "right_children": left + (left >= 0),
        "parents": parents,
        "split_indices": nodes.feature[order].clip(0),
        "split_type": is_set.astype(int),
        "default_left": ((left >= 0) & (is_set | ((nodes.gap == MISSING_LEFT) != takes_all)[order])).astype(int),
        "sum_hessian": total.model.explained_trees.nodes.weight[order].clip(1e-30, LARGEST),
        "loss_changes": total.gains[order].clip(max=LARGEST) / values.shape[1],
    }
    conditions = np.where(
        left[:, None] >= 0, np.where(takes_all, -np.inf, _just_above(nodes.threshold))[order, None], values
    )
    sizes = {"num_deleted": "0", "num_feature": str(total.model.schema.n_features), "size_leaf_vector": "1"}
    for span in total.spans():
        places = np.flatnonzero(is_set[span])
        starts, stops = (total.set_starts[order[span][places] + k] - total.set_starts[span.start] for k in (0, 1))
        shared = {name: array[span].tolist() for name, array in arrays.items()} | {
            "categories": total.members_of(span).tolist(),
            "categories_nodes": places.tolist(),
            "categories_segments": starts.tolist(),
            "categories_sizes": (stops - starts).tolist(),
            "tree_param": sizes | {"num_nodes": str(span.stop - span.start)},
        }
        for own, tests in zip(values[span].T.tolist(), conditions[span].T.tolist(), strict=True):
            yield shared | {"base_weights": own, "split_conditions": tests}


def _encoding(schema: Schema, j: int) -> tuple[dict[str, Any], list[Any]]:
    """A column's labels, and what XGBoost sorts them by. It cuts those of pandas as `cut_labels` describes."""
    labels = schema.categories[j]
    if all(type(label) is int and abs(label) < 2**63 for label in labels) and labels:
        return {"type": INT64, "values": labels}, labels
    if not all(isinstance(label, str) for label in labels):
        raise ValueError(f"XGBoost holds only text or whole numbers as categories, unlike {schema.name_of(j)!r}")
    parts = [label.encode() for label in labels]
    if is_cut := schema.dialect and j in schema.dialect.garbled:
        parts = [re.sub(rb"\\x([89a-f][0-9a-f])", lambda x: bytes([int(x[1], 16)]), part) for part in parts]
    is_whole = is_cut or all(map(str.isascii, labels)) or _counts_bytes()
    offsets = [*itertools.accumulate(map(len, parts if is_whole else labels), initial=0)]
    text = np.frombuffer(b"".join(parts), np.int8)[: offsets[-1]].tolist()
    keys = [tuple(text[first:stop]) for first, stop in itertools.pairwise(offsets)]
    if len(set(keys)) < len(keys):
        raise ValueError(f"XGBoost would confuse the categories of {schema.name_of(j)!r}, which go beyond ASCII")
    return {"offsets": offsets, "values": text}, keys


def _categories(total: Sum) -> dict[str, Any]:
    schema = total.model.schema
    unlabelled: tuple[dict[str, Any], list[Any]] = {"offsets": [], "values": []}, []
    found = [_encoding(schema, j) if j in total.coded else unlabelled for j in range(schema.n_features) if total.coded]
    return {
        "enc": [encoding for encoding, _ in found],
        "feature_segments": [*itertools.accumulate((len(keys) for _, keys in found), initial=0)] if found else [],
        "sorted_idx": [place for _, keys in found for place in sorted(range(len(keys)), key=keys.__getitem__)],
    }


def _counts_bytes() -> bool:
    """Before 3.4, XGBoost cut the labels of pandas by their characters. Without XGBoost we write for the later ones."""
    return not importlib.util.find_spec("xgboost") or xgboost_version() >= (3, 4)


def xgboost_version() -> tuple[int, ...]:
    return tuple(map(int, need("xgboost", "xgboost").__version__.split(".")[:2]))


def xgboost_trees(total: Sum, rest: Array) -> dict[str, Any]:
    """The part of a document that holds the trees. `rest` is added to the first round."""
    _check_cuts(total.model)
    if np.abs(values := total.with_rest(rest)).max() > LARGEST:
        raise ValueError("XGBoost holds leaves as float32, and these are too large; rescale y")
    trees, width = [tree | {"id": t} for t, tree in enumerate(_trees(total, values))], len(total.base)
    return {
        "cats": _categories(total),
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(len(trees))},
        "iteration_indptr": [*range(0, len(trees) + 1, width)],
        "tree_info": [t % width for t in range(len(trees))],
        "trees": trees,
    }


def xgboost_document(estimator: Any) -> dict[str, Any]:
    total = as_sum(estimator, "XGBoost")
    schema, link, width = total.model.schema, total.model.link, len(total.base)
    for name in (name for name in schema.names or () if re.search(r"[\[\]<]", name)):
        raise ValueError(f"XGBoost cannot hold the column name {name!r}; rename the column")
    score, rest = _base_score(total.base, link)
    booster = xgboost_trees(total, rest)
    shape = {
        "base_score": str(score.tolist()).replace(" ", ""),
        "boost_from_average": "0",
        "num_class": str(width * (link == "softmax")),
        "num_feature": str(schema.n_features),
        "num_target": str(1 if link == "softmax" else width),
    }
    kinds = ["c" if j in schema.categories else "float" for j in range(schema.n_features)]
    learner = {
        "attributes": {},
        "feature_names": schema.names or [],
        "feature_types": kinds if schema.categories else [],
        "gradient_booster": {"name": "gbtree", "model": booster},
        "learner_model_param": shape,
        "objective": _objective(total, estimator),
    }
    return {"learner": learner, "version": [3, 1, 0]}


def as_json(document: dict[str, Any]) -> bytes:
    """XGBoost reads no escapes of Unicode."""
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def as_booster(document: dict[str, Any]) -> Any:
    return need("xgboost", "xgboost").Booster(model_file=bytearray(as_json(document)))


def to_xgboost(model: Any) -> Any:
    """An `xgboost.Booster` that predicts the same values or probabilities; of two classes, the second's.

    It takes the table that the model was fitted on, with text columns as pandas categories, and reads it as float32.
    """
    booster = as_booster(xgboost_document(model := unwrapped(model)))
    if directions := directions_of(model):
        booster.set_param("monotone_constraints", f"({directions})")
    return booster
