"""Predictions from the trees that did not draw a row."""

from __future__ import annotations

import numpy as np

from ...data.tables import Table
from ...kernels.jit import Array
from ...memory import check_memory
from ...model.bags import Bags
from ...model.fitted import Model
from ...model.predictor import Predictor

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
