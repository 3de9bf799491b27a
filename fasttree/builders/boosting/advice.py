"""Warnings for boosters whose first scores do not suit their targets."""

from __future__ import annotations

import warnings

import numpy as np

from ...kernels.jit import Array
from ...model.fitted import apply_link
from .booster import Booster
from .objectives.base import mean_by_column

# How far the mean prediction is from the mean target: as the logarithm of their ratio, or in standard deviations.
FAR_AT_START = 0.7
FAR_AT_END = 0.1
JUDGED_ROWS = 10_000


def _distance(booster: Booster, raw: Array) -> float:
    target, link = booster.scores.target, booster.objective.link
    y = target.values[:, None] == np.arange(target.n_classes) if target.n_classes else target.values
    y = y.reshape(len(raw), target.n_values)
    weights = np.ones(len(raw)) if target.weights is None else target.weights / booster.scores.weight_unit
    outputs = apply_link(link, raw)
    outputs = outputs[:, 1::2] if outputs.shape[1] > y.shape[1] else outputs
    with np.errstate(all="ignore"):
        predicted, truth, squares = (
            mean_by_column(x, weights, booster.communicator) for x in (outputs, y, (outputs - y) ** 2)
        )
        errors = predicted - truth
        distances = errors / np.sqrt(squares - errors**2) if link == "identity" else np.log(predicted / truth)
    return float(np.abs(distances[np.isfinite(distances)]).max(initial=0))


def warn_of_start(booster: Booster, base_score: float | None) -> None:
    """For a booster that has grown all its rounds."""
    objective, y, offsets = booster.objective, booster.scores.target.values, booster.scores.target.offsets
    rows = slice(None, None, 1 + len(y) // JUDGED_ROWS)
    start = booster.start.base if offsets is None else offsets[rows]
    messages = (
        [objective.doubt(y[rows].reshape(len(y[rows]), -1) - start)]
        if len(y) and not booster.scores.target.is_censored
        else []
    )
    if offsets is not None and base_score is not None:
        messages.append("base_margin takes the place of base_score, which serves only in predictions without it")
    is_judged = offsets is not None and objective.fits_mean
    if is_judged and _distance(booster, offsets) > FAR_AT_START and _distance(booster, booster.scores.raw) > FAR_AT_END:  # type: ignore[arg-type]
        messages.append(
            "base_margin is far from the level of y, and the rounds have not made up for that, so predictions are "
            "biased; add an intercept to base_margin, such as the logarithm of the mean rate"
        )
    for message in filter(None, messages):
        warnings.warn(message, stacklevel=5)
