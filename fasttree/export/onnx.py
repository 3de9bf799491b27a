"""Models for ONNX: `TreeEnsemble` of ai.onnx.ml 5, which compares in float64."""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import Derived
from ..kernels.jit import Array
from ..model.fitted import Model
from ..model.groups import unfold_groups
from ..model.rows import category_numbers
from ..optional import need
from .binary import UNANSWERED, Binariser, Test, exportable
from .onnx_blends import sum_blends
from .onnx_graph import Graph, check_size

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


def _look_up(graph: Graph, X: str, j: int, keys: Array, values: Array) -> str:
    """Column j with each key replaced by its value, and anything else by NaN."""
    lookup: Any = {
        "keys_tensor": keys,
        "values_tensor": values.astype(np.float64),
        "default_tensor": np.array([np.nan]),
    }
    return graph.add("LabelEncoder", graph.add("Gather", X, np.array([j]), axis=1), domain="ai.onnx.ml", **lookup)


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


def _least_size(model: Model) -> int:
    """A lower bound on the file's bytes, known before the slow work of writing the trees."""
    nodes = model.trees.nodes
    n_leaves = int(np.count_nonzero(nodes.feature < 0))
    width = nodes.value.shape[1]
    return TEST_BYTES * (len(nodes.feature) - n_leaves) + (LEAF_BYTES + 8 * width * (width > 1)) * n_leaves


def _sum_trees(graph: Graph, X: str, model: Model, values: Array) -> str:
    """A leaf holds one number there, so for several the trees give their leaves' places in a table."""
    values = np.vstack([values, np.full(values.shape[1], np.nan)])
    if values.shape[1] == 1:
        return graph.add("TreeEnsemble", X, domain="ai.onnx.ml", **_tree_attributes(model, values[:, 0], model.width))
    is_leaf = np.append(model.trees.nodes.feature < 0, True)
    attributes = _tree_attributes(model, is_leaf.cumsum() - 1.0, len(model.trees))
    places = graph.cast(graph.add("TreeEnsemble", X, domain="ai.onnx.ml", **attributes), np.int64)
    return graph.add("ReduceSum", graph.add("Gather", values[is_leaf], places), np.array([1]), keepdims=0)


def _apply_link(graph: Graph, raw: str, link: str, width: int) -> str:
    if link == "sorted":
        return graph.add("TopK", raw, np.array([width]), axis=1, largest=0, n_outputs=2)
    if link == "logistic":
        return graph.add("Softmax", graph.add("Mul", raw, np.array([0.0, 1.0])))
    if link == "exp":
        return graph.add("Exp", graph.add("Min", raw, np.array(700.0)))
    return graph.add("Softmax", raw) if link == "softmax" else raw


def _pick_labels(graph: Graph, probabilities: str, classes: Array) -> tuple[str, Any]:
    """The first class that is the most probable up to rounding. Labels other than whole numbers become text."""
    least = graph.add("Sub", graph.add("ReduceMax", probabilities, np.array([1])), np.array(1e-12))
    is_best = graph.cast(graph.add("GreaterOrEqual", probabilities, least), np.int32)
    if all(isinstance(x, int | float) and -(2**63) <= x < 2**63 for x in classes.tolist()):
        labels = np.array([*map(int, classes.tolist())], np.int64)
    else:
        labels = np.array([*map(str, classes)], object)
    return graph.add("Gather", labels, graph.add("ArgMax", is_best, axis=1, keepdims=0)), labels.dtype


def to_onnx(model: Any, *, dtype: Any = np.float64, gaps: str = "exact") -> Any:
    """An `onnx.ModelProto`. Its input "X" takes the rows of `fasttree.embed.encode`, in `dtype`.

    The outputs are "label" and "probabilities", or "values". Fractional missing values are exact, at a cost of rows ×
    nodes; with `gaps="nan"` such a model runs as fast as others, and a row whose missing value meets a test gets NaN
    probabilities.
    """
    fitted, values = exportable(model, "ONNX", gaps)
    graph = Graph(need("onnx", "onnx"))
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, but is {dtype!r}")
    for j in fitted.schema.categories:
        if ((numbers := category_numbers(fitted.schema, j)[0]).astype(dtype) != numbers).any():
            raise ValueError(f"float32 cannot hold the categories of {fitted.schema.name_of(j)!r}; use dtype=float64")
    check_size(_least_size(fitted))
    X = graph.cast(graph.input("X", dtype, [None, fitted.schema.n_features]), np.float64)
    X = _as_codes(graph, X, fitted.schema)
    if fitted.trees.has_groups:
        trees, schema, columns = unfold_groups(fitted.trees, fitted.schema)
        X = _with_groups(graph, X, columns)
        summed = dataclasses.replace(fitted, trees=trees, schema=schema)
    else:
        summed = fitted
    add_up = sum_blends if fitted.predictor.blends and gaps == "exact" else _sum_trees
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
