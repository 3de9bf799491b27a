"""A model as one SELECT statement."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..estimators.base import fitted_model, is_voting, unwrapped
from ..estimators.parameters import check_parameter, one_of
from ..kernels.jit import Array
from ..kernels.nodes import FIRST_NODE, MISSING_BLEND
from ..model.fitted import Model, pick_classes
from ..model.groups import unfold_groups
from .sql_dialects import SQL_DIALECTS, StandardSql, chained, identifier, in_blocks
from .sql_trees import TreeWriter, literal, read_feature

MOST_TESTS = 100_000  # DuckDB takes minutes and gigabytes to plan more.
MOST_COLUMNS = 1600  # of one stage, with those of the stages before it. PostgreSQL takes 1,664, and SQLite 2,000.
MOST_QUANTILES = 50  # Sorting takes the square of their number.
TIE = 1e-12  # as in `pick_classes`
LARGEST_EXPONENT = 700.0  # PostgreSQL raises an error where `exp` overflows or underflows.


class Column(NamedTuple):
    """A column of the result. With `labels`, its value is a position among those."""

    name: str
    value: str
    labels: Any = None


def _check(model: Model, values: Array, sql: StandardSql) -> None:
    dialect, nodes = model.schema.dialect, model.trees.nodes
    if dialect and (dialect.garbled or (dialect.label_lists and not dialect.coded)):
        sql.refuse(f"this model's categories, for {dialect.library} has not kept their labels by column")
    if model.link == "sorted" and model.width > MOST_QUANTILES:
        sql.refuse(f"over {MOST_QUANTILES} quantiles")
    sizes = np.count_nonzero(values, axis=1) * (nodes.feature < 0)
    if (nodes.gap == MISSING_BLEND).any() and sizes.sum() <= MOST_TESTS:
        sizes = sizes * np.concatenate([model.trees[t].depth for t in range(len(model.trees))])
    _check_size(int(sizes.sum()), sql)


def _check_size(n_tests: int, sql: StandardSql) -> None:
    if n_tests > MOST_TESTS:
        sql.refuse(f"a query of {n_tests:,} tests or more; the limit is {MOST_TESTS:,}, so fit fewer or smaller trees")


def _features_and_scores(model: Model, values: Array, sql: StandardSql) -> list[dict[str, str]]:
    """The two stages that give the raw outputs s0, s1 and so on."""
    trees, unfolded, columns = unfold_groups(model.trees, model.schema)
    used = np.unique(np.append(trees.nodes.feature, trees.nodes.terms)).tolist()
    cuts = {k: trees.nodes.threshold[trees.nodes.feature == k] for k in used if k >= 0}
    features = {f"f{k}": read_feature(model.schema, columns[k], own, sql) for k, own in cuts.items()}
    names = [*map(model.schema.name_of, range(model.schema.n_columns))]
    folded = dict(zip(map(sql.folded, names), names, strict=True))
    for name in (name for name in names if folded[sql.folded(name)] != name):
        sql.refuse(f"both {name!r} and {folded[sql.folded(name)]!r}, which it takes for one name")
    width = model.width // trees.n_values * values.shape[1]
    terms: list[list[str]] = [[] for _ in range(width)]
    for t in range(len(trees)):
        writer = TreeWriter(trees[t], unfolded, sql)
        for k, own in enumerate(values[slice(*trees.starts[t : t + 2, FIRST_NODE])].T):
            terms[(t * values.shape[1] + k) % width].append(writer.expression(own))
    sums = [chained(own, "\n+ ") for own in terms]
    if model.base is None:
        scores = [f"{total} / {len(trees)}" for total in sums]
    else:
        scores = [f"{sql.number(base)} + {total}" for base, total in zip(model.base.tolist(), sums, strict=True)]
    return [features or {"unused": "0"}, {f"s{k}": score for k, score in enumerate(scores)}]


class Linker:
    """Adds the stages that lead from the raw outputs to the columns of the result."""

    def __init__(self, sql: StandardSql, stages: list[dict[str, str]]) -> None:
        self.sql = sql
        self.stages = stages

    def name(self, values: Sequence[str]) -> list[str]:
        """Compute the values once, in a further stage."""
        self.stages.append({f"v{len(self.stages)}_{k}": value for k, value in enumerate(values)})
        return list(self.stages[-1])

    def extreme(self, function: str, values: Sequence[str]) -> str:
        return in_blocks(values, lambda block: f"{function}({', '.join(block)})")

    def exp(self, x: str) -> str:
        sql = self.sql
        return f"exp({sql.greatest}({sql.least}({x}, {sql.number(LARGEST_EXPONENT)}), {sql.number(-LARGEST_EXPONENT)}))"

    def link(self, link: str, scores: list[str]) -> list[str]:
        """As `apply_link`."""
        if link in ("identity", "exp"):
            return scores if link == "identity" else [*map(self.exp, scores)]
        if link in ("logistic", "sigmoid"):
            signs = ("", "-") if link == "logistic" else ("-",)
            return [f"1 / (1 + {self.exp(sign + score)})" for score in scores for sign in signs]
        if link == "softmax":
            (top,) = self.name([self.extreme(self.sql.greatest, scores)])
            shares = self.name([self.exp(f"{score} - {top}") for score in scores])
            (total,) = self.name([chained(shares, " + ")])
            return [f"{share} / {total}" for share in shares]
        ranks = self.name(
            [chained([f"CASE WHEN {x} <= {own} THEN 1 ELSE 0 END" for x in scores], " + ") for own in scores]
        )
        pairs, infinity = [*zip(ranks, scores, strict=True)], self.sql.number(np.inf)
        return [
            self.extreme(self.sql.least, [f"CASE WHEN {rank} > {k} THEN {x} ELSE {infinity} END" for rank, x in pairs])
            for k in range(len(scores))
        ]

    def pick(self, shares: list[str]) -> str:
        """The position of the first of the largest."""
        (least,) = self.name([f"{self.extreme(self.sql.greatest, shares)} - {self.sql.number(TIE)}"])
        return f"CASE {' '.join(f'WHEN {share} >= {least} THEN {k}' for k, share in enumerate(shares))} END"


def _columns(estimator: Any, linker: Linker, name: str) -> list[Column]:
    model = fitted_model(estimator)
    outputs = linker.link(model.link, list(linker.stages[-1]))
    outputs = [f"1 - {outputs[0]}", *outputs] if len(outputs) < model.width else outputs
    names = [name] if model.n_outputs == 1 else [f"{name}_{k}" for k in range(model.n_outputs)]
    if estimator._estimator_type == "outlier_detector":
        is_outlier = f"{outputs[0]} > {linker.sql.number(TIE - estimator.offset_)}"
        return [Column("anomaly_score", outputs[0]), Column(name, f"CASE WHEN {is_outlier} THEN -1 ELSE 1 END")]
    if model.classes is None:
        return [*map(Column, names, outputs)]
    shares, picks, remaining = [], [], iter(linker.name(outputs))
    for k, classes in enumerate(model.classes if model.n_outputs > 1 else [model.classes]):
        own, prefix = [next(remaining) for _ in classes], "probability_" + f"{k}_" * (model.n_outputs > 1)
        shares += [Column(f"{prefix}{label}", share) for label, share in zip(classes.tolist(), own, strict=True)]
        if classes.dtype.kind in "Mm":
            linker.sql.refuse("classes that are dates or durations")
        picks.append(Column(names[k], linker.pick(own), classes.tolist()))
    return shares + picks


def to_sql(model: Any, table: str | Sequence[str], dialect: str = "sqlite", *, name: str = "prediction") -> str:
    """A SELECT statement that gives the table's columns, then a classifier's probabilities, and last the prediction.

    `dialect` is "sqlite", "duckdb" or "postgresql". `table` is one name, or a pair of a schema and a name. It needs the
    columns that the trees test, under their names in the fit, or as x0, x1 and so on. `name` is that of the prediction.
    """
    check_parameter("dialect", dialect, one_of(*SQL_DIALECTS))
    parts: Any = table if isinstance(table, list | tuple) and table else [table]
    if not all(isinstance(part, str) for part in (*parts, name)):
        raise ValueError(f"table and name must be text, or table a list of such names, but are {table!r} and {name!r}")
    estimator, sql = unwrapped(model), SQL_DIALECTS[dialect]
    fitted = fitted_model(estimator)
    fitted.trees.check_whole("export to SQL")
    _check_size(len(fitted.trees.nodes.feature) // 2, sql)
    values = fitted.trees.dense_value()
    if is_voting(estimator):
        if fitted.predictor.blends:
            sql.refuse("voting='hard' together with missing='fractional'")
        values = np.eye(fitted.width)[pick_classes(values.copy())]
    if fitted.base is None and fitted.width == 2 and fitted.n_outputs == 1:
        values = values[:, 1:]  # The first class has the rest.
    _check(fitted, values, sql)
    linker = Linker(sql, _features_and_scores(fitted, values, sql))
    columns = _columns(estimator, linker, name)
    results = linker.name([column.value for column in columns])
    if sum(map(len, linker.stages)) > MOST_COLUMNS:
        sql.refuse(f"a query with over {MOST_COLUMNS:,} features and intermediate values; use fewer columns or classes")

    def outputs(spell: Callable[[str], str]) -> str:
        return ",\n".join(_output(column, spell(result), sql) for column, result in zip(columns, results, strict=True))

    return sql.query(".".join(map(identifier, parts)), linker.stages, outputs)


def _output(column: Column, value: str, sql: StandardSql) -> str:
    if column.labels is not None:
        if len({isinstance(label, str) for label in column.labels}) > 1:
            sql.refuse("classes of several types")
        branches = (f"WHEN {k} THEN {literal(label, sql, 'the classes')}" for k, label in enumerate(column.labels))
        value = f"CASE {value} {' '.join(branches)} END"
    return f"{value} AS {identifier(column.name)}"
