"""Rows with their targets, and their division into those to train on and those to test on."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..data.communicator import Communicator, Placement, place_rows
from ..data.tables import Table, join_tables
from ..data.targets import EVENT
from ..kernels.jit import Array


class Target(NamedTuple):
    """What is learned, per row."""

    values: Array  # uint16 classes or float64 numbers; for several outputs a matrix, with classes one-hot
    weights: Array | None
    n_classes: int  # 0 for regression, and for several outputs
    n_outputs: int = 1
    offsets: Array | None = None  # (rows, columns of scores): where boosting starts, in place of its base
    queries: Array | None = None  # a number for each row's query, in ranking
    parts: Array | None = None  # in a cluster, each row's part of the table; see `place_rows`

    @property
    def n_values(self) -> int:
        """The width of a node's value."""
        return self.values.shape[1] if self.values.ndim == 2 else max(self.n_classes, 1)

    @property
    def is_censored(self) -> bool:
        """Whether the target holds survival times and events."""
        return self.values.ndim == 2 and self.n_outputs == 1

    @property
    def strata(self) -> Array | None:
        """What each fold gets its share of: the rows' classes, or their events."""
        return self.values if self.n_classes else 1 - self.values[:, EVENT] if self.is_censored else None

    def placement(self, communicator: Communicator) -> Placement:
        return place_rows(self.parts, len(self.values), communicator)

    def map(self, function: Callable[[Array], Array]) -> Target:
        """Apply a function to each field that has an entry per row."""
        arrays: Any = {name: function(x) for name, x in self._asdict().items() if isinstance(x, np.ndarray)}
        return self._replace(**arrays)

    def take(self, rows: Array) -> Target:
        return self.map(lambda array: array[rows])


class Examples(NamedTuple):
    """Rows with their targets. Among held-out rows, a class that training lacked is -1."""

    table: Table
    target: Target

    def take(self, rows: Array) -> Examples:
        return Examples(self.table.take(rows), self.target.take(rows))


def join_examples(own: list[Examples], keys: Array, communicator: Communicator) -> Examples:
    """Give every process the examples of all as one set, in the order of their rows' keys. There must be some."""
    theirs = communicator.allgather([(table.in_memory(), target) for table, target in own if table.shape[0]])
    tables, targets = zip(*(examples for part in theirs for examples in part), strict=True)
    if any(x.weights is not None for x in targets):
        targets = tuple(x._replace(weights=np.ones(len(x.values))) if x.weights is None else x for x in targets)
    fields = zip(*(target._replace(parts=None) for target in targets), strict=True)
    target = Target._make(np.concatenate(x) if isinstance(x[0], np.ndarray) else x[0] for x in fields)
    table, target = Examples(join_tables(list(tables)), target).take(
        communicator.allgather_rows(keys).argsort(kind="stable")
    )
    return Examples(table.in_memory(), target)


Split: TypeAlias = tuple[Array, Array]  # the rows to train on, and the rows to test on


def _stratified_order(target: Target, seed: int) -> Array:
    """The rows, shuffled within each stratum."""
    order, strata = np.random.default_rng(seed).permutation(len(target.values)), target.strata
    return order if strata is None else order[np.argsort(strata[order], kind="stable")]


def hold_out(target: Target, share: float, seed: int) -> Split:
    """The rows to train on and the rows held out, with that share of each class, or of the queries."""
    if target.queries is not None:
        distinct, places = np.unique(target.queries, return_inverse=True)
        if not 0.5 <= share * len(distinct) < len(distinct) - 0.5:
            raise ValueError(f"validation_fraction={share} of {len(distinct)} queries leaves none to train or test on")
        is_held = np.isin(places, hold_out(Target(distinct, None, 0), share, seed)[1])
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)
    order = _stratified_order(target, seed)
    is_held = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    if is_held.all() or not is_held.any():
        raise ValueError(f"validation_fraction={share} of {len(order)} sample(s) leaves no rows to train or to test on")
    return np.sort(order[~is_held]), np.sort(order[is_held])


def deal_folds(target: Target, n_folds: int, seed: int) -> list[Split]:
    """Each fold's rows to train on and to test on. A query's rows stay together."""
    if target.queries is not None:
        return deal_groups(target.queries, n_folds, seed)
    order = _stratified_order(target, seed)
    if n_folds > len(order):
        raise ValueError(f"cv={n_folds} needs as many rows, but there are {len(order)} sample(s)")
    folds = order.argsort() % n_folds
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(n_folds)]


def deal_groups(groups: Array, n_folds: int, seed: int) -> list[Split]:
    """Deal the rows into folds, with each group's rows in one fold. Fewer groups make fewer folds."""
    distinct, places = np.unique(groups, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("groups must have at least two distinct entries, to train on one and to test on another")
    folds = np.random.default_rng(seed).permutation(len(distinct))[places] % n_folds
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
