"""Keeping rounding from hiding rows: the check before a tree's terms are packed, and the exact sums of its leaves."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, add_pair, inline, int64, parallel_for, stack_array, step
from ..jit.simd import LANES, load, load_pairs, splat, store, where
from ..vector_math import absolute, minimum, sum_lanes
from .gradients import SUM_BLOCK
from .scoring import LOST_STEPS, NEAR_STEPS, Penalties, Scorer, exact_step, packed_step
from .state import NONE, GrowerState
from .summing import GRADIENT, HESSIAN, WHOLE, Terms, by_turns

LEAF_PRECISION = 2.0**-16  # A leaf whose sums may be off by a larger share is summed again.
CHUNK_ROWS = 512  # are rounded together, and then added to their leaves
CHUNK_TERMS = 2 * CHUNK_ROWS
# The passes over the rows. The first replaces the histograms' sums, and the second adds what it left over.
FIRST_PASS, SECOND_PASS, NO_PASS = range(3)


@inline
def _count_shard(shard: int, worker: int, n_shards: int, grad_hess: Array, totals: Record, out: Array) -> None:
    per_gradient, per_hessian = 1 / packed_step(totals.top_gradient), 1 / packed_step(totals.top_hessian)
    rounder = WHOLE * exact_step(totals.hessians)
    n_lost = n_near = lost_hessians = splat(0.0)
    for first in range(2 * shard * SUM_BLOCK, len(grad_hess), 2 * n_shards * SUM_BLOCK):
        for i in range(first, min(len(grad_hess), first + 2 * SUM_BLOCK), 2 * LANES):
            gradients, hessians = load_pairs(grad_hess, i)
            steps = minimum(
                where(absolute(gradients) > 0.0, absolute(gradients) * per_gradient, np.inf),
                where(hessians > 0.0, hessians * per_hessian, np.inf),
            )
            n_near += where(steps < NEAR_STEPS, 1.0, 0.0)
            n_lost += where(steps < LOST_STEPS, 1.0, 0.0)
            lost_hessians += where(steps < LOST_STEPS, hessians + rounder - rounder, 0.0)
    out[shard, 0], out[shard, 1], out[shard, 2] = sum_lanes(n_lost), sum_lanes(n_near), sum_lanes(lost_hessians)


@step
def count_small_terms(
    column: int, threads: Threads, grad_hess: Array, penalties: Penalties, totals: Array, by_shard: Array
) -> None:
    """Count the rows that packing would round to almost nothing. `by_shard` is room for each shard's three sums."""
    own, n_shards = totals[column], len(by_shard)
    own.n_lost = own.n_near = own.lost_hessians = 0.0
    if penalties.has_even_terms(own):
        parallel_for(threads, n_shards, _count_shard, (n_shards, grad_hess, own, by_shard))
        for shard in range(n_shards):
            own.n_lost += by_shard[shard, 0]
            own.n_near += by_shard[shard, 1]
            own.lost_hessians += by_shard[shard, 2]


class LeafSums(NamedTuple):
    by_shard: Array  # (shards, 2 × nodes): each node's G and H, which end up in the first line
    paused_pass: Array  # one cell: the pass whose sums Python has just added up over all processes, or NO_PASS


class PassSteps(NamedTuple):
    """A pass sums multiples of `gradient` and `hessian`, in what rounding to the `taken` steps leaves over."""

    gradient: float
    hessian: float
    taken_gradient: float  # 0 in the first pass
    taken_hessian: float


@inline
def _sum_shard(shard: int, worker: int, grad_hess: Array, leaves: Array, steps: PassSteps, by_shard: Array) -> None:
    own, chunk = by_shard[shard], stack_array(CHUNK_TERMS, np.float64)
    rounders = by_turns(steps.gradient, steps.hessian) * WHOLE
    takers = by_turns(steps.taken_gradient, steps.taken_hessian) * WHOLE
    for block in range(shard * SUM_BLOCK, len(leaves), len(by_shard) * SUM_BLOCK):
        for first in range(block, min(len(leaves), block + SUM_BLOCK), CHUNK_ROWS):
            ends = leaves[first : first + CHUNK_ROWS]
            for i in range(0, 2 * len(ends), LANES):
                terms = load(grad_hess, 2 * first + i)
                terms -= where(takers > 0.0, terms + takers - takers, 0.0)
                store(chunk, i, terms + rounders - rounders)
            for i in range(len(ends)):
                add_pair(own, 2 * int64(ends[i]), chunk[2 * i + GRADIENT], chunk[2 * i + HESSIAN])


