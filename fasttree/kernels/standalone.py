"""Growing a tree from compiled code: the usual grower, with its working arrays allocated in the kernel."""

from __future__ import annotations

import numpy as np
from numba import float64, int64

from . import assembly, grower, rows
from .binning import FEATURE, MAX_BINS, Bins, Matrix, place_edges
from .compiler import Array, allocating_kernel
from .criteria import TARGETS, Averaged
from .cuts import FEW, IDENTITY, BestCuts
from .nodes import Nodes
from .parallel import ALONE
from .partition import Learned
from .pool import CHUNK, N_COUNTERS, NEXT_TASK, NODE, NODES_USED, NOWHERE, PAUSE, Pool
from .random import draw_bits
from .search import GROUP, SLOT, Absent, Buffers, Limits, Rules
from .targets import N_SUMS, Outputs, Tally

SAMPLE = np.dtype([("row", np.uint32), ("weight", np.float64), ("target", np.float64)], align=True)
PLANE, MAX_ROWS = (GROUP + 1) * SLOT, 2**30 - 2 * CHUNK


@allocating_kernel
def _bin(X: Array) -> Bins:
    (n_rows, n_features), ordered = X.shape, np.empty(X.shape[::-1])
    for j in range(n_features):
        for row in range(n_rows):
            ordered[j, row] = X[row, j]
        ordered[j].sort()
    edges, values = np.full((n_features, 256), np.inf), np.zeros((n_features, 256))
    place_edges(ordered, MAX_BINS, np.empty((2, n_rows)), edges, values)
    codes, features = np.empty(X.shape, np.uint8), np.zeros(n_features, FEATURE)
    for j in range(n_features):
        column = features[j]
        column.first, column.n_codes = 256 * j, np.searchsorted(edges[j], np.inf) + 1
        for row in range(n_rows):
            x = np.float64(X[row, j])
            codes[row, j] = code = np.searchsorted(edges[j], x) if x == x else column.n_codes
            column.has_gaps, column.is_lossy = column.has_gaps or x != x, column.is_lossy or (x == x != values[j, code])
    matrix = Matrix(codes.reshape(-1), n_features, 1)
    return Bins(matrix, matrix, n_rows, features, values.reshape(-1), edges.reshape(-1))


@allocating_kernel
def _equip(bins: Bins, Y: Array, limits: Limits) -> grower.Grower:
    (n_rows, width), n_features, centres = Y.shape, len(bins.features), np.zeros(Y.shape[1])
    for k in range(width):
        centres[k] = Y[:, k].mean()
    scoring, none = (Outputs(Y, centres, PLANE), Averaged(Y, 1.0, False, 0.0)), Absent()
    rules = Rules(scoring[0], scoring[1], BestCuts(), none, none, Learned(), none, none, none)
    n_nodes, n_channels = 2 * n_rows + 2 * CHUNK, TARGETS + width + 1
    nodes, values, notes = np.zeros(n_nodes, NODE), np.zeros((n_nodes, width)), np.zeros((n_nodes, 0))
    samples, counters = np.zeros(2 * n_rows + 2, SAMPLE), np.zeros(N_COUNTERS, np.int64)
    histogram, counts = np.zeros((1, PLANE * (width + 1))), np.zeros((1, PLANE))
    left, sums = np.zeros((1, n_channels, SLOT)), np.zeros((1, N_SUMS, n_channels))
    tally = Tally(histogram, counts, np.zeros((1, 0)), left, sums, np.zeros((1, SLOT)), PLANE, 0.0)
    order, code_at = np.arange(n_features).reshape(1, -1), np.zeros((1, (IDENTITY + 1) * SLOT), np.int64)
    for code in range(SLOT):
        code_at[0, IDENTITY * SLOT + code] = code
    few, chunks, unused = np.zeros((1, GROUP * FEW), np.uint8), np.zeros((1, N_COUNTERS, 2), np.int64), np.zeros((1, 0))
    buffers = Buffers(order, np.zeros((1, n_features), np.int64), few, code_at, unused, unused, chunks)
    pool = Pool(nodes, values, notes, np.zeros(0, np.uint32), samples, counters)
    return grower.Grower(bins, rules, limits, pool, tally, buffers)


