"""Everything that a fit produces, as one object, so that an estimator changes state in a single step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..data.schema import Schema
from ..data.tables import Table
from ..kernels.jit import Array
from ..kernels.nodes import FIRST_NODE, empty_nodes
from ..kernels.predict import traversal
from ..kernels.rows import Arrays
from ..lazy import cached_property
from .bags import Bags, LeafSamples
from .predictor import Predictor, check_outputs
from .rows import PinnedModel, gather_arrays
from .trees import Tree, Trees

LINK_COPIES = 3  # of the raw scores, at most, while a link is applied
MEMBERS_RECORDS = ("hessians_are_weights", "finer_than_float32", "tiny_columns")  # also hold for each tree by itself


@dataclass(frozen=True, eq=False)
class Model:
    schema: Schema
    trees: Trees
    classes: Any  # an array; a list of them for several outputs; None for regression
    records: dict[str, Any] = field(default_factory=dict)  # what else the fit found: arrays and plain values
    base: Array | None = None  # boosted trees are added to this, taking turns at its entries; others are averaged
    link: str = "identity"  # from such a sum to a prediction: one of `rows.LINKS`
    bags: Bags | None = None  # of a forest whose trees were all drawn from one table
    samples: LeafSamples | None = None  # of a forest that predicts quantiles
    is_boosted_tree: bool = False  # one tree of a booster, by itself

    def __getstate__(self) -> dict[str, Any]:
        """Files and pickles keep the last three fields among the records."""
        kinds = {name: x for part in (self.bags, self.samples) if part for name, x in part._asdict().items()}
        kinds["weighs_hessians"] = self.is_boosted_tree or None
        records = {name: x for name, x in kinds.items() if x is not None} | self.records
        return {name: getattr(self, name) for name in ("schema", "trees", "classes", "base", "link")} | {
            "records": records
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        records = dict(state["records"])

        def take(kind: Any) -> Any:
            found = {name: records.pop(name) for name in kind._fields if name in records}
            return kind(**found) if found else None

        kinds = {
            "bags": take(Bags),
            "samples": take(LeafSamples),
            "is_boosted_tree": bool(records.pop("weighs_hessians", False)),
        }
        vars(self).update(state | kinds, records=records)

    def state(self) -> dict[str, Any]:
        """The model as dicts of arrays and plain values, for pickles."""
        return self.__getstate__() | {"schema": self.schema.state(), "trees": self.trees.state()}

    @classmethod
    def from_stored(cls, **fields: Any) -> Model:
        model = cls.__new__(cls)
        model.__setstate__(fields)
        return model

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Model:
        return cls.from_stored(
            **state | {"schema": Schema.from_state(state["schema"]), "trees": Trees.from_state(state["trees"])}
        )

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.trees, self.schema)

    @cached_property
    def first_tree(self) -> Tree:
        self.trees.check_whole("looking at a tree")
        return self.trees[0]

    @cached_property
    def members(self) -> list[Model]:
        """Each tree as a model of its own. A boosted tree holds numbers, whatever the task."""
        self.trees.check_whole("looking at a tree")
        classes = self.classes if self.base is None else None
        records = {name: x for name, x in self.records.items() if name in MEMBERS_RECORDS} | {
            "has_gaps": self.has_missing
        }
        is_boosted = self.weighs_hessians
        return [
            Model(self.schema, self.trees[t], classes, records, is_boosted_tree=is_boosted)
            for t in range(len(self.trees))
        ]

    @property
    def weighs_hessians(self) -> bool:
        """Whether a node's weight is its sum of hessians, and not that of its rows' weights."""
        return self.base is not None or self.is_boosted_tree

    @cached_property
    def explained_trees(self) -> Trees:
        """The trees with the weights by which SHAP values average, so that they start from the mean raw score.

        A booster's nodes weigh their rows, unless their hessians are the rows' weights, or it follows XGBoost.
        """
        is_xgboosts = self.schema.dialect is not None and self.schema.dialect.library == "xgboost"
        n_rows = self.trees.nodes.n_rows
        if not self.weighs_hessians or is_xgboosts or self.records.get("hessians_are_weights"):
            return self.trees
        if not n_rows[self.trees.starts[:-1, FIRST_NODE]].all():  # Some imported trees lack them.
            return self.trees
        return self.trees.with_nodes(self.trees.nodes._replace(weight=n_rows.astype(np.float64)))

    @property
    def has_missing(self) -> Array:
        """Per column, whether training had missing values in it; true where that is unknown."""
        known = self.records.get("has_gaps", ())
        return (
            np.asarray(known, bool)
            if np.shape(known) == (self.schema.n_features,)
            else np.ones(self.schema.n_features, bool)
        )

    @cached_property
    def pinned(self) -> PinnedModel:
        return PinnedModel(self.schema, self.row_arrays(votes=False), self.link == "logistic", self.predictor)

    def row_arrays(self, votes: bool) -> Arrays:
        return gather_arrays(self.schema, self.trees, self.base, self.link, votes)

    @property
    def width(self) -> int:
        """The columns of `raw_outputs`."""
        return self.trees.n_values if self.base is None else len(self.base)

    @property
    def trees_per_round(self) -> int:
        return self.width // self.trees.n_values

    @property
    def n_rounds(self) -> int:
        return len(self.trees) // self.trees_per_round

    def with_rounds(self, first: int, stop: int) -> Model:
        """Some of a booster's rounds. The last answer is kept, and with it its predictor."""
        if (first, stop) == (0, self.n_rounds):
            return self
        rounds, part = vars(self).get("_part", (None, None))
        if rounds != (first, stop):
            part = replace(self, trees=self.trees.slice(first * self.trees_per_round, stop * self.trees_per_round))
            vars(self)["_part"] = (first, stop), part
        return part

    def rounds(self) -> Iterator[Trees]:
        step = self.trees_per_round
        return (self.trees.slice(first, first + step) for first in range(0, len(self.trees), step))

    @property
    def n_outputs(self) -> int:
        return self.width if self.classes is None else len(self.classes) if isinstance(self.classes, list) else 1

    def raw_outputs(self, table: Table, n_jobs: int | None, votes: bool = False, offsets: Array | None = None) -> Array:
        """A booster starts from its base, or from `offsets`. It may have no trees yet, and the table no rows."""
        check_outputs(table.shape[0], self.width, 1 if self.link == "identity" else LINK_COPIES)
        sums = np.zeros((table.shape[0], self.width))
        if self.base is not None:
            sums += self.base if offsets is None else offsets
        if len(self.trees) and len(sums):
            self.predictor.add_values(table, n_jobs, sums, votes)
        if self.base is None:
            sums /= len(self.trees)
        return sums

    def outputs(self, table: Table, n_jobs: int | None, votes: bool = False) -> Array:
        """(rows, k): class probabilities, or values."""
        return apply_link(self.link, self.raw_outputs(table, n_jobs, votes))


