"""The limit of gradient-based sampling, which `kernels.boosting.sampling` describes."""

from __future__ import annotations

import numpy as np

from ...data.communicator import Communicator
from ...kernels.boosting.gradients import PEAKS, SUMS, Derivatives
from ...kernels.boosting.rounding import to_ten_bits
from ...kernels.boosting.sampling import FACTOR, LIMIT, N_SIZE_CLASSES, SIZE_SHIFT, Sizes, count_sizes, draw_by_size
from ...kernels.boosting.schedule import Schedule
from ...kernels.jit import Array
from ...kernels.jit.programs import Line
from .scores import Scores

HESSIAN_SHARE = 0.2  # of a row's size, on average. It keeps a row that fits well from a huge weight.


def join_totals(totals: Array, communicator: Communicator) -> None:
    """Make one TOTALS record that of all processes."""
    parts = communicator.gather({name: float(totals[name]) for name in (*SUMS, *PEAKS)})
    for name in parts[0]:
        totals[name] = (max if name in PEAKS else sum)(part[name] for part in parts)


def sampling_by_gradients(scores: Scores, derivatives: Derivatives, schedule: Schedule, share: float) -> Line:
    """The line that leaves a sample of about that share of the rows in the derivatives."""
    threads, communicator = scores.threads, scores.communicator
    sizes = Sizes(scores.rows.n_rows, np.zeros(2), np.zeros((threads.n_threads, N_SIZE_CLASSES), np.int64))
    count = count_sizes.bind(threads, sizes, derivatives)
    draw = draw_by_size.bind(threads, sizes, schedule, derivatives)

    def sample(column: int) -> None:
        totals = derivatives.totals[column]
        sizes.settings[FACTOR] = to_ten_bits(HESSIAN_SHARE * totals["gradients"] / max(totals["hessians"], 1e-100))
        sizes.counts[:] = 0
        count(column)
        counts = communicator.add(sizes.counts.sum(axis=0).astype(np.float64))
        classes = np.flatnonzero(counts)
        middles = ((2 * classes + 1) << (SIZE_SHIFT - 1)).astype(np.int32).view(np.float32).astype(np.float64)
        # If the classes up to k are drawn by chance and the rest for certain, this limit gives the wanted rows.
        n_by_chance = share * counts.sum() - (counts.sum() - counts[classes].cumsum())
        sizes.settings[LIMIT] = ((middles * counts[classes]).cumsum() / n_by_chance.clip(1e-100)).min()
        draw(column)
        join_totals(totals, communicator)

    return Line(sample)
