"""Trees as SQL expressions, and the features that they test. Feature k has the name fk, and NULL is missing."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from ..data.columns import kind_of
from ..data.schema import Schema
from ..data.tables import Derived
from ..kernels.jit import Array
from ..kernels.nodes import MISSING_BLEND, MULTIWAY, OBLIQUE, THRESHOLD
from ..kernels.structure import sum_over_leaves
from ..model.trees import Tree
from .sql_dialects import ROW, SPELLED_NUMBERS, StandardSql, chained, identifier

_NUMBER = re.compile(r"[+-]?[0-9]{0,30}\.?[0-9]{1,30}([eE][+-]?[0-9]{1,2})?")


def literal(label: Any, sql: StandardSql, owner: str) -> str:
    if isinstance(label, bool):
        return str(label).upper()
    if isinstance(label, int) and abs(label) < 2**63:
        return str(label)
    if type(label) not in (str, float):
        sql.refuse(f"{label!r} among {owner}; it takes text, booleans and numbers of 64 bits")
    return sql.text(label) if isinstance(label, str) else sql.number(label)


def _by_number(labels: list[str], codes: list[int], sql: StandardSql) -> dict[str, int]:
    """The codes of labels such as "Yes" and "007", by the numbers that an import may have made of them."""
    found: dict[str, list[int]] = {}
    for label, code in zip(labels, codes, strict=False):
        if (number := float(label) if _NUMBER.fullmatch(label) else SPELLED_NUMBERS.get(label.lower())) is not None:
            found.setdefault(sql.number(number + 0.0), []).append(code)
    return {number: own[0] for number, own in found.items() if len(own) == 1}


def _read_labels(schema: Schema, j: int, column: str, groups: Array | None, sql: StandardSql) -> str:
    """A label's code, its position among the levels, or its group."""
    labels, owner = schema.levels.get(j) or schema.categories[j], f"the categories of {schema.name_of(j)!r}"
    numbers = np.arange(len(labels))
    if j in schema.categories:
        numbers = numbers.clip(max=schema.n_codes(j) - 1)
        numbers = numbers if groups is None else groups[numbers].astype(np.int64)
    has_unknown = j in schema.categories and schema.has_unknown(j)
    labels = labels[:-1] if has_unknown else labels
    if len(kinds := {*map(kind_of, labels)}) > 1:
        sql.refuse(f"{owner}, which are of several types")
    if kinds == {"boolean"}:
        value, labels = sql.read_flag(column), [*map(float, labels)]
    elif kinds == {"text"}:
        value = sql.read_text(column)
    elif all(type(label) is int for label in labels) and max(map(abs, labels)) > 2**53:
        value = column
    else:
        value, labels = sql.read_number(column), [float(x) if type(x) is int else x for x in labels]
    found = sql.look_up(value, {literal(x, sql, owner): k for x, k in zip(labels, numbers.tolist(), strict=False)})
    if kinds == {"text"} and (by_number := _by_number(labels, numbers.tolist(), sql)):
        typed = sql.look_up(sql.read_flag(column), by_number)
        found = f"COALESCE({found}, CASE WHEN {sql.is_number_or_boolean(column)} THEN {typed} END)"
    return f"CASE WHEN {value} IS NOT NULL THEN COALESCE({found}, {numbers[-1]}) END" if has_unknown else found


def read_feature(schema: Schema, feature: Derived, cuts: Array, sql: StandardSql) -> str:
    """One of the features of `unfold_groups`, from the table's row. `cuts` are the thresholds of its tests."""
    k = feature.source
    j, part = (k, None) if k < schema.n_columns else schema.derived[k - schema.n_columns]
    column, kind = f"{ROW}.{identifier(schema.name_of(j))}", schema.kinds[j]
    if kind == "text" or (part and kind != "date"):
        sql.refuse(f"the words of {schema.name_of(j)!r}; leave that column out of derived_features")
    if part:
        return sql.read_date_part(column, part, schema.zones[j])
    if kind in ("category", "level"):
        return _read_labels(schema, j, column, feature.lookup, sql)
    if kind == "time" and schema.zones.get(j):
        sql.refuse(f"the times of day with a zone in {schema.name_of(j)!r}")
    if kind != "number":
        return sql.read_seconds(column, kind, schema.zones.get(j, ""))
    may_be_flag = len(cuts := np.unique(cuts[cuts < np.inf])) == 1 and 0 <= cuts[0] < 1
    return sql.read_flag(column) if may_be_flag else sql.read_number(column)


