"""Models for ONNX: the inputs, the trees, the link and the outputs."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import Derived
from ..kernels.jit import Array
from ..kernels.nodes import MISSING_BLEND, MULTIWAY, THRESHOLD
from ..lazy import need
from ..model.fitted import Model
from ..model.groups import unfold_groups
from ..model.rows import category_numbers, stand_for_themselves
from .binary import UNANSWERED, Binariser, Test, exportable
from .onnx_graph import ML, Graph, check_size, read_opsets

# Fractional missing values in ONNX, by plain tensor operations, since its tree operator sends them one way.
#
# Every row meets every test. A node's factor is 1 or 0 by its parent's test, or its share for a missing value; the
# product of the factors above a leaf is the part of the row that reaches it.


MOST_NODES = 100_000


def _branches(graph: Graph, x: str, is_missing: str, model: Model, parents: Array) -> str:
    """(rows, nodes): the branch that each node's parent sends a known value to."""
    nodes = model.trees.nodes
    tables = [np.zeros(1)]
    offsets = np.zeros(len(model.trees.nodes.kind))
    kinds = nodes.kind[parents]
    size = 1
    for t, first in enumerate(model.trees.starts[:-1, 0]):
        tree = model.trees[t]
        for node in np.flatnonzero((tree.kind != THRESHOLD) & (tree.kind != MULTIWAY)).tolist():
            codes = np.arange(model.schema.n_codes(int(tree.feature[node])))
            tables.append(np.where(np.isin(codes, tree.left_codes(node, len(codes))), 0.0, 1.0))
            offsets[first + node] = size
            size = size + len(codes)
    is_set = offsets[parents] > 0
    zero = np.array(0.0)
    code = graph.add("Where", graph.add("And", graph.add("Not", is_missing), is_set), x, zero)
    by_set = graph.add("Gather", np.concatenate(tables), graph.cast(graph.add("Add", code, offsets[parents]), np.int64))
    by_cut = graph.cast(graph.add("Greater", x, nodes.threshold[parents]), np.float64)
    return graph.add("Where", kinds == THRESHOLD, by_cut, graph.add("Where", is_set, by_set, x))


def sum_blends(graph: Graph, X: str, model: Model, values: Array) -> str:
    trees = model.trees
    nodes = model.trees.nodes
    if len(values) > MOST_NODES:
        raise ValueError(
            f"ONNX cannot express fractional missing values in over {MOST_NODES:,} nodes, and this model has "
            f"{len(values):,}; with gaps='nan', rows that meet one are predicted as NaN"
        )
    parents = np.concatenate([np.maximum(trees[t].parent, 0) + first for t, first in enumerate(trees.starts[:-1, 0])])
    firsts = np.repeat(trees.starts[:-1, 0], np.diff(trees.starts[:, 0]))
    own_branch = np.arange(len(parents)) - firsts - nodes.left[parents] * 1.0
    x = graph.add("Gather", X, np.maximum(nodes.feature[parents], 0).astype(np.int64), axis=1)
    is_missing = graph.add("IsNaN", x)
    is_taken = graph.cast(graph.add("Equal", _branches(graph, x, is_missing, model, parents), own_branch), np.float64)
    shares = nodes.weight / np.where(nodes.weight[parents] > 0, nodes.weight[parents], 1.0)
    shares = np.where(nodes.gap[parents] == MISSING_BLEND, shares, nodes.gap[parents] == own_branch)
    parts = graph.add(
        "Where", parents == np.arange(len(parents)), np.array(1.0), graph.add("Where", is_missing, shares, is_taken)
    )
    while (parents != firsts).any():  # each round doubles the levels that a product covers
        parts = graph.add("Mul", parts, graph.add("Gather", parts, parents, axis=1))
        parents = parents[parents]
    return graph.add("MatMul", parts, values * (nodes.feature < 0)[:, None])


BRANCH_LEQ = 0
BRANCH_MEMBER = 6
TEST_BYTES = 21
LEAF_BYTES = 10  # the least that each takes in a `TreeEnsemble`


