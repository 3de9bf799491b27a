"""Which round a booster is in, and what it draws there."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, inline, stack_array, uint64
from ..jit.simd import LANES, Vector, load
from ..random import Seed, draw_bits, draw_share

ROUND = np.dtype(
    [
        ("number", np.int64),  # from 0, and counting the rounds of a model that is continued
        ("learning_rate", np.float64),
    ]
)


class RowSample(NamedTuple):
    """Which rows a tree sees. The others get a gradient and a hessian of 0."""

    share: float
    seed: Seed
    numbers: Array  # the rows' among those of all processes, in whole vectors; empty if there are no others

    @inline
    def draw(self, row: int) -> float:
        return draw_share(self.seed, self.numbers[row] if len(self.numbers) else row)

    @inline
    def are_drawn(self, row: int) -> Vector:
        """1 or 0 for each of eight rows."""
        is_drawn = stack_array(LANES, np.float64)
        for lane in range(LANES):
            is_drawn[lane] = self.draw(row + lane) < self.share
        return load(is_drawn, 0)


class Schedule(NamedTuple):
    """Every draw follows from the seed and the round's number, so a fit that is resumed draws as a whole one does."""

    now: Array  # one ROUND record
    seed: Seed
    share: float  # of the rows, in a uniform sample
    frequency: int  # the rounds that share a sample
    numbers: Array

    @inline
    def seed_of(self, number: int, column: int) -> Seed:
        return draw_bits(draw_bits(self.seed, number), column)

    @inline
    def tree_seed(self, column: int) -> Seed:
        return self.seed_of(self.now[0].number, column)

    @inline
    def sample(self) -> RowSample:
        number = self.now[0].number
        return RowSample(self.share, uint64(~self.seed_of(number - number % self.frequency, 0)), self.numbers)
