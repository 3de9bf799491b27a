"""Slow, obviously right versions of what the kernels do, on trees of Python objects."""

import copy
import itertools
import math
from dataclasses import dataclass, field
from statistics import NormalDist

import numpy as np

from fasttree.estimators.base import encode_rows


@dataclass(eq=False)
class Node:
    number: int
    weight: float
    value: np.ndarray
    impurity: float
    feature: int = -1
    branch_of: object = None  # from a known value to a child's place
    gap: object = None  # a child's place; None for all of them
    children: list = field(default_factory=list)


def codes_of(model, X):
    return np.array(encode_rows(model, X).cells(slice(None)), float)


def unfold(model, number=0):
    tree = model.tree_
    by_rows = model._model.is_boosted_tree and not model._model.records.get("hessians_are_weights")
    node = Node(
        number,
        (tree.n_rows if by_rows else tree.weight)[number],
        tree.value[number],
        tree.impurity[number],
        tree.feature[number],
    )
    if node.feature >= 0:
        node.children = [unfold(model, child) for child in range(tree.left[number], tree.right[number] + 1)]
        node.gap = None if tree.gap[number] == 2 else int(tree.gap[number])
        if tree.kind[number] == 0:
            node.branch_of = lambda x: int(x > tree.threshold[number])
        elif tree.kind[number] == 3:
            node.branch_of = int
        else:
            left = set(tree.left_codes(number, model._model.schema.n_codes(node.feature)))
            node.branch_of = lambda x: int(x not in left)
    return node


def nodes_of(node):
    return [node, *(below for child in node.children for below in nodes_of(child))]


def leaves_of(node):
    return [below for below in nodes_of(node) if not below.children]


def shape_of(node):
    return (node.feature, *map(shape_of, node.children)) if node.children else round(node.weight, 6)


def shares(node, row):
    x = row[node.feature]
    if x != x and node.gap is None:
        return [child.weight / node.weight for child in node.children]
    return [float(place == (node.gap if x != x else node.branch_of(x))) for place in range(len(node.children))]


def predict(node, row):
    if not node.children:
        return node.value
    return sum(
        share * predict(child, row) for child, share in zip(node.children, shares(node, row), strict=True) if share
    )


def visits(node, X, weights):
    """Each node with the weights of the rows there."""
    yield node, weights
    if node.children:
        parts = np.array([shares(node, row) for row in X])
        for child, part in zip(node.children, parts.T, strict=True):
            yield from visits(child, X, weights * part)


def cost(criterion, y, weights):
    """Weight times impurity."""
    total = weights.sum()
    if criterion in ("gini", "entropy"):
        p = np.bincount(y, weights) / total
        return total * (1 - p @ p if criterion == "gini" else -sum(share * math.log2(share) for share in p if share))
    if criterion == "absolute_error":
        return min(weights @ np.abs(y - centre) for centre in y)
    mean = weights @ y / total
    if criterion == "poisson":
        return math.inf if mean == 0 else sum(w * t * math.log(t / mean) for w, t in zip(weights, y, strict=True) if t)
    return weights @ (y - mean) ** 2


def best_gain(criterion, X, y, weights, categorical, blends, least_rows=1):
    """The highest fall in cost of any binary split, by trying them all."""
    X, y, weights, best = X[weights > 0], y[weights > 0], weights[weights > 0], -math.inf
    for j, x in enumerate(X.T):
        is_missing, values = np.isnan(x), np.unique(x[x == x])
        if j in categorical:
            sides = [np.isin(x, part) for n in range(len(values)) for part in itertools.combinations(values, n + 1)]
        else:
            sides = [x <= value for value in values]
        counts = ~is_missing if blends else np.ones(len(x), bool)
        for left in sides + ([] if blends else [side | is_missing for side in sides]):
            if min((left & counts).sum(), (~left & counts).sum()) >= least_rows:
                whole, *parts = (
                    cost(criterion, y[part], weights[part]) for part in (counts, left & counts, ~left & counts)
                )
                best = max(best, whole - sum(parts))
    return best


def error(root, X, y, weights):
    outputs = np.array([predict(root, row) for row in X])
    if y.dtype.kind == "f":
        return weights @ (outputs[:, 0] - y) ** 2
    return weights @ ((outputs >= outputs.max(axis=1, keepdims=True) - 1e-12).argmax(axis=1) != y)


