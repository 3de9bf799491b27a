"""Elementary functions of SIMD vectors."""

from __future__ import annotations

import math

from .jit import inline
from .jit.simd import Vector, last_lane, power_of_two, rounded, running_sum, splat, split_exponent, where


@inline
def maximum(a: Vector, b: Vector) -> Vector:
    return where(a > b, a, b)


@inline
def minimum(a: Vector, b: Vector) -> Vector:
    return where(a < b, a, b)


@inline
def absolute(x: Vector) -> Vector:
    return maximum(x, 0.0 - x)


@inline
def sum_lanes(values: Vector) -> float:
    return last_lane(running_sum(values))


@inline
def log(x: Vector) -> Vector:
    """The natural logarithm of positive numbers, to the last bit or two, as a series of 2 atanh."""
    mantissa, exponent = split_exponent(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    square = s * s
    series = splat(2 / 19)
    for k in range(17, 0, -2):
        series = series * square + 2 / k
    return series * s + exponent * math.log(2.0)


@inline
def exp(x: Vector) -> Vector:
    """e**x to about 1e-13, with x held inside ±700."""
    x = minimum(maximum(x, -700.0), 700.0)
    whole = rounded(x * (1 / math.log(2.0)))
    rest = x - whole * math.log(2.0)
    series = splat(1.0)
    for k in range(10, 0, -1):
        series = series * (rest * (1 / k)) + 1.0
    return series * power_of_two(whole)
