"""Growing one boosted tree, a batch of nodes at a time, with all threads at work inside each batch.

`grow` is the loop. It calls stages, each a struct that can be replaced by itself: histograms, splits, rare
features and partition. docs/architecture.md follows one tree through it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, fetch_add, inline, parallel_for, stack_array, step
from ..random import Seed, draw_bits
from .constraints import FeatureRules
from .gradients import Schedule
from .histogram import band_of, subtract_sibling
from .partition import note_shallow_leaves
from .scoring import Penalties, Scorer
from .state import NONE, GrowerState, threads_for
from .summing import BAND, BIN_SIZE, GRADIENT, HESSIAN, FeatureGroups


@inline
def _comes_first(nodes: Array, a: int, b: int) -> bool:
    """The higher gain; of equals, the earlier node."""
    return (nodes[a].gain > nodes[b].gain) | ((nodes[a].gain == nodes[b].gain) & (a < b))


@inline
def add_waiting(tree: GrowerState, index: int) -> None:
    place = tree.counts[0].n_waiting
    tree.counts[0].n_waiting += 1
    while tree.params.is_best_first and place and _comes_first(tree.nodes, index, tree.waiting[(place - 1) >> 1]):
        tree.waiting[place] = tree.waiting[(place - 1) >> 1]
        place = (place - 1) >> 1
    tree.waiting[place] = index


@inline
def move_best_to_end(nodes: Array, heap: Array) -> None:
    """The others stay a heap."""
    end, place = len(heap) - 1, 0
    best, last = heap[0], heap[end]
    while 2 * place + 1 < end:
        child = 2 * place + 1
        child += _comes_first(nodes, heap[child + 1], heap[child]) & (child + 1 < end)
        if _comes_first(nodes, last, heap[child]):
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    heap[end] = best


class Stages(NamedTuple):
    histograms: Any  # see `histogram`
    splitter: Any  # see `splitting`
    partitioner: Any  # see `partition`
    rare: Any  # see `rare`
    bounds: Any  # see `bounds`
    bands_left: Array  # (pairs,): how many of a pair's tasks have yet to end


@step
def grow(
    column: int,
    threads: Threads,
    tree: GrowerState,
    stages: Stages,
    groups: FeatureGroups,
    penalties: Penalties,
    totals: Array,
    schedule: Schedule,
) -> bool:
    """Grow a tree for the present derivatives.

    It pauses now and then for Ctrl-C, and in a distributed fit whenever there are histograms to reduce.
    """
    counts = tree.counts[0]
    penalties.choose_rounding(totals[column], stages.histograms.terms.rounding[0])
    scorer = penalties.scorer(totals[column], stages.histograms.terms.rounding[0])
    are_built = counts.n_pairs > 0  # A paused tree resumes with its histograms built.
    if not are_built:
        _init_root(tree, scorer, schedule.tree_seed(column))
        stages.partitioner.sparse.start_tree(tree)
    while counts.n_pairs:
        if not are_built:
            counts.work += stages.histograms.build(threads, tree, groups)
            if tree.params.is_distributed or counts.work > tree.params.max_work:
                counts.work = 0
                return True
        are_built = False
        _find_best_splits(threads, tree, stages, groups, scorer)
        stages.rare.improve_splits(threads, tree, stages.splitter, scorer)
        _queue_splits(tree)
        while counts.n_pairs == 0 and counts.n_waiting and counts.n_nodes < len(tree.nodes):
            _split_next_batch(threads, tree, stages, scorer)
    stages.bounds.finish(tree.nodes[: counts.n_nodes])
    n_shards = len(tree.rows.spans) * tree.params.notes_leaves
    parallel_for(threads_for(threads, len(tree.rows.leaves)), n_shards, note_shallow_leaves, (tree,))
    return False


@inline
def _init_root(tree: GrowerState, scorer: Scorer, seed: Seed) -> None:
    counts, root = tree.counts[0], tree.nodes[0]
    counts.n_nodes = 1
    counts.n_waiting = counts.n_pairs = 0
    counts.n_free_histograms = len(tree.free_histograms)
    for i in range(len(tree.free_histograms)):
        tree.free_histograms[i] = i
    root.parent = root.left = NONE
    root.depth = 0
    root.seed = seed
    root.n_rows = len(tree.rows.leaves)
    root.n_sampled = tree.count_rows(0, range(tree.rows.n_sampled_shards))
    root.lower_bound, root.upper_bound = -scorer.max_leaf_value, scorer.max_leaf_value
    tree.add_pair(0, NONE)


@inline
def _sum_root(tree: GrowerState, groups: FeatureGroups, scorer: Scorer) -> None:
    """Any feature's bins add up to the node's sums. Every other node gets them from its parent's split."""
    histogram = tree.histogram_pool[tree.nodes[0].histogram]
    G = H = 0.0
    for i in range(0, groups.size_of(0), BIN_SIZE):
        G += histogram[i + GRADIENT]
        H += histogram[i + HESSIAN]
    tree.nodes[0].leaf_value = -G / max(H + scorer.reg_lambda, 1e-300)
    scorer.set_sums(tree.nodes[0], G, H, 0.0)


