"""Fractional missing values in ONNX, by plain tensor operations, since its tree operator sends them one way.

Every row meets every test. A node's factor is 1 or 0 by its parent's test, or its share for a missing value; the
product of the factors above a leaf is the part of the row that reaches it.
"""

from __future__ import annotations

import numpy as np

from ..kernels.jit import Array
from ..kernels.nodes import MISSING_BLEND, MULTIWAY, THRESHOLD
from ..model.fitted import Model
from .onnx_graph import Graph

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
