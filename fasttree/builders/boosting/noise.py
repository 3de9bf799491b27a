"""Estimating the scale of the noise in accelerated failure times.

A booster's residuals on its own rows are too small, so the scale comes from rows that pilot boosters hold out.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from ...data.communicator import LOCAL
from ...data.targets import EVENT
from ...kernels.jit import Array
from ..dataset import Dataset
from ..examples import Target, join_examples
from ..measures import exact_sum, least_by_golden_section
from .fitting import Fold, fit_boosting
from .metrics import named_metric
from .objectives.survival import AcceleratedFailure
from .params import BoostingParams

HELD_SHARE = 0.25
AMPLE_HELD_ROWS = 1000  # Pilots are repeated until they have held out so many rows,
MOST_PILOTS = 4  # or this often.
FEWEST_EVENTS = 10  # With fewer, the scale is the spread of the times themselves.
MOST_PILOT_ROUNDS = 300
MOST_PASSES = 4  # With censored rows the fit depends on the scale, so it is repeated until that settles.
SETTLED_RATIO = 1.25
LEAST_SPREAD = 1e-9  # of the times' logarithms; below it they count as equal
LEAST_SHARE = 1e-3  # of that spread, for the scale


def estimate_scale(dataset: Dataset, params: BoostingParams, distribution: str) -> float:
    """The scale with the highest likelihood on held-out rows. It does not depend on the fit's seed."""
    scale, n_events = _spread_of_times(dataset)
    if n_events < FEWEST_EVENTS:
        return scale
    least = LEAST_SHARE * scale
    params = dataclasses.replace(params, n_estimators=min(params.n_estimators, MOST_PILOT_ROUNDS), verbose=0)
    n_pilots = min(MOST_PILOTS, math.ceil(AMPLE_HELD_ROWS / (HELD_SHARE * dataset.count_all_rows())))
    folds = []
    for seed in range(n_pilots):
        part, held_out = dataset.hold_out(HELD_SHARE, seed)
        folds.append(Fold(part, params, seed, [held_out]))
    held = [fold.eval_sets[0] for fold in folds]
    target = join_examples(held, np.zeros(sum(x.table.shape[0] for x in held)), LOCAL).target
    for _ in range(MOST_PASSES):
        models = fit_boosting(folds, AcceleratedFailure(distribution, scale), [named_metric("loss")])
        raw = [
            model.raw_outputs(x.table, params.n_jobs, offsets=x.target.offsets)
            for model, x in zip(models, held, strict=True)
        ]
        before, scale = scale, max(least, _likeliest_scale(target, np.concatenate(raw)[:, 0], distribution, scale))
        if max(before / scale, scale / before) < SETTLED_RATIO:
            break
    return scale


def _spread_of_times(dataset: Dataset) -> tuple[float, int]:
    """The standard deviation of the logarithms of the events' times, or else 1, and the number of events."""
    (y, weights, *_), communicator = dataset.target, dataset.communicator
    is_event = y[:, EVENT] > 0
    logs, weights = np.log(y[is_event, -1]), np.ones(is_event.sum()) if weights is None else weights[is_event]
    total = exact_sum(weights, communicator) or 1.0
    mean = exact_sum(weights * logs, communicator) / total
    spread = math.sqrt(exact_sum(weights * (logs - mean) ** 2, communicator) / total)
    return spread if spread > LEAST_SPREAD else 1.0, sum(communicator.allgather(len(logs)))


def _likeliest_scale(target: Target, raw: Array, distribution: str, near: float) -> float:
    weights = np.ones(len(raw)) if target.weights is None else target.weights / target.weights.max()

    def loss_at(log_scale: float) -> float:
        return AcceleratedFailure(distribution, math.exp(log_scale)).terms(target.values, weights, LOCAL)(raw)[0]

    return math.exp(least_by_golden_section(loss_at, math.log(near / 100), math.log(100 * near), 20))
