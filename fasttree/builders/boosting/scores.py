"""Rows with their raw scores: the training rows, or an evaluation set."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...data.communicator import LOCAL, Communicator
from ...kernels.boosting.gradients import SUM_BLOCK, ScoredRows
from ...kernels.boosting.metrics import measure
from ...kernels.boosting.schedule import ROUND, Schedule
from ...kernels.jit import SERIAL, Array, Threads
from ...kernels.jit.programs import Line
from ...kernels.jit.simd import LANES
from ..examples import Target


def padded(array: Array) -> Array:
    """A copy whose last axis is filled up with zeros to whole SIMD vectors."""
    out = np.zeros((*array.shape[:-1], array.shape[-1] + -array.shape[-1] % LANES), array.dtype)
    out[..., : array.shape[-1]] = array
    return out


def weight_unit(weights: Array | None, communicator: Communicator) -> float:
    """A power of two to divide the weights by, so that their products neither vanish nor overflow. Usually 1."""
    if weights is None:
        return 1.0
    largest = max(communicator.gather(float(weights.max(initial=0))))
    return 1.0 if 1e-6 < largest < 1e6 else math.ldexp(1, math.frexp(largest)[1])


def new_schedule(seed: int = 0, share: float = 1.0, frequency: int = 1, numbers: Array | None = None) -> Schedule:
    """`seed` may have any size. `numbers` are those of the rows, if other processes have some too."""
    bits = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    numbers = np.empty(0, np.int64) if numbers is None else padded(numbers)
    return Schedule(np.zeros(1, ROUND), bits, share, frequency, numbers, lookahead=0)


class Scores:
    def __init__(self, threads: Threads, target: Target, raw: Array, communicator: Communicator = LOCAL) -> None:
        """`raw` is (rows, columns), with a column for each class, target or quantile."""
        n_rows = len(target.values)
        self.threads = threads if n_rows > SUM_BLOCK else SERIAL
        self.target = target
        self.communicator = communicator
        self.weight_unit = weight_unit(target.weights, communicator)
        weights = np.empty(0) if target.weights is None else padded(target.weights / self.weight_unit)
        own_weight = n_rows if target.weights is None else weights.sum()
        self.rows = ScoredRows(
            n_rows=n_rows,
            scores=padded(raw.T),
            ys=padded(
                np.atleast_2d(target.values.astype(np.uint16, copy=False) if target.n_classes else target.values.T)
            ),
            weights=weights,
            total_weight=float(communicator.add(np.array([float(own_weight)]))[0]),
        )
        self.raw = self.rows.scores[:, :n_rows].T  # a view, in the shape that it came in
        self.weights = None if target.weights is None else weights[:n_rows]  # divided by their unit
        self.n_padded = self.rows.scores.shape[1]
        self.n_blocks = -(-n_rows // SUM_BLOCK)

    def add_across_ranks(self, array: Array) -> list[Line]:
        """The line that makes an array its sum over all processes, if there are others."""

        def add(_: int) -> None:
            self.communicator.add(array)

        return [Line(add)] if self.communicator.size > 1 else []

    def measure(self, metric: Any, out: Array, takes_root: bool = False) -> list[Line]:
        """Lines that write the mean of a struct of `kernels.boosting.metrics` to `out[0]`."""
        bound = measure.bind(self.threads, metric, self.rows, np.empty(self.n_blocks), takes_root, out)
        return [Line(bound), *self.add_across_ranks(out)]
