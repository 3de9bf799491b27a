"""A tree as if-then rules, one per leaf."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.dataset import encode_input
from ..data.tables import ALL
from ..kernels.jit import Array
from ..model.outputs import label_outputs
from .conditions import Condition
from .reading import Reading


@dataclass(frozen=True, eq=False)
class Rule:
    conditions: tuple[Condition, ...]  # one per feature
    prediction: Any
    support: float  # the training weight that it covers; in a boosted tree, the sum of hessians
    confidence: float | None  # its class's share of that; None for numbers and for several outputs
    value: Array  # class shares, or values
    leaf: int
    _text: str = dataclasses.field(repr=False)

    def __str__(self) -> str:
        return self._text


class Rules(list[Rule]):
    """Prints a rule per line, and predicts from the rules alone."""

    def __init__(self, reading: Reading) -> None:
        self._schema = reading.schema
        self._classes = reading.classes
        self._width = reading.model.width

    def __str__(self) -> str:
        return "".join(f"{rule}\n" for rule in self)

    __repr__ = __str__

    def predict_proba(self, X: Any) -> Array:
        """The rules' values, each by the share of the row that meets its conditions."""
        cells = np.asfortranarray(encode_input(self._schema, X, "the tree").cells(ALL))
        outputs = np.zeros((len(cells), self._width))
        for rule in self:
            rows = np.arange(len(cells))
            shares = np.ones(len(cells))
            for condition in rule.conditions:
                shares = shares * condition._shares(cells, rows)
                rows = rows[shares > 0]
                shares = shares[shares > 0]
            outputs[rows] += shares[:, None] * rule.value
        return outputs

    def predict(self, X: Any) -> Array:
        return label_outputs(self.predict_proba(X), self._classes)


def _rule(reading: Reading, leaf: int, conditions: tuple[Condition, ...]) -> Rule:
    tests = [condition._spell(reading.digits) for condition in conditions]
    premise = " AND ".join(f"({test})" if test.endswith(" or missing") and len(tests) > 1 else test for test in tests)
    support = float(reading.tree.weight[leaf])
    confidence = reading.confidence(leaf)
    figures = f"support {reading.size(leaf)}" + ("" if confidence is None else f", confidence {confidence:.3g}")
    text = f"IF {premise or 'true'} THEN {reading.outcome(leaf)} ({figures})"
    return Rule(conditions, reading.prediction(leaf), support, confidence, reading.tree.value[leaf], leaf, text)


def export_rules(
    model: Any,
    *,
    tree: int | None = None,
    feature_names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    digits: int | None = None,
) -> Rules:
    """A rule for each leaf, with the conditions on one feature merged. Numbers are exact unless `digits` is given."""
    reading = Reading(model, tree, feature_names, class_names, digits)
    rules = Rules(reading)
    stack: list[tuple[int, dict[Any, Condition]]] = [(0, {})]
    while stack:
        node, merged = stack.pop()
        if reading.tree.feature[node] < 0:
            rules.append(_rule(reading, node, tuple(merged.values())))
        for child in reading.tree.children(node)[::-1]:
            new = reading.condition(child)
            stack.append((child, merged | {new.terms: merged[new.terms] & new if new.terms in merged else new}))
    return rules
