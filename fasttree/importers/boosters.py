"""Boosted trees that Treelite has loaded, as one of our boosters."""

from __future__ import annotations

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..builders.boosting.objectives.regression import REGRESSION
from ..builders.reader import check_storable_labels
from ..data.dialects import Dialect
from ..data.schema import Schema
from ..estimators.base import adopt_checked
from ..estimators.boosting.gradient_boosting import (
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
)
from ..estimators.parameters import defaults_of
from ..kernels.binning.edges import MAX_BINS
from ..model.file import pack_model, unpack_model
from ..model.fitted import Model
from ..model.foreign import ForeignTree, flatten, rounding_to_at_most
from ..model.trees import Trees

# Treelite's numbers for a node's type, and for its comparison.
CATEGORICAL_TEST = 2
LESS_THAN = 2


class Description(NamedTuple):
    """What Treelite does not keep of a model."""

    loss: str  # our name for it: "log_loss", "labels", "ranking", "cox", or one of a regressor's
    names: list[str] | None
    categories: dict[int, list[Any] | None]  # each categorical column's labels; None if its codes are the input
    classes: Any = None  # by default 0, 1, ...
    scale: float = 1.0  # a factor on the raw scores
    dialect: Dialect | None = None
    parameters: Mapping[str, Any] = MappingProxyType(
        {}
    )  # ours, for the constraints and the loss that a warm start keeps
    foreign_loss: str = ""  # the original's name for its loss, if `loss` has only the same link


def read_constraints(monotone: str, interactions: str, n_features: int) -> dict[str, Any]:
    """Our parameters, from the originals' lists of directions and of lists of columns."""
    directions = [*map(int, re.findall(r"-?\d+", monotone))]
    groups = [[*map(int, re.findall(r"\d+", group))] for group in re.findall(r"\[([\d, ]+)\]", interactions)]
    padded = directions + [0] * (n_features - len(directions))
    return {"monotonic_cst": padded if any(directions) else None, "interaction_cst": groups or None}


def read_tree(source: Any, number: int, rounds_input: bool) -> ForeignTree:
    """Read one of Treelite's trees. With `rounds_input`, the original compares its input as float32."""
    field = source.get_tree_accessor(number).get_field
    left, right, missing_left = (
        field("cleft").astype(np.int64),
        field("cright").astype(np.int64),
        field("default_left") > 0,
    )
    threshold = field("threshold").astype(np.float64)
    threshold = np.where(field("cmp") == LESS_THAN, np.nextafter(threshold, -np.inf), threshold)
    is_swapped = (field("node_type") == CATEGORICAL_TEST) & (field("category_list_right_child") > 0)
    sets = {}
    if len(tests := np.flatnonzero(field("node_type") == CATEGORICAL_TEST)):
        codes, firsts, stops = (field(f"category_list{end}").astype(np.int64) for end in ("", "_begin", "_end"))
        sets = {node: codes[firsts[node] : stops[node]] for node in tests.tolist()}
    value = field("leaf_value").astype(np.float64)[:, None]
    if len(vectors := field("leaf_vector")):
        width = len(vectors) // np.count_nonzero(left < 0)
        value = vectors.take(
            field("leaf_vector_begin").astype(np.int64)[:, None] + np.arange(width), mode="clip"
        ).astype(np.float64)
    n_rows, hessians, gain = (
        field(name) if len(field(name)) else np.zeros(len(left)) for name in ("data_count", "sum_hess", "gain")
    )
    weight = n_rows if n_rows.any() and not rounds_input else hessians  # as each library's own SHAP values weigh
    return ForeignTree(
        left=np.where(is_swapped, right, left),
        right=np.where(is_swapped, left, right),
        feature=field("split_index").copy(),
        threshold=rounding_to_at_most(threshold) if rounds_input else threshold,
        missing_left=missing_left != is_swapped,
        sets=sets,
        value=value,
        weight=weight.astype(np.float64) if weight.any() else np.ones(len(left)),
        n_rows=n_rows.clip(max=2**31 - 1).astype(np.int32),
        gain=gain.astype(np.float64),
    )


