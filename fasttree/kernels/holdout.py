"""Held-out rows in one tree: which nodes they visit, and how their error changes as nodes are cut or opened.

A row with a blended gap is in several subtrees at once, so errors do not add up over leaves. Each row's
present output is kept instead, and the error is always that of the whole tree's prediction.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64

from .binning import Matrix
from .compiler import Array, kernel, step
from .nodes import NO_CHILD, Routes, branch_of_row
from .traversal import add_blend, first_largest

VISIT = np.dtype([("row", np.int64), ("share", np.float64)])
WORK_PER_CALL = 20_000_000  # visits between two returns to Python


class Visits(NamedTuple):
    """A node's rows are `items[spans[node, 0] : spans[node, 1]]`."""

    items: Array  # VISIT
    spans: Array
    shares: Array  # per node, the part of a blended gap that it takes from its parent


@step
def spread(routes: Routes, X: Matrix, visits: Visits, node: int, top: int, weights: Array) -> int:
    """List the children's visits from `top` on, and return their end, or -1 for lack of room.

    Given the rows' `weights`, gaps are shared as the known rows are; otherwise as the training rows were.
    """
    items, spans, shares = visits
    children, n_gaps, known = range(routes.left[node], routes.right[node] + 1), 0, 0.0
    for child in children:
        spans[child, 1], shares[child] = 0, 0.0 if len(weights) else routes.weight[child]
    for visit in items[spans[node, 0] : spans[node, 1]]:
        taken = branch_of_row(routes, 0, node, X, visit.row)
        n_gaps += taken == NO_CHILD
        if taken != NO_CHILD:
            spans[children.start + taken, 1] += 1
            shares[children.start + taken] += visit.share * weights[visit.row] if len(weights) else 0.0
    for child in children:
        known += shares[child]
    for child in children:
        shares[child] = shares[child] / known if known > 0 else 1.0 / len(children)
        spans[child, 0], spans[child, 1], top = top, top, top + spans[child, 1] + n_gaps * (shares[child] > 0)
    if top > len(items):
        return -1
    for visit in items[spans[node, 0] : spans[node, 1]]:
        taken = branch_of_row(routes, 0, node, X, visit.row)
        first, stop = (
            (children.start, children.stop)
            if taken == NO_CHILD
            else (children.start + taken, children.start + taken + 1)
        )
        for child in range(first, stop):
            if taken != NO_CHILD or shares[child] > 0:
                copy = items[spans[child, 1]]
                copy.row, copy.share = visit.row, visit.share * (shares[child] if taken == NO_CHILD else 1.0)
                spans[child, 1] += 1
    return top


@kernel
def list_visits(routes: Routes, X: Matrix, visits: Visits, node: int, top: int) -> tuple[int, int]:
    """Spread the nodes from `node` on, until room or time runs out. Returns the next node and the new top."""
    first_top = top
    while node < len(routes.feature) and top - first_top < WORK_PER_CALL:
        if routes.feature[node] >= 0:
            end = spread(routes, X, visits, node, top, visits.shares[:0])
            if end < 0:
                break
            top = end
        node += 1
    return node, top


class Trial(NamedTuple):
    routes: Routes  # its `feature` is a view of the one below
    feature: Array  # -1 where the tree is cut for now
    value: Array
    X: Matrix
    visits: Visits
    truth: Array  # per row, its class or value
    weights: Array
    has_classes: bool
    outputs: Array  # (rows, k)
    line: Array  # (k,) working space

    @step
    def loss(self, row: int, output: Array) -> float:
        if self.has_classes:
            return 1.0 * (first_largest(output) != self.truth[row])
        return (output[0] - self.truth[row]) ** 2

    @step
    def change(self, node: int, opens: bool, commits: bool) -> tuple[float, float, float]:
        """For cutting or opening a node that is inner in `feature`: its rows' weighted loss before and after, and the
        change in their weighted squared losses."""
        before, after, squares, line, spans = 0.0, 0.0, 0.0, self.line, self.visits.spans
        for visit in self.visits.items[spans[node, 0] : spans[node, 1]]:
            output, is_whole = self.outputs[visit.row], visit.share == 1.0
            for k in range(len(line)):
                line[k] = 0.0 if opens or not is_whole else self.value[node, k]
            if opens or not is_whole:
                add_blend(self.routes, self.value, 0, node, self.X, visit.row, line)
            if not is_whole:
                for k in range(len(line)):
                    line[k] = output[k] + (visit.share if opens else -visit.share) * (line[k] - self.value[node, k])
            old, new, weight = self.loss(visit.row, output), self.loss(visit.row, line), self.weights[visit.row]
            before, after, squares = (
                before + weight * old,
                after + weight * new,
                squares + weight * (new * new - old * old),
            )
            for k in range(len(line) * commits):
                output[k] = line[k]
        return before, after, squares


@kernel
def cut_where_better(trial: Trial, nodes: Array, cuts_ties: bool) -> None:
    """Reduced-error pruning, if `nodes` are the inner ones from the bottom up."""
    for node in nodes:
        before, after, _ = trial.change(node, False, False)
        if after <= before * (1 + 1e-11) if cuts_ties else after < before * (1 - 1e-11):
            trial.change(node, False, True)
            trial.feature[node] = -1


@kernel
def open_where_better(trial: Trial, nodes: Array, tested: Array, parent: Array) -> None:
    """Pre-pruning, if the trial starts as one leaf and `nodes` are the inner ones from the top down."""
    for node in nodes:
        if node == 0 or trial.feature[parent[node]] >= 0:
            trial.feature[node] = tested[node]
            before, after, _ = trial.change(node, True, False)
            if after < before * (1 - 1e-11):
                trial.change(node, True, True)
            else:
                trial.feature[node] = -1


@kernel
def cut_in_turn(trial: Trial, nodes: Array, changes: Array) -> None:
    """Write how each cut changes the sum of the losses, and of their squares."""
    for i in range(len(nodes)):
        before, after, squares = trial.change(int64(nodes[i]), False, True)
        trial.feature[nodes[i]], changes[i, 0], changes[i, 1] = -1, after - before, squares
