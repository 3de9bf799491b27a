"""C4.5's error-based pruning, with subtree raising."""

from __future__ import annotations

import math
from typing import NamedTuple

from numba import int64

from .binning import Matrix
from .compiler import Array, kernel, step
from .holdout import WORK_PER_CALL, Visits, spread
from .nodes import Nodes, Routes

ALLOWANCE = 0.1 + 1e-6  # errors that a simpler tree may cost more
# An entry of the agenda: a node, the end of the visits still in use, and whether its children are done.
NODE, TOP, IS_BACK = range(3)
DONE, PAUSED, SHORT_OF_ROOM = range(3)


class Pessimist(NamedTuple):
    nodes: Nodes  # writable; `value` receives class weights
    routes: Routes  # views of the same arrays
    X: Matrix
    visits: Visits
    classes: Array  # per row
    weights: Array
    confidence: float
    z: float  # the normal quantile of 1 - confidence
    raises: bool
    charges: Array  # per node, its subtree's estimated errors
    line: Array  # (classes,) working space
    agenda: Array  # (nodes, 3)
    length: Array  # of the agenda
    pending: Array  # (nodes, 2): the same for a trial

    @step
    def added_errors(self, n: float, errors: float) -> float:
        """The upper confidence limit on a leaf's errors, less those seen; for at least one error."""
        if errors + 0.5 >= n:
            return max(n - errors, 0.0)
        f, z = (errors + 0.5) / n, self.z
        limit = f + z * z / (2 * n) + z * math.sqrt(f / n - f * f / n + z * z / (4 * n * n))
        return n * limit / (1 + z * z / n) - errors

    @step
    def charge(self, class_weights: Array) -> float:
        n, heaviest = 0.0, 0.0
        for weight in class_weights:
            n, heaviest = n + weight, max(heaviest, weight)
        errors = n - heaviest
        if n < 1e-6:
            return 0.0
        if errors >= 1:
            return errors + self.added_errors(n, errors)
        faultless = n * (1 - self.confidence ** (1 / n))
        return errors + faultless + errors * (self.added_errors(n, 1.0) - faultless)

    @step
    def weigh(self, node: int, class_weights: Array) -> float:
        total, spans = 0.0, self.visits.spans
        for k in range(len(class_weights)):
            class_weights[k] = 0.0
        for visit in self.visits.items[spans[node, 0] : spans[node, 1]]:
            class_weights[self.classes[visit.row]] += visit.share * self.weights[visit.row]
            total += visit.share * self.weights[visit.row]
        return total

    @step
    def charge_raised(self, node: int, branch: int, top: int) -> tuple[float, int]:
        """What a branch would be charged with all the node's rows (-1 for lack of room), and the work done."""
        spans, pending, total, work, n = self.visits.spans, self.pending, 0.0, 0, 1
        spans[branch, 0], spans[branch, 1], pending[0, NODE], pending[0, TOP] = (
            spans[node, 0],
            spans[node, 1],
            branch,
            top,
        )
        while n:
            n -= 1
            node, top = pending[n, NODE], pending[n, TOP]
            work += spans[node, 1] - spans[node, 0]
            if self.nodes.feature[node] < 0:
                self.weigh(node, self.line)
                total += self.charge(self.line)
                continue
            top = spread(self.routes, self.X, self.visits, node, top, self.weights)
            if top < 0:
                return -1.0, work
            for child in range(self.nodes.left[node], self.nodes.right[node] + 1):
                pending[n, NODE], pending[n, TOP], n = child, top, n + 1
        return total, work

    @step
    def heaviest_branch(self, node: int) -> int:
        """The last among equals."""
        best, weight = int64(self.nodes.left[node]), self.nodes.weight
        for child in range(best + 1, self.nodes.right[node] + 1):
            best = child if weight[child] > weight[best] - 1e-6 else best
        return best

    @step
    def lift(self, node: int, branch: int) -> None:
        nodes = self.nodes
        nodes.feature[node], nodes.threshold[node] = nodes.feature[branch], nodes.threshold[branch]
        nodes.left[node], nodes.right[node] = nodes.left[branch], nodes.right[branch]
        nodes.kind[node], nodes.gap[node] = nodes.kind[branch], nodes.gap[branch]
        for k in range(nodes.terms.shape[1]):
            nodes.terms[node, k], nodes.coefficients[node, k] = nodes.terms[branch, k], nodes.coefficients[branch, k]


@step
def _enter(judge: Pessimist, node: int, top: int) -> bool:
    """Weigh a node, and put its children on the agenda. False for lack of room."""
    nodes, agenda, spans = judge.nodes, judge.agenda, judge.visits.spans
    nodes.weight[node], nodes.n_rows[node] = judge.weigh(node, nodes.value[node]), spans[node, 1] - spans[node, 0]
    judge.charges[node], n = judge.charge(nodes.value[node]), judge.length[0]
    if nodes.feature[node] < 0:
        judge.length[0] = n - 1
        return True
    top = spread(judge.routes, judge.X, judge.visits, node, top, judge.weights)
    if top >= 0:
        agenda[n - 1, IS_BACK] = True
        for child in range(nodes.left[node], nodes.right[node] + 1):
            agenda[n, NODE], agenda[n, TOP], agenda[n, IS_BACK], n = child, top, False, n + 1
        judge.length[0] = n
    return top >= 0


@kernel
def prune(judge: Pessimist) -> int:
    """Work off the agenda, bottom up. Unless the result is `DONE`, call again."""
    nodes, agenda, work = judge.nodes, judge.agenda, 0
    while judge.length[0] and work < WORK_PER_CALL:
        entry = agenda[judge.length[0] - 1]
        node, top = entry[NODE], entry[TOP]
        if not entry[IS_BACK]:
            if not _enter(judge, node, top):
                return SHORT_OF_ROOM
            work += nodes.n_rows[node]
            continue
        as_leaf, as_tree, as_branch, branch = judge.charges[node], 0.0, math.inf, judge.heaviest_branch(node)
        for child in range(nodes.left[node], nodes.right[node] + 1):
            as_tree += judge.charges[child]
        if judge.raises and nodes.feature[branch] >= 0:
            as_branch, more_work = judge.charge_raised(node, branch, top)
            if as_branch < 0:
                return SHORT_OF_ROOM
            work += more_work
        if as_leaf <= min(as_tree, as_branch) + ALLOWANCE:
            nodes.feature[node] = -1
        elif as_branch <= as_tree + ALLOWANCE:
            judge.lift(node, branch)
            entry[IS_BACK] = False
            continue
        else:
            judge.charges[node] = as_tree
        judge.length[0] -= 1
    return PAUSED if judge.length[0] else DONE
