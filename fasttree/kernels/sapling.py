"""A boosted tree while it grows: its nodes, its rows and its histograms."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import histograms
from .binning import Bins
from .compiler import Array, Record, step
from .histograms import Groups, Source
from .lanes import largest, splat
from .objective import Objective
from .parallel import Team

_FLOATS = ("G", "H", "low", "high", "least", "step", "score", "gain", "left_G", "left_H", "threshold")
_INTEGERS = ("parent", "depth", "n_rows", "slot", "feature", "cut", "kind", "gap", "left")
# G and H are the sums, `least` what H a child needs, and `low` and `high` bound the step.
NODE = np.dtype([*((name, np.float64) for name in _FLOATS), *((name, np.int64) for name in _INTEGERS)])
STATE = np.dtype([(name, np.int64) for name in ("n_nodes", "n_waiting", "n_free", "n_jobs")])
# `filled` gets a histogram from its rows. `derived`, if any, holds its parent's, and takes that one off it.
JOB = np.dtype([("filled", np.int64), ("derived", np.int64), ("sums", np.int64)])
# How far a job's sums are: whole, in a part per shard, or left to the thread that searches them, in its own cache.
WHOLE, IN_PARTS, PUT_OFF = range(3)
NONE = -1
SET_WORDS = 8
SHARED_WORK = 12_000  # cells or bins; less is not worth waking other threads for


class Shape(NamedTuple):
    max_depth: int
    is_best_first: bool
    n_per_node: int  # features drawn
    most_per_path: int  # distinct features
    interactions: Array  # (sets, features): a path's features must share a set; may be empty
    directions: Array  # per feature
    pauses: bool  # after every batch of histograms
    batch: int  # nodes that are split together


class Sapling(NamedTuple):
    bins: Bins
    shape: Shape
    source: Source
    state: Array  # one STATE
    nodes: Array
    words: Array  # (nodes, SET_WORDS)
    waiting: Array  # nodes that have a split and no children yet
    rows: Array  # (3, rows): the root's, and those of odd and of even depths
    spans: Array  # (shards, nodes, 2): each node's part of `rows`
    leaves: Array  # per row, the leaf that it ends in
    slots: Array  # histograms
    free: Array  # slots
    jobs: Array  # JOB; two for each node of a batch at most
    parts: Array  # (shards after the first, jobs): their histograms
    findings: Array  # (jobs, 2, N_FINDINGS, features in use): for `filled` and `derived`
    branches: Array  # (batch, codes): each code's branch


@step
def some_of(team: Team, work: int) -> Team:
    return Team(team.n_threads if work > SHARED_WORK else 1, team.launcher)


@step
def layer(depth: int) -> int:
    return 2 - (depth & 1) if depth else 0


@step
def settle(node: Record, objective: Objective, G: float, H: float) -> None:
    best_step = objective.best_step(node, splat(G), splat(H))
    node.G, node.H, node.step, node.score = (
        G,
        H,
        largest(best_step),
        largest(objective.score(splat(G), splat(H), best_step)),
    )


@step
def sum_rows(tree: Sapling, groups: Groups, index: int, shards: Any, first: int, stop: int, histogram: Array) -> None:
    """Write the sums of a node's rows in some shards, for the groups from `first` to `stop`."""
    histograms.clear(histogram, groups.starts[first], groups.starts[stop])
    for shard in shards:
        rows = tree.rows[layer(tree.nodes[index].depth), tree.spans[shard, index, 0] : tree.spans[shard, index, 1]]
        histograms.fill(tree.source, groups, first, stop, rows, histogram)