def _tree_attributes(model: Model, leaf_value: Array, n_targets: int) -> dict[str, Any]:
    """`leaf_value` has a number for each node, and a last one for `UNANSWERED`."""
    found: dict[str, list[Any]] = defaultdict(list)
    binariser = Binariser(model, takes_codes=True)
    for t, first in enumerate(model.trees.starts[:-1, 0].tolist()):
        tree = model.trees[t]
        root = len(found["nodes_modes"])
        tests = dict(binariser.tests(tree)) or {-2: Test(0, 0.0, None, False, 0, 0)}  # a lone leaf needs a test too
        places = {key: root + place for place, key in enumerate(tests)}
        found["tree_roots"].append(root)
        for test in tests.values():
            found["nodes_featureids"].append(test.feature)
            found["nodes_splits"].append(test.threshold)
            found["nodes_modes"].append(BRANCH_LEQ if test.members is None else BRANCH_MEMBER)
            found["nodes_missing_value_tracks_true"].append(int(test.missing_passes))
            if test.members is not None:  # A set may not be empty, so it gets a code that no category has.
                found["membership_values"] += [*(test.members or [model.schema.n_codes(test.feature)]), math.nan]
            is_root = len(found["nodes_modes"]) == root + 1
            if is_root and len(found["leaf_weights"]) in (places.get(test.yes), places.get(test.no)):
                # ONNX Runtime 1.23 takes a root for a leaf if its branches have one number, be it a node's or a leaf's.
                found["leaf_weights"].append(0.0)
                found["leaf_targetids"].append(0)
            for way, key in ("true", test.yes), ("false", test.no):
                found[f"nodes_{way}leafs"].append(int(key not in places))
                found[f"nodes_{way}nodeids"].append(places.get(key, len(found["leaf_weights"])))
                if key not in places:
                    found["leaf_weights"].append(leaf_value[-1 if key == UNANSWERED else first + key])
                    found["leaf_targetids"].append(t % n_targets)
    tensors = {
        "nodes_splits": np.float64,
        "nodes_modes": np.uint8,
        "membership_values": np.float64,
        "leaf_weights": np.float64,
    }
    return {name: np.array(x, tensors[name]) if name in tensors else x for name, x in found.items()} | {
        "n_targets": n_targets
    }


def least_size(model: Model) -> int:
    """A lower bound on the file's bytes, known before the slow work of writing the trees."""
    nodes = model.trees.nodes
    n_leaves = int(np.count_nonzero(nodes.feature < 0))
    width = nodes.value.shape[1]
    return TEST_BYTES * (len(nodes.feature) - n_leaves) + (LEAF_BYTES + 8 * width * (width > 1)) * n_leaves


def _add_old_trees(graph: Graph, X: str, model: Model, leaf_value: Array, n_targets: int) -> str:
    """`TreeEnsembleRegressor`, which gives float32, and tests one category at a time."""
    found: dict[str, list[Any]] = defaultdict(list)
    binariser = Binariser(model, takes_codes=True)
    names = "treeids", "nodeids", "modes", "featureids", "values", "missing_value_tracks_true", "truenodeids"

    def add(*node: Any) -> None:
        for name, x in zip([*names, "falsenodeids"], node, strict=True):
            found[f"nodes_{name}"].append(x)

    for t, first in enumerate(model.trees.starts[:-1, 0].tolist()):
        tests, numbers = dict(binariser.tests(model.trees[t])), itertools.count(1)
        waiting = [(0, 0)]  # The nodes are numbered anew, and a category's child is shared by all tests of its set.
        for number, key in waiting:
            if key not in tests:
                add(t, number, "LEAF", 0, 0.0, 0, 0, 0)
                leaf = t, number, t % n_targets, leaf_value[-1 if key == UNANSWERED else first + key]
                for name, x in zip(("treeids", "nodeids", "ids", "weights"), leaf, strict=True):
                    found[f"target_{name}"].append(x)
                continue
            test = tests[key]
            values = [test.threshold] if test.members is None else test.members or [-1]
            chain, yes, no = [number, *itertools.islice(numbers, len(values) - 1)], next(numbers), next(numbers)
            mode = "BRANCH_LEQ" if test.members is None else "BRANCH_EQ"
            for own, value, following in zip(chain, values, [*chain[1:], no], strict=True):
                add(t, own, mode, test.feature, float(value), int(test.missing_passes), yes, following)
            waiting += [(yes, test.yes), (no, test.no)]
    attributes: dict[str, Any] = dict(found, nodes_modes=tuple(found["nodes_modes"]))
    for name in "nodes_values", "target_weights":
        array = np.array(attributes.pop(name), np.float64)
        attributes |= {f"{name}_as_tensor": array} if graph.opsets[ML] > 2 else {name: tuple(_rounded_down(array))}
    X = X if graph.opsets[ML] > 2 else graph.cast(X, np.float32)
    return graph.cast(graph.add("TreeEnsembleRegressor", X, domain=ML, n_targets=n_targets, **attributes), np.float64)


