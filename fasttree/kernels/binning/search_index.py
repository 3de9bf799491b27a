"""Finding a number's bin among sorted cuts, sixteen comparisons at a time.

The last level of a search index holds all the cuts, the level before it every 16th of them, and so on. The levels
follow one another in one array, padded with +inf.
"""

from __future__ import annotations

import numpy as np

from ..jit import Array, allocating, count_below, inline, per_thread

FAN = 16


@inline
def find_bin(indexes: Array, start: int, n_levels: int, value: float) -> int:
    """How many cuts of the index at `indexes[start]` lie below the value."""
    place = 0
    width = FAN
    for _ in range(n_levels):
        place = FAN * place + count_below(indexes, start + FAN * place, FAN, value)
        start += width
        width *= FAN
    return place


def count_levels(n_cuts: int) -> int:
    return max(1, -(-n_cuts.bit_length() // 4))


@allocating
def make_search_index(cuts: Array, n_levels: int) -> Array:
    """An index for each line of the sorted (lines, cuts) array. Fewer than 16**n_levels cuts of a line are finite."""
    last_width = min(FAN**n_levels, (cuts.shape[1] // FAN + 1) * FAN)
    indexes = np.full((len(cuts), (FAN**n_levels - FAN) // (FAN - 1) + last_width), np.inf)
    start = 0
    for level in range(1, n_levels + 1):
        stride = FAN ** (n_levels - level)
        chosen = cuts[:, stride - 1 :: stride]
        indexes[:, start : start + chosen.shape[1]] = chosen
        start += FAN**level
    return indexes


def rounded_down(cuts: Array, dtype: np.dtype) -> Array:
    """Flat cuts in a narrower type that part its values exactly as the originals do. They start on a cache line."""
    narrow = per_thread(1, (len(cuts),), dtype)[0, : len(cuts)]
    with np.errstate(over="ignore"):
        narrow[:] = cuts
    return np.nextafter(narrow, -np.inf, out=narrow, where=narrow > cuts)
