"""Trees as other formats know them: binary tests on one number per column, where a missing value goes one way."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..builders.params import read_directions
from ..data.columns import kind_of
from ..data.schema import Schema
from ..data.sparse import as_starts
from ..estimators.base import fitted_model, is_voting
from ..estimators.parameters import check_parameter, one_of
from ..kernels.jit import Array
from ..kernels.nodes import CODE_LIST, FIRST_NODE, GROUP_SET, MISSING_BLEND, MISSING_LEFT, MULTIWAY, THRESHOLD
from ..model.fitted import Model, pick_classes
from ..model.rows import category_numbers
from ..model.trees import Tree, Trees

UNANSWERED = -1  # the leaf of a missing value that would have to go down every branch; its values are NaN


class Test(NamedTuple):
    """`x <= threshold`, or `x in members`. `yes` and `no` are nodes, or further tests numbered after them."""

    feature: int
    threshold: float
    members: list[float] | None
    missing_passes: bool
    yes: int
    no: int


def exportable(estimator: Any, format_name: str, gaps: str, takes_labels: bool = False) -> tuple[Model, Array]:
    """The model, and what each node adds to the sum."""
    model = fitted_model(estimator)
    model.trees.check_whole(f"export to {format_name}")
    if (schema := model.schema.as_numbers()) is not model.schema:
        model = dataclasses.replace(model, schema=schema)
    check_parameter("gaps", gaps, one_of("exact", "nan"))
    if model.trees.is_oblique:
        raise ValueError(f"{format_name} cannot express oblique splits (split_axis='oblique')")
    if isinstance(model.classes, list) and not (takes_labels and model.base is not None):
        raise ValueError(f"{format_name} export does not cover classifiers with several outputs")
    if not is_voting(estimator):
        return model, model.trees.dense_value()
    if model.predictor.blends:
        raise ValueError(f"{format_name} cannot express voting='hard' together with missing='fractional'")
    return model, np.eye(model.width)[pick_classes(model.trees.dense_value().copy())]


class Binariser:
    def __init__(self, model: Model, takes_codes: bool = False) -> None:
        """Sets list the numbers that stand for categories, or with `takes_codes` the categories' codes."""
        schema = self.schema = model.schema
        self.numbers = {
            j: (np.arange(schema.n_codes(j)),) * 2 if takes_codes else category_numbers(schema, j)
            for j in schema.categories
        }

    def _members(self, j: int, codes: Any, invert: bool = False) -> list[float]:
        numbers, own_codes = self.numbers[j]
        return numbers[np.isin(own_codes, codes, invert=invert)].tolist()

    def _alternatives(self, tree: Tree, node: int) -> tuple[list[tuple[float, Any, int]], int]:
        """Tests to try in turn, each with its child, and where a missing value or an unknown category goes."""
        j = int(tree.feature[node])
        left = int(tree.left[node])
        missing = tree.gap[node]
        threshold = tree.threshold[node]
        if tree.kind[node] == THRESHOLD:
            return [(float(threshold), None, left), (math.inf, None, left + 1)], UNANSWERED
        if tree.kind[node] == MULTIWAY:
            return [(0.0, self._members(j, child - left), child) for child in tree.children(node)], UNANSWERED
        codes = tree.left_codes(node, self.schema.n_codes(j))
        sides = [(0.0, self._members(j, codes, bool(side)), left + side) for side in (0, 1) if side != missing]
        return sides, UNANSWERED if missing == MISSING_BLEND else left + int(missing)

    def tests(self, tree: Tree) -> Iterator[tuple[int, Test]]:
        """Every test with its number, the root's first."""
        inner = np.flatnonzero(tree.feature >= 0)
        spare = tree.node_count
        columns = (x[inner].tolist() for x in (tree.feature, tree.threshold, tree.left, tree.kind, tree.gap))
        for node, j, threshold, left, kind, missing in zip(inner.tolist(), *columns, strict=True):
            if kind == THRESHOLD and missing != MISSING_BLEND:
                yield node, Test(j, threshold, None, missing == MISSING_LEFT, left, left + 1)
                continue
            alternatives, last = self._alternatives(tree, node)
            numbers = [node, *range(spare, spare + len(alternatives) - 1), last]
            spare += len(alternatives) - 1
            for k, (bound, members, child) in enumerate(alternatives):
                yield numbers[k], Test(j, bound, members, False, child, numbers[k + 1])


LARGEST_CATEGORY = 2**24 - 1
MOST_LISTED = 200_000_000  # categories, in all sets together
BLOCK_CELLS = 1 << 21  # nodes × categories that are looked at together


class Sum(NamedTuple):
    """The arrays are per node of the model's trees.

    A node's set holds the categories that part from missing values, since both libraries send unknown ones with those.
    """

    model: Model
    loss: str  # the estimator's name for it; "" if it has none
    base: Array
    values: Array  # (nodes, k)
    gains: Array
    coded: list[int]  # the columns that are read by their labels; in other categorical ones a number is its own code
    is_set: Array
    set_starts: Array
    members: Array

    def members_of(self, nodes: slice) -> Array:
        return self.members[self.set_starts[nodes.start] : self.set_starts[nodes.stop]]

    def spans(self) -> Iterator[slice]:
        """The nodes of each of the model's trees. It becomes one tree for each of its values."""
        firsts = self.model.trees.starts[:, FIRST_NODE].tolist()
        return map(slice, firsts, firsts[1:])

    def with_rest(self, rest: Array) -> Array:
        """The values, with what the format's own base leaves over in the first round."""
        values, width = self.values.copy(), self.values.shape[1]
        for span, part in zip(self.spans(), rest.reshape(-1, width), strict=False):
            values[span] += part
        return values


