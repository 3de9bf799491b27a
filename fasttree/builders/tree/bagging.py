"""Predictions from the trees that did not draw a row, and their score."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...data.tables import Table
from ...kernels.jit import Array
from ...memory import check_memory
from ...model.bags import Bags
from ...model.fitted import Model
from ...model.outputs import label_outputs, score_outputs
from ...model.predictor import Predictor
from ..dataset import Dataset
from ..survival import concordance

SKIP_BITS = 1 << 29  # rows × trees whose bag membership is held at once


def check_room(n_rows: int, width: int) -> None:
    job = f"predicting {width:,} number(s) out of bag for each of {n_rows:,} rows"
    check_memory(3 * 8 * n_rows * width, job, "leave oob_score off, and score held-out rows")


def predict_out_of_bag(model: Model, table: Table, bags: Bags, votes: bool, n_jobs: int | None) -> Array:
    """(rows, k): each row's output from the trees that did not see it; NaN if all did."""
    trees = model.trees
    check_room(bags.n_rows, trees.n_values)
    sums = np.zeros((bags.n_rows, trees.n_values))
    counts = np.zeros(bags.n_rows)
    step = max(1, SKIP_BITS // bags.n_rows)
    for first in range(0, len(trees), step):
        part = trees.slice(first, min(first + step, len(trees)))
        skipped = np.empty((len(part), -(-bags.n_rows // 8)), np.uint8)
        for t, bits in enumerate(skipped):
            is_drawn = bags.times_drawn(first + t) > 0
            bits[:] = np.packbits(is_drawn, bitorder="little")
            counts += ~is_drawn
        Predictor(part, model.schema).add_values(table, n_jobs, sums, votes, skipped)
    with np.errstate(invalid="ignore"):
        return sums / counts[:, None]


def score_out_of_bag(outputs: Array, dataset: Dataset, oob_score: Any) -> float:
    """Score the rows that have an output, by the user's function if `oob_score` is one."""
    is_tested = ~np.isnan(outputs[:, 0])
    values, weights, *_ = dataset.whole.target
    classes = dataset.classes
    is_tested &= True if weights is None else weights > 0
    if not is_tested.any():
        return np.nan
    truth = values[is_tested]
    if classes is not None:
        truth = label_outputs(truth, classes) if truth.ndim == 2 else classes[truth]
    if callable(oob_score):
        return float(oob_score(truth, label_outputs(outputs[is_tested], classes)))
    if dataset.target.is_censored:
        return concordance(outputs[is_tested, 0], truth, None)
    return score_outputs(outputs[is_tested], classes, truth, None)
