"""The order in which a node draws its features.

Few features are shuffled. Many are taken at a random stride from a random start. That order needs no memory, and can
be inverted, so a node with few stored cells can look up where their features come in it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..jit import Array, choose, inline, int64, kernel, unvectorised
from ..random import Seed, draw_below

MOST_SHUFFLED = 1000


class Stride(NamedTuple):
    """Draw k is the feature (start + k × step) mod n."""

    n: int
    start: int
    step: int
    inverse: int  # of the step, mod n

    @inline
    def times(self, a: int, b: int) -> int:
        """a × b mod n, for factors below n, without an integer division."""
        rest = a * b - int64(a * (b * (1.0 / self.n))) * self.n
        return rest + choose(rest < 0, self.n, choose(rest >= self.n, -self.n, 0))

    @inline
    def feature_at(self, k: int) -> int:
        feature = self.start + self.times(k, self.step)
        return feature - choose(feature >= self.n, self.n, 0)

    @inline
    def place_of(self, feature: int) -> int:
        return self.times(feature - self.start + choose(feature < self.start, self.n, 0), self.inverse)


@inline
def draw_stride(seed: Seed, n: int, shuffles: bool) -> Stride:
    """Without `shuffles`, or for few features, they come in order."""
    attempt = 0
    while shuffles and n > MOST_SHUFFLED:
        attempt += 1
        step = draw_below(seed, attempt, n)
        divisor, rest, inverse, next_inverse = n, step, 0, 1
        while rest:  # Euclid's extended algorithm
            quotient = divisor // rest
            divisor, rest = rest, divisor - quotient * rest
            inverse, next_inverse = next_inverse, inverse - quotient * next_inverse
        if divisor == 1:
            return Stride(n, draw_below(seed, 0, n), step, inverse + choose(inverse < 0, n, 0))
    return Stride(n, 0, 1, 1)


@inline
def shuffle(seed: Seed, order: Array, swaps: Array, n: int, draws: Any) -> None:
    """Go on with a Fisher-Yates shuffle of the first `n` of `order`, for a range of draws."""
    for k in draws:
        swaps[k] = pick = k + draw_below(seed, k, n - k)
        order[k], order[pick] = order[pick], order[k]


@unvectorised
def unshuffle(order: Array, swaps: Array, n_drawn: int) -> None:
    for k in range(n_drawn):
        order[k] = k
        order[swaps[k]] = swaps[k]


@kernel
def list_draws(seed: Seed, shuffles: bool, order: Array, swaps: Array, out: Array) -> None:
    """Write a node's first draws. `order` comes as 0, 1, 2... for all features, and is left so."""
    stride = draw_stride(seed, len(order), shuffles)
    n_shuffled = len(out) * (shuffles and len(order) <= MOST_SHUFFLED)
    shuffle(seed, order, swaps, len(order), range(n_shuffled))
    for k in range(len(out)):
        out[k] = order[stride.feature_at(k)]
    unshuffle(order, swaps, n_shuffled)
