"""Models as LightGBM's text."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.binning import LIGHTGBM_ZERO
from ..data.sparse import as_starts
from ..estimators.base import unwrapped
from ..kernels.jit import Array
from ..kernels.nodes import FIRST_NODE, MISSING_LEFT
from ..lazy import need
from ..model.trees import Trees
from .binary import MOST_LISTED, Sum, as_sum, directions_of, first_nodes, numeric_tests

# The bits of a node's `decision_type`.
IS_SET, MISSING_GOES_LEFT, NAN_IS_MISSING = 1, 2, 8
MOST_COUNTED = 2**30
OBJECTIVES = {
    "identity": {"": "regression", "absolute_error": "regression_l1", "pairwise": "lambdarank"}
    | {name: name for name in ("huber", "quantile", "mape", "lambdarank")},
    "exp": {"": "poisson", "gamma": "gamma", "tweedie": "tweedie"},
    "sigmoid": {"": "cross_entropy"},
    "logistic": {"": "binary sigmoid:1"},
}


class Setup(NamedTuple):
    """What a fit by LightGBM's own parameters adds to the text."""

    objective: str | None  # the header's line; None leaves it to the model
    parameters: dict[str, str]
    names: list[str] | None
    rates: Sequence[float]  # of the rounds


def _objective(total: Sum) -> str:
    """Without one, LightGBM predicts the raw scores."""
    link, width = total.model.link, len(total.base)
    if width == 1 and link != "softmax":
        return OBJECTIVES[link].get(total.loss, OBJECTIVES[link][""])
    if link == "exp":
        raise ValueError(f"LightGBM cannot express loss={total.loss!r} with several targets; use to_xgboost")
    if link == "softmax":
        return f"multiclass num_class:{width}"
    return "" if link == "identity" else f"multiclassova num_class:{width} sigmoid:1"


def _counts(total: Sum, left: Array, inner: Array) -> Array:
    """The whole numbers by which LightGBM's SHAP values weigh nodes. They follow those of ours."""
    nodes = total.model.trees.nodes
    counts = nodes.n_rows
    if (total.model.explained_trees is total.model.trees and not total.model.schema.dialect) or not counts.any():
        is_whole = not (nodes.weight % 1).any() and nodes.weight.max() <= MOST_COUNTED
        counts = nodes.weight if is_whole else np.round(nodes.weight * (MOST_COUNTED / nodes.weight.max()))
    counts = counts.clip(1).astype(np.int64)
    while not np.array_equal(sums := counts[left] + counts[left + 1], counts[inner]):
        counts[inner] = sums
    return counts


