"""Models for ONNX: its inputs, the link and its outputs."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import Derived
from ..kernels.jit import Array
from ..model.groups import unfold_groups
from ..model.rows import category_numbers, stand_for_themselves
from ..optional import need
from .binary import exportable
from .onnx_blends import sum_blends
from .onnx_graph import Graph, check_size, read_opsets
from .onnx_trees import least_size, sum_trees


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
