"""Where a process's rows stand in the whole table. Every draw for a row follows from its number there."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..kernels.jit import Array
from .communicator import Communicator
from .sparse import Rows
from .tables import ALL


class Placement(NamedTuple):
    """The table is its numbered parts in order. A process holds any of them, in order too."""

    runs: list[range]  # the numbers of the rows in each own part
    n_rows: int  # of all processes
    communicator: Communicator

    @classmethod
    def of_parts(cls, sizes: dict[int, int], communicator: Communicator) -> Placement:
        every = sorted(part for theirs in communicator.gather(sizes) for part in theirs.items() if part[1])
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

    def order(self) -> Rows:
        """What puts everyone's rows, joined by rank, in the table's order."""
        starts = [run.start for theirs in self.communicator.gather(self.runs) for run in theirs]
        return ALL if starts == sorted(starts) else self.communicator.join(self.numbers()).argsort(kind="stable")


def place_rows(parts: Array | None, n_rows: int, communicator: Communicator) -> Placement:
    """`parts` gives each row's part. Without it, a process's rows are one part, whose number is the rank."""
    sizes = {communicator.rank: n_rows} if parts is None else dict(enumerate(np.bincount(parts).tolist()))
    return Placement.of_parts({part: size for part, size in sizes.items() if size}, communicator)