@allocating_kernel
def _grow(tree: grower.Grower, seed: int, n_draws: int) -> None:
    n_rows, nodes, counters = tree.bins.n_rows, tree.pool.nodes, tree.pool.counters
    times, seeds, counters[NODES_USED] = np.zeros((1, n_rows), np.uint32), np.full(1, draw_bits(seed, 0)), 1
    bed = grower.Seedbed(np.zeros(n_rows), np.zeros(0), n_draws, times, seeds, n_rows + 1, np.zeros((1, 0)))
    grower.plant(ALONE, bed, tree.pool, tree.rules)
    queue, stack, n_open = np.zeros(len(nodes), np.int64), np.zeros(1, np.int64), 1
    while n_open:
        counters[NEXT_TASK] = counters[PAUSE] = 0
        grower.grow_depth_first(ALONE, tree, queue[n_open - 1 : n_open], stack)
        n_open, node = n_open - 1, stack[0]
        while node != NOWHERE:
            queue[n_open], n_open, node = node, n_open + 1, nodes[node].next


@allocating_kernel
def _assemble(pool: Pool, features: Array) -> rows.Arrays:
    starts, width = np.zeros((2, 2), np.int64), pool.values.shape[1]
    assembly.measure(ALONE, pool.nodes, features, starts[1:])
    n, settings = starts[1, 0], np.zeros(4, np.int64)
    (feature, left, right, n_rows), (threshold, weight, impurity) = np.zeros((4, n), np.int32), np.zeros((3, n))
    (kind, gap), value = np.zeros((2, n), np.uint8), np.zeros((n, width))
    no_terms = np.zeros((n, 0), np.int32), np.zeros((n, 0)), pool.words
    out = Nodes(feature, threshold, left, right, value, weight, impurity, n_rows, kind, gap, *no_terms)
    grown = assembly.Grown(pool.nodes, pool.values, pool.notes, pool.words, features)
    assembly.write(ALONE, grown, starts[:1], out, assembly.Scale(1.0, False, False, False))
    settings[rows.DIVISOR], settings[rows.N_OUTPUTS] = 1, width
    others = starts, value, np.zeros(width), np.zeros((0, 2)), np.zeros(len(features) + 1, np.int64), settings
    return rows.Arrays(*((feature, threshold, left, right, weight, kind, gap) + no_terms + others))  # noqa: RUF005


@allocating_kernel
def grow_tree(
    X: Array,
    y: Array,
    max_depth: int = MAX_ROWS,
    min_samples_leaf: int = 1,
    max_features: int = MAX_ROWS,
    bootstrap: bool = False,
    seed: int = 0,
) -> rows.Arrays:
    """A binned CART tree for `predict_row`, grown on the calling thread.

    X is (rows, features) with NaN for gaps. y is a value per row, or (rows, k): several values, or one-hot classes,
    whose squared error is Gini.
    """
    if X.ndim != 2 or X.size == 0 or len(y) != len(X) or y.size == 0 or len(X) > MAX_ROWS:
        raise ValueError("X must be a table of 1 to 2**30 - 1024 rows, and y must have as many")
    if min(max_depth, min_samples_leaf, max_features) < 1:
        raise ValueError("max_depth, min_samples_leaf and max_features must be at least 1")
    Y = np.ascontiguousarray(y).reshape(len(X), -1).astype(np.float64)
    for target in Y.flat:
        if not abs(target) <= 1e100:
            raise ValueError("y contains NaN, infinity or a value beyond 1e100")
    draws, counts = max_features < X.shape[1], min_samples_leaf > 1
    depth, least, width, halt = (
        int64(max_depth),
        float64(min_samples_leaf),
        min(max_features, X.shape[1]),
        np.zeros(1, np.int64),
    )
    limits = Limits(depth, 2.0, least, 0.0, 0.0, 0.0, 0.0, width, draws, False, counts, counts, halt, GROUP * MAX_ROWS)
    tree = _equip(_bin(X), Y, limits)
    _grow(tree, int64(seed), len(X) * bootstrap)
    return _assemble(tree.pool, tree.bins.features)
