"""The features that an ensemble's trees grow on, and the way from those trees back to the user's columns."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..data.binning import Binned
from ..data.communicator import LOCAL, Communicator
from ..data.partitions import FineBins
from ..data.schema import Schema
from ..data.tables import ALL, Derived, DerivedTable, Table, as_codes
from ..kernels.jit import Array
from ..kernels.nodes import MAX_GROUPS
from ..model.fitted import Model
from ..model.groups import cuts_as_sets, fold_groups, unfold_groups
from ..model.trees import Trees
from .examples import Examples, Target

# Three ways to put any number of categories into groups that fit in a byte: by label, by count and by target.
#
# `codes` is a column as indices, where a missing value has the last one. A table has a group for each index.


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
    """Give each of the `common` categories a group, in as many tables as that takes.

    In each table all other categories share a group, and missing values have their own.
    """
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
        self.add = communicator.allreduce_sum
        self.communicator = communicator
        drawn = np.random.default_rng(seed).choice(placement.n_rows, min(placement.n_rows, SAMPLE_ROWS), replace=False)
        self.sampled = placement.find(np.sort(drawn))
        self.n_rows = placement.n_rows
        self.folds = _draw_folds(seed, placement.runs)
        self.weights = np.ones(len(target.values))
        if target.weights is not None:
            usual = np.quantile(
                communicator.allgather_rows(target.weights[self.sampled]), USUAL_SHARES[1], method="lower"
            )
            self.weights = self._scaled(np.minimum(target.weights, MOST_WEIGHT_RATIO * usual or np.inf))
            self.weights *= self.n_rows / self._total(self.weights)
        width = target.n_values
        self.mixtures = np.eye(min(width, MAX_TARGET_COLUMNS))[int(target.n_classes == 2) :]
        if width > MAX_TARGET_COLUMNS:
            self.mixtures = np.random.default_rng(seed).normal(size=(MAX_TARGET_COLUMNS, width))

    def _total(self, terms: Array) -> float:
        return float(self.add(np.array([terms.sum()]))[0])

    def _scaled(self, values: Array) -> Array:
        return values / (max(self.communicator.allgather(float(np.abs(values).max(initial=0)))) or 1.0)

    def _centred_targets(self) -> Iterator[Array]:
        """The target, an indicator for each class, or where classes are many, random mixtures of those."""
        values = self.target.values
        if not self.target.n_classes:
            columns = values.reshape(-1, self.target.n_values).T
            clipped = (_clip_outliers(x, self.communicator.allgather_rows(x[self.sampled])) for x in columns)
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


FEW_CATEGORIES = 4  # Sets of so few cannot fit much noise.
LEAST_RARE_SHARE = 0.01  # of the rows, in categories without a group of their own, for which means are worth adding
# The least rows of a category that has a group of its own. A forest's splits have no penalty, so it asks for more.
BOOSTING_LABEL_ROWS = 10
FOREST_LABEL_ROWS = 100
TREE_EXACT_CATEGORIES = 32  # Up to here, a single tree searches the subsets of a column's own categories.


class Feature(NamedTuple):
    source: int
    grouping: Grouping | None = None  # None for the column as it is


def _group_column(
    codes: Array, counts: Array, cat_encoding: str, label_rows: int, most_as_is: int, means: Callable[[], TargetMeans]
) -> Iterator[Grouping | None]:
    """Yield the groupings of one column. None stands for the column as it is."""
    rare_share = 0.0
    if cat_encoding != "means" and len(counts) - 1 <= most_as_is:
        yield None
    elif cat_encoding != "means":
        common = find_common(counts, label_rows)
        rare_share = (counts[:-1].sum() - counts[common].sum()) / counts.sum()
        yield from group_by_label(codes, len(counts), common)
    if cat_encoding in ("means", "both") or (cat_encoding == "auto" and rare_share > LEAST_RARE_SHARE):
        yield from means().group(codes, len(counts))
    if cat_encoding in ("means", "both"):
        yield from group_by_count(codes, counts)


def derive_features(
    examples: Examples,
    schema: Schema,
    cat_encoding: str,
    label_rows: int,
    seed: int = 0,
    communicator: Communicator = LOCAL,
    most_as_is: int = MAX_GROUPS,
) -> list[Feature]:
    """The reference describes `cat_encoding`. Every process gets the same tables."""
    means = functools.cache(lambda: TargetMeans(examples.target, seed, communicator))
    most_plain_codes = most_as_is if cat_encoding in ("auto", "sets") else FEW_CATEGORIES
    features = []
    for j in range(schema.n_features):
        n_codes = schema.n_codes(j)
        if n_codes <= most_plain_codes or j in schema.ordered:
            features.append(Feature(j))
            continue
        codes = as_codes(examples.table.column(j)) % (n_codes + 1)
        counts = communicator.allreduce_sum(np.bincount(codes, minlength=n_codes + 1).astype(np.float64))
        groupings = _group_column(codes, counts, cat_encoding, label_rows, most_as_is, means)
        features += [Feature(j, grouping) for grouping in groupings]
    if not features:  # The growers need one, even if it is constant.
        table = np.zeros(schema.n_codes(0) + 1, np.uint8)
        features = [Feature(0, Grouping(table, np.zeros(examples.table.shape[0], np.uint8), is_ordered=True))]
    return features


class Encoding:
    """`binned` has a column for each of the features, and `sources` says which of the user's each comes from.

    The growers take the codes of the `ordered` columns for numbers. A column of more bins than a byte holds is several
    features with interleaved edges, given as `fine`. `leaders` names for each feature the first one of those.
    """

    def __init__(
        self,
        binned: Binned,
        ordered: frozenset[int],
        features: list[Feature] | None = None,
        fine: FineBins | None = None,
    ) -> None:
        self.ordered = {j: int(binned.features["n_bins"][j]) for j in ordered}
        if ordered:
            binned = dataclasses.replace(binned, features=binned.features.copy())
            binned.features["is_categorical"][[*ordered]] = False
        n_columns = binned.matrix.shape[1]
        n_leaders = len(features) if features else n_columns
        if fine:
            features = [*(features or map(Feature, range(n_columns))), *map(Feature, fine.followers)]
        self.features = features or []
        self.sources = np.array([feature.source for feature in features]) if features else np.arange(n_columns)
        self.groupings = {k: grouping for k, (_, grouping) in enumerate(self.features) if grouping}
        self.is_plain = not self.groupings and len(self.sources) == n_columns
        self.binned = binned if self.is_plain else self._bin(binned.dense())
        self.leaders = np.arange(len(self.sources))
        if fine:
            firsts = {j: k for k, j in enumerate(self.sources[:n_leaders].tolist())}
            self.leaders[n_leaders:] = [firsts[j] for j in fine.followers]
            self.binned = fine.written(
                self.binned, [*map(firsts.get, fine.columns), *range(n_leaders, len(self.sources))]
            )

    def _bin(self, binned: Binned) -> Binned:
        matrix = np.asarray(binned.matrix).take(self.sources, axis=1)
        described = binned.features[self.sources]
        for k, (table, cells, is_ordered) in self.groupings.items():
            matrix[:, k] = cells
            described[k] = len(binned.values), int(table.max()) + 1, False, not is_ordered, False
        numbers = np.arange(256.0)
        values, edges = (
            np.append(binned.values, numbers),
            np.append(binned.edges, [] if binned.is_exact else numbers + 0.5),
        )
        return Binned(matrix, described, values, edges, binned.is_on_disk)

    def apply(self, table: Table) -> Table:
        """The features of other rows than the training rows."""
        if self.is_plain:
            return table
        return DerivedTable(table, [Derived(j, grouping.table if grouping else None) for j, grouping in self.features])

    def decode(self, trees: Trees) -> Trees:
        """Trees that were grown on `binned`, as trees on the user's columns."""
        if not self.is_plain:
            trees = fold_groups(trees, self.sources, self.binned.features["n_bins"], self._tables)
        return cuts_as_sets(trees, self.ordered)

    @property
    def _tables(self) -> dict[int, Array]:
        return {k: grouping.table for k, grouping in self.groupings.items()}

    def as_trained(self, model: Model, table: Table, kept: Array | None = None) -> tuple[Model, Table]:
        """A model and a table in which the training rows have the groups that they had in training.

        The model's own tables would give each row a mean that includes its target. `kept` says which rows of `table`
        were trained on, if not all.
        """
        if not model.trees.has_groups:
            return model, table
        trees, schema, columns = unfold_groups(model.trees, model.schema)
        for place, (j, lookup, _) in enumerate(columns):
            for k, grouping in self.groupings.items():
                if lookup is not None and self.sources[k] == j and np.array_equal(grouping.table[:-1], lookup[:-1]):
                    cells = grouping.table[as_codes(table.column(j))]
                    cells[ALL if kept is None else kept] = grouping.cells
                    columns[place] = Derived(j, cells=cells)
        return dataclasses.replace(model, schema=schema, trees=trees), DerivedTable(table, columns)