def prune_reduced_error(root, held_out, ties):
    for node in sorted(nodes_of(root), key=lambda node: -node.number):
        before, children, node.children = error(root, *held_out), node.children, []
        if not error(root, *held_out) < before + (1e-9 if ties else -1e-9):
            node.children = children


def prune_in_advance(root, held_out):
    grown = {node: node.children for node in nodes_of(root)}
    for node in grown:
        node.children = []
    for node in sorted(grown, key=lambda node: node.number):
        if node in nodes_of(root):
            before, node.children = error(root, *held_out), grown[node]
            if not error(root, *held_out) < before - 1e-9:
                node.children = []


def prune_by_cost(node, leaf_cost, alpha):
    """Minimise the leaves' cost plus alpha for each, and return it."""
    own, below = leaf_cost(node) + alpha, sum(prune_by_cost(child, leaf_cost, alpha) for child in node.children)
    if node.children and below < own - 1e-12:
        return below
    node.children = []
    return own


def weakest_links(root):
    """Each alpha at which the tree shrinks, with the leaves that then remain."""
    root, path = copy.deepcopy(root), []

    def strength(node):
        leaves = leaves_of(node)
        return (
            (node.weight * node.impurity - sum(x.weight * x.impurity for x in leaves)) / (len(leaves) - 1) / root.weight
        )

    while root.children:
        node = min((node for node in nodes_of(root) if node.children), key=strength)
        alpha, node.children = strength(node), []
        path = [step for step in path if step[0] < alpha - 1e-10] + [(alpha, len(leaves_of(root)))]
    return path


def _charge(y, weights, confidence=0.25):
    n, z = weights.sum(), NormalDist().inv_cdf(1 - confidence)

    def upper(e):
        if e < 1:
            none = n * (1 - confidence ** (1 / n))
            return none + e * (upper(1) - none)
        if e + 0.5 >= n:
            return max(n - e, 0)
        f = (e + 0.5) / n
        return n * (f + z * z / (2 * n) + z * math.sqrt(f / n - f * f / n + z * z / (4 * n * n))) / (1 + z * z / n) - e

    errors = n - np.bincount(y, weights).max()
    return errors + upper(errors) if n > 1e-6 else 0.0


def _parts(node, X, weights):
    x = X[:, node.feature]
    branches = np.array(
        [node.branch_of(value) if value == value else -1 if node.gap is None else node.gap for value in x]
    )
    known = np.bincount(branches + 1, weights, len(node.children) + 1)[1:]
    known = known / known.sum() if known.any() else np.full(len(known), 1 / len(known))
    return [weights * np.where(branches < 0, share, branches == place) for place, share in enumerate(known)]


def _charge_tree(node, X, y, weights):
    if not node.children:
        return _charge(y, weights)
    return sum(
        _charge_tree(child, X, y, part) for child, part in zip(node.children, _parts(node, X, weights), strict=True)
    )


def prune_by_estimate(node, X, y, weights, raises):
    node.weight = weights.sum()
    if not node.children:
        return
    for child, part in zip(node.children, _parts(node, X, weights), strict=True):
        prune_by_estimate(child, X, y, part, raises)
    heaviest = max(reversed(node.children), key=lambda child: round(child.weight, 6))
    as_tree, as_branch = (
        _charge_tree(node, X, y, weights),
        _charge_tree(heaviest, X, y, weights) if raises else math.inf,
    )
    if _charge(y, weights) <= min(as_tree, as_branch) + 0.1:
        node.children = []
    elif as_branch <= as_tree + 0.1:
        vars(node).update(vars(heaviest))
        prune_by_estimate(node, X, y, weights, raises)


def shapley(root, row):
    """(features, values), from the definition: over all coalitions, with absent features averaged by weight."""

    def worth(node, present):
        if not node.children:
            return node.value
        parts = (
            shares(node, row) if node.feature in present else [child.weight / node.weight for child in node.children]
        )
        return sum(part * worth(child, present) for child, part in zip(node.children, parts, strict=True) if part)

    n, values = len(row), np.zeros((len(row), len(root.value)))
    for j, size in itertools.product(range(n), range(n)):
        for others in itertools.combinations(set(range(n)) - {j}, size):
            values[j] += (worth(root, {j, *others}) - worth(root, set(others))) / (n * math.comb(n - 1, size))
    return values
