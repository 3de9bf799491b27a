"""Growing a tree from compiled code: the usual binning and grower, with their arrays allocated in the kernel."""

from __future__ import annotations

import numpy as np

from ..binning.assign import assign_bins, new_binner
from ..binning.edges import MAX_BINS, new_edges, place_edges
from ..binning.layouts import AllDense, Bins, describe_features
from ..jit import SERIAL, Array, allocating, allocating_kernel, float64, int64
from ..matrix import Matrix
from ..nodes import FIRST_NODE, empty_nodes
from ..random import draw_bits
from ..rows import DIVISOR, N_OUTPUTS, N_SETTINGS, Arrays
from .assembly import GrownTrees, LeafFormat, write_trees
from .categorical import NoCategories
from .constraints import NoConstraints
from .criteria import Averaged
from .grower import Grower, Jobs, grow_depth_first
from .medians import MeanLeaves
from .oblique import NoOblique
from .partition import LearnedMissing
from .pool import NODES_USED, RESERVATION, Pool, new_pool
from .roots import Bootstrap, init_roots
from .search import GrowerParams, SplitRules
from .splitting import BestSplitter, NoSorting
from .targets import Outputs
from .workspace import new_accumulators, new_scratch

SAMPLE = np.dtype([("row", np.uint32), ("weight", np.float64), ("target", np.float64)], align=True)
MAX_ROWS = 2**30 - 2 * RESERVATION


@allocating
def _bin_table(X: Array) -> Bins:
    n_rows, n_features = X.shape
    columns = np.empty((n_features, n_rows))
    for feature in range(n_features):
        for row in range(n_rows):
            columns[feature, row] = X[row, feature]
    ordered = columns.copy()
    for feature in range(n_features):
        ordered[feature].sort()
    edges = new_edges(n_features)
    place_edges(ordered, np.empty((n_features, 0)), float(n_rows), MAX_BINS, np.empty((2, n_rows)), edges)
    binner = new_binner(edges)
    matrix = Matrix(np.empty(X.size, np.uint8), n_features, 1)
    assign_bins(SERIAL, Matrix(columns.reshape(-1), 1, n_rows), n_rows, binner, matrix)
    features = describe_features(256 * np.arange(n_features), binner.n_bins, binner.has_missing, binner.is_lossy)
    return Bins(matrix, matrix, n_rows, features, edges.values.reshape(-1), edges.upper.reshape(-1), AllDense())


@allocating
def _new_grower(bins: Bins, Y: Array, params: GrowerParams) -> Grower:
    n_rows, n_values = Y.shape
    accumulators = new_accumulators(1, n_values, 0, 0, 0, np.float64, np.float64, 0.0)
    centres = np.empty(n_values)
    for k in range(n_values):
        centres[k] = Y[:, k].mean()
    targets = Outputs(Y, centres, accumulators.plane_size)
    return Grower(
        bins=bins,
        rules=SplitRules(targets, Averaged(Y, 1.0, False, 0.0), LearnedMissing(), NoConstraints()),
        splitter=BestSplitter(NoCategories(), NoSorting()),
        oblique=NoOblique(),
        leaves=MeanLeaves(),
        params=params,
        pool=new_pool(2 * n_rows + 2 * RESERVATION, n_values, True, 0, 0, np.zeros(2 * n_rows + 2, SAMPLE)),
        accumulators=accumulators,
        scratch=new_scratch(1, len(bins.features), 0, np.uint8, n_values, 1),
    )


@allocating
def _grow(grower: Grower, seed: int, n_draws: int) -> None:
    n_rows, counters = grower.bins.n_rows, grower.pool.counters
    seeds = np.empty(1, np.uint64)
    seeds[0] = draw_bits(seed, 0)
    bootstrap = Bootstrap(
        target=np.zeros(n_rows),
        weight=np.zeros(0),
        n_draws=n_draws,
        chances=np.empty(0),
        times_drawn=np.zeros((1, n_rows), np.uint32),
        seeds=seeds,
        samples_per_tree=n_rows + 1,
        class_counts=np.zeros((1, 0)),
    )
    counters[NODES_USED] = 1
    init_roots(SERIAL, bootstrap, grower.pool, grower.rules, grower.leaves, grower.scratch.value)
    # With one thread, ample room and no limit on its work, the grower does not stop early.
    jobs = Jobs(
        np.zeros(1, np.int64), 2**62, 2**62, grower.pool.nodes[:0], np.zeros(0, np.int64), np.zeros(0, np.int32)
    )
    grow_depth_first(SERIAL, grower, jobs)


