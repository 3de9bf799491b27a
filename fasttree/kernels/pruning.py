"""Pruning one tree: the cost-complexity path, the errors of held-out rows, and C4.5's error-based pruning.

A row with a blended missing value is in several subtrees at once, so errors do not add up over leaves. Each row's
present output is kept instead, and the error is always that of the whole tree's prediction.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from .jit import Array, inline, int64, kernel
from .matrix import Matrix
from .nodes import LeafValues, Nodes, Routes
from .predict.traversal import NO_CHILD, add_blend, branch_of_row, first_largest

# The cost-complexity path, bottom up in O(nodes log nodes).
#
# A subtree is a heap of the cuts that it would make alone, highest alpha on top. Its root's cut swallows those that
# would come no sooner than its own. The heaps are skew heaps, so two merge in logarithmic time.


# Cutting a node raises the cost by `rise` and takes away `n_leaves`, once the cuts before it are made.
CUT = np.dtype(
    [
        ("alpha", np.float64),
        ("rise", np.float64),
        ("n_leaves", np.int64),
        ("is_cut", np.bool_),  # false at leaves, and where an ancestor is cut first
        ("first", np.int64),
        ("second", np.int64),
    ],
    align=True,
)


@inline
def _merge(links: Array, a: int, b: int) -> int:
    top = -1
    last = -1
    while a >= 0 or b >= 0:
        if a < 0 or (b >= 0 and links[b].alpha > links[a].alpha):
            a, b = b, a
        if last < 0:
            top = a
        else:
            links[last].first = a
        if b < 0:
            break
        last = a
        a = links[a].second
        links[last].second = links[last].first
        links[last].first = -1
    return top


@kernel
def find_links(feature: Array, left: Array, right: Array, cost: Array, links: Array) -> None:
    """Fill `links`, which comes zeroed, given each node's cost as a leaf."""
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] < 0:
            continue
        link = links[node]
        below = -1
        link.rise = cost[node]
        link.n_leaves = right[node] - left[node]
        for child in range(left[node], right[node] + 1):
            link.rise -= cost[child]
            below = _merge(links, below, child if feature[child] >= 0 else -1)
        link.rise = link.rise if link.rise > 1e-13 * cost[node] else 0.0
        while below >= 0 and links[below].alpha * (1 + 1e-12) >= link.rise / link.n_leaves:
            swallowed = links[below]
            link.rise = link.rise + swallowed.rise
            link.n_leaves = link.n_leaves + swallowed.n_leaves
            swallowed.is_cut = False
            below = _merge(links, swallowed.first, swallowed.second)
        link.alpha = link.rise / link.n_leaves
        link.is_cut = True
        link.first = below
        link.second = -1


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


class PruningTrial(NamedTuple):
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
        """Measure the cutting or opening of a node that is inner in `feature`.

        The result is its rows' weighted loss before and after, and the change in their weighted squared losses.
        """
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
def cut_where_better(trial: PruningTrial, nodes: Array, cuts_ties: bool) -> None:
    """Reduced-error pruning, if `nodes` are the inner ones from the bottom up."""
    for node in nodes:
        before, after, _ = trial.change(node, False, False)
        if after <= before * (1 + 1e-11) if cuts_ties else after < before * (1 - 1e-11):
            trial.change(node, False, True)
            trial.feature[node] = -1


@kernel
def open_where_better(trial: PruningTrial, nodes: Array, tested: Array, parent: Array) -> None:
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
def cut_in_turn(trial: PruningTrial, nodes: Array, changes: Array) -> None:
    """Write how each cut changes the sum of the losses, and of their squares."""
    for i in range(len(nodes)):
        before, after, squares = trial.change(int64(nodes[i]), False, True)
        trial.feature[nodes[i]] = -1
        changes[i, 0] = after - before
        changes[i, 1] = squares


ALLOWANCE = 0.1 + 1e-6  # errors that a simpler tree may cost more
# An entry of the stack: a node, the end of the visits still in use, and whether its children are done.
NODE, TOP, IS_BACK = range(3)
DONE, PAUSED, POOL_IS_FULL = range(3)


