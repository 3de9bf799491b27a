"""Trees as other formats know them: binary tests on one number per column, where a missing value goes one way."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..estimators.base import fitted_model, is_voting
from ..estimators.parameters import check_parameter, one_of
from ..kernels.jit import Array
from ..kernels.nodes import MISSING_BLEND, MISSING_LEFT, MULTIWAY, THRESHOLD
from ..model.fitted import Model, pick_classes
from ..model.rows import category_numbers
from ..model.trees import Tree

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
