"""The held-out rows of a fit across processes. Every process watches all of them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..builders.dataset import Dataset
from ..builders.examples import Examples, Target
from ..builders.folds import hold_out
from ..data.communicator import Communicator
from ..data.tables import ALL, join_tables
from ..estimators.boosting.eval_sets import read_eval_set
from ..estimators.boosting.fitting import held_out_share
from ..estimators.boosting.translation import objective_for
from ..kernels.jit import Array
from .shards import Shard, filled, number_queries, parts_of, stacked


def _join_examples(
    own: list[Examples], keys: Array, queries: Array | None, communicator: Communicator
) -> list[Examples]:
    """Everyone's rows as one set in the order of their keys, or no set if there are none."""
    theirs = communicator.gather([(table.in_memory(), target) for table, target in own if table.shape[0]])
    if not (parts := [part for own_parts in theirs for part in own_parts]):
        return []
    tables, targets = zip(*parts, strict=True)
    if any(x.weights is not None for x in targets):
        targets = tuple(x._replace(weights=np.ones(len(x.values))) if x.weights is None else x for x in targets)
    fields = (
        np.concatenate(x) if isinstance(x[0], np.ndarray) else x[0]
        for x in zip(*(x._replace(parts=None) for x in targets), strict=True)
    )
    target = Target._make(fields)._replace(queries=None if queries is None else communicator.join(queries))
    table, target = Examples(join_tables(list(tables)), target).take(communicator.join(keys).argsort(kind="stable"))
    return [Examples(table.in_memory(), target)]


def _read_eval_set(booster: Any, dataset: Dataset, shard: Shard) -> list[Examples]:
    communicator, objective = dataset.communicator, objective_for(booster, dataset.target)
    shard = communicator.together(functools.partial(filled, shard))
    own = communicator.together(lambda: [read_eval_set(dataset, rows, objective) for rows in shard.values()])
    parts = parts_of(dict(zip(shard, (x.table.shape[0] for x in own), strict=True)))
    queries = number_queries(stacked(shard).qid, parts, communicator) if objective.needs_queries else None
    return _join_examples(own, parts, queries, communicator)


def share_validation(booster: Any, dataset: Dataset, shards: list[Shard], seed: int) -> tuple[Dataset, list[Examples]]:
    """The sets that are given, or else the share of the rows that one process would hold out."""
    communicator, target = dataset.communicator, dataset.target
    shards = shards + [{}] * (max(communicator.gather(len(shards))) - len(shards))
    held_out = [joined for shard in shards for joined in _read_eval_set(booster, dataset, shard)]
    if held_out or (share := held_out_share(booster)) is None:
        return dataset, held_out
    placement = target.placement(communicator)
    order = placement.order() if target.n_classes or target.queries is not None else ALL
    classes = communicator.join(target.values)[order] if target.n_classes else np.empty(placement.n_rows, np.uint8)
    queries = None if target.queries is None else communicator.join(target.queries)[order]
    kept, held = map(placement.find, hold_out(Target(classes, None, target.n_classes, queries=queries), share, seed))
    own = dataset.examples.take(held)
    return dataset.take(kept), _join_examples([own], placement.numbers()[held], own.target.queries, communicator)
