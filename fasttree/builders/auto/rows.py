"""Rows that would mislead validation: copies of other rows, and a few that outweigh all the rest."""

from __future__ import annotations

import dataclasses

import numpy as np

from ...data.tables import SparseTable, Table
from ...kernels.jit import Array
from ...notices import warn
from ..boosting.objectives.base import Objective
from ..dataset import Dataset
from ..examples import Examples

LEAST_COPIED_SHARE = 0.01  # of the rows; fewer copies leak too little to matter
# Up to this share, copies are taken for the source's own repeats, of which new data will have more.
MOST_NATURAL_SHARE = 0.2
CHANCE_FACTOR = 20  # Equal rows are copies if there are so many times as many as chance explains.
CHANCE_ROWS = 2000  # show how often each column agrees by chance
MOST_OUTLIERS = 3  # at most, and one for each so many:
ROWS_PER_OUTLIER = 100
FEWEST_JUDGED_ROWS = 30
OUTLIER_FACTOR = 10  # An outlier is so many times as far out, or as heavy, as any row that is none.


def _mixed(cells: Array, columns: Array) -> Array:
    """A 64-bit hash of each cell and its column."""
    bits = np.where(cells == cells, cells + 0.0, np.nan).astype(np.float64).view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(32))) + columns.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)


def _hash_rows(table: Table) -> Array:
    if isinstance(table, SparseTable):
        starts, columns, cells = table.matrix.rows
        return np.diff(np.append(np.uint64(0), _mixed(cells, columns).cumsum())[starts])
    columns, step = np.arange(table.shape[1]), table.block_rows() // 16 + 1
    blocks = (table.cells(slice(first, first + step)) for first in range(0, table.shape[0], step))
    return np.concatenate([_mixed(block, columns).sum(axis=1) for block in blocks])


def _count_equal_pairs(keys: Array) -> float:
    counts = np.unique(keys, return_counts=True)[1]
    return float((counts * (counts - 1.0)).sum() / 2)


def _chance_of_equal_rows(table: Table) -> float:
    """The chance that two rows agree in all columns, if those are independent."""
    rows = np.random.default_rng(0).integers(0, table.shape[0], (2, CHANCE_ROWS))
    first, second = table.take(rows[0]), table.take(rows[1])
    if isinstance(first, SparseTable):
        shares = first.matrix.count_by_column() / CHANCE_ROWS
        return float(np.prod(shares**2 + (1 - shares) ** 2))
    a, b = first.cells(slice(None)), second.cells(slice(None))
    return float(np.prod(((a == b) | ((a != a) & (b != b))).mean(axis=0).clip(1 / table.shape[0])))


def find_copies(dataset: Dataset) -> Array | None:
    """Number the rows so that copies share a number. None if equal rows are rare, or as common as chance makes them.

    Rows that repeat by chance will come again in new data, so validation must see them on both sides.
    """
    y, n_rows = dataset.target.values, dataset.n_rows
    of_rows = _hash_rows(dataset.table)
    keys = of_rows + _mixed(y, np.array([-1]))
    distinct, numbers = np.unique(keys, return_inverse=True)
    if not 2 <= len(distinct) < (1 - LEAST_COPIED_SHARE) * n_rows:
        return None
    n_pairs, n_equal = n_rows * (n_rows - 1) / 2, _count_equal_pairs(keys)
    same_target = min(_count_equal_pairs(y) / n_pairs, 1 - 1 / n_pairs)
    by_columns = n_pairs * same_target * _chance_of_equal_rows(dataset.table)
    by_conflicts = (_count_equal_pairs(of_rows) - n_equal) * same_target / (1 - same_target)
    return numbers if n_equal > CHANCE_FACTOR * max(by_columns, by_conflicts) else None


def are_reloaded(copies: Array) -> bool:
    """Whether so many rows are copies that the table was loaded again or resampled."""
    return bool(copies.max() + 1 < (1 - MOST_NATURAL_SHARE) * len(copies))


def _limit_of(sizes: Array) -> float | None:
    """The largest size that is no outlier's, if a few are."""
    n_most = int(np.clip(len(sizes) // ROWS_PER_OUTLIER, 1, MOST_OUTLIERS))
    largest = -np.sort(np.partition(-sizes, n_most)[: n_most + 1])
    gaps = np.flatnonzero((largest[:-1] > OUTLIER_FACTOR * largest[1:]) & (largest[1:] > 0))
    return float(largest[gaps[-1] + 1]) if len(gaps) else None


def without_outliers(dataset: Dataset, objective: Objective) -> Dataset:
    """Clip the targets and the weights of a few far rows. Validation would choose a constant for their sake."""
    target = dataset.target
    if dataset.n_rows < FEWEST_JUDGED_ROWS:
        return dataset
    if target.weights is not None and (limit := _limit_of(target.weights)):
        _warn_of_clipping(dataset, "weight", target.weights)
        target = target._replace(weights=target.weights.clip(max=limit))
    if objective.standard is objective and objective.link in ("identity", "exp", "sorted"):
        median = np.median(target.values)
        if limit := _limit_of(distances := np.abs(target.values - median)):
            _warn_of_clipping(dataset, "target", distances)
            target = target._replace(values=target.values.clip(median - limit, median + limit))
    if target is dataset.target:
        return dataset
    return dataclasses.replace(dataset, whole=Examples(dataset.table, target), whole_binned=dataset.binned)


def _warn_of_clipping(dataset: Dataset, what: str, sizes: Array) -> None:
    row = sizes.argmax() if dataset.kept is None else dataset.kept[sizes.argmax()]
    warn(f"the {what} of row {row} is far beyond all but a few others, so AutoBoost clips such {what}s to the next")
