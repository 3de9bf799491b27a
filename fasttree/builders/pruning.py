"""The pruning methods, each of which returns a smaller tree, and the choice along the cost-complexity path."""

from __future__ import annotations

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from ..data.tables import ALL, Table, as_matrix
from ..kernels import pruning as error_based
from ..kernels import pruning as holdout
from ..kernels import pruning as weakest_link
from ..kernels import structure
from ..kernels.jit import Array, frozen
from ..kernels.matrix import Matrix
from ..kernels.nodes import NO_LINES, NO_SHARES, LeafValues, Nodes
from ..model.trees import Tree
from .examples import Examples, Target
from .interrupts import halt_flag, map_until_halted
from .measures import entropy_of, gini_of
from .storage import enlarged

NODES_PER_CALL = 4096  # so that Ctrl-C gets through


def _reachable_part(tree: Tree, nodes: Nodes) -> Tree:
    """The tree that remains once `feature` is -1 at every node that is cut."""
    is_kept = np.zeros(len(nodes.feature), bool)
    structure.mark_reached(frozen(nodes.feature), frozen(nodes.left), frozen(nodes.right), is_kept)
    kept = Nodes._make([*(array[is_kept] for array in nodes[:-1]), nodes.categories])
    numbers = is_kept.cumsum() - 1
    is_leaf = kept.feature < 0
    for children in (kept.left, kept.right):
        children[:] = np.where(is_leaf, -1, numbers[children])
    kept.threshold[is_leaf] = kept.kind[is_leaf] = kept.gap[is_leaf] = kept.coefficients[is_leaf] = 0
    kept.terms[is_leaf] = -1
    return Tree(kept, np.array([tree.starts[0], [len(kept.feature), len(kept.categories)]]))


def cut(tree: Tree, is_cut: Array) -> Tree:
    return _reachable_part(tree, tree.dense_nodes._replace(feature=np.where(is_cut, np.int32(-1), tree.feature)))


def collapse(tree: Tree) -> Tree:
    """J48's last rule: a subtree that makes as many training errors as its root alone becomes a leaf."""
    as_leaf = tree.weight * (1 - tree.value.max(axis=1))
    as_tree = as_leaf.copy()
    structure.sum_over_leaves(tree.feature, tree.left, tree.right, as_tree)
    return cut(tree, as_tree >= as_leaf - 1e-3)


class Path(NamedTuple):
    """Nested trees. The first is the whole tree; tree i + 1 also has `nodes[i]` cut."""

    tree: Tree
    nodes: Array
    alphas: Array
    costs: Array
    n_leaves: Array

    @classmethod
    def of(cls, tree: Tree, cost: Array | None = None) -> Path:
        """Find a tree's path. By default a leaf costs its share of the weight times its impurity."""
        cost = tree.weight / tree.weight[0] * tree.impurity if cost is None else cost
        links = np.zeros(tree.node_count, weakest_link.CUT)
        weakest_link.find_links(tree.feature, tree.left, tree.right, cost, links)
        nodes = np.flatnonzero(links["is_cut"])[::-1]
        nodes = nodes[np.argsort(links["alpha"][nodes], kind="stable")]
        costs = np.append(cost[tree.feature < 0].sum(), links["rise"][nodes]).cumsum()
        n_leaves = np.append(tree.n_leaves, -links["n_leaves"][nodes]).cumsum()
        return cls(tree, nodes, np.append(0.0, links["alpha"][nodes]), costs, n_leaves)

    def step_at(self, alpha: float | Array) -> Array:
        """The smallest tree that is best at this alpha."""
        return np.searchsorted(self.alphas, alpha * (1 + 1e-10), side="right") - 1

    def pruned(self, alpha: float) -> Tree:
        is_cut = np.zeros(self.tree.node_count, bool)
        is_cut[self.nodes[: self.step_at(alpha)]] = True
        return cut(self.tree, is_cut)


def by_entropy(tree: Tree, alpha: float) -> Tree:
    return Path.of(tree, tree.weight * entropy_of(tree.value)).pruned(alpha)


