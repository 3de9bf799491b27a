"""The training targets that a forest keeps, and the quantiles that follow from them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..data.tables import Table
from ..kernels.jit import Array, frozen, use_threads
from ..kernels.predict import quantiles
from ..kernels.sorting import MAX_DIGIT_BITS
from .bags import LeafSamples
from .fitted import Model

ROWS_PER_CALL = 4096


def keep_samples(model: Model, table: Table, targets: Array, weights: Array | None, n_jobs: int | None) -> LeafSamples:
    if targets.ndim > 1:
        raise ValueError("keep_samples is not supported with several outputs")
    order = np.argsort(targets, kind="stable")
    leaves = model.predictor.find_leaves(table.take(order), n_jobs)
    members = np.concatenate([np.argsort(column, kind="stable").astype(np.uint32) for column in leaves.T])
    leaves += model.trees.starts[:-1, 0]
    starts = np.append(0, np.bincount(leaves.reshape(-1), minlength=model.trees.starts[-1, 0]).cumsum())
    return LeafSamples(targets[order], np.ones(len(order)) if weights is None else weights[order], members, starts)


def predict_quantiles(model: Model, table: Table, wanted: Any, n_jobs: int | None) -> Array:
    if model.samples is None:
        raise ValueError("predict_quantiles needs a forest that was fitted with keep_samples=True")
    levels = np.asarray(wanted)
    if levels.dtype.kind not in "fiu" or levels.ndim > 1 or not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(f"quantiles must be a number or a list of numbers from 0 to 1, but is {wanted!r}")
    ascending, places = np.unique(levels.astype(np.float64), return_inverse=True)
    out = np.full((table.shape[0], len(ascending)), np.nan)
    n_known = len(model.samples.sample_targets)
    for first in range(0, len(out), ROWS_PER_CALL):
        rows = np.arange(first, min(first + ROWS_PER_CALL, len(out)))
        leaves = model.predictor.find_leaves(table.take(rows), n_jobs) + model.trees.starts[:-1, 0]
        with use_threads(n_jobs, 20 * leaves.size) as threads:
            n = threads.n_threads
            room = (
                np.zeros((n, n_known)),
                np.empty((n, 2, n_known + 1), np.uint64),
                np.empty((n, 1 << MAX_DIGIT_BITS), np.uint32),
            )
            known = quantiles.Neighbours._make([*map(frozen, model.samples), *room])
            quantiles.find_quantiles(threads, known, leaves, ascending, out[first:])
    return out[:, places.reshape(levels.shape)]
