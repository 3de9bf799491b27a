"""From binary trees in any order, as other libraries hold them, to our flat arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..kernels.jit import Array
from ..kernels.nodes import BIT_SET, CODE_LIST, MAX_BIT_SET, MISSING_LEFT, MISSING_RIGHT, empty_nodes
from .trees import Tree, Trees


class ForeignTree(NamedTuple):
    """The arrays are (nodes,), in any order with the root first. `x <= threshold` goes left, and so does a set."""

    left: Array  # -1 at a leaf
    right: Array
    feature: Array
    threshold: Array
    missing_left: Array
    sets: dict[int, Array]  # the codes of each node that tests categories
    value: Array  # (nodes, k)
    weight: Array
    n_rows: Array
    impurity: Array | None = None  # None where inner nodes lack this and a value; they then have a gain
    gain: Array | None = None


def rounding_to_at_most(bounds: Array) -> Array:
    """The largest float64 values that round to a float32 of at most `bounds`."""
    with np.errstate(over="ignore", invalid="ignore"):
        below = bounds.astype(np.float32)
        below = np.where(below > bounds, np.nextafter(below, np.float32("-inf")), below)
        above = np.nextafter(below, np.float32("inf")).astype(np.float64)
        middle = np.where(np.isfinite(above) & np.isfinite(below), 0.5 * above + 0.5 * below.astype(np.float64), below)
        return np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle)


def _levels(tree: ForeignTree) -> list[Array]:
    """The nodes by depth, with siblings side by side."""
    levels, n_seen = [np.zeros(1, np.int64)], 1
    while len(inner := levels[-1][tree.left[levels[-1]] >= 0]):
        levels.append(np.column_stack([tree.left[inner], tree.right[inner]]).reshape(-1))
        if (n_seen := n_seen + len(levels[-1])) > len(tree.left):
            raise ValueError("one of its trees has a cycle")
    return levels


def _with_inner_nodes(tree: ForeignTree, levels: list[Array]) -> ForeignTree:
    """An inner node gets the mean value of its leaves, and an impurity from which its gain follows."""
    assert tree.gain is not None
    value, weight, gains_below = tree.value.copy(), tree.weight.copy(), np.zeros(len(tree.left))
    for level in reversed(levels):
        inner = level[tree.left[level] >= 0]
        left, right = tree.left[inner], tree.right[inner]
        weight[inner] = weight[left] + weight[right]
        share = (weight[left] / weight[inner].clip(1e-300))[:, None]
        value[inner] = share * value[left] + (1 - share) * value[right]
        gains_below[inner] = tree.gain[inner] + gains_below[left] + gains_below[right]
    return tree._replace(value=value, weight=weight, impurity=gains_below / weight.clip(1e-100))


def _set_words(codes: Array, n_codes: int) -> tuple[int, Array]:
    codes = np.unique(codes[codes < n_codes])
    if n_codes > MAX_BIT_SET:
        return CODE_LIST, np.append(len(codes), codes).astype(np.uint32)
    bits = np.zeros(32 * -(-n_codes // 32), np.uint8)
    bits[codes] = 1
    return BIT_SET, np.packbits(bits, bitorder="little").view(np.uint32)


def flatten(tree: ForeignTree, n_codes: Array) -> Trees:
    """`n_codes` is each feature's number of categories."""
    levels = _levels(tree)
    tree = _with_inner_nodes(tree, levels) if tree.impurity is None else tree
    order = np.concatenate(levels)
    is_inner = tree.left[order] >= 0
    nodes = empty_nodes(len(order), tree.value.shape[1], 0, 0)
    nodes.feature[:] = np.where(is_inner, tree.feature[order], -1)
    nodes.threshold[:] = np.where(is_inner, tree.threshold[order], 0)
    nodes.left[:] = np.where(is_inner, 2 * is_inner.cumsum() - 1, -1)
    nodes.right[:] = nodes.left + is_inner
    nodes.gap[:] = np.where(is_inner & ~tree.missing_left[order], MISSING_RIGHT, MISSING_LEFT)
    nodes.kind[:] = 0
    for name in "value", "weight", "impurity", "n_rows":
        getattr(nodes, name)[:] = getattr(tree, name)[order]
    words, n_words = [nodes.categories], 0
    for place in np.flatnonzero(np.isin(order, list(tree.sets))).tolist():
        nodes.kind[place], own = _set_words(tree.sets[order[place]], int(n_codes[nodes.feature[place]]))
        nodes.threshold[place] = n_words
        n_words += len(own)
        words.append(own)
    return Tree.of(nodes._replace(categories=np.concatenate(words)))
