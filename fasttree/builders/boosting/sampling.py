"""The limit of gradient-based sampling, which `kernels.boosting.sampling` describes."""

from __future__ import annotations

import numpy as np

from ...kernels.boosting.gradients import RowSample
from ...kernels.boosting.sampling import N_SIZE_CLASSES, SIZE_SHIFT, count_sizes, draw_by_size
from .scores import Derivatives, Scores, to_ten_bits

HESSIAN_SHARE = 0.2  # of a row's size, on average. It keeps a row that fits well from a huge weight.


def sample_by_gradients(scores: Scores, derivatives: Derivatives, sample: RowSample) -> Derivatives:
    """Make the scores' `grad_hess` hold a sample of about `sample.share` of the rows."""
    threads, rows, communicator = scores.threads, scores.rows, scores.communicator
    per_hessian = to_ten_bits(HESSIAN_SHARE * derivatives.sum_gradients / max(derivatives.sum_hessians, 1e-100))
    by_thread = np.zeros((threads.n_threads, N_SIZE_CLASSES), np.int64)
    count_sizes(threads, rows, per_hessian, by_thread)
    counts = communicator.add(by_thread.sum(axis=0).astype(np.float64))
    classes = np.flatnonzero(counts)
    sizes = ((2 * classes + 1) << (SIZE_SHIFT - 1)).astype(np.int32).view(np.float32).astype(np.float64)
    # If the classes up to k are drawn by chance and the rest for certain, this limit gives the wanted rows.
    n_by_chance = sample.share * counts.sum() - (counts.sum() - counts[classes].cumsum())
    limits = (sizes * counts[classes]).cumsum() / n_by_chance.clip(1e-100)
    draw_by_size(threads, rows, per_hessian, float(limits.min()), sample)
    _, gradients, hessians, _ = communicator.add(rows.sums.sum(axis=0)).tolist()
    return derivatives._replace(sum_gradients=gradients, sum_hessians=hessians)