def _rounded_down(values: Array) -> list[float]:
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32)
    return np.where(rounded > values, np.nextafter(rounded, np.float32("-inf")), rounded).tolist()


def _add_trees(graph: Graph, X: str, model: Model, leaf_value: Array, n_targets: int) -> str:
    if graph.opsets[ML] < 5:
        return _add_old_trees(graph, X, model, leaf_value, n_targets)
    return graph.add("TreeEnsemble", X, domain=ML, **_tree_attributes(model, leaf_value, n_targets))


def sum_trees(graph: Graph, X: str, model: Model, values: Array) -> str:
    """A leaf holds one number there, so for several the trees give their leaves' places in a table."""
    values = np.vstack([values, np.full(values.shape[1], np.nan)])
    if values.shape[1] == 1:
        return _add_trees(graph, X, model, values[:, 0], model.width)
    is_leaf = np.append(model.trees.nodes.feature < 0, True)
    if graph.opsets[ML] < 5 and is_leaf.sum() > 2**24:
        raise ValueError(f"a model with {is_leaf.sum():,} leaves of several values needs target_opset=21")
    places = graph.cast(_add_trees(graph, X, model, is_leaf.cumsum() - 1.0, len(model.trees)), np.int64)
    return graph.add("ReduceSum", graph.add("Gather", values[is_leaf], places), np.array([1]), keepdims=0)


def _look_up(graph: Graph, X: str, j: int, keys: Array, values: Array) -> str:
    return graph.look_up(graph.add("Gather", X, np.array([j]), axis=1), keys, values)


def _named_inputs(graph: Graph, schema: Schema, dtype: Any) -> str:
    """An input of (rows, 1) for each column, joined to the rows of `embed.encode`. Text stays text."""
    columns = []
    for j in range(schema.n_features):
        labels = schema.categories.get(j, [])
        is_text = bool(labels) and not stand_for_themselves(labels)
        column = graph.input(schema.name_of(j), object if is_text else dtype, [None, 1])
        texts = np.array([*map(str, labels)], object)
        columns.append(
            graph.look_up(column, texts, np.arange(len(texts))) if is_text else graph.cast(column, np.float64)
        )
    return graph.add("Concat", *columns, axis=1)


def _with_groups(graph: Graph, X: str, columns: list[Derived]) -> str:
    tables = ((j, lookup[:-1]) for j, lookup, _ in columns if lookup is not None)
    groups = [_look_up(graph, X, j, np.arange(float(len(table))), table) for j, table in tables]
    return graph.add("Concat", X, *groups, axis=1)


def _as_codes(graph: Graph, X: str, schema: Schema) -> str:
    """Categories become their codes, and unknown ones NaN. Runtimes take only small whole numbers in a set."""
    parts = [X]
    order = np.arange(schema.n_features)
    for j in (j for j, labels in schema.categories.items() if labels):
        order[j] = schema.n_features + len(parts) - 1
        parts.append(_look_up(graph, X, j, *category_numbers(schema, j)))
    return graph.add("Gather", graph.add("Concat", *parts, axis=1), order, axis=1) if len(parts) > 1 else X