@allocating
def _assemble(pool: Pool, features: Array, n_nodes: int) -> Arrays:
    n_values = pool.values.shape[1]
    starts = np.zeros((2, 2), np.int64)
    starts[1, FIRST_NODE] = n_nodes
    nodes = empty_nodes(starts[1, FIRST_NODE], n_values, 0, 0)
    grown = GrownTrees(pool.nodes, pool.values, pool.extras, pool.words, features, np.zeros(0, np.int64), 0)
    write_trees(SERIAL, grown, starts[:1], nodes, LeafFormat(1.0, False, False, False))
    settings = np.zeros(N_SETTINGS, np.int64)
    settings[DIVISOR] = 1
    settings[N_OUTPUTS] = n_values
    return Arrays(
        feature=nodes.feature,
        threshold=nodes.threshold,
        left=nodes.left,
        right=nodes.right,
        weight=nodes.weight,
        kind=nodes.kind,
        gap=nodes.gap,
        terms=nodes.terms,
        coefficients=nodes.coefficients,
        categories=nodes.categories,
        starts=starts,
        value=nodes.value,
        base=np.zeros(n_values),
        labels=np.zeros((0, 2)),
        label_starts=np.zeros(len(features) + 1, np.int64),
        settings=settings,
        value_lines=np.zeros(0),
        share_starts=np.zeros(0, np.uint32),
        classes=np.zeros(0, np.uint16),
        shares=np.zeros(0),
    )


@allocating_kernel
def grow_tree(
    X: Array,
    y: Array,
    max_depth: int = MAX_ROWS,
    min_samples_leaf: int = 1,
    max_features: int = MAX_ROWS,
    bootstrap: bool = False,
    seed: int = 0,
) -> Arrays:
    """A binned CART tree for `predict_row`, grown on the calling thread.

    X is (rows, features) with NaN for missing values. y is a value per row, or (rows, k): several values, or one-hot
    classes, whose squared error is Gini.
    """
    if X.ndim != 2 or X.size == 0 or len(y) != len(X) or y.size == 0 or len(X) > MAX_ROWS:
        raise ValueError("X must be a table of 1 to 2**30 - 1024 rows, and y must have as many")
    if max_depth < 1 or min_samples_leaf < 1 or max_features < 1:
        raise ValueError("max_depth, min_samples_leaf and max_features must be at least 1")
    Y = np.ascontiguousarray(y).reshape(len(X), -1).astype(np.float64)
    for target in Y.flat:
        if not abs(target) <= 1e100:
            raise ValueError("y contains NaN, infinity or a value beyond 1e100")
    params = GrowerParams(
        max_depth=int64(max_depth),
        min_rows_split=2.0,
        min_rows_leaf=float64(min_samples_leaf),
        min_weight_leaf=0.0,
        min_weight_share=0.0,
        min_gain_share=0.0,
        min_impurity=0.0,
        max_features=min(max_features, X.shape[1]),
        shuffles=max_features < X.shape[1],
        lowest_wins=False,
        counts_rows=min_samples_leaf > 1,
        counts_apart=min_samples_leaf > 1,
        allows_any_cut=False,
        halt=np.zeros(1, np.int64),
        max_work=2**62,
        work_per_row=0.0,
        most_node_work=0.0,
    )
    grower = _new_grower(_bin_table(X), Y, params)
    _grow(grower, int64(seed), len(X) * bootstrap)
    return _assemble(grower.pool, grower.bins.features, 1 + grower.scratch.tree_sizes[0, 0, FIRST_NODE])
