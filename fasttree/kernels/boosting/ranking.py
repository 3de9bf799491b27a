"""LambdaMART's gradients and hessians for NDCG (Burges, 2010), one query at a time.

Each pair of documents adds the derivatives of a logistic loss on their scores' difference, weighted by the change in
NDCG that swapping them would bring. As in LightGBM, pairs that are far apart in score count less, and a query's total
is damped by a logarithm. The pairwise loss weighs all pairs alike.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ..jit import Array, Threads, inline, kernel, parallel_for, step
from ..jit.simd import LANES, lane_numbers, load, splat, store, where
from ..sorting import sort_by
from ..vector_math import absolute, exp, maximum, sum_lanes
from .gradients import RowSample, Schedule
from .losses import GivenDerivatives

TOP = 30  # One document of a pair must be ranked this high.
QUERIES_PER_TASK = 32
N_LINES = 5
SCORE, ODDS, GAIN, RANKED_GRADIENT, RANKED_HESSIAN = range(N_LINES)  # lines of `Queries.room`, by rank


class Queries(NamedTuple):
    starts: Array  # (queries + 1,): where each query starts in `rows` and `order`
    rows: Array  # the rows, query after query
    order: Array  # each query's places in its part of `rows`, by falling score
    gains: Array  # (rows,): 2 ** relevance − 1
    discounts: Array  # by rank
    ideals: Array  # (queries,): the best DCG at `TOP`
    is_pairwise: bool
    room: Array  # (threads, N_LINES, longest query + LANES)


@inline
def _sort_query(queries: Queries, query: int, scores: Array, keys: Array) -> None:
    """Equal scores keep the order of their rows. The last round's order is a good start."""
    start, stop = queries.starts[query], queries.starts[query + 1]
    for i in range(stop - start):
        keys[i] = -scores[queries.rows[start + i]]
    sort_by(queries.order[start:stop], keys)


@inline
def _add_pairs(room: Array, discounts: Array, n: int, is_pairwise: bool) -> float:
    """Fill the lines of the derivatives, and return the sum of the pairs' gradients without signs."""
    damping = 1.0 if room[SCORE, 0] > room[SCORE, n - 1] else 0.0
    total = splat(0.0)
    for i in range(min(TOP, n - 1)):
        score, odds, gain, discount = room[SCORE, i], room[ODDS, i], room[GAIN, i], discounts[i]
        own_gradient = own_hessian = splat(0.0)
        for j in range(i + 1, n, LANES):
            lead = gain - load(room, (GAIN, j))
            their_odds = load(room, (ODDS, j))
            change = absolute(lead) * (discount - load(discounts, j))
            change = where(lane_numbers() < n - j, where(change > 0.0, 1.0, 0.0) if is_pairwise else change, 0.0)
            distance = 1.0 + damping * (score - load(room, (SCORE, j)) - 0.99)
            # The chance of the wrong order, over the distance: one division serves both.
            ratio = where(lead > 0.0, their_odds, odds) / ((odds + their_odds) * distance)
            size = change * ratio
            gradient = where(lead > 0.0, size, 0.0 - size)
            hessian = size * maximum(1.0 - ratio * distance, 0.0)
            store(room, (RANKED_GRADIENT, j), load(room, (RANKED_GRADIENT, j)) + gradient)
            store(room, (RANKED_HESSIAN, j), load(room, (RANKED_HESSIAN, j)) + hessian)
            own_gradient += gradient
            own_hessian += hessian
            total += size
        room[RANKED_GRADIENT, i] -= sum_lanes(own_gradient)
        room[RANKED_HESSIAN, i] += sum_lanes(own_hessian)
    return 2 * sum_lanes(total)


@inline
def _dcg(room: Array, discounts: Array, n: int) -> float:
    """Rows with equal scores share their gains."""
    dcg = gains = run_discounts = 0.0
    first = 0
    for i in range(n):
        gains += room[GAIN, i]
        run_discounts += discounts[i] * (i < TOP)
        if i == n - 1 or room[SCORE, i + 1] != room[SCORE, i]:
            dcg += gains * run_discounts / (i + 1 - first)
            gains, run_discounts, first = 0.0, 0.0, i + 1
    return dcg


@inline
def _differentiate_query(
    queries: Queries, query: int, scores: Array, is_drawn: bool, room: Array, out: GivenDerivatives
) -> float:
    """Write the derivatives of one query's rows, and return its NDCG."""
    _sort_query(queries, query, scores, room[SCORE])
    start, stop, ideal = queries.starts[query], queries.starts[query + 1], queries.ideals[query]
    rows, order, n = queries.rows[start:stop], queries.order[start:stop], stop - start
    for i in range(n):
        room[SCORE, i] = scores[rows[order[i]]]
        room[GAIN, i] = queries.gains[rows[order[i]]]
    dcg = _dcg(room, queries.discounts, n)
    store(room, (SCORE, n), room[SCORE, n - 1])  # The lanes past the end need harmless numbers.
    for i in range(0, n + LANES, LANES):
        store(room, (ODDS, i), exp(maximum(load(room, (SCORE, i)) - room[SCORE, 0], -300.0)))
        store(room, (RANKED_GRADIENT, i), 0.0)
        store(room, (RANKED_HESSIAN, i), 0.0)
    total = _add_pairs(room, queries.discounts, n, queries.is_pairwise) if is_drawn and ideal > 0 else 0.0
    factor = math.log2(1 + total / (1.0 if queries.is_pairwise else ideal)) / total if total > 0 else 0.0
    for i in range(n):
        out.gradients[0, rows[order[i]]] = factor * room[RANKED_GRADIENT, i]
        out.hessians[0, rows[order[i]]] = factor * room[RANKED_HESSIAN, i]
    return dcg / ideal if ideal > 0 else 1.0


@inline
def _queries_of(task: int, queries: Queries) -> Any:
    return range(task * QUERIES_PER_TASK, min(len(queries.ideals), (task + 1) * QUERIES_PER_TASK))


@inline
def _differentiate_task(
    task: int, worker: int, queries: Queries, scores: Array, sample: RowSample, out: GivenDerivatives, ndcgs: Array
) -> None:
    for query in _queries_of(task, queries):
        is_drawn = sample.draw(queries.rows[queries.starts[query]]) < sample.share
        ndcgs[query] = _differentiate_query(queries, query, scores, is_drawn, queries.room[worker], out)


@step
def compute_lambdas(
    index: int,
    threads: Threads,
    queries: Queries,
    scores: Array,
    schedule: Schedule,
    out: GivenDerivatives,
    ndcgs: Array,
    n_queries: int,
    mean_loss: Array,
) -> None:
    """Write the rows' derivatives, and this process's part of 1 less the mean NDCG at `TOP` of all `n_queries`.

    The sample takes or leaves whole queries.
    """
    n_tasks = -(-len(ndcgs) // QUERIES_PER_TASK)
    parallel_for(threads, n_tasks, _differentiate_task, (queries, scores, schedule.sample(), out, ndcgs))
    mean_loss[0] = 0.0
    for ndcg in ndcgs:
        mean_loss[0] += (1 - ndcg) / n_queries


@kernel
def sort_queries(queries: Queries, scores: Array) -> None:
    """Bring `queries.order` up to date."""
    for query in range(len(queries.ideals)):
        _sort_query(queries, query, scores, queries.room[0, SCORE])
