"""A model's nodes as the columns of a table."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.schema import Schema
from ..host import check_memory
from ..kernels.jit import Array
from ..kernels.nodes import MULTIWAY, OBLIQUE, THRESHOLD
from .fitted import Model
from .trees import Tree

ROW_BYTES = 400  # of a node, while the table is made
MISSING_WAYS = np.array(["left", "right", "all"], object)


def _categories(tree: Tree, node: int, schema: Schema) -> list[Any]:
    """The labels that go left, or for a multiway split those of the children in turn."""
    j = int(tree.feature[node])
    if tree.kind[node] == MULTIWAY:
        return list(schema.categories[j])
    codes = tree.left_codes(node, schema.n_codes(j)).tolist()
    n_known = schema.n_codes(j) - schema.has_unknown(j)
    return [label for code in codes if code < n_known for label in schema.labels_of(j, code)]


def _describe(tree: Tree, model: Model, names: Array) -> dict[str, Array]:
    is_leaf, is_cut = tree.feature < 0, np.isin(tree.kind, (THRESHOLD, OBLIQUE))
    features, categories = names[tree.feature], np.full(tree.node_count, None, object)
    for node in np.flatnonzero(~is_cut).tolist():
        categories[node] = _categories(tree, node, model.schema)
    for node in np.flatnonzero(tree.kind == OBLIQUE).tolist():
        terms = zip(tree.coefficients[node].tolist(), tree.terms[node].tolist(), strict=True)
        features[node] = " + ".join(f"{factor!r}·{names[j]}" for factor, j in terms if j >= 0)
    impurity = {} if model.weighs_hessians else {"impurity": tree.impurity}
    return {
        "node": np.arange(tree.node_count),
        "depth": tree.depth,
        "parent": tree.parent,
        "left": tree.left,
        "right": tree.right,
        "feature": features,
        "threshold": np.where(is_cut & ~is_leaf, tree.threshold, np.nan),
        "categories": categories,
        "missing": np.where(is_leaf, None, MISSING_WAYS[tree.gap]),  # type: ignore[call-overload]
        "gain": tree.gains(model.weighs_hessians),
        **impurity,
        "weight": tree.weight,
        "n_rows": tree.n_rows,
    }


def output_names(model: Model) -> list[str]:
    """A name for each column of the raw outputs: its class, or its number."""
    if isinstance(model.classes, np.ndarray):
        return [*map(str, model.classes[-model.width :])]
    if model.classes is None or model.base is not None:
        return [*map(str, range(model.width))]
    return [f"{k}_{label}" for k, classes in enumerate(model.classes) for label in classes]


def list_nodes(model: Model) -> dict[str, Any]:
    """The arrays are copies."""
    trees, schema = model.trees, model.schema
    trees.check_whole("trees_to_dataframe")
    n_nodes, tested = len(trees.nodes.feature), trees.nodes.feature[trees.nodes.feature >= 0]
    n_bytes = n_nodes * (ROW_BYTES + 16 * trees.n_values) + 4 * int(schema.code_counts[tested].sum())
    check_memory(n_bytes, f"a table of {n_nodes:,} nodes", "take the trees of estimators_ one by one")
    names = np.array([*map(schema.name_of, range(schema.n_features)), None], object)
    parts = [_describe(trees[t], model, names) for t in range(len(trees))]
    numbers = np.arange(len(trees)).repeat([len(part["node"]) for part in parts])
    table: dict[str, Any] = {"tree": numbers}
    if model.trees_per_round > 1:
        table["output"] = np.array(output_names(model), object)[numbers % model.width]
    table |= {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    titles = ["value"] if trees.n_values == 1 else [f"value_{name}" for name in output_names(model)]
    return table | dict(zip(titles, trees.dense_value().T.copy(), strict=True))
