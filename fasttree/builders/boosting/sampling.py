"""The limits of gradient-based sampling and of GOSS, which `kernels.boosting.sampling` describes."""

from __future__ import annotations

import numpy as np

from ...data.communicator import Communicator
from ...kernels.boosting.gradients import PEAKS, SUMS, Derivatives
from ...kernels.boosting.rounding import to_ten_bits
from ...kernels.boosting.sampling import (
    FACTOR,
    LIMIT,
    N_SIZE_CLASSES,
    SIZE_SHIFT,
    SMALL_CHANCE,
    Sizes,
    count_sizes,
    draw_by_size,
)
from ...kernels.boosting.schedule import Schedule
from ...kernels.jit import Array
from .params import RoundParams
from .scores import Scores

HESSIAN_SHARE = 0.2  # of a row's size, on average. It keeps a row that fits well from a huge weight.


def join_totals(totals: Array, communicator: Communicator) -> None:
    """Make one TOTALS record that of all processes."""
    parts = communicator.gather({name: float(totals[name]) for name in (*SUMS, *PEAKS)})
    for name in parts[0]:
        totals[name] = (max if name in PEAKS else sum)(part[name] for part in parts)


def _sizes_at(places: Array) -> Array:
    """The sizes at whole or fractional numbers of their classes."""
    return (places * 2**SIZE_SHIFT).astype(np.int32).view(np.float32).astype(np.float64)


def _limit_for_share(counts: Array, share: float) -> float:
    classes = np.flatnonzero(counts)
    # If the classes up to k are drawn by chance and the rest for certain, this limit gives the wanted rows.
    n_by_chance = share * counts.sum() - (counts.sum() - counts[classes].cumsum())
    return ((_sizes_at(classes + 0.5) * counts[classes]).cumsum() / n_by_chance.clip(1e-100)).min()


def _limit_of_top(counts: Array, share: float) -> float:
    """The size that about that share of the rows reach."""
    up_to, n_below = counts.cumsum(), (1 - share) * counts.sum()
    k = np.searchsorted(up_to, n_below)
    return _sizes_at(np.array([k + 1 - (up_to[k] - n_below) / counts[k]]))[0]


class GradientSampler:
    """Leaves a sample of the rows in the derivatives, drawn by the sizes of their gradients."""

    def __init__(self, scores: Scores, derivatives: Derivatives, schedule: Schedule, params: RoundParams) -> None:
        self.communicator = scores.communicator
        self.totals = derivatives.totals
        self.now = schedule.now
        self.params = params
        counts = np.zeros((scores.threads.n_threads, N_SIZE_CLASSES), np.int64)
        self.sizes = Sizes(scores.rows.n_rows, params.sampling_method == "goss", np.zeros(3), counts)
        self.sizes.settings[SMALL_CHANCE] = (params.subsample - params.top_rate) / (1 - params.top_rate)
        self.counting = count_sizes.bind(scores.threads, self.sizes, derivatives)
        self.drawing = draw_by_size.bind(scores.threads, self.sizes, schedule, derivatives)

    def draw(self, column: int) -> None:
        """GOSS keeps all rows until the learning rates add up to 1."""
        params, sizes, totals = self.params, self.sizes, self.totals[column]
        is_goss = params.sampling_method == "goss"
        if is_goss and self.now["number"][0] + 1 <= 1 / params.learning_rate:
            return
        sizes.settings[FACTOR] = to_ten_bits(HESSIAN_SHARE * totals["gradients"] / max(totals["hessians"], 1e-100))
        sizes.counts[:] = 0
        self.counting(column)
        counts = self.communicator.add(sizes.counts.sum(axis=0).astype(np.float64))
        limit = _limit_of_top(counts, params.top_rate) if is_goss else _limit_for_share(counts, params.subsample)
        sizes.settings[LIMIT] = limit
        self.drawing(column)
        join_totals(totals, self.communicator)
