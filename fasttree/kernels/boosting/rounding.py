"""How a tree's terms are rounded so that their sums are exact, and its penalties in the units of those sums."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..jit import Record, inline
from .scoring import Scorer, SetRules
from .summing import PACKED_BITS, WHOLE

LARGEST_PENALTY = 1e100  # in the histograms' units; it already outweighs any sum, and its square is finite
# Terms are rounded coarsely enough to be packed only where that cannot matter: if the largest term is at most so many
# times the mean, and if a leaf's divisor is at least so many steps.
MOST_PACKED_SPREAD = 256
FEWEST_DIVISOR_STEPS = 256
# Where rows are counted, a mean hessian keeps so many bits; with a very large `min_samples_leaf`, at least so many.
HESSIAN_BITS = 17
FEWEST_HESSIAN_BITS = 5


@inline
def to_ten_bits(number: float) -> float:
    """Sums differ between processes in their last bits, and what follows from them must not."""
    share, exponent = math.frexp(number)
    return math.ldexp((share * 1024 + WHOLE - WHOLE) / 1024, exponent)


@inline
def power_above(number: float) -> float:
    return math.ldexp(1.0, math.frexp(number)[1])


@inline
def exact_step(total: float) -> float:
    """A power of two so coarse that sums of its multiples up to `total` are exact."""
    # The odd factor keeps the rounding of a total, which differs between processes, from changing its exponent.
    return power_above(1.1 * total) * 2.0**-51


def count_range(n_rows: int, min_samples_leaf: int) -> float:
    """The power of two modulo which a sum of hessians counts its rows.

    Counts are whole up to 131,071 rows. In a larger table a child may be refused if its count is just past a multiple
    of this and its hessians are all tiny; none with too few rows is ever allowed.
    """
    spare_bits = 51 - n_rows.bit_length()  # for the count and for the digits of a mean hessian
    wanted = max(min_samples_leaf.bit_length() + 4, spare_bits - HESSIAN_BITS)
    return 2.0 ** min(n_rows.bit_length(), wanted, spare_bits - FEWEST_HESSIAN_BITS)


class Penalties(NamedTuple):
    """The parameters that score splits. Those in terms of weights are divided by the weights' unit."""

    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_child_weight: float
    min_samples_leaf: int
    count_range: float  # 1 if rows need no counting, or if the hessians are their count
    max_delta_step: float
    path_smooth: float
    cat_smooth: float
    cat_penalty: float
    cat_l2: float
    min_data_per_group: float
    max_cat_threshold: int
    zeroes_light_categories: bool
    sets_rare_categories_aside: bool
    extra_trees: bool
    is_plain: bool  # see `Scorer`
    n_rows: int  # of all processes
    subsample: float
    may_pack: bool
    are_hessians_one: bool

    @inline
    def is_even(self, top: float, total: float) -> bool:
        return 0 < top <= MOST_PACKED_SPREAD * to_ten_bits(total / (self.n_rows * self.subsample))

    @inline
    def choose_rounding(self, totals: Record, rounding: Record) -> None:
        gradient_step = power_above(1.001 * totals.top_gradient) * 2.0**-PACKED_BITS
        hessian_step = power_above(1.001 * totals.top_hessian) * 2.0**-PACKED_BITS
        least_divisor = (self.reg_lambda + self.min_child_weight) / totals.hessian_unit
        is_even = self.is_even(totals.top_gradient, totals.gradients) & self.is_even(
            totals.top_hessian, totals.hessians
        )
        is_precise = self.are_hessians_one | (least_divisor >= FEWEST_DIVISOR_STEPS * hessian_step)
        rounding.is_packed = self.may_pack & is_even & is_precise
        rounding.gradient_step = gradient_step if rounding.is_packed else exact_step(totals.gradients)
        rounding.hessian_step = hessian_step if rounding.is_packed else exact_step(totals.hessians)
        rounding.tick = rounding.hessian_step * (self.count_range > 1)
        rounding.hessian_step *= self.count_range

    @inline
    def scorer(self, totals: Record, rounding: Record) -> Scorer:
        """A child needs some hessian, however low `min_child_weight` is."""
        gradient_unit, hessian_unit = totals.gradient_unit, totals.hessian_unit
        least_hessian, sure_hessian = 0.375 * rounding.hessian_step, 0.0
        if rounding.tick:
            sure_hessian = self.min_samples_leaf * (1.001 * totals.top_hessian + 2 * rounding.hessian_step)
        elif self.min_samples_leaf > 1:
            least_hessian = self.min_samples_leaf / hessian_unit
        noise_gain = totals.squares / max(totals.hessians, 1e-100)  # of a split at random, on average
        min_hessian = min(self.min_child_weight / hessian_unit, LARGEST_PENALTY)
        per_row = to_ten_bits(totals.hessians / self.n_rows)
        per_drawn_row = per_row / self.subsample  # Rows are counted by their hessians, as in LightGBM.
        is_aside = self.sets_rare_categories_aside
        sets = SetRules(
            smooth=min(self.cat_smooth * (1 / hessian_unit if is_aside else per_row), LARGEST_PENALTY),
            prior=1.0 - is_aside,
            light_hessian=min_hessian if self.zeroes_light_categories else -math.inf,
            rare_hessian=max(self.cat_smooth - 0.5, 1e-9) * per_drawn_row if is_aside else -math.inf,
            group_hessian=(self.min_data_per_group - 0.5) * per_drawn_row if self.min_data_per_group > 1 else 0.0,
            most_chosen=self.max_cat_threshold,
            reg_lambda=min(self.cat_l2 / hessian_unit, LARGEST_PENALTY),
            cost=min(self.cat_penalty * to_ten_bits(noise_gain), LARGEST_PENALTY),
        )
        return Scorer(
            reg_lambda=min(self.reg_lambda / hessian_unit, LARGEST_PENALTY),
            reg_alpha=min(self.reg_alpha / gradient_unit, LARGEST_PENALTY),
            gamma=self.gamma / gradient_unit * hessian_unit / gradient_unit,
            min_hessian=max(min_hessian, least_hessian),
            sure_hessian=sure_hessian,
            per_step=1 / rounding.hessian_step,
            min_count=self.min_samples_leaf / self.count_range,
            max_leaf_value=self.max_delta_step * hessian_unit / gradient_unit,
            path_smooth=min(self.path_smooth * per_drawn_row, LARGEST_PENALTY),
            sets=sets,
            draws_cuts=self.extra_trees,
            is_plain=self.is_plain,
        )
