"""C4.5's error-based pruning, with subtree raising."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..jit import Array, inline, int64, kernel
from ..matrix import Matrix
from ..nodes import Nodes, Routes
from .holdout import END, FIRST, WORK_PER_CALL, Visits, spread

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
