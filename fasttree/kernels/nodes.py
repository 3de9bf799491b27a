"""The model as kernels see it: flat parallel arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .jit import Array, allocating, inline, int64

# What a node tests. A set is stored at `categories[int(threshold)]`, and what it holds goes left.
THRESHOLD = 0  # x <= threshold goes left
BIT_SET = 1  # one bit per category of the feature
CODE_LIST = 2  # a count, then that many codes in ascending order
MULTIWAY = 3  # category x goes to the child left + x
OBLIQUE = 4  # as THRESHOLD, where x is the sum of `coefficients` × the features in `terms`
GROUP_SET = 5  # where a table of groups starts in `categories`, then one bit per group
GROUP_SET_WORDS = 9
MAX_GROUPS = 255  # A table has a byte for each category of a feature. Tables come before the first tree's words.
MAX_BIT_SET = 256  # a feature with more categories lists them, so a node's size follows its rows

# Where a missing value goes.
MISSING_LEFT = 0
MISSING_RIGHT = 1
MISSING_BLEND = 2  # down every branch, in proportion to the branches' weights


# Columns of `starts`, which says where each tree begins.
FIRST_NODE, FIRST_WORD = range(2)


class Nodes(NamedTuple):
    """Parallel arrays with one entry per node. Children and set offsets count from their own tree's start."""

    feature: Array  # int32; -1 at a leaf
    threshold: Array  # float64
    left: Array  # int32; the children are the nodes from `left` to `right`, and follow their parent
    right: Array  # int32
    value: Array  # float64 (nodes, k): class shares, or one column per target
    weight: Array  # float64
    impurity: Array  # float64
    n_rows: Array  # int32
    kind: Array  # uint8
    gap: Array  # uint8: where a missing value goes; the name is that of the file format and of `tree_`
    terms: Array  # int32 (nodes, width): features, padded with -1; the width is 0 unless the trees are oblique
    coefficients: Array  # float64 (nodes, width)
    categories: Array  # uint32; not per node


class Routes(NamedTuple):
    """The part of `Nodes` that routing reads, for trees laid end to end."""

    feature: Array
    threshold: Array
    left: Array
    right: Array
    weight: Array
    kind: Array
    gap: Array
    terms: Array
    coefficients: Array
    categories: Array
    starts: Array  # (trees + 1, 2): each tree's first node and first category word


@allocating
def empty_nodes(n_nodes: int, n_values: int, n_words: int, n_terms: int) -> Nodes:
    return Nodes(
        feature=np.empty(n_nodes, np.int32),
        threshold=np.empty(n_nodes),
        left=np.empty(n_nodes, np.int32),
        right=np.empty(n_nodes, np.int32),
        value=np.empty((n_nodes, n_values)),
        weight=np.empty(n_nodes),
        impurity=np.empty(n_nodes),
        n_rows=np.empty(n_nodes, np.int32),
        kind=np.empty(n_nodes, np.uint8),
        gap=np.empty(n_nodes, np.uint8),
        terms=np.empty((n_nodes, n_terms), np.int32),
        coefficients=np.empty((n_nodes, n_terms)),
        categories=np.empty(n_words, np.uint32),
    )


@inline
def count_set_words(kind: int, n_categories: int, n_chosen: int) -> int:
    """The words of `Nodes.categories` that a category set takes."""
    return (n_categories + 31) >> 5 if kind == BIT_SET else n_chosen + 1


@inline
def bit_set_branch(categories: Array, start: int, code: int) -> int:
    """0 if the set at `categories[start]` holds the category, and else 1."""
    return 1 - ((int64(categories[start + (code >> 5)]) >> (code & 31)) & 1)


@inline
def group_set_branch(categories: Array, start: int, code: int) -> int:
    """0 if the `GROUP_SET` at `categories[start]` holds the category's group, and else 1."""
    four_groups = int64(categories[int64(categories[start]) + (code >> 2)])
    return bit_set_branch(categories, start + 1, (four_groups >> 8 * (code & 3)) & 255)


@inline
def clear_split(nodes: Nodes, node: int) -> None:
    """Make a node a leaf."""
    nodes.feature[node] = nodes.left[node] = nodes.right[node] = -1
    nodes.kind[node] = nodes.gap[node] = 0
    nodes.threshold[node] = 0.0