def first_nodes(trees: Trees) -> Array:
    """The root of each node's tree."""
    return trees.starts[:-1, FIRST_NODE].repeat(np.diff(trees.starts[:, FIRST_NODE]))


def _is_coded(schema: Schema, j: int, library: str) -> bool:
    labels = schema.categories[j]
    if j in (schema.dialect.coded if schema.dialect else schema.declared):
        return True
    if any(kind_of(label) not in ("number", "boolean") for label in labels):
        return True
    if not all(0 <= label <= LARGEST_CATEGORY and label % 1 == 0 for label in labels):
        raise ValueError(
            f"{library} cannot hold the categories of {schema.name_of(j)!r}, for it takes a plain number only from 0 "
            f"to {LARGEST_CATEGORY:,} and whole; give the column the type 'category' before the fit"
        )
    return False


def _go_left(trees: Trees, nodes: Array, codes: Array) -> Array:
    """(nodes, codes)"""
    words, kinds = trees.nodes.categories, trees.nodes.kind[nodes]
    found = codes <= trees.nodes.threshold[nodes, None]
    if len(rows := np.flatnonzero((kinds != THRESHOLD) & (kinds != CODE_LIST))):
        starts, bits = trees.locate_sets(nodes[rows])[:, None], np.tile(codes, (len(rows), 1))
        grouped = kinds[rows] == GROUP_SET
        bits[grouped] = 32 + words.view(np.uint8)[4 * words[starts[grouped]].astype(np.int64) + codes].astype(np.int64)
        found[rows] = (words[starts + (bits >> 5)] >> (bits & 31)) & 1
    rows = np.flatnonzero(kinds == CODE_LIST)
    for row, start in zip(rows, trees.locate_sets(nodes[rows]), strict=True):
        found[row] = np.isin(codes, words[start + 1 : start + 1 + words[start]])
    return found


def _list_sets(model: Model, coded: list[int], library: str) -> tuple[Array, Array]:
    trees, schema = model.trees, model.schema
    owners, members, n_listed = [np.empty(0, np.int64)], [np.empty(0, np.int32)], 0
    for j, labels in schema.categories.items():
        numbers = np.array(range(len(labels)) if j in coded else labels, np.int32)
        order, nodes = numbers.argsort(), np.flatnonzero(trees.nodes.feature == j)
        for block in np.array_split(nodes, 1 + len(nodes) * len(labels) // BLOCK_CELLS):
            goes_left = _go_left(trees, block, np.minimum(order, schema.n_codes(j) - 1))
            rows, places = np.nonzero(goes_left != (trees.nodes.gap[block, None] == MISSING_LEFT))
            owners.append(block[rows])
            members.append(numbers[order][places])
            if (n_listed := n_listed + len(rows)) > MOST_LISTED:
                raise ValueError(
                    f"{library} lists the categories in each test, and with those of {schema.name_of(j)!r} they are "
                    f"above the limit of {MOST_LISTED:,}; use to_onnx"
                )
    nodes = np.concatenate(owners)
    starts = as_starts(np.bincount(nodes, minlength=len(trees.nodes.feature)))
    return starts, np.concatenate(members)[nodes.argsort(kind="stable")]


def _check(model: Model, library: str) -> None:
    nodes, schema = model.trees.nodes, model.schema
    faults = {
        "multiway splits, as in ID3 and C4.5": (nodes.kind == MULTIWAY).any(),
        "missing='fractional'": (nodes.gap == MISSING_BLEND).any(),
        "a list in quantile_alpha, whose outputs are sorted": model.link == "sorted",
    }
    for fault in (words for words, is_there in faults.items() if is_there):
        raise ValueError(f"{library} cannot express {fault}; use to_onnx")
    for j in () if schema.dialect else sorted(schema.declared - schema.categories.keys()):
        raise ValueError(
            f"{schema.name_of(j)!r} has the type 'category' but was fitted as numbers, and {library} would read its "
            "codes; convert it to numbers before the fit"
        )


def directions_of(estimator: Any) -> str:
    """The monotonic constraints as a list with commas, so that the original can go on under them. Empty if none."""
    directions = read_directions(getattr(estimator, "monotonic_cst", None), fitted_model(estimator).schema)
    return "" if directions is None else ",".join(map(str, directions.astype(int).tolist()))


def numeric_tests(model: Model) -> tuple[Array, Array]:
    """The columns and the thresholds of the tests on numbers."""
    nodes = model.trees.nodes
    is_numeric = (nodes.feature >= 0) & ~np.isin(nodes.feature, [*model.schema.categories])
    return nodes.feature[is_numeric], nodes.threshold[is_numeric]


def as_sum(estimator: Any, library: str) -> Sum:
    """A forest's values are divided by its size. Of two classes, a forest or a tree keeps the second."""
    model, values = exportable(estimator, library, "exact", takes_labels=True)
    _check(model, library)
    model = dataclasses.replace(model, schema=model.schema.without_unknown())
    if model.base is None:
        values = values[:, int(model.classes is not None and model.width == 2) :] / len(model.trees)
    nodes = model.trees.nodes
    costs, left = nodes.weight * nodes.impurity, first_nodes(model.trees) + nodes.left.clip(0)
    gains = np.where(nodes.feature >= 0, costs - costs[left] - costs.take(left + 1, mode="clip"), 0).clip(0)
    coded = [j for j in sorted(model.schema.categories) if _is_coded(model.schema, j, library)]
    loss = getattr(estimator, "loss", "")
    return Sum(
        model,
        loss if isinstance(loss, str) else "",
        np.zeros(values.shape[1]) if model.base is None else model.base,
        values,
        gains,
        coded,
        np.isin(nodes.feature, [*model.schema.categories]),
        *_list_sets(model, coded, library),
    )