def _first_visits(tree: Tree, n_rows: int) -> holdout.Visits:
    items = np.empty(8 * n_rows, holdout.VISIT)
    spans = np.zeros((tree.node_count, 2), np.int64)
    items["row"][:n_rows] = np.arange(n_rows)
    items["share"][:n_rows] = 1.0
    spans[0, 1] = n_rows
    return holdout.Visits(items, spans, np.empty(tree.node_count))


def _with_more_room(visits: holdout.Visits) -> holdout.Visits:
    return visits._replace(items=enlarged(visits.items, 2 * len(visits.items), len(visits.items)))


def list_visits(tree: Tree, table: Table) -> tuple[Matrix, holdout.Visits]:
    """The table's cells, and the rows that reach each node, with their shares."""
    X = as_matrix(table.cells(ALL))
    visits = _first_visits(tree, table.shape[0])
    node = 0
    top = table.shape[0]
    while node < tree.node_count:
        before = node
        node, top = holdout.list_visits(tree.routes, X, visits, node, top)
        visits = _with_more_room(visits) if node == before else visits
    return X, visits


def _weights(examples: Examples) -> Array:
    weights = examples.target.weights
    return np.ones(examples.table.shape[0]) if weights is None else weights.copy()


def _start_trial(tree: Tree, held_out: Examples, is_open: bool) -> holdout.PruningTrial:
    X, visits = list_visits(tree, held_out.table)
    target = held_out.target
    feature = np.where(is_open, tree.feature, np.int32(-1))
    outputs = np.zeros((len(target.values), tree.value.shape[1]))
    leaves = np.flatnonzero(tree.feature < 0) if is_open else np.zeros(1, np.intp)
    starts = visits.spans[leaves, 0]
    sizes = np.diff(visits.spans[leaves])[:, 0]
    reached = visits.items[np.arange(sizes.sum()) + np.repeat(starts - sizes.cumsum() + sizes, sizes)]
    np.add.at(outputs, reached["row"], reached["share"][:, None] * tree.value[np.repeat(leaves, sizes)])
    return holdout.PruningTrial(
        routes=tree.routes._replace(feature=frozen(feature)),
        feature=feature,
        values=LeafValues(tree.value, NO_LINES, NO_SHARES),
        X=X,
        visits=visits,
        truth=target.values.astype(np.float64),
        weights=_weights(held_out),
        has_classes=target.n_classes > 0,
        outputs=outputs,
        line=np.empty(outputs.shape[1]),
    )


def _in_parts(nodes: Array) -> list[Array]:
    return [nodes[first : first + NODES_PER_CALL].copy() for first in range(0, len(nodes), NODES_PER_CALL)]


def by_reduced_error(tree: Tree, held_out: Examples, cuts_ties: bool) -> Tree:
    trial = _start_trial(tree, held_out, is_open=True)
    for nodes in _in_parts(np.flatnonzero(tree.feature >= 0)[::-1]):
        holdout.cut_where_better(trial, nodes, bool(cuts_ties))
    return cut(tree, trial.feature < 0)


def by_pre_validation(tree: Tree, held_out: Examples) -> Tree:
    """A split does not depend on those elsewhere, so opening a grown tree from the top is growing it."""
    trial = _start_trial(tree, held_out, is_open=False)
    for nodes in _in_parts(np.flatnonzero(tree.feature >= 0)):
        holdout.open_where_better(trial, nodes, tree.feature, tree.parent)
    return cut(tree, trial.feature < 0)


def sum_losses(path: Path, held_out: Examples) -> Array:
    """(trees of the path, 2): the weighted sum of the rows' losses, and of their squares."""
    trial = _start_trial(path.tree, held_out, is_open=True)
    if trial.has_classes:
        is_best = trial.outputs >= trial.outputs.max(axis=1, keepdims=True) - 1e-12
        losses = 1.0 * (is_best.argmax(axis=1) != trial.truth)
    else:
        losses = (trial.outputs[:, 0] - trial.truth) ** 2
    changes = [np.array([[trial.weights @ losses, trial.weights @ losses**2]])]
    for nodes in _in_parts(path.nodes):
        changes.append(np.empty((len(nodes), 2)))
        holdout.cut_in_turn(trial, nodes, changes[-1])
    return np.concatenate(changes).cumsum(axis=0)