def _schema(n_features: int, trees: list[ForeignTree], about: Description) -> Schema:
    """Codes without labels are taken as far as a byte goes, or as the largest in any set."""
    highest: dict[int, int] = {}
    for tree in trees:
        for node, codes in tree.sets.items():
            highest[int(tree.feature[node])] = max(highest.get(int(tree.feature[node]), 0), int(codes.max(initial=0)))
    categories = {
        j: about.categories.get(j) or list(range(max(MAX_BINS, highest.get(j, 0) + 1)))
        for j in sorted(highest.keys() | about.categories.keys())
    }
    kinds = ["category" if j in categories else "number" for j in range(n_features)]
    omits_missing = about.dialect is not None and about.dialect.library == "xgboost"
    return Schema(about.names, kinds, categories, True, omits_missing=omits_missing, dialect=about.dialect).unpooled()


def _in_turns(source: Any, trees: list[ForeignTree]) -> list[ForeignTree]:
    """Our trees take turns at the outputs, and theirs may come several for one output in a row."""
    header = source.get_header_accessor()
    outputs = header.get_field("class_id").clip(0) + header.get_field("target_id").clip(0)
    by_output = np.argsort(outputs, kind="stable").reshape(outputs.max() + 1, -1)
    return [trees[t] for t in by_output.T.reshape(-1).tolist()]


def as_booster(source: Any, trees: list[ForeignTree], about: Description) -> Any:
    """`source` is the `treelite.Model` that the trees were read from."""
    if not trees:
        raise ValueError("it has no trees")
    header = source.get_header_accessor()
    base = header.get_field("base_scores").astype(np.float64) * about.scale
    scale = about.scale * (len(base) / len(trees) if header.get_field("average_tree_output")[0] else 1)
    schema = _schema(source.num_feature, trees, about)
    flat = Trees.join(
        [flatten(tree._replace(value=tree.value * scale), schema.code_counts) for tree in _in_turns(source, trees)]
    )
    n_rounds = len(flat) * flat.n_values // len(base)
    classes: Any = None
    link = REGRESSION[about.loss].link if about.loss in REGRESSION else "identity"
    if about.loss in ("log_loss", "labels"):
        estimator: Any = GradientBoostingClassifier(n_rounds)
        link = "softmax" if header.get_field("num_class").max() > 1 and about.loss != "labels" else "logistic"
        classes = np.arange(max(2, len(base))) if about.classes is None else np.array(about.classes)
        classes = [np.arange(2)] * len(base) if link == "logistic" and len(base) > 1 else classes
    elif about.loss == "cox":
        estimator, link = GradientBoostingSurvival(n_rounds), "exp"
    else:
        is_ranker = about.loss == "ranking"
        estimator = (
            GradientBoostingRanker(n_rounds) if is_ranker else GradientBoostingRegressor(n_rounds, loss=about.loss)
        )
    known = defaults_of(type(estimator))
    estimator.set_params(**{name: x for name, x in about.parameters.items() if name in known and x is not None})
    records: dict[str, Any] = {"seed": 0, "train_loss": np.full(n_rounds, np.nan)}
    records |= {"foreign_loss": about.foreign_loss} if about.foreign_loss else {}
    return adopted(estimator, Model(schema, flat, classes, records, base, link))


def adopted(estimator: Any, model: Model) -> Any:
    """The estimator with a model that has passed the checks of a model file."""
    check_storable_labels(model.schema, model.classes)
    return adopt_checked(estimator, unpack_model(*pack_model(model)))


def check_task(estimator: Any, is_classifier: bool) -> Any:
    """`is_classifier` is whether the original predicts classes. Its objective may be one for the other task."""
    if is_classifier != (estimator._estimator_type == "classifier"):
        theirs, ours = ("classifier", "numbers") if is_classifier else ("regressor or ranker", "classes")
        raise ValueError(f"it is a {theirs} with an objective for {ours}; pass its Booster, and get a model of {ours}")
    return estimator


def refuse(what: str) -> NoReturn:
    raise ValueError(f"{what} has no exact counterpart in fasttree")
