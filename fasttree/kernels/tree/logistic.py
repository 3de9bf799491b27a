"""A small logistic regression by Newton's method, which gives an oblique test its direction.

The design is flat, with `LINE` numbers per row: a one, up to `MAX_TERMS` terms, and last the label.
"""

from __future__ import annotations

import math

import numpy as np

from ..jit import Array, inline, stack_array
from .pool import MAX_TERMS

LINE = MAX_TERMS + 2
LABEL = LINE - 1  # also the column of the right-hand side in Newton's system
SYSTEM_SIZE = LINE * LINE
NEWTON_STEPS = 12
STEPS_BEFORE_DROPPING = 2
WEAK_SHARE = 0.1  # A term below this share of the largest coefficient is dropped.
CONVERGED_SHARE = 0.05  # So small a step, as a share of the largest coefficient, ends the fit.
RIDGE = 1e-3


@inline
def fit_logistic(design: Array, n_rows: int, width: int, weights: Array) -> None:
    """Write the intercept and the `width - 1` coefficients to `weights`. Weak terms get exactly 0."""
    system = stack_array(SYSTEM_SIZE, np.float64)
    is_kept = stack_array(LINE, np.bool_)
    for k in range(width):
        weights[k] = 0.0
        is_kept[k] = True
    for n_done in range(NEWTON_STEPS):
        _sum_newton_system(design, n_rows, width, weights, system)
        for k in range(width):
            system[k * LINE + k] += RIDGE if is_kept[k] else 1e100
        _solve(system, width)
        largest_weight = largest_step = 0.0
        for k in range(width):
            weights[k] += system[k * LINE + LABEL] * is_kept[k]
            largest_weight = max(largest_weight, abs(weights[k]) * (k > 0))
            largest_step = max(largest_step, abs(system[k * LINE + LABEL]))
        if n_done + 1 == STEPS_BEFORE_DROPPING:
            for k in range(1, width):
                is_kept[k] = abs(weights[k]) >= WEAK_SHARE * largest_weight
                weights[k] *= is_kept[k]
        elif n_done >= STEPS_BEFORE_DROPPING and largest_step < CONVERGED_SHARE * largest_weight:
            return


@inline
def _sum_newton_system(design: Array, n_rows: int, width: int, weights: Array, system: Array) -> None:
    """The hessian, with the negative gradient as its last column."""
    for k in range(SYSTEM_SIZE):
        system[k] = 0.0
    for i in range(n_rows):
        line = design[i * LINE :]
        logit = 0.0
        for k in range(width):
            logit += weights[k] * line[k]
        p = 1.0 / (1.0 + math.exp(min(-logit, 50.0)))
        for a in range(width):
            for b in range(MAX_TERMS):  # The bound is a constant, so that this is one vector operation.
                system[a * LINE + 1 + b] += p * (1.0 - p) * line[a] * line[1 + b]
            system[a * LINE] += p * (1.0 - p) * line[a]
            system[a * LINE + LABEL] += (line[LABEL] - p) * line[a]
    for k in range(width):
        system[k * LINE + LABEL] -= RIDGE * weights[k]


@inline
def _solve(system: Array, width: int) -> None:
    """Gauss-Jordan elimination. The solution replaces the last column."""
    for a in range(width):
        inverse = 1.0 / system[a * LINE + a]
        for k in range(LINE):
            system[a * LINE + k] *= inverse
        for b in range(width):
            factor = system[b * LINE + a] * (b != a)
            for k in range(LINE):
                system[b * LINE + k] -= factor * system[a * LINE + k]