def _is_among(feature: str, is_member: Array) -> str:
    """A string of flags, since a database makes a table or a join of each long IN."""
    if len(codes := np.flatnonzero(is_member)) and codes[-1] - codes[0] == len(codes) - 1:
        return f"{feature} = {codes[0]}" if len(codes) == 1 else f"{feature} BETWEEN {codes[0]} AND {codes[-1]}"
    flags = (is_member + np.uint8(ord("0"))).tobytes().decode().rstrip("0")
    return f"substr('{flags}', {feature} + 1, 1) = '1'"


class TreeWriter:
    def __init__(self, tree: Tree, schema: Schema, sql: StandardSql) -> None:
        self.tree = tree
        self.schema = schema
        self.sql = sql
        self.n_leaves = np.ones(tree.node_count)
        sum_over_leaves(tree.feature, tree.left, tree.right, self.n_leaves)

    def _subject(self, node: int) -> str:
        tree = self.tree
        if tree.kind[node] != OBLIQUE:
            return f"f{tree.feature[node]}"
        terms = zip(tree.coefficients[node].tolist(), tree.terms[node].tolist(), strict=True)
        return chained([f"{self.sql.number(factor)} * f{j}" for factor, j in terms if j >= 0], " + ")

    def _condition(self, node: int, branch: int) -> str:
        """It is true for the rows that take the branch wholly, and else false or NULL."""
        tree, subject = self.tree, self._subject(node)
        if tree.kind[node] in (THRESHOLD, OBLIQUE):
            test = f"{subject} {'>' if branch else '<='} {self.sql.number(float(tree.threshold[node]))}"
        elif tree.kind[node] == MULTIWAY:
            test = f"{subject} = {branch}"
        else:
            is_left = np.zeros(self.schema.n_codes(int(tree.feature[node])), bool)
            is_left[tree.left_codes(node, len(is_left))] = True
            test = _is_among(subject, ~is_left if branch else is_left)
        return f"{test} OR {subject} IS NULL" if tree.gap[node] == branch != MISSING_BLEND else test

    def expression(self, values: Array) -> str:
        """The tree's output, given one value for each node."""
        if (self.tree.gap == MISSING_BLEND).any():
            return self._as_sum(values.tolist())
        constants: list[Any] = values.tolist()  # None where the leaves below differ
        for node in np.flatnonzero(self.tree.feature >= 0)[::-1].tolist():
            left, right = constants[self.tree.left[node]], constants[self.tree.right[node]]
            constants[node] = left if left == right else None
        return self._as_case(0, constants)

    def _as_case(self, node: int, constants: list[float | None]) -> str:
        """Only the smaller child is nested, so the depth is at most the logarithm of the leaves."""
        branches = []
        while (value := constants[node]) is None:
            left = int(self.tree.left[node])
            smaller = int(self.n_leaves[left + 1] < self.n_leaves[left])
            branches.append(f"WHEN {self._condition(node, smaller)} THEN {self._as_case(left + smaller, constants)}")
            node = left + 1 - smaller
        return f"CASE {' '.join(branches)} ELSE {self.sql.number(value)} END" if branches else self.sql.number(value)

    def _as_sum(self, values: list[float]) -> str:
        """Where missing values go down every branch: each leaf's value times the share of the row that reaches it."""
        tree, number = self.tree, self.sql.number
        terms, paths = [], {0: list[str]()}
        for node in range(tree.node_count):
            path = paths.pop(node)
            for branch, child in enumerate(tree.children(node)):
                blend = ""
                if tree.gap[node] == MISSING_BLEND:
                    share = float(tree.weight[child] / (tree.weight[node] or 1.0))
                    blend = f"WHEN {self._subject(node)} IS NULL THEN {number(share)} "
                paths[child] = [*path, f"CASE {blend}WHEN {self._condition(node, branch)} THEN 1 ELSE 0 END"]
            if tree.feature[node] < 0 and values[node]:
                terms.append(chained([number(values[node]), *path], " * "))
        return chained(terms or [number(0.0)], " + ")
