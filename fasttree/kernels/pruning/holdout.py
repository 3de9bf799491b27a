"""Held-out rows in one tree: which nodes they visit, and how their error changes as nodes are cut or opened.

A row with a blended missing value is in several subtrees at once, so errors do not add up over leaves. Each row's
present output is kept instead, and the error is always that of the whole tree's prediction.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, inline, int64, kernel
from ..matrix import Matrix
from ..nodes import Routes
from ..predict.routing import NO_CHILD, branch_of_row
from ..predict.traversal import add_blend, first_largest
from ..values import LeafValues

VISIT = np.dtype([("row", np.int64), ("share", np.float64)])
WORK_PER_CALL = 20_000_000  # visits between two returns to Python
FIRST, END = range(2)  # of a node's visits


class Visits(NamedTuple):
    """A node's rows are `items[spans[node, FIRST] : spans[node, END]]`."""

    items: Array  # VISIT
    spans: Array
    shares: Array  # per node, the part of a blended missing value that it takes from its parent


@inline
def spread(routes: Routes, X: Matrix, visits: Visits, node: int, top: int, weights: Array) -> int:
    """List the children's visits from `top` on, and return their end, or -1 for lack of room.

    Given the rows' `weights`, missing values are shared as the known rows are; otherwise as the training rows were.
    """
    items = visits.items
    spans = visits.spans
    shares = visits.shares
    children = range(routes.left[node], routes.right[node] + 1)
    n_missing = 0
    known = 0.0
    for child in children:
        spans[child, END] = 0
        shares[child] = 0.0 if len(weights) else routes.weight[child]
    for visit in items[spans[node, FIRST] : spans[node, END]]:
        taken = branch_of_row(routes, 0, node, X, visit.row)
        n_missing += taken == NO_CHILD
        if taken != NO_CHILD:
            spans[children.start + taken, END] += 1
            shares[children.start + taken] += visit.share * weights[visit.row] if len(weights) else 0.0
    for child in children:
        known += shares[child]
    for child in children:
        shares[child] = shares[child] / known if known > 0 else 1.0 / len(children)
        n_visits = spans[child, END] + n_missing * (shares[child] > 0)
        spans[child, FIRST] = spans[child, END] = top
        top += n_visits
    if top > len(items):
        return -1
    for visit in items[spans[node, FIRST] : spans[node, END]]:
        taken = branch_of_row(routes, 0, node, X, visit.row)
        reached = children if taken == NO_CHILD else range(children.start + taken, children.start + taken + 1)
        for child in reached:
            if taken != NO_CHILD or shares[child] > 0:
                copy = items[spans[child, END]]
                copy.row = visit.row
                copy.share = visit.share * (shares[child] if taken == NO_CHILD else 1.0)
                spans[child, END] += 1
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
    values: LeafValues  # with a line for every node
    X: Matrix
    visits: Visits
    truth: Array  # per row, its class or value
    weights: Array
    has_classes: bool
    outputs: Array  # (rows, k)
    line: Array  # (k,) working space

    @inline
    def loss(self, row: int, output: Array) -> float:
        if self.has_classes:
            return 1.0 * (first_largest(output) != self.truth[row])
        return (output[0] - self.truth[row]) ** 2

    @inline
    def change(self, node: int, opens: bool, commits: bool) -> tuple[float, float, float]:
        """For cutting or opening a node that is inner in `feature`: its rows' weighted loss before and after, and the
        change in their weighted squared losses."""
        before = 0.0
        after = 0.0
        squares = 0.0
        line = self.line
        value = self.values.table[node]
        spans = self.visits.spans
        for visit in self.visits.items[spans[node, FIRST] : spans[node, END]]:
            output = self.outputs[visit.row]
            is_whole = visit.share == 1.0
            for k in range(len(line)):
                line[k] = 0.0 if opens or not is_whole else value[k]
            if opens or not is_whole:
                add_blend(self.routes, self.values, 0, node, self.X, visit.row, line)
            if not is_whole:
                for k in range(len(line)):
                    line[k] = output[k] + (visit.share if opens else -visit.share) * (line[k] - value[k])
            old = self.loss(visit.row, output)
            new = self.loss(visit.row, line)
            weight = self.weights[visit.row]
            before = before + weight * old
            after = after + weight * new
            squares = squares + weight * (new * new - old * old)
            if commits:
                for k in range(len(line)):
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
        trial.feature[nodes[i]] = -1
        changes[i, 0] = after - before
        changes[i, 1] = squares
