"""Every feature's best split at one node, so that a tree's choice can be checked by hand."""

from __future__ import annotations

import dataclasses
import unicodedata
from typing import Any

import numpy as np

from ..builders.categories import Encoding
from ..builders.dataset import Dataset
from ..builders.examples import Target
from ..builders.measures import Contingency, gini_of
from ..builders.pruning import list_visits
from ..builders.reader import Rows
from ..builders.tree.batches import grow_trees
from ..builders.tree.params import TreeParams
from ..data.layouts import dense_bins
from ..data.partitions import bin_table
from ..data.schema import Schema
from ..data.tables import ALL, MatrixTable
from ..estimators.base import adopt, read_input
from ..estimators.parameters import check_parameter, whole
from ..estimators.trees import SingleTree, in_counts, tree_params
from ..kernels.jit import SERIAL, Array
from ..kernels.nodes import MULTIWAY, OBLIQUE
from ..kernels.tree import multiway
from ..model.fitted import Model
from .conditions import printable
from .reading import EVERYTHING, Reading


def as_table(lines: list[list[str]]) -> str:
    """Columns of text, aligned also where letters are wide."""
    widths = [[sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in cell) for cell in line] for line in lines]
    most = np.max(widths, axis=0)
    padded = (
        (cell + " " * n for cell, n in zip(line, most - own, strict=True))
        for line, own in zip(lines, widths, strict=True)
    )
    return "\n".join("  ".join(cells).rstrip() for cells in padded)


class SplitTable(list[dict[str, Any]]):
    """A dict per feature. It prints as a table, and `pandas.DataFrame` takes it."""

    def __repr__(self) -> str:
        def spell(x: Any) -> str:
            return "*" * x if isinstance(x, bool) else f"{x:.4f}" if isinstance(x, float) else printable(x)

        return as_table([list(self[0]), *([spell(x) for x in line.values()] for line in self)])


def _grow_stump(dataset: Dataset, params: TreeParams, j: int, x: Array, target: Target) -> Model:
    whole_schema = dataset.schema
    categories = dataset.schema.categories
    own = {0: categories[j]} if j in categories else {}
    schema = Schema([whole_schema.name_of(j)], [whole_schema.kinds[j]], own, whole_schema.pools)
    ordered = frozenset([0] if j in params.ordered else [])
    encoding = Encoding(bin_table(SERIAL, MatrixTable(x[:, None]), schema, None), ordered)
    bins = dense_bins(SERIAL, encoding.binned)
    trees = encoding.decode(grow_trees(SERIAL, bins, target, params, np.zeros(1, np.uint64)))
    return Model(schema, trees, dataset.classes, {"has_gaps": bins.features["has_missing"]})


def _without_penalty(params: TreeParams, x: Array, target: Target) -> TreeParams:
    """The rules that find C4.5's best cut even if its gain is below its penalty."""
    known = np.sum(~np.isnan(x) * target.weights)
    least = multiway.min_side_weight(known, target.n_classes, params.min_branch_weight)
    return dataclasses.replace(params, splitter="textbook", min_branch_weight=least)


def _cut_penalty(x: Array, target: Target, min_weight: float) -> float:
    """What the eighth release of C4.5 charges a numeric feature, per weight of the node."""
    weights = np.ones(len(x)) if target.weights is None else target.weights
    is_known = ~np.isnan(x)
    values, places = np.unique(x[is_known], return_inverse=True)
    left = np.bincount(places, weights[is_known]).cumsum()[:-1]
    known = weights[is_known].sum()
    scale = multiway.scale_of_allowances(values[-1] - values[0])
    min_side = multiway.min_side_weight(known, target.n_classes, min_weight)
    is_candidate = multiway.is_candidate_cut(values[:-1], values[1:], float(scale), left, known - left, min_side)
    return multiway.cut_penalty(int(is_candidate.sum())) / weights.sum()


def _measure(stump: Reading, x: Array, target: Target, params: TreeParams) -> dict[str, Any]:
    tree = stump.tree
    branches = np.full(len(x), -1)
    rows = np.arange(len(x))
    for child in tree.children(0):
        branches[stump.condition(child)._shares(x[:, None], rows) == 1] = child - 1
    words = (
        "none"
        if tree.node_count == 1
        else "each category"
        if tree.kind[0] == MULTIWAY
        else stump.condition(1)._spell(6, 6)
    )
    if not target.n_classes:
        fall = tree.sum_gains(1)[0, 0] / tree.weight[0]
        return {"split": words, "decrease": float(fall), "impurity": float(tree.impurity[0] - fall)}
    table = Contingency.of(branches * (tree.node_count > 1), target.values, target.weights)
    figures = {"split": words, "gain": table.gain()}
    penalty = 0.0
    if params.splitter == "release8":
        is_cut = tree.node_count > 1 and tree.kind[0] != MULTIWAY
        figures["penalty"] = penalty = _cut_penalty(x, target, params.min_branch_weight) if is_cut else 0.0
    return figures | {"gain_ratio": table.gain_ratio(penalty), "gini": table.mean_within(gini_of)}


def explain_split(model: Any, X: Any, y: Any, node: int = 0, *, sample_weight: Any = None) -> SplitTable:
    """List each feature's best split of the rows that reach a node, by the tree's own rules, and how good it is.

    Classes give `gain`, `gain_ratio` and `gini`; numbers give the `decrease` in impurity and the `impurity` left.
    """
    if not isinstance(model, SingleTree):
        raise TypeError(f"explain_split takes one tree, such as one of `estimators_`, not a {type(model).__name__}")
    tree = model.tree_
    schema = model._model.schema
    check_parameter("node", node, whole(0, tree.node_count - 1))
    dataset = in_counts(model, read_input(model, {0: Rows(X, y, sample_weight)}, schema=schema))[0]
    visits = list_visits(tree, dataset.table)[1]
    reached = visits.items[slice(*visits.spans[node])]
    if not len(reached):
        raise ValueError(f"none of these rows reaches node {node}")
    target = dataset.target.take(reached["row"])
    cells = dataset.table.take(reached["row"]).cells(ALL)
    target = target._replace(weights=reached["share"] * (1.0 if target.weights is None else target.weights))
    params = tree_params(model, dataset)
    loosened: Any = {"min_gain": 0.0, "min_impurity": 0.0, "min_impurity_decrease": 0.0, "max_leaf_nodes": None}
    splitter = params.splitter.replace("random", "best")
    params = dataclasses.replace(
        params, splitter=splitter, max_depth=1, directions=None, oblique_cells=None, **loosened
    )
    table = SplitTable()
    above = (reading := Reading(model)).reach(node)
    for j, x in enumerate(cells.T):
        grown = _grow_stump(dataset, params, j, x, target)
        if params.splitter == "release8" and j not in schema.categories and grown.first_tree.node_count == 1:
            grown = _grow_stump(dataset, _without_penalty(params, x, target), j, x, target)
        stump = Reading(adopt(type(model)(), grown), at_root={0: above.get(j, EVERYTHING)})
        stump.subject = lambda _, j=j: reading.subject(j)  # type: ignore[assignment]
        is_chosen, source = bool(tree.feature[node] == j and tree.kind[node] != OBLIQUE), int(schema.sources[j])
        line = {"feature": schema.name_of(source)} | _measure(stump, x, target, params) | {"chosen": is_chosen}
        if j == source:
            table.append(line)
        else:  # A column is shown by the best of its features.
            table[source] = max(table[source], line, key=lambda x: (x["chosen"], x.get("gain", x.get("decrease"))))
    return table