def _apply_link(graph: Graph, raw: str, link: str, width: int) -> str:
    if link == "sorted":
        return graph.add("TopK", raw, np.array([width]), axis=1, largest=0, n_outputs=2)
    if link == "logistic":
        return graph.add("Softmax", graph.add("Mul", raw, np.array([0.0, 1.0])))
    if link == "sigmoid":
        return graph.add("Reciprocal", graph.add("Add", graph.add("Exp", graph.add("Neg", raw)), np.array(1.0)))
    if link == "exp":
        return graph.add("Exp", graph.add("Min", raw, np.array(700.0)))
    return graph.add("Softmax", raw) if link == "softmax" else raw


def _pick_labels(graph: Graph, probabilities: str, classes: Array) -> tuple[str, Any]:
    """The first class that is the most probable up to rounding. Labels other than whole numbers become text."""
    attributes: dict[str, Any]
    operands, attributes = ([np.array([1])], {}) if graph.opsets[""] >= 18 else ([], {"axes": [1]})
    least = graph.add("Sub", graph.add("ReduceMax", probabilities, *operands, **attributes), np.array(1e-12))
    is_best = graph.cast(graph.add("GreaterOrEqual", probabilities, least), np.int32)
    if all(isinstance(x, int | float) and -(2**63) <= x < 2**63 for x in classes.tolist()):
        labels = np.array([*map(int, classes.tolist())], np.int64)
    else:
        labels = np.array([*map(str, classes)], object)
    return graph.add("Gather", labels, graph.add("ArgMax", is_best, axis=1, keepdims=0)), labels.dtype


def to_onnx(
    model: Any, *, dtype: Any = np.float64, gaps: str = "exact", target_opset: Any = None, named_inputs: bool = False
) -> Any:
    """An `onnx.ModelProto`. Its input "X" takes the rows of `fasttree.embed.encode`, in `dtype`.

    With `named_inputs` each column is an input of (rows, 1) by its name, and text columns take text.
    `target_opset` is an int from 15, or a dict by domain. Below 21 the trees' sums are float32, and at 15 the rows too.

    The outputs are "label" and "probabilities", or "values". Fractional missing values are exact, at a cost of rows ×
    nodes; with `gaps="nan"` such a model runs as fast as others, and a row whose missing value meets a test gets NaN
    probabilities.
    """
    fitted, values = exportable(model, "ONNX", gaps)
    graph = Graph(need("onnx", "onnx"), read_opsets(target_opset))
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, but is {dtype!r}")
    for j in fitted.schema.categories:
        if ((numbers := category_numbers(fitted.schema, j)[0]).astype(dtype) != numbers).any():
            raise ValueError(f"float32 cannot hold the categories of {fitted.schema.name_of(j)!r}; use dtype=float64")
    check_size(least_size(fitted))
    if named_inputs:
        X = _named_inputs(graph, fitted.schema, dtype)
    else:
        X = graph.cast(graph.input("X", dtype, [None, fitted.schema.n_features]), np.float64)
    X = _as_codes(graph, X, fitted.schema)
    if fitted.trees.has_groups:
        trees, schema, columns = unfold_groups(fitted.trees, fitted.schema)
        X = _with_groups(graph, X, columns)
        summed = dataclasses.replace(fitted, trees=trees, schema=schema)
    else:
        summed = fitted
    add_up = sum_blends if fitted.predictor.blends and gaps == "exact" else sum_trees
    sums = add_up(graph, X, summed, values)
    if fitted.base is None:
        outputs = graph.add("Div", sums, np.array(float(len(fitted.trees))))
    else:
        outputs = _apply_link(graph, graph.add("Add", sums, fitted.base), fitted.link, fitted.width)
    if fitted.classes is None:
        graph.output("values", outputs, np.float64, [None, fitted.width])
    else:
        graph.output("label", *_pick_labels(graph, outputs, fitted.classes), [None])
        graph.output("probabilities", outputs, np.float64, [None, len(fitted.classes)])
    return graph.finish(type(model).__name__, fitted.schema)