@inline
def _find_best_splits(
    threads: Threads, tree: GrowerState, stages: Stages, groups: FeatureGroups, scorer: Scorer
) -> None:
    """A task is one band of groups for one pair of siblings. Where pairs are few, bands are narrow."""
    n_pairs, rules = tree.counts[0].n_pairs, stages.splitter.feature_rules
    n_bands = max(-(-groups.n_groups() // BAND), min(groups.n_groups(), -(-threads.n_threads // n_pairs)))
    if tree.pairs[0].smaller_child == 0:
        _sum_root(tree, groups, scorer)
    if rules.is_allowed.shape[1]:
        parallel_for(threads_for(threads, n_pairs * len(rules.drawn)), 2 * n_pairs, _select_features, (tree, rules))
    work = 0
    for number in range(n_pairs):
        pair = tree.pairs[number]
        stages.bands_left[number] = n_bands
        work += 2 * groups.histogram_size()
        work += (pair.piece_shards == 0) * tree.nodes[pair.smaller_child].n_sampled * len(groups.features)
    parallel_for(threads_for(threads, work), n_pairs * n_bands, _search_band, (tree, stages, groups, scorer, n_bands))


@inline
def _select_features(line: int, worker: int, tree: GrowerState, rules: FeatureRules) -> None:
    if tree.node_at(line) != NONE:
        rules.select(tree.nodes, tree.node_at(line), line)


@inline
def _search_band(
    task: int, worker: int, tree: GrowerState, stages: Stages, groups: FeatureGroups, scorer: Scorer, n_bands: int
) -> None:
    number = task // n_bands
    band = band_of(task % n_bands, n_bands, groups.n_groups())
    lines = range(2 * number, 2 * number + 1 + (tree.pairs[number].larger_child != NONE))
    stages.histograms.complete(tree, number, groups, band, worker)
    best_scores = stack_array(2, np.float64)
    for line in lines:
        best_scores[line & 1] = tree.nodes[tree.node_at(line)].score
    for group in band:  # Both children's sums of one group stay in the cache from the subtraction on.
        subtract_sibling(tree, tree.pairs[number], groups.starts[group], groups.starts[group + 1])
        for line in lines:
            if tree.nodes[tree.node_at(line)].can_split:
                best_scores[line & 1] = stages.splitter.scan_group(
                    tree, line, groups, group, scorer, best_scores[line & 1]
                )
    is_last_band = fetch_add(stages.bands_left, number, -1) == 1
    if is_last_band:
        for line in lines:
            stages.splitter.choose_split(tree, line, groups, scorer)


@inline
def _queue_splits(tree: GrowerState) -> None:
    """Let the nodes that found a split wait. Each keeps its histogram if its children will need it, and room allows."""
    counts = tree.counts[0]
    for pair in tree.pairs[: counts.n_pairs]:
        # The left child goes first, whichever was smaller, so that the tree does not depend on the ranks.
        for index in (min(pair.smaller_child, pair.larger_child), max(pair.smaller_child, pair.larger_child)):
            if index == NONE:
                continue
            node = tree.nodes[index]
            if node.feature != NONE:
                add_waiting(tree, index)
            is_needed = node.feature != NONE and node.depth + 1 < tree.params.max_depth
            if not is_needed or counts.n_free_histograms < len(tree.pairs):
                tree.release_histogram(node)
    counts.n_pairs = 0


@inline
def _split_next_batch(threads: Threads, tree: GrowerState, stages: Stages, scorer: Scorer) -> None:
    counts = tree.counts[0]
    if tree.params.is_best_first:
        move_best_to_end(tree.nodes, tree.waiting[: counts.n_waiting])
    size = min(min(counts.n_waiting, tree.params.batch_size), (len(tree.nodes) - counts.n_nodes) // 2)
    counts.n_waiting -= size
    batch = tree.waiting[counts.n_waiting : counts.n_waiting + size]
    for index in batch:
        _add_children(tree, stages, scorer, index)
    stages.partitioner.partition(threads, tree, batch)
    for index in batch:
        _pair_children(tree, tree.nodes[index])


@inline
def _add_children(tree: GrowerState, stages: Stages, scorer: Scorer, index: int) -> None:
    node = tree.nodes[index]
    stages.bounds.before_split(tree.nodes[: tree.counts[0].n_nodes], index, scorer.max_leaf_value)
    node.left = tree.counts[0].n_nodes
    tree.counts[0].n_nodes += 2
    left, right = tree.nodes[node.left], tree.nodes[node.left + 1]
    for child in tree.nodes[node.left : node.left + 2]:
        child.parent = index
        child.depth = node.depth + 1
        child.histogram = child.left = NONE
        child.lower_bound, child.upper_bound = node.lower_bound, node.upper_bound
        child.leaf_value = node.leaf_value
    G, H = node.left_gradients, node.left_hessians
    scorer.set_sums(left, G, H, node.further_lambda)
    scorer.set_sums(right, node.sum_gradients - G, node.sum_hessians - H, node.further_lambda)
    left.seed, right.seed = draw_bits(node.seed, -1), draw_bits(node.seed, -2)
    direction = stages.splitter.directions[node.feature]
    stages.bounds.after_split(tree.nodes[: tree.counts[0].n_nodes], node, direction, scorer.max_leaf_value)


@inline
def _pair_children(tree: GrowerState, node: Record) -> None:
    """Count the children's rows, and ask for their histograms unless they are leaves."""
    left, right = tree.nodes[node.left], tree.nodes[node.left + 1]
    left.n_sampled = tree.count_rows(node.left, range(tree.rows.n_sampled_shards))
    left.n_rows = left.n_sampled + tree.count_rows(node.left, range(tree.rows.n_sampled_shards, len(tree.rows.spans)))
    right.n_sampled = node.n_sampled - left.n_sampled
    right.n_rows = node.n_rows - left.n_rows
    if not tree.needs_search(node):
        if node.histogram != NONE:
            tree.release_histogram(node)
    elif node.histogram != NONE:
        # Processes must agree on the smaller child, and they share only its sums.
        is_right = (
            right.sum_hessians < left.sum_hessians if tree.params.is_distributed else right.n_sampled < left.n_sampled
        )
        smaller_child, larger_child = node.left + is_right, node.left + 1 - is_right
        tree.nodes[larger_child].histogram = node.histogram
        tree.add_pair(smaller_child, larger_child)
    else:
        tree.add_pair(node.left, NONE)
        tree.add_pair(node.left + 1, NONE)