def empty_booster(schema: Schema, classes: Any, base: Array, link: str, has_vector_leaves: bool) -> Model:
    trees = Trees(empty_nodes(0, len(base) if has_vector_leaves else 1, 0, 0), np.zeros((1, 2), np.int64))
    return Model(schema, trees, classes, {}, base, link)


def apply_link(link: str, raw: Array) -> Array:
    if link == "identity":
        return raw
    if link == "exp":
        return np.exp(np.minimum(raw, 700.0))
    if link == "logistic":
        both = np.empty((len(raw), 2 * raw.shape[1]))
        odds = np.exp(np.minimum(raw, 700.0))
        np.divide(1.0, 1.0 + odds, out=both[:, ::2])
        np.multiply(odds, both[:, ::2], out=both[:, 1::2])
        return both
    if link == "sigmoid":
        return apply_link("logistic", raw)[:, 1::2].copy()
    if link == "sorted":
        return np.sort(raw, axis=1)
    shares = np.exp(raw - raw.max(axis=1, keepdims=True))
    return shares / shares.sum(axis=1, keepdims=True)


def pick_classes(probabilities: Array) -> Array:
    """Each row's most probable class: the first of those that are equal up to rounding."""
    picks = np.empty(len(probabilities), np.intp)
    traversal.pick_largest(np.ascontiguousarray(probabilities), picks)
    return picks
