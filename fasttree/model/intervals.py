"""Conformal prediction intervals: trees that give each row's usual error, and how far held-out errors exceeded that."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ..data.archive import require
from ..data.tables import Table
from ..kernels.jit import Array
from .file import unpack_trees
from .fitted import Model, apply_link
from .trees import Trees

PREFIX = "widths/"
MOST_RATIOS = 10_000  # that are kept, evenly spaced
RANGES = {"exp": (0.0, np.inf), "sigmoid": (0.0, 1.0)}
_WIDTHS: weakref.WeakKeyDictionary[Model, Model] = weakref.WeakKeyDictionary()


def rank_ratios(ratios: Array, weights: Array) -> Array:
    """Two lines: ascending ratios, and the chance that a new row's is at most each. That row counts in the total."""
    order = ratios.argsort()
    ranked = np.array([ratios[order], weights[order].cumsum() / (weights.sum() + weights.mean())])
    return ranked[:, ::-1][:, :: -(-len(order) // MOST_RATIOS)][:, ::-1].copy()


def ratio_for(ranked: Array, coverage: float) -> float:
    """The ratio that gives a coverage. It is infinite where too few rows were held out to promise that."""
    return float(np.append(ranked[0], np.inf)[ranked[1].searchsorted(coverage - 1e-12)])


def interval_records(trees: Trees, ranked: Array, offset_factor: float) -> dict[str, Any]:
    """The logarithm of a row's usual error is the trees' sum, plus the factor times its offset."""
    arrays = {PREFIX + name: array for name, array in trees.state().items()}
    return arrays | {"error_ratios": ranked, "offset_factor": offset_factor}


def widths_of(model: Model) -> Model:
    """The model that predicts the errors' sizes, checked as a file's trees are."""
    if "error_ratios" not in model.records:
        raise ValueError(
            "predict_interval needs an AutoBoostRegressor that was fitted with intervals=True, and not refitted"
        )
    if model not in _WIDTHS:
        arrays = {name.removeprefix(PREFIX): x for name, x in model.records.items() if name.startswith(PREFIX)}
        trees, ranked = unpack_trees(arrays, model.schema), model.records["error_ratios"]
        require(trees.n_values == 1 and ranked.ndim == len(ranked) == 2, "the intervals are inconsistent")
        _WIDTHS[model] = Model(model.schema, trees, None, {}, np.zeros(1), "exp")
    return _WIDTHS[model]


def predict_interval(model: Model, table: Table, coverage: float, offsets: Array | None, n_jobs: int | None) -> Array:
    widths, start = widths_of(model), None if offsets is None else offsets * model.records["offset_factor"]
    usual = apply_link("exp", widths.raw_outputs(table, n_jobs, offsets=start))
    centres = apply_link(model.link, model.raw_outputs(table, n_jobs, offsets=offsets))
    bounds = centres + usual * ratio_for(model.records["error_ratios"], coverage) * np.array([-1, 1])
    return bounds.clip(*RANGES.get(model.link, (-np.inf, np.inf)))
