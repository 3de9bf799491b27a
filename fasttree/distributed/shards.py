"""A process's parts of a table, as the user gave them."""

from __future__ import annotations

import sys
from typing import Any, TypeAlias

import numpy as np

from ..data.communicator import Communicator
from ..data.frames import is_empty, is_instance
from ..data.targets import read_ids, read_vector
from ..estimators.inputs import Rows
from ..kernels.jit import Array

Shard: TypeAlias = dict[int, Rows]  # by the parts' numbers, ascending: Dask's partitions, or under MPI the one rank


def filled(shard: Shard) -> Shard:
    return {part: rows for part, rows in shard.items() if not is_empty(rows.X)}


def parts_of(sizes: dict[int, int]) -> Array:
    """Each row's part."""
    return np.array([*sizes], np.int32).repeat(np.array([*sizes.values()], np.int64))


def _stack(parts: tuple[Any, ...]) -> Any:
    if is_instance(parts[0], "pandas", "Series", "DataFrame"):
        return sys.modules["pandas"].concat(parts)
    return None if parts[0] is None else np.concatenate(parts)


def stacked(shard: Shard) -> Rows:
    """What stands beside X, for all the parts together. X itself is the first part's."""
    first, *others = [*shard.values()] or [Rows(None, None)]
    return Rows(first.X, *map(_stack, [*zip(first, *others, strict=True)][1:5])) if others else first


def number_queries(qid: Any, parts: Array, communicator: Communicator) -> Array:
    """The number that one process would give to each row's query."""
    ids = read_vector(qid, len(parts), "qid") if len(parts) else np.empty(0)
    _, firsts, places = np.unique(read_ids(ids, len(ids), "qid")[1], return_index=True, return_inverse=True)
    theirs = communicator.gather((ids[firsts], parts[firsts]))
    ranks = np.arange(communicator.size).repeat([len(own) for own, _ in theirs])
    if not len(ranks):
        return places
    every, keys = (np.concatenate([x for x in field if len(x)]) for field in zip(*theirs, strict=True))
    order = keys.argsort(kind="stable")
    distinct, in_order = read_ids(every[order], len(order), "qid")
    numbers = in_order[order.argsort()]
    if len(distinct) < len(numbers):
        query = np.bincount(numbers).argmax()
        owners = " and ".join(map(str, ranks[numbers == query][:2]))
        raise ValueError(
            f"the query {distinct[query]!r} has rows on the ranks {owners}; keep it on one, or in one partition"
        )
    return numbers[ranks == communicator.rank][places]
