"""More bins for a column than a byte holds: its edges go in turn to several features, which so have all its cuts."""

from __future__ import annotations

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np

from ..kernels.binning.edges import MAX_BINS, Edges, count_bins, new_edges
from ..kernels.binning.layouts import describe_features
from ..kernels.jit import Array, Threads
from . import binning
from .parts import PartitionedTable
from .placement import Placement
from .schema import Schema
from .sparse import SparseMatrix
from .tables import Derived, DerivedTable, Table


class FineBins(NamedTuple):
    """A feature for each of `columns`, and then one for each of `followers`, which repeat those."""

    columns: list[int]
    followers: list[int]
    edges: Edges
    matrix: Array
    has_missing: Array

    def written(self, binned: binning.Binned, places: list[Any]) -> binning.Binned:
        """Write them into the given columns of bins that nothing else holds."""
        firsts, is_lossy = len(binned.values) + 256 * np.arange(len(places)), np.ones(len(places), bool)
        binned.matrix[:, places] = self.matrix
        binned.features[places] = describe_features(firsts, count_bins(self.edges), self.has_missing, is_lossy)
        values, edges = np.append(binned.values, self.edges.values), np.append(binned.edges, self.edges.upper)
        return dataclasses.replace(binned, values=values, edges=edges)


def bin_finely(
    threads: Threads,
    binned: binning.Binned,
    max_bins: int,
    table: Table,
    weights: Array | None,
    schema: Schema,
    placement: Placement,
) -> FineBins | None:
    """For the columns that lose detail in `binned`, if there are any."""
    columns = np.flatnonzero(binned.features["is_lossy"] & ~binned.features["is_categorical"]).tolist()
    if columns and isinstance(binned.matrix, SparseMatrix):
        warnings.warn(f"a large sparse table gets {MAX_BINS} bins for each column, and not {max_bins}", stacklevel=2)
    if not columns or isinstance(binned.matrix, SparseMatrix):
        return None
    sample, counts = PartitionedTable.of(table, schema, placement, weights).sample()
    fine = {j: binning.place_edges(sample.column(j)[:, None], counts, max_bins) for j in columns}
    n_parts = {j: -(-int(count_bins(fine[j])[0] - 1) // (MAX_BINS - 1)) for j in columns}
    if not (columns := [j for j in columns if n_parts[j] > 1]):
        return None
    turns = [(j, 0) for j in columns] + [(j, turn) for j in columns for turn in range(1, n_parts[j])]
    edges = new_edges(len(turns))
    for upper, values, (j, turn) in zip(*edges, turns, strict=True):
        n_edges = count_bins(fine[j])[0] - 1
        chosen = np.append(np.arange(turn, n_edges, n_parts[j]), n_edges)
        upper[: len(chosen)], values[: len(chosen)] = fine[j].upper[0, chosen], fine[j].values[0, chosen]
    sources, matrix = [j for j, _ in turns], binning.new_bins((table.shape[0], len(turns)))
    binning.assign_bins(threads, DerivedTable(table, [*map(Derived, sources)]), edges, matrix)
    return FineBins(columns, sources[len(columns) :], edges, matrix, binned.features["has_missing"][sources])
