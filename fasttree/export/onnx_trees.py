"""ONNX's operators for trees: `TreeEnsemble` of ai.onnx.ml 5, which computes in float64, and the one before it."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from typing import Any

import numpy as np

from ..kernels.jit import Array
from ..model.fitted import Model
from .binary import UNANSWERED, Binariser, Test
from .onnx_graph import ML, Graph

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
