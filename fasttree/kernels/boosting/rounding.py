"""How a tree's terms are rounded so that their sums are exact, and its penalties in the units of those sums."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..jit import Record, inline
from .scoring import Scorer
from .summing import GRADIENT, HESSIAN, PACKED_BITS, WHOLE, Terms

LARGEST_PENALTY = 1e100  # in the histograms' units; it already outweighs any sum, and its square is finite
# Terms are rounded coarsely enough to be packed only where that cannot matter: if the largest term is at most so many
# times the mean, and if a leaf's divisor is at least so many steps.
MOST_PACKED_SPREAD = 256
FEWEST_DIVISOR_STEPS = 256


@inline
def to_ten_bits(number: float) -> float:
    """Sums differ between processes in their last bits, and what follows from them must not."""
    share, exponent = math.frexp(number)
    return math.ldexp((share * 1024 + WHOLE - WHOLE) / 1024, exponent)


@inline
def power_above(number: float) -> float:
    return math.ldexp(1.0, math.frexp(number)[1])


@inline
def rounder_for(total: float) -> float:
    """A number that rounds what is added to it so coarsely that sums up to `total` are exact."""
    # The odd factor keeps the rounding of a total, which differs between processes, from changing its exponent.
    return 3 * power_above(1.1 * total)


class Penalties(NamedTuple):
    """The parameters that score splits. Those in terms of weights are divided by the weights' unit."""

    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    min_samples_leaf: int  # 0 unless the hessians count the rows
    max_delta_step: float
    cat_smooth: float
    cat_penalty: float
    zeroes_light_categories: bool
    is_plain: bool  # see `Scorer`
    n_rows: int  # of all processes
    subsample: float
    may_pack: bool
    are_hessians_one: bool

    @inline
    def is_even(self, top: float, total: float) -> bool:
        return 0 < top <= MOST_PACKED_SPREAD * to_ten_bits(total / (self.n_rows * self.subsample))

    @inline
    def choose_rounding(self, totals: Record, terms: Terms) -> None:
        """Write `terms.rounders` and `terms.steps`."""
        gradient_step = power_above(1.001 * totals.top_gradient) * 2.0**-PACKED_BITS
        hessian_step = power_above(1.001 * totals.top_hessian) * 2.0**-PACKED_BITS
        least_divisor = (self.reg_lambda + self.min_child_weight) / totals.hessian_unit
        is_even = self.is_even(totals.top_gradient, totals.gradients) & self.is_even(
            totals.top_hessian, totals.hessians
        )
        is_precise = self.are_hessians_one | (least_divisor >= FEWEST_DIVISOR_STEPS * hessian_step)
        if self.may_pack & is_even & is_precise:
            terms.steps[GRADIENT], terms.steps[HESSIAN] = gradient_step, hessian_step
            terms.rounders[GRADIENT], terms.rounders[HESSIAN] = WHOLE * gradient_step, WHOLE * hessian_step
        else:
            terms.steps[GRADIENT] = terms.steps[HESSIAN] = 0.0
            terms.rounders[GRADIENT] = rounder_for(totals.gradients)
            terms.rounders[HESSIAN] = rounder_for(totals.hessians)

    @inline
    def scorer(self, totals: Record, terms: Terms) -> Scorer:
        """A child needs some hessian, however low `min_child_weight` is."""
        gradient_unit, hessian_unit = totals.gradient_unit, totals.hessian_unit
        least_hessian = terms.rounders[HESSIAN] * 2.0**-54
        if self.min_samples_leaf:
            least_hessian = self.min_samples_leaf / hessian_unit
        noise_gain = totals.squares / max(totals.hessians, 1e-100)  # of a split at random, on average
        min_hessian = min(self.min_child_weight / hessian_unit, LARGEST_PENALTY)
        return Scorer(
            reg_lambda=min(self.reg_lambda / hessian_unit, LARGEST_PENALTY),
            reg_alpha=min(self.reg_alpha / gradient_unit, LARGEST_PENALTY),
            gamma=self.gamma / gradient_unit * hessian_unit / gradient_unit,
            min_hessian=max(min_hessian, least_hessian),
            max_leaf_value=self.max_delta_step * hessian_unit / gradient_unit,
            cat_smooth=min(self.cat_smooth * to_ten_bits(totals.hessians / self.n_rows), LARGEST_PENALTY),
            cat_min_hessian=min_hessian if self.zeroes_light_categories else -math.inf,
            set_cost=min(self.cat_penalty * to_ten_bits(noise_gain), LARGEST_PENALTY),
            is_plain=self.is_plain,
        )
