"""Bin assignment, the search index, transposing and sorting, against NumPy."""

import numba
import numpy as np
import pytest

from fasttree.data.layouts import dense_bins
from fasttree.data.partitions import bin_table
from fasttree.data.schema import Schema
from fasttree.data.tables import MatrixTable
from fasttree.kernels.binning.assign import count_levels, find_bin, make_search_index
from fasttree.kernels.jit import SERIAL
from fasttree.kernels.sorting import sort_keys


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bins", [2, 17, 255])
def test_bins_are_those_of_a_binary_search_among_the_edges(dtype, max_bins):
    rng = np.random.default_rng(max_bins)
    X = (rng.lognormal(size=(1500, 19)) * 10.0 ** rng.integers(-3, 3, 19)).round(1).astype(dtype)
    X[rng.random(X.shape) < 0.05] = np.nan
    binned = bin_table(SERIAL, MatrixTable(X), Schema(None, ["number"] * 19, {}), max_bins)
    for column, found, upper, feature in zip(
        X.T, binned.matrix.T, binned.edges.reshape(19, -1), binned.features, strict=True
    ):
        assert np.array_equal(found, np.where(np.isnan(column), feature["n_bins"], np.searchsorted(upper, column)))
        n_distinct = len(np.unique(column[~np.isnan(column)]))
        assert feature["n_bins"] == min(n_distinct, max_bins) and feature["is_lossy"] == (n_distinct > max_bins)
    assert np.array_equal(dense_bins(SERIAL, binned).by_column.cells, binned.matrix.T.ravel())


@pytest.mark.parametrize("n_cuts", [1, 15, 16, 255, 256, 5000])
def test_a_search_index_counts_the_cuts_below(n_cuts):
    cuts, n_levels = np.sort(np.random.default_rng(0).normal(size=n_cuts)), count_levels(n_cuts)
    index, values = make_search_index(cuts[None], n_levels)[0], [-np.inf, np.inf, *cuts[::7], *(cuts[::7] + 1e-9)]
    assert [_find(index, n_levels, value) for value in values] == np.searchsorted(cuts, values).tolist()


@numba.njit
def _find(index, n_levels, value):
    return find_bin(index, 0, n_levels, value)


@numba.njit
def _sort(keys, low, high):
    return sort_keys(keys, keys.shape[1], low, high, np.zeros(2048, np.uint32))


@pytest.mark.parametrize(("n", "span"), [(5, 9), (21, 1), (900, 300), (5000, 2**31)])
def test_keys_are_sorted_by_bin_and_then_by_position(n, span):
    bins = np.random.default_rng(n).integers(7, 7 + span, n).astype(np.uint64)
    keys = np.tile(bins << np.uint64(32) | np.arange(n, dtype=np.uint64), (2, 1))
    expected = np.sort(keys[0])
    assert np.array_equal(keys[_sort(keys, int(bins.min()), int(bins.max()))], expected)
