"""Dividing rows into those to train on and those to test on."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from ..kernels.jit import Array
from .examples import Target

Split: TypeAlias = tuple[Array, Array]  # the rows to train on, and the rows to test on


def _stratified_order(target: Target, seed: int) -> Array:
    """The rows, shuffled within each class."""
    order = np.random.default_rng(seed).permutation(len(target.values))
    return order[np.argsort(target.values[order], kind="stable")] if target.n_classes else order


def hold_out(target: Target, share: float, seed: int) -> Split:
    """The rows to train on and the rows held out, with that share of each class, or of the queries."""
    if target.queries is not None:
        distinct, places = np.unique(target.queries, return_inverse=True)
        if not 0.5 <= share * len(distinct) < len(distinct) - 0.5:
            raise ValueError(f"validation_fraction={share} of {len(distinct)} queries leaves none to train or test on")
        is_held = np.isin(places, hold_out(Target(distinct, None, 0), share, seed)[1])
        return np.flatnonzero(~is_held), np.flatnonzero(is_held)
    order = _stratified_order(target, seed)
    is_held = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    if is_held.all() or not is_held.any():
        raise ValueError(f"validation_fraction={share} of {len(order)} sample(s) leaves no rows to train or to test on")
    return np.sort(order[~is_held]), np.sort(order[is_held])


def deal_folds(target: Target, n_folds: int, seed: int) -> list[Split]:
    """Each fold's rows to train on and to test on. A query's rows stay together."""
    if target.queries is not None:
        return deal_groups(target.queries, n_folds, seed)
    order = _stratified_order(target, seed)
    if n_folds > len(order):
        raise ValueError(f"cv={n_folds} needs as many rows, but there are {len(order)} sample(s)")
    folds = order.argsort() % n_folds
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(n_folds)]


def deal_groups(groups: Array, n_folds: int, seed: int) -> list[Split]:
    """As `deal_folds`, with each group's rows in one fold. Fewer groups make fewer folds."""
    distinct, places = np.unique(groups, return_inverse=True)
    if len(distinct) < 2:
        raise ValueError("groups must have at least two distinct entries, to train on one and to test on another")
    folds = np.random.default_rng(seed).permutation(len(distinct))[places] % n_folds
    return [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)]
