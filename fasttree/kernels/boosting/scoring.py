"""XGBoost's regularised objective. G and H are a node's sums of gradients and of hessians."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..jit import Record, inline
from ..jit.simd import LANES, Mask, Vector, first_true, last_lane, rounded, splat, where
from ..monotone import is_in_order
from ..vector_math import absolute, maximum, minimum
from .summing import PACKED_BITS, WHOLE

LARGEST_PENALTY = 1e100  # in the histograms' units; it already outweighs any sum, and its square is finite
# Terms are rounded coarsely enough to be packed only where that cannot matter: if the largest term is at most so many
# times the mean, and if a leaf's divisor is at least so many steps.
MOST_PACKED_SPREAD = 256
FEWEST_DIVISOR_STEPS = 256
# A row with a term of under `LOST_STEPS` is lost to the search for splits. Those under `NEAR_STEPS` show how many such
# rows a smooth spread of gradients has.
LOST_STEPS, NEAR_STEPS = 2.0, 64.0
FEWEST_LOST_ROWS = 4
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


@inline
def packed_step(top: float) -> float:
    """The power of two whose multiples up to `top` have `PACKED_BITS`."""
    return power_above(1.001 * top) * 2.0**-PACKED_BITS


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
    most_one_hot: int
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
    def has_even_terms(self, totals: Record) -> bool:
        least_divisor = (self.reg_lambda + self.min_child_weight) / totals.hessian_unit
        is_precise = self.are_hessians_one | (least_divisor >= FEWEST_DIVISOR_STEPS * packed_step(totals.top_hessian))
        are_gradients_even = self.is_even(totals.top_gradient, totals.gradients)
        return is_precise & are_gradients_even & self.is_even(totals.top_hessian, totals.hessians)

    @inline
    def would_hide_rows(self, totals: Record) -> bool:
        """Whether packing loses more rows than lie near 0 by chance, and rows that weigh enough to move a leaf."""
        least_divisor = (self.reg_lambda + self.min_child_weight) / totals.hessian_unit
        n_by_chance = totals.n_near * LOST_STEPS / NEAR_STEPS
        return (totals.n_lost > 3 * n_by_chance + FEWEST_LOST_ROWS) & (totals.lost_hessians > least_divisor / 8)

    @inline
    def choose_rounding(self, totals: Record, rounding: Record) -> None:
        rounding.is_packed = self.may_pack & self.has_even_terms(totals) & (not self.would_hide_rows(totals))
        rounding.gradient_step = (
            packed_step(totals.top_gradient) if rounding.is_packed else exact_step(totals.gradients)
        )
        rounding.hessian_step = packed_step(totals.top_hessian) if rounding.is_packed else exact_step(totals.hessians)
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
            most_one_hot=self.most_one_hot,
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


class Screen(NamedTuple):
    """A test that takes a third of the operations of a score, and that few cuts pass.

    With a = H + λ on the left and S on both sides, a split scores G_node² / S + (G − a G_node / S)² S / (a (S − a)).
    """

    reg_lambda: float
    mean: float  # G_node / S
    total: float  # S
    rise: float  # what the score must exceed G_node² / S by, divided by S
    rounding: float

    @inline
    def passes(self, G: Vector, H: Vector, factors: Vector) -> bool:
        """Whether any lane does. Its factor is `rise`, or infinity to leave it out."""
        a = H + self.reg_lambda
        deviation = G - a * self.mean
        return first_true(deviation * deviation > factors * a * (self.total - a) + self.rounding) < LANES


class SetRules(NamedTuple):
    """The limits on splits of categories, in the units of the histograms."""

    smooth: float  # the hessian that is added to each category, when categories are ordered
    prior: float  # 1 draws a category towards its node, and 0 towards 0
    light_hessian: float  # A category with less is ordered as if its leaf value were 0.
    rare_hessian: float  # One with less stays out of the order, and so do missing values if this is above 0.
    group_hessian: float  # what each side needs, and what lies between two cuts that are tried
    most_chosen: int  # the categories on the shorter side
    most_one_hot: int  # With up to so many categories, a split sets one apart, and needs none of the other guards.
    reg_lambda: float  # further to the usual one
    cost: float  # what a split's score loses per unit of the log of the sets it could have chosen


class Scorer(NamedTuple):
    """Scores nodes and splits, in the units of the histograms."""

    reg_lambda: float
    reg_alpha: float
    gamma: float
    min_hessian: float  # of a child
    sure_hessian: float  # A child with so much has enough rows. It is 0 unless they are counted; see `summing`.
    per_step: float  # With this factor, the fraction in a sum of hessians is its count,
    min_count: float  # and a child needs this one.
    max_leaf_value: float
    path_smooth: float  # the hessian that draws a node's value towards its parent's
    sets: SetRules
    draws_cuts: bool  # Each feature has one random cut in a node.
    is_plain: bool  # There is no `reg_alpha`, no `path_smooth`, and no bound on leaf values.

    @inline
    def has_rows(self, H: Vector, n_children: float) -> Mask:
        """Whether a sum of hessians has the rows for so many children."""
        fraction = H * self.per_step - rounded(H * self.per_step)
        count = where(fraction < 0.0, fraction + 1.0, fraction)
        return (n_children * self.sure_hessian <= H) | (count >= n_children * self.min_count)

    @inline
    def allows_split(self, node: Record, H: Vector) -> Mask:
        """Given the left child's sum."""
        right_H = node.sum_hessians - H
        are_heavy = (self.min_hessian <= H) & (right_H >= self.min_hessian)
        return are_heavy & self.has_rows(H, 1.0) & self.has_rows(right_H, 1.0)

    @inline
    def leaf_value(self, node: Record, G: Vector, H: Vector) -> Vector:
        """Newton's step −T(G) / (H + λ), where T shrinks G by α, smoothed, and held inside the node's bounds."""
        shrunk = maximum(G - self.reg_alpha, 0.0) + minimum(G + self.reg_alpha, 0.0)
        step = (0.0 - shrunk) / maximum(H + self.reg_lambda, 1e-300)
        if self.path_smooth:
            step = (step * H + node.leaf_value * self.path_smooth) / (H + self.path_smooth)
        return minimum(maximum(step, node.lower_bound), node.upper_bound)

    @inline
    def score(self, G: Vector, H: Vector, value: Vector) -> Vector:
        """Twice the fall in the objective; T(G)² / (H + λ) for a value that no bound holds back."""
        return 0.0 - value * (2.0 * G + (H + self.reg_lambda) * value) - 2.0 * self.reg_alpha * absolute(value)

    @inline
    def score_split(self, node: Record, G: Vector, H: Vector, directions: Vector) -> tuple[Vector, Vector]:
        """Both children's score, given the left one's sums. It is a fraction, so comparing two needs no division."""
        return self.score_sides(node, G, H, node.sum_hessians - H, directions)

    @inline
    def score_sides(
        self, node: Record, G: Vector, H: Vector, right_H: Vector, directions: Vector
    ) -> tuple[Vector, Vector]:
        right_G = node.sum_gradients - G
        if self.is_plain:
            left_divisor, right_divisor = H + self.reg_lambda, right_H + self.reg_lambda
            return G * G * right_divisor + right_G * right_G * left_divisor, left_divisor * right_divisor
        left_value, right_value = self.leaf_value(node, G, H), self.leaf_value(node, right_G, right_H)
        both = self.score(G, H, left_value) + self.score(right_G, right_H, right_value)
        return where(is_in_order(left_value, right_value, directions), both, -np.inf), splat(1.0)

    @inline
    def screen(self, node: Record, score: float) -> Screen:
        """Make the screen for a node's splits that may reach a score. Bounds and `reg_alpha` only ever lower one."""
        total = node.sum_hessians + 2 * self.reg_lambda
        mean = node.sum_gradients / total
        unsplit = node.sum_gradients * mean
        return Screen(
            self.reg_lambda,
            mean,
            total,
            (score - unsplit * (1 + 1e-11)) / total,
            1e-30 * node.sum_gradients * node.sum_gradients,
        )

    @inline
    def may_exceed(self, node: Record, G: float, H: float, score: float) -> bool:
        """Whether one split may exceed a score, given its left side's sums."""
        right_G = node.sum_gradients - G
        left_divisor, right_divisor = H + self.reg_lambda, node.sum_hessians - H + self.reg_lambda
        return G * G * right_divisor + right_G * right_G * left_divisor > score * left_divisor * right_divisor

    @inline
    def set_sums(self, node: Record, G: float, H: float, further_lambda: float) -> None:
        """Give a node its sums, and the value and score that follow from them. It comes with its parent's value."""
        value = self.leaf_value(node, splat(G), splat(H))
        node.sum_gradients = G
        node.sum_hessians = H
        node.can_split = (2 * self.min_hessian <= H) & (first_true(self.has_rows(splat(H), 2.0)) < LANES)
        if further_lambda:
            node.leaf_value = last_lane(self.leaf_value(node, splat(G), splat(H + further_lambda)))
        else:
            node.leaf_value = last_lane(value)
        node.score = last_lane(self.score(splat(G), splat(H), value))
