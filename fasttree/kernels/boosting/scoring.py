"""XGBoost's regularised objective. G and H are a node's sums of gradients and of hessians."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Record, inline
from ..jit.simd import LANES, Mask, Vector, first_true, last_lane, rounded, splat, where
from ..monotone import is_in_order
from ..vector_math import absolute, maximum, minimum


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
    """For splits of categories, in the units of the histograms."""

    smooth: float  # the hessian that is added to each category, when categories are ordered
    prior: float  # 1 draws a category towards its node, and 0 towards 0
    light_hessian: float  # A category with less is ordered as if its leaf value were 0.
    rare_hessian: float  # One with less stays out of the order, and so do missing values if this is above 0.
    group_hessian: float  # what each side needs, and what lies between two cuts that are tried
    most_chosen: int  # the categories on the shorter side
    reg_lambda: float  # further to the usual one
    cost: float  # what a split's score loses per unit of the log of the sets it could have chosen


class Scorer(NamedTuple):
    """In the units of the histograms."""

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
        """For the splits of a node that may reach a score. Bounds and `reg_alpha` only ever lower one."""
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
        """The same for one split, given its left side's sums."""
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