def _set_words(total: Sum, nodes: Array) -> tuple[Array, Array]:
    """The nodes' sets as bits, and where each starts."""
    sizes = np.diff(total.set_starts)[nodes]
    highest = np.where(sizes, np.append(total.members, 0)[total.set_starts[nodes + 1] - 1], 0)
    starts = as_starts(highest // 32 + 1)
    if starts[-1] > MOST_LISTED:
        name = total.model.schema.name_of(total.model.trees.nodes.feature[nodes[highest.argmax()]])
        raise ValueError(f"LightGBM needs a bit for each number up to those in {name!r}; give it the type 'category'")
    places = starts[:-1].repeat(sizes) + (total.members >> 5)
    return np.bincount(places, 2.0 ** (total.members & 31), starts[-1]).astype(np.uint32), starts


def _by_tree(trees: Trees, nodes: Array) -> Array:
    """Where each tree's part of the given nodes starts."""
    return np.searchsorted(nodes, trees.starts[:, FIRST_NODE])


def _lines(name: str, numbers: Array, starts: Array, form: str = "%d ") -> list[str]:
    """A line for each tree."""
    items, bounds = numbers.tolist(), starts.tolist()
    return [f"{name}={(form * (b - a) % tuple(items[a:b]))[:-1]}\n" for a, b in itertools.pairwise(bounds)]


def _trees(total: Sum, rates: Sequence[float]) -> Iterator[str]:
    trees, nodes = total.model.trees, total.model.trees.nodes
    inner, leaves, sets = (np.flatnonzero(x) for x in (nodes.feature >= 0, nodes.feature < 0, total.is_set))
    by_inner, by_leaf, by_set = (_by_tree(trees, x) for x in (inner, leaves, sets))
    numbers, threshold = np.empty(len(nodes.feature), np.int64), nodes.threshold.copy()
    for array, chosen, starts in (numbers, inner, by_inner), (numbers, leaves, by_leaf), (threshold, sets, by_set):
        array[chosen] = np.arange(len(chosen)) - starts[:-1].repeat(np.diff(starts))
    numbers[leaves] = ~numbers[leaves]
    left, is_set = (first_nodes(trees) + nodes.left)[inner], total.is_set[inner]
    missing_left = nodes.gap[inner] == MISSING_LEFT
    is_swapped, counts = is_set & missing_left, _counts(total, left, inner)
    words, word_starts = _set_words(total, sets)
    bounds = [word_starts[a : b + 1] - word_starts[a] for a, b in itertools.pairwise(by_set)]
    cuts, places = np.unique(threshold[inner], return_inverse=True)  # Few differ, and each is spelled once.
    shared = zip(
        _lines("num_leaves", np.diff(by_leaf), np.arange(len(by_leaf))),
        _lines("num_cat", np.diff(by_set), np.arange(len(by_leaf))),
        _lines("split_feature", nodes.feature[inner], by_inner),
        _lines("split_gain", total.gains[inner].clip(max=1e38) / total.values.shape[1], by_inner, "%g "),
        _lines("threshold", np.array([*map(repr, cuts.tolist())], object)[places], by_inner, "%s "),
        _lines("decision_type", NAN_IS_MISSING + np.where(is_set, IS_SET, MISSING_GOES_LEFT * missing_left), by_inner),
        _lines("left_child", numbers[left + is_swapped], by_inner),
        _lines("right_child", numbers[left + ~is_swapped], by_inner),
        _lines("leaf_weight", nodes.weight[leaves], by_leaf, "%g "),
        _lines("leaf_count", counts[leaves], by_leaf),
        _lines("internal_weight", nodes.weight[inner], by_inner, "%g "),
        _lines("internal_count", counts[inner], by_inner),
        _lines("cat_boundaries", np.concatenate(bounds), by_set + np.arange(len(by_set))),
        _lines("cat_threshold", words, word_starts[by_set]),
        strict=True,
    )
    outputs = [
        (_lines("leaf_value", x[leaves], by_leaf, "%.17g "), _lines("internal_value", x[inner], by_inner, "%g "))
        for x in total.with_rest(total.base).T
    ]
    for t, lines in enumerate(shared):
        structure = "".join(lines if by_set[t] < by_set[t + 1] else lines[:-2])
        for k, (of_leaves, of_inner) in enumerate(outputs):
            end = f"is_linear=0\nshrinkage={rates[t // total.model.trees_per_round] if rates else 1}\n\n\n"
            yield f"Tree={t * len(outputs) + k}\n{structure}{of_leaves[t]}{of_inner[t]}{end}"


def spell_names(names: list[str]) -> list[str]:
    spelled = [re.sub(r"\s", "_", name) for name in names]
    for name, own in zip(names, spelled, strict=True):
        if not own or re.search(r'["\\\x00-\x1f]', own) or (own != name and spelled.count(own) > 1):
            raise ValueError(f"LightGBM cannot hold the column name {name!r}; rename the column")
    return spelled


def _label_lists(total: Sum) -> list[list[Any]]:
    schema = total.model.schema
    if schema.dialect and schema.dialect.label_lists:
        return [*schema.dialect.label_lists]
    for j in total.coded:
        if not all(isinstance(label, str | int | float) for label in schema.categories[j]):
            raise ValueError(f"LightGBM holds only text and numbers as categories, unlike {schema.name_of(j)!r}")
    return [schema.categories[j] for j in total.coded]


def _check_cuts(total: Sum) -> None:
    features, thresholds = numeric_tests(total.model)
    is_tiny = (thresholds >= -LIGHTGBM_ZERO) & (thresholds < LIGHTGBM_ZERO)
    is_tiny &= (thresholds != 0) | np.isin(features, total.model.records.get("tiny_columns", ()))
    if is_tiny.any():
        name = total.model.schema.name_of(int(features[is_tiny][0]))
        raise ValueError(
            f"LightGBM takes values within 1e-35 of 0 for 0, and {name!r} is cut there; rescale the column"
        )


def lightgbm_text(estimator: Any, setup: Setup | None = None) -> str:
    """Write a model in LightGBM's text format."""
    total = as_sum(estimator, "LightGBM")
    _check_cuts(total)
    schema, objective, width = (
        total.model.schema,
        _objective(total) if not setup or setup.objective is None else setup.objective,
        len(total.base),
    )
    names = spell_names(
        (setup and setup.names) or schema.names or schema.keys or [f"Column_{j}" for j in range(schema.n_features)]
    )
    kinds = ["[-1e300:1e300]"] * schema.n_features  # The columns' ranges are not known.
    for j, labels in schema.categories.items():
        kinds[j] = ":".join(str(int(x)) for x in [-1, *(range(len(labels)) if j in total.coded else labels)])
    trees, lists = [*_trees(total, setup.rates if setup else ())], json.dumps(_label_lists(total))
    header = [
        *("tree", "version=v4", f"num_class={width}", f"num_tree_per_iteration={width}", "label_index=0"),
        f"max_feature_idx={schema.n_features - 1}",
        *[f"objective={objective}"] * bool(objective),
        f"feature_names={' '.join(names)}",
        f"feature_infos={' '.join(kinds)}",
        f"tree_sizes={' '.join(str(len(tree)) for tree in trees)}",
    ]
    parameters = {
        "boosting": "gbdt",
        "objective": objective.partition(" ")[0] or "custom",
        "data": "fasttree",
        "num_class": width,
        "categorical_feature": ",".join(map(str, total.coded or sorted(schema.categories))),
    }
    if directions := directions_of(estimator):
        parameters["monotone_constraints"] = directions
    if setup and setup.parameters:
        parameters = setup.parameters | {name: parameters[name] for name in ("data", "categorical_feature")}
    footer = ["end of trees", "", "parameters:", *(f"[{name}: {x}]" for name, x in parameters.items())]
    footer += ["", "end of parameters", "", f"pandas_categorical:{lists}", ""]
    return "\n".join([*header, "", "".join(trees) + "\n".join(footer)])


def to_lightgbm(model: Any) -> Any:
    """A `lightgbm.Booster` that predicts the same values or probabilities; of two classes, the second's.

    It takes the table that the model was fitted on, with text columns as pandas categories.
    """
    return need("lightgbm", "lightgbm").Booster(model_str=lightgbm_text(unwrapped(model)))