def by_estimated_error(tree: Tree, training: Examples, confidence: float, raises: bool, uses_gini: bool) -> Tree:
    nodes = Nodes._make(array.copy() for array in tree.dense_nodes)
    n_nodes = tree.node_count
    stack = np.zeros((n_nodes, 3), np.int64)
    stack[0, error_based.TOP] = training.table.shape[0]
    pruner = error_based.ErrorPruner(
        nodes=nodes,
        routes=tree.with_nodes(nodes).routes,
        X=as_matrix(training.table.cells(ALL)),
        visits=_first_visits(tree, training.table.shape[0]),
        classes=frozen(training.target.values),
        weights=_weights(training),
        confidence=float(confidence),
        z=NormalDist().inv_cdf(1 - confidence),
        raises=bool(raises),
        estimates=np.empty(n_nodes),
        line=np.empty(nodes.value.shape[1]),
        stack=stack,
        length=np.ones(1, np.int64),
        pending=np.empty((n_nodes, 2), np.int64),
    )
    while (outcome := error_based.prune(pruner)) != error_based.DONE:
        if outcome == error_based.POOL_IS_FULL:
            pruner = pruner._replace(visits=_with_more_room(pruner.visits))
    pruned = _reachable_part(tree, nodes)
    is_empty = pruned.weight == 0
    shares = pruned.value / np.where(is_empty, 1.0, pruned.weight)[:, None]
    impurity = gini_of(shares) if uses_gini else entropy_of(shares)
    shares[is_empty] = shares[pruned.parent[is_empty]]
    return Tree(pruned.nodes._replace(value=shares, impurity=impurity), pruned.starts)


def _distinct_steps(path: Path) -> Array:
    return np.unique(path.step_at(path.alphas))


def _table(path: Path, sums: Array, target: Target) -> dict[str, Array]:
    weights = np.ones(len(target.values)) if target.weights is None else target.weights
    error, squares = (sums / weights.sum()).T
    relative = weights / weights.max()
    n_rows = relative.sum() ** 2 / (relative**2).sum()
    steps = _distinct_steps(path)
    spread = np.sqrt(np.maximum(squares - error**2, 0.0) / n_rows)
    return {
        "alpha": path.alphas[steps],
        "leaves": path.n_leaves[steps],
        "error": np.maximum(error, 0.0),
        "standard_error": spread,
    }


def validate(path: Path, held_out: Examples) -> dict[str, Array]:
    return _table(path, sum_losses(path, held_out)[_distinct_steps(path)], held_out.target)


def cross_validate(
    path: Path, training: Examples, grow: Callable[[Array], Tree], folds: list[tuple[Array, Array]], n_threads: int
) -> dict[str, Array]:
    """Each tree is tested at the geometric middle of its range of alpha (Breiman et al., 1984)."""
    alphas = path.alphas[_distinct_steps(path)]
    tested = training.target.take(np.concatenate([held for _, held in folds]))
    middles = np.append(np.sqrt(alphas[:-1]) * np.sqrt(alphas[1:]), np.inf)

    def test(fold: tuple[Array, Array]) -> Array:
        own = Path.of(grow(fold[0]))
        return sum_losses(own, training.take(fold[1]))[own.step_at(middles)]

    return _table(path, np.sum(map_until_halted(test, folds, n_threads, halt_flag()), axis=0), tested)


def choose_alpha(table: dict[str, Array], one_standard_error: bool) -> float:
    """The alpha of the smallest tree whose error is the lowest, or within one standard error of it."""
    best = table["error"].argmin()
    limit = table["error"][best] + one_standard_error * table["standard_error"][best] + 1e-12 * table["error"].max()
    return float(table["alpha"][table["error"] <= limit][-1])
