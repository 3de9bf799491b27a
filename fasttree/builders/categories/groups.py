"""Three ways to put any number of categories into groups that fit in a byte: by label, by count and by target.

`codes` is a column as indices, where a missing value has the last one. A table has a group for each index.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...data.communicator import Communicator
from ...kernels.jit import Array
from ...kernels.nodes import MAX_GROUPS
from ..examples import Target

LABELS_PER_TABLE = MAX_GROUPS - 2
MAX_LABEL_TABLES = 4
N_FOLDS = 8
MAX_TARGET_COLUMNS = 8
LEAST_PRIOR_ROWS = 0.1
GROUPS_PER_STANDARD_ERROR = 2.0
GROUPS_PER_DEVIATION = 32.0  # at most, so that the groups span four deviations to each side
GROUPS_PER_DOUBLING = 8
SAMPLE_ROWS = 10_000  # from which the usual targets and weights are taken
USUAL_SHARES = 0.01, 0.99
MOST_RANGES = 8.0  # by which a target may lie beyond the range of the usual ones
MOST_WEIGHT_RATIO = 100.0  # to the heaviest usual row


class Grouping(NamedTuple):
    table: Array  # (categories + 1,) uint8
    cells: Array  # (rows,) uint8: the training rows' groups
    is_ordered: bool


def find_common(counts: Array, min_rows: int) -> Array:
    """The categories that get a group of their own, commonest first."""
    enough = np.flatnonzero(counts[:-1] >= min_rows)
    return enough[np.argsort(-counts[enough], kind="stable")][: MAX_LABEL_TABLES * LABELS_PER_TABLE]


def group_by_label(codes: Array, n_codes: int, common: Array) -> Iterator[Grouping]:
    """As many tables as the `common` categories need. In each, all others share a group; missing values have one."""
    for chosen in np.array_split(common, -(-len(common) // LABELS_PER_TABLE)) if len(common) else ():
        table = np.full(n_codes, len(chosen), np.uint8)
        table[chosen] = np.arange(len(chosen))
        table[-1] = len(chosen) + 1
        yield Grouping(table, table[codes], is_ordered=False)


def group_by_count(codes: Array, counts: Array) -> Iterator[Grouping]:
    """Categories of about as many rows share a group."""
    levels = np.minimum(GROUPS_PER_DOUBLING * np.log2(np.maximum(counts, 1)), MAX_GROUPS - 1).astype(np.uint8)
    distinct, ranks = np.unique(levels, return_inverse=True)
    if len(distinct) > 1:
        table = ranks.astype(np.uint8)
        yield Grouping(table, table[codes], is_ordered=True)


def _draw_folds(seed: int, runs: list[range]) -> Array:
    """A row's fold follows from its number among all processes' rows."""
    folds = (np.random.PCG64(seed).advance(run.start).random_raw(len(run)) % N_FOLDS for run in runs)
    return np.concatenate([np.empty(0, np.uint8), *(x.astype(np.uint8) for x in folds)])


def _clip_outliers(values: Array, sample: Array) -> Array:
    """The values less their median, without far outliers. Distinct values count too, as most targets may be 0."""
    ranked = np.sort(sample), np.unique(sample)
    low = min(np.quantile(x, USUAL_SHARES[0], method="higher") for x in ranked)
    high = max(np.quantile(x, USUAL_SHARES[1], method="lower") for x in ranked)
    if low < high:
        values = values.clip(low - MOST_RANGES * (high - low), high + MOST_RANGES * (high - low))
    return values - np.median(sample)


class TargetMeans:
    """Groups categories by the mean target of their rows. No training row's group depends on its own target.

    Far targets and huge weights are clipped, or a single row would decide the variances and with them every group.
    """

    def __init__(self, target: Target, seed: int, communicator: Communicator) -> None:
        placement = target.placement(communicator)
        self.target = target
        self.add = communicator.add
        self.communicator = communicator
        drawn = np.random.default_rng(seed).choice(placement.n_rows, min(placement.n_rows, SAMPLE_ROWS), replace=False)
        self.sampled = placement.find(np.sort(drawn))
        self.n_rows = placement.n_rows
        self.folds = _draw_folds(seed, placement.runs)
        self.weights = np.ones(len(target.values))
        if target.weights is not None:
            usual = np.quantile(communicator.join(target.weights[self.sampled]), USUAL_SHARES[1], method="lower")
            self.weights = self._scaled(np.minimum(target.weights, MOST_WEIGHT_RATIO * usual or np.inf))
            self.weights *= self.n_rows / self._total(self.weights)
        width = target.n_values
        self.mixtures = np.eye(min(width, MAX_TARGET_COLUMNS))[int(target.n_classes == 2) :]
        if width > MAX_TARGET_COLUMNS:
            self.mixtures = np.random.default_rng(seed).normal(size=(MAX_TARGET_COLUMNS, width))

    def _total(self, terms: Array) -> float:
        return float(self.add(np.array([terms.sum()]))[0])

    def _scaled(self, values: Array) -> Array:
        return values / (max(self.communicator.gather(float(np.abs(values).max(initial=0)))) or 1.0)

    def _centred_targets(self) -> Iterator[Array]:
        """The target, an indicator for each class, or where classes are many, random mixtures of those."""
        values = self.target.values
        if not self.target.n_classes:
            columns = values.reshape(-1, self.target.n_values).T
            clipped = (_clip_outliers(x, self.communicator.join(x[self.sampled])) for x in columns)
            values = np.column_stack([self._scaled(x) for x in clipped])
        for mixture in self.mixtures:
            y = mixture[values] if self.target.n_classes else values @ mixture
            yield y - self._total(self.weights * y) / self.n_rows

    def _sum_by_fold(self, places: Array, terms: Array, n_codes: int) -> tuple[Array, Array]:
        """Each category's sum, and for each row the sum of its category in the other folds."""
        sums = self.add(np.bincount(places, terms, n_codes * N_FOLDS).astype(np.float64, copy=False))
        totals = sums.reshape(n_codes, N_FOLDS).sum(axis=1)
        return totals, totals[places // N_FOLDS] - sums[places]

    def _variances(self, y: Array, sums: Array, weights: Array) -> tuple[float, float]:
        """Within categories and between them, by one-way analysis of variance."""
        n_rows, is_seen = self.n_rows, weights > 0
        n_seen = int(np.count_nonzero(is_seen))
        explained: float = (sums[is_seen] ** 2 / weights[is_seen]).sum()
        within = max(self._total(self.weights * y * y) - explained, 0.0) / max(n_rows - n_seen, 1)
        between = (explained - (n_seen - 1) * within) / max(n_rows - float((weights**2).sum()) / n_rows, 1.0)
        return within, between * (1 < n_seen < n_rows)

    def group(self, codes: Array, n_codes: int) -> Iterator[Grouping]:
        """A grouping for each target on which the categories differ by more than chance would have it.

        A mean is shrunk by the ratio of the two variances (empirical Bayes), and rounded to about its standard error.
        """
        places = codes * N_FOLDS + self.folds
        weights, other_weights = self._sum_by_fold(places, self.weights, n_codes)
        for y in self._centred_targets():
            sums, other_sums = self._sum_by_fold(places, self.weights * y, n_codes)
            within, between = self._variances(y, sums, weights)
            if not between > 1e-24:
                continue
            prior_rows = max(within / between, LEAST_PRIOR_ROWS)
            standard_error = math.sqrt(within / ((weights**2).sum() / self.n_rows + prior_rows))
            step = max(standard_error / GROUPS_PER_STANDARD_ERROR, math.sqrt(between) / GROUPS_PER_DEVIATION)
            levels = np.rint(sums / (weights + prior_rows) / step).clip(-(MAX_GROUPS // 2), MAX_GROUPS // 2)
            lowest, highest = levels.min(), levels.max()
            if lowest < highest:
                own_levels = np.rint(other_sums / (other_weights + prior_rows) / step).clip(lowest, highest)
                yield Grouping((levels - lowest).astype(np.uint8), (own_levels - lowest).astype(np.uint8), True)
