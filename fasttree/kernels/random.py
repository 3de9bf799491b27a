"""Stateless random numbers: the `index`-th draw from a `seed` is a pure function of the two.

Every node carries its own seed, so a tree does not depend on which thread grew which part, or when.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from .jit import float64, inline, int64, uint64

Seed: TypeAlias = Any  # a uint64


@inline
def draw_bits(seed: Seed, index: int) -> int:
    """64 random bits (SplitMix64), also used as a child's seed."""
    z = uint64(uint64(seed) + uint64(index + 1) * uint64(0x9E3779B97F4A7C15))
    z = uint64((z ^ (z >> uint64(30))) * uint64(0xBF58476D1CE4E5B9))
    z = uint64((z ^ (z >> uint64(27))) * uint64(0x94D049BB133111EB))
    return z ^ (z >> uint64(31))


@inline
def draw_share(seed: Seed, index: int) -> float:
    """Uniform on [0, 1)."""
    return float64(int64(draw_bits(seed, index) >> uint64(11))) * 2.0**-53


@inline
def draw_below(seed: Seed, index: int, bound: int) -> int:
    """Uniform on the whole numbers from 0 to `bound - 1`."""
    return int64(draw_share(seed, index) * bound)
