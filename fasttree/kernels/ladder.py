"""Finding a number's place among sorted cuts, sixteen comparisons at a time.

A ladder's first level holds every 16th cut of the second, which holds every 16th of the third, and so on;
the last level holds all cuts. Levels follow one another, padded with +inf.
"""

from __future__ import annotations

import numpy as np

from .compiler import Array, step
from .machine import count_below
from .parallel import per_thread

FAN = 16


@step
def climb(rungs: Array, start: int, n_levels: int, value: float) -> int:
    """How many cuts of the ladder at `rungs[start]` lie below the value."""
    place, width = 0, FAN
    for _ in range(n_levels):
        place = FAN * place + count_below(rungs, start + FAN * place, FAN, value)
        start, width = start + width, FAN * width
    return place


def count_levels(n_cuts: int) -> int:
    return max(1, -(-n_cuts.bit_length() // 4))


def make_ladder(cuts: Array, n_levels: int) -> Array:
    """The ladder of the sorted `cuts`, or one for each line of them; fewer than 16**n_levels cuts are finite."""
    levels = []
    for level in range(1, n_levels + 1):
        stride = FAN ** (n_levels - level)
        chosen = cuts[..., stride - 1 :: stride]
        width = FAN**level if stride > 1 else min(FAN**level, (cuts.shape[-1] // FAN + 1) * FAN)
        levels += [chosen, np.full((*cuts.shape[:-1], width - chosen.shape[-1]), np.inf)]
    return np.concatenate(levels, axis=-1)


def rounded_down(cuts: Array, dtype: np.dtype) -> Array:
    """Cuts in a narrower type that part its values exactly as the originals do."""
    narrow = per_thread(1, (cuts.size,), dtype)[0, : cuts.size].reshape(cuts.shape)  # rungs start on cache lines
    with np.errstate(over="ignore"):
        narrow[:] = cuts
    return np.nextafter(narrow, -np.inf, out=narrow, where=narrow > cuts)