class ErrorPruner(NamedTuple):
    nodes: Nodes  # writable; `value` receives class weights
    routes: Routes  # views of the same arrays
    X: Matrix
    visits: Visits
    classes: Array  # per row
    weights: Array
    confidence: float
    z: float  # the normal quantile of 1 - confidence
    raises: bool
    estimates: Array  # per node, its subtree's estimated errors
    line: Array  # (classes,) working space
    stack: Array  # (nodes, 3)
    length: Array  # of the stack
    pending: Array  # (nodes, 2): the same for a trial

    @inline
    def added_errors(self, n: float, errors: float) -> float:
        """The upper confidence limit on a leaf's errors, less those seen; for at least one error."""
        if errors + 0.5 >= n:
            return max(n - errors, 0.0)
        f = (errors + 0.5) / n
        z = self.z
        limit = f + z * z / (2 * n) + z * math.sqrt(f / n - f * f / n + z * z / (4 * n * n))
        return n * limit / (1 + z * z / n) - errors

    @inline
    def estimate(self, class_weights: Array) -> float:
        """A leaf's errors, with those that the confidence limit adds."""
        n = 0.0
        heaviest = 0.0
        for weight in class_weights:
            n = n + weight
            heaviest = max(heaviest, weight)
        errors = n - heaviest
        if n < 1e-6:
            return 0.0
        if errors >= 1:
            return errors + self.added_errors(n, errors)
        faultless = n * (1 - self.confidence ** (1 / n))
        return errors + faultless + errors * (self.added_errors(n, 1.0) - faultless)

    @inline
    def weigh(self, node: int, class_weights: Array) -> float:
        """Write the class weights of a node's visits, and return their sum."""
        total = 0.0
        spans = self.visits.spans
        for k in range(len(class_weights)):
            class_weights[k] = 0.0
        for visit in self.visits.items[spans[node, FIRST] : spans[node, END]]:
            class_weights[self.classes[visit.row]] += visit.share * self.weights[visit.row]
            total += visit.share * self.weights[visit.row]
        return total

    @inline
    def estimate_raised(self, node: int, branch: int, top: int) -> tuple[float, int]:
        """A branch's estimated errors with all the node's rows (-1 for lack of room), and the work done."""
        spans = self.visits.spans
        pending = self.pending
        total = 0.0
        work = 0
        n = 1
        spans[branch, FIRST], spans[branch, END], pending[0, NODE], pending[0, TOP] = (
            spans[node, FIRST],
            spans[node, END],
            branch,
            top,
        )
        while n:
            n -= 1
            node, top = pending[n, NODE], pending[n, TOP]
            work += spans[node, END] - spans[node, FIRST]
            if self.nodes.feature[node] < 0:
                self.weigh(node, self.line)
                total += self.estimate(self.line)
                continue
            top = spread(self.routes, self.X, self.visits, node, top, self.weights)
            if top < 0:
                return -1.0, work
            for child in range(self.nodes.left[node], self.nodes.right[node] + 1):
                pending[n, NODE] = child
                pending[n, TOP] = top
                n = n + 1
        return total, work

    @inline
    def heaviest_branch(self, node: int) -> int:
        """The last among equals."""
        best = int64(self.nodes.left[node])
        weight = self.nodes.weight
        for child in range(best + 1, self.nodes.right[node] + 1):
            best = child if weight[child] > weight[best] - 1e-6 else best
        return best

    @inline
    def raise_subtree(self, node: int, branch: int) -> None:
        nodes = self.nodes
        nodes.feature[node] = nodes.feature[branch]
        nodes.threshold[node] = nodes.threshold[branch]
        nodes.left[node] = nodes.left[branch]
        nodes.right[node] = nodes.right[branch]
        nodes.kind[node] = nodes.kind[branch]
        nodes.gap[node] = nodes.gap[branch]
        for k in range(nodes.terms.shape[1]):
            nodes.terms[node, k] = nodes.terms[branch, k]
            nodes.coefficients[node, k] = nodes.coefficients[branch, k]


@inline
def _enter(pruner: ErrorPruner, node: int, top: int) -> bool:
    """Weigh a node, and put its children on the stack. False for lack of room."""
    nodes = pruner.nodes
    stack = pruner.stack
    spans = pruner.visits.spans
    nodes.weight[node] = pruner.weigh(node, nodes.value[node])
    nodes.n_rows[node] = spans[node, END] - spans[node, FIRST]
    pruner.estimates[node] = pruner.estimate(nodes.value[node])
    n = pruner.length[0]
    if nodes.feature[node] < 0:
        pruner.length[0] = n - 1
        return True
    top = spread(pruner.routes, pruner.X, pruner.visits, node, top, pruner.weights)
    if top >= 0:
        stack[n - 1, IS_BACK] = True
        for child in range(nodes.left[node], nodes.right[node] + 1):
            stack[n, NODE] = child
            stack[n, TOP] = top
            stack[n, IS_BACK] = False
            n = n + 1
        pruner.length[0] = n
    return top >= 0


@kernel
def prune(pruner: ErrorPruner) -> int:
    """Empty the stack, bottom up. Unless the result is `DONE`, call again."""
    nodes = pruner.nodes
    stack = pruner.stack
    work = 0
    while pruner.length[0] and work < WORK_PER_CALL:
        entry = stack[pruner.length[0] - 1]
        node, top = entry[NODE], entry[TOP]
        if not entry[IS_BACK]:
            if not _enter(pruner, node, top):
                return POOL_IS_FULL
            work += nodes.n_rows[node]
            continue
        as_leaf = pruner.estimates[node]
        as_tree = 0.0
        as_branch = math.inf
        branch = pruner.heaviest_branch(node)
        for child in range(nodes.left[node], nodes.right[node] + 1):
            as_tree += pruner.estimates[child]
        if pruner.raises and nodes.feature[branch] >= 0:
            as_branch, more_work = pruner.estimate_raised(node, branch, top)
            if as_branch < 0:
                return POOL_IS_FULL
            work += more_work
        if as_leaf <= min(as_tree, as_branch) + ALLOWANCE:
            nodes.feature[node] = -1
        elif as_branch <= as_tree + ALLOWANCE:
            pruner.raise_subtree(node, branch)
            entry[IS_BACK] = False
            continue
        else:
            pruner.estimates[node] = as_tree
        pruner.length[0] -= 1
    return PAUSED if pruner.length[0] else DONE
