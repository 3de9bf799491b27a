"""Dividing the open nodes of a batch of trees among threads. No choice here changes a tree."""

from __future__ import annotations

import numpy as np

from ...data.sparse import as_starts
from ...kernels.jit import Array
from ...kernels.tree.draws import list_draws
from ...kernels.tree.grower import NODE_OVERHEAD, Grower, Jobs, list_stacks
from ...kernels.tree.pool import NODE
from ...kernels.tree.search import TIE

SUBTREES_PER_THREAD = 12  # Larger nodes are split first, so that whole subtrees are small enough to even out.
LEAST_BUDGET = 50_000  # Less work does not repay a return to Python.
CHAIN_NODES = 64  # that a job splits in a row, where a node costs the same at any size
FEWEST_TRIAL_ROWS = 20_000  # of a node whose search threads share

NO_TRIALS, NO_STARTS, NO_FEATURES = np.empty(0, NODE), np.empty(0, np.int64), np.empty(0, np.int32)


def open_nodes(nodes: Array, tops: Array, waiting: Array) -> Array:
    """Those on the jobs' stacks and those that were no job, largest first."""
    stacked = np.empty(list_stacks(nodes, tops, tops[:0]), np.int64)
    list_stacks(nodes, tops, stacked)
    queue = np.concatenate([stacked, waiting])
    return queue[np.argsort(-nodes["size"][queue], kind="stable")]


def next_jobs(grower: Grower, queue: Array, n_threads: int, n_rows: int) -> Jobs:
    """For the first nodes of the queue. `n_rows` are those of the whole batch."""
    params, sizes = grower.params, grower.pool.nodes["size"][queue]
    n_large = np.count_nonzero(sizes > n_rows / (SUBTREES_PER_THREAD * n_threads)) if n_threads > 1 else 0
    budget = params.max_work
    if n_large:
        works = np.minimum((sizes[:n_large] + NODE_OVERHEAD) * params.work_per_row, params.most_node_work)
        is_capped = works[0] == params.most_node_work  # A sparse node sheds few rows at each split.
        budget = min(
            budget, int(max(LEAST_BUDGET, works.sum() / max(n_threads, n_large))) * (CHAIN_NODES if is_capped else 1)
        )
    return Jobs(
        queue[: n_large or None].copy(), budget, params.max_work * n_threads // 2, NO_TRIALS, NO_STARTS, NO_FEATURES
    )


def plan_trials(grower: Grower, jobs: Jobs, n_threads: int) -> Jobs | None:
    """Divide the features of each node that is more than a thread's share of the jobs."""
    params, nodes = grower.params, grower.pool.nodes[jobs.nodes[:n_threads]]
    shares = nodes["size"] * (n_threads / grower.pool.nodes["size"][jobs.nodes].sum())
    n_trials = (
        np.ceil(shares)
        .clip(max=params.max_features)
        .astype(int)[(shares > 1.25) & (nodes["size"] >= FEWEST_TRIAL_ROWS)]
    )
    if not len(n_trials) or n_trials[0] == 1:
        return None
    order = np.arange(len(grower.bins.features), dtype=np.int32)
    draws = np.empty((len(n_trials), params.max_features), np.int32)
    for seed, features in zip(nodes["seed"], draws, strict=False):
        list_draws(seed, params.shuffles, order, np.empty_like(order), features)
    starts = as_starts(
        np.concatenate([np.diff(np.arange(n + 1) * params.max_features // n) for n in n_trials.tolist()])
    )
    tried = np.repeat(jobs.nodes[: len(n_trials)], n_trials)
    trials = grower.pool.nodes[tried]
    trials["feature"], trials["gain"] = -1, -np.inf
    return jobs._replace(nodes=tried, budget=1, trials=trials, shortlist_starts=starts, shortlists=draws.reshape(-1))


def with_shortlists(jobs: Jobs, tried: Array, trials: Array) -> Jobs:
    """Each tried node's shortlist holds the winners that may tie with its best, in the order of their draws."""
    lengths, shortlists = np.zeros(len(jobs.nodes), np.int64), []
    for job, own in enumerate(np.split(trials, np.flatnonzero(np.diff(tried)) + 1)):
        margin = 1000 * TIE * own["weight"] * (own["impurity"] + 1)
        shortlists.append(own["feature"][(own["gain"] >= own["gain"].max() - margin) & (own["feature"] >= 0)])
        lengths[job] = len(shortlists[-1])
    return jobs._replace(shortlist_starts=as_starts(lengths), shortlists=np.concatenate(shortlists))
