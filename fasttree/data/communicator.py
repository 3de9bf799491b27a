"""The other processes of a fit. Builders talk to them through this one interface; usually there are none."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..kernels.jit import Array
from .sparse import RowChoice
from .tables import ALL

Result = TypeVar("Result")


class Communicator:
    """A process by itself. `fasttree.distributed` has the versions for many."""

    rank = 0
    size = 1

    def allreduce_sum(self, array: Array) -> Array:
        """Replace a contiguous float64 array by its sum over all processes."""
        return array

    def allgather(self, item: Any) -> list[Any]:
        """Every process's item, by rank."""
        return [item]

    def allgather_rows(self, array: Array) -> Array:
        """Every process's rows, end to end."""
        return array

    def run_or_fail_all(self, attempt: Callable[[], Result]) -> Result:
        """Run local work; if it raises in one process, it raises in all."""
        return attempt()


LOCAL = Communicator()


def check_alike(communicator: Communicator, settings: dict[str, Any]) -> None:
    """Refuse settings that differ between processes."""
    first, *others = communicator.allgather(settings)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if first[name] != theirs.get(name):
                raise ValueError(f"{name} is {first[name]!r} on rank 0 but {theirs.get(name)!r} on rank {rank}")


# Where a process's rows stand in the whole table. Every draw for a row follows from its number there.


class Placement(NamedTuple):
    """The table is its numbered parts in order. A process holds any of them, in order too."""

    runs: list[range]  # the numbers of the rows in each own part
    n_rows: int  # of all processes
    communicator: Communicator

    @classmethod
    def of_parts(cls, sizes: dict[int, int], communicator: Communicator) -> Placement:
        every = sorted(part for theirs in communicator.allgather(sizes) for part in theirs.items() if part[1])
        bounds = [0, *itertools.accumulate(size for _, size in every)]
        runs = [range(*bounds[k : k + 2]) for k, (part, _) in enumerate(every) if sizes.get(part)]
        return cls(runs, bounds[-1], communicator)

    def numbers(self) -> Array:
        return np.concatenate([np.empty(0, np.int64), *(np.arange(run.start, run.stop) for run in self.runs)])

    def find(self, numbers: Array) -> Array:
        """The places among this process's rows of those ascending numbers that it holds."""
        found, first = [np.empty(0, np.int64)], 0
        for run in self.runs:
            found.append(numbers[slice(*np.searchsorted(numbers, [run.start, run.stop]))] + (first - run.start))
            first += len(run)
        return np.concatenate(found)

    def order(self) -> RowChoice:
        """What puts everyone's rows, joined by rank, in the table's order."""
        starts = [run.start for theirs in self.communicator.allgather(self.runs) for run in theirs]
        return (
            ALL if starts == sorted(starts) else self.communicator.allgather_rows(self.numbers()).argsort(kind="stable")
        )


def place_rows(parts: Array | None, n_rows: int, communicator: Communicator) -> Placement:
    """`parts` gives each row's part. Without it, a process's rows are one part, whose number is the rank."""
    sizes = {communicator.rank: n_rows} if parts is None else dict(enumerate(np.bincount(parts).tolist()))
    return Placement.of_parts({part: size for part, size in sizes.items() if size}, communicator)
