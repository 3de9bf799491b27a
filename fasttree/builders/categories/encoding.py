"""The features that an ensemble's trees grow on, and the way from those trees back to the user's columns."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...data.binning import Binned
from ...data.communicator import LOCAL, Communicator
from ...data.fine_bins import FineBins
from ...data.schema import Schema
from ...data.tables import ALL, Derived, DerivedTable, Table, as_codes
from ...kernels.jit import Array
from ...kernels.nodes import MAX_GROUPS
from ...model.fitted import Model
from ...model.groups import cuts_as_sets, fold_groups, unfold_groups
from ...model.trees import Trees
from ..examples import Examples
from .groups import Grouping, TargetMeans, find_common, group_by_count, group_by_label

FEW_CATEGORIES = 4  # Sets of so few cannot fit much noise.
LEAST_RARE_SHARE = 0.01  # of the rows, in categories without a group of their own, for which means are worth adding
# The least rows of a category that has a group of its own. A forest's splits have no penalty, so it asks for more.
BOOSTING_LABEL_ROWS = 10
FOREST_LABEL_ROWS = 100


class Feature(NamedTuple):
    source: int
    grouping: Grouping | None = None  # None for the column as it is


def _group_column(
    codes: Array, counts: Array, cat_encoding: str, label_rows: int, means: Callable[[], TargetMeans]
) -> Iterator[Grouping | None]:
    """None stands for the column as it is."""
    rare_share = 0.0
    if cat_encoding != "means" and len(counts) - 1 <= MAX_GROUPS:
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
) -> list[Feature]:
    """The reference describes `cat_encoding`. Every process gets the same tables."""
    means = functools.cache(lambda: TargetMeans(examples.target, seed, communicator))
    most_plain_codes = MAX_GROUPS if cat_encoding in ("auto", "sets") else FEW_CATEGORIES
    features = []
    for j in range(schema.n_features):
        n_codes = schema.n_codes(j)
        if n_codes <= most_plain_codes or j in schema.ordered:
            features.append(Feature(j))
            continue
        codes = as_codes(examples.table.column(j)) % (n_codes + 1)
        counts = communicator.add(np.bincount(codes, minlength=n_codes + 1).astype(np.float64))
        features += [Feature(j, grouping) for grouping in _group_column(codes, counts, cat_encoding, label_rows, means)]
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
        values, edges = np.append(binned.values, numbers), np.append(binned.edges, numbers + 0.5)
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