@inline
def _sum_leaves(threads: Threads, tree: GrowerState, terms: Terms, steps: PassSteps, by_shard: Array) -> None:
    n_cells = 2 * tree.counts[0].n_nodes
    for shard in range(len(by_shard)):
        for i in range(n_cells):
            by_shard[shard, i] = 0.0
    parallel_for(threads, len(by_shard), _sum_shard, (terms.grad_hess, tree.rows.leaves, steps, by_shard))
    for shard in range(1, len(by_shard)):
        for i in range(n_cells):
            by_shard[0, i] += by_shard[shard, i]


@inline
def _take_sums(nodes: Array, sums: Array, scorer: Scorer, share_kept: float) -> None:
    """Give the nodes their new sums and values. Their bounds stay, so monotonic constraints still hold."""
    for index in range(len(nodes) - 1, 0, -1):
        add_pair(sums, 2 * nodes[index].parent, sums[2 * index + GRADIENT], sums[2 * index + HESSIAN])
    for index in range(len(nodes)):
        node, further_lambda = nodes[index], 0.0
        G = share_kept * node.sum_gradients + sums[2 * index + GRADIENT]
        H = share_kept * node.sum_hessians + sums[2 * index + HESSIAN]
        node.leaf_value = -G / max(H + scorer.reg_lambda, 1e-300)
        if index:
            node.leaf_value, further_lambda = nodes[node.parent].leaf_value, nodes[node.parent].further_lambda
        scorer.set_sums(node, G, H, further_lambda)


@inline
def _count_imprecise(nodes: Array, scorer: Scorer, gradient_step: float, hessian_step: float) -> int:
    count = 0
    for node in nodes:
        is_small = node.n_rows * gradient_step > LEAF_PRECISION * abs(node.sum_gradients)
        is_light = node.n_rows * hessian_step > LEAF_PRECISION * (node.sum_hessians + scorer.reg_lambda)
        count += (node.left == NONE) & (is_small | is_light)
    return count


@step
def refine_leaves(
    column: int, threads: Threads, tree: GrowerState, terms: Terms, penalties: Penalties, totals: Array, out: LeafSums
) -> bool:
    """Sum the leaves from their rows again, where the histograms' rounding could show in their values.

    In a distributed fit it pauses after each pass, for the sums to be added up.
    """
    rounding, nodes = terms.rounding[0], tree.nodes[: tree.counts[0].n_nodes]
    scorer = penalties.scorer(totals[column], rounding)
    gradient_step, hessian_step = exact_step(totals[column].gradients), exact_step(totals[column].hessians)
    is_summed = out.paused_pass[0] != NO_PASS
    if not (
        is_summed or rounding.is_packed or rounding.tick or _count_imprecise(nodes, scorer, gradient_step, hessian_step)
    ):
        return False
    for number in range(out.paused_pass[0] if is_summed else FIRST_PASS, NO_PASS):
        steps = PassSteps(gradient_step, hessian_step, 0.0, 0.0)
        if number == SECOND_PASS:
            if not _count_imprecise(nodes, scorer, gradient_step, hessian_step):
                break
            finer = exact_step(1.0 * penalties.n_rows)
            steps = PassSteps(finer * gradient_step, finer * hessian_step, gradient_step, hessian_step)
        if not is_summed:
            _sum_leaves(threads, tree, terms, steps, out.by_shard)
            if tree.params.is_distributed:
                out.paused_pass[0] = number
                return True
        is_summed = False
        _take_sums(nodes, out.by_shard[0], scorer, 1.0 * (number == SECOND_PASS))
    out.paused_pass[0] = NO_PASS
    return False
