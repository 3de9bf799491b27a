"""Choosing a tree of the cost-complexity path by its error on held-out rows."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...kernels.jit import Array
from ...model.trees import Tree
from ..examples import Examples, Target
from ..interrupts import halt_flag, map_until_halted
from .methods import Path, sum_losses


def _distinct_steps(path: Path) -> Array:
    return np.unique(path.step_at(path.alphas))


def _table(path: Path, sums: Array, target: Target) -> dict[str, Array]:
    weights = np.ones(len(target.values)) if target.weights is None else target.weights
    error, squares = (sums / weights.sum()).T
    relative = weights / weights.max()
    n_rows = relative.sum() ** 2 / (relative**2).sum()
    steps = _distinct_steps(path)
    spread = np.sqrt(np.maximum(squares - error**2, 0.0) / n_rows)
    return {
        "alpha": path.alphas[steps],
        "leaves": path.n_leaves[steps],
        "error": np.maximum(error, 0.0),
        "standard_error": spread,
    }


def validate(path: Path, held_out: Examples) -> dict[str, Array]:
    return _table(path, sum_losses(path, held_out)[_distinct_steps(path)], held_out.target)


def cross_validate(
    path: Path, training: Examples, grow: Callable[[Array], Tree], folds: list[tuple[Array, Array]], n_threads: int
) -> dict[str, Array]:
    """Each tree is tested at the geometric middle of its range of alpha (Breiman et al., 1984)."""
    alphas = path.alphas[_distinct_steps(path)]
    tested = training.target.take(np.concatenate([held for _, held in folds]))
    middles = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf)

    def test(fold: tuple[Array, Array]) -> Array:
        own = Path.of(grow(fold[0]))
        return sum_losses(own, training.take(fold[1]))[own.step_at(middles)]

    return _table(path, np.sum(map_until_halted(test, folds, n_threads, halt_flag()), axis=0), tested)


def choose_alpha(table: dict[str, Array], one_standard_error: bool) -> float:
    """That of the smallest tree whose error is the lowest, or within one standard error of it."""
    best = table["error"].argmin()
    limit = table["error"][best] + one_standard_error * table["standard_error"][best] + 1e-12 * table["error"].max()
    return float(table["alpha"][table["error"] <= limit][-1])
