"""Checking a loaded model's arrays, since the predictors trust every index."""

from __future__ import annotations

from ..jit import Array, inline, int64, kernel
from ..nodes import (
    BIT_SET,
    CODE_LIST,
    FIRST_NODE,
    FIRST_WORD,
    GROUP_SET,
    GROUP_SET_WORDS,
    MAX_BIT_SET,
    MISSING_BLEND,
    MULTIWAY,
    OBLIQUE,
    THRESHOLD,
    Nodes,
)


@inline
def _has_sound_set(kind: int, offset: float, n_categories: int, words: Array, n_shared: int) -> bool:
    if not 0 <= offset < len(words) or offset != int64(offset):
        return False
    start = int64(offset)
    if kind == BIT_SET:
        return n_categories <= MAX_BIT_SET and start + ((n_categories + 31) >> 5) <= len(words)
    if kind == GROUP_SET:
        return start + GROUP_SET_WORDS <= len(words) and int64(words[start]) + ((n_categories + 3) >> 2) <= n_shared
    if kind != CODE_LIST or start + 1 + int64(words[start]) > len(words):
        return False
    previous = -1
    for code in words[start + 1 : start + 1 + words[start]]:
        if not previous < code < n_categories:
            return False
        previous = int64(code)
    return True


@inline
def _has_sound_test(nodes: Nodes, node: int, n_categories: int, words: Array, n_shared: int) -> bool:
    kind = nodes.kind[node]
    threshold = nodes.threshold[node]
    n_children = nodes.right[node] - nodes.left[node] + 1
    if kind == MULTIWAY:
        return n_children == n_categories and n_categories > 1 and nodes.gap[node] == MISSING_BLEND
    if n_children != 2 or nodes.gap[node] > MISSING_BLEND:
        return False
    if kind == THRESHOLD or (kind == OBLIQUE and nodes.terms.shape[1]):
        return n_categories == 0 and threshold == threshold
    return n_categories > 0 and _has_sound_set(kind, threshold, n_categories, words, n_shared)


@kernel
def find_fault(nodes: Nodes, starts: Array, n_categories: Array, has_parent: Array) -> int:
    """The first node that a kernel could not follow safely, or -1. `has_parent` comes all false."""
    n_shared = starts[0, FIRST_WORD]
    for tree in range(len(starts) - 1):
        first, stop = starts[tree, FIRST_NODE], starts[tree + 1, FIRST_NODE]
        words = nodes.categories[starts[tree, FIRST_WORD] : starts[tree + 1, FIRST_WORD]]
        for node in range(first, stop):
            feature = nodes.feature[node]
            left = first + nodes.left[node]
            right = first + nodes.right[node]
            if has_parent[node] != (node > first) or not -1 <= feature < len(n_categories):
                return node
            if feature < 0:
                if left != first - 1 or right != left or nodes.kind[node] or nodes.gap[node]:
                    return node
                continue
            if not node < left < right < stop or not _has_sound_test(
                nodes, node, n_categories[feature], words, n_shared
            ):
                return node
            for child in range(left, right + 1):
                if has_parent[child]:
                    return node
                has_parent[child] = True
    return -1
