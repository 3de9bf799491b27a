"""Reading the structure of finished trees, and checking that of loaded ones."""

from __future__ import annotations

from numba import int64

from .compiler import Array, kernel, step
from .nodes import BIT_SET, CODE_LIST, GAP_BLEND, MAX_BIT_SET, MULTIWAY, OBLIQUE, THRESHOLD, Nodes


@kernel
def measure_depths(feature: Array, left: Array, right: Array, depth: Array, parent: Array) -> None:
    """Write the depth and the parent of each node of one tree."""
    depth[0], parent[0] = 0, -1
    for node in range(len(feature)):
        if feature[node] >= 0:
            for child in range(left[node], right[node] + 1):
                depth[child], parent[child] = depth[node] + 1, node


@kernel
def sum_gains(nodes: Nodes, starts: Array, gains: Array) -> None:
    for tree in range(len(gains)):
        first = starts[tree, 0]
        for node in range(first, starts[tree + 1, 0]):
            if nodes.feature[node] >= 0:
                gain = nodes.weight[node] * nodes.impurity[node]
                for child in range(first + nodes.left[node], first + nodes.right[node] + 1):
                    gain -= nodes.weight[child] * nodes.impurity[child]
                if nodes.kind[node] != OBLIQUE:
                    gains[tree, nodes.feature[node]] += max(gain, 0.0)
                    continue
                n_terms = 0
                for feature in nodes.terms[node]:
                    n_terms += feature >= 0
                for feature in nodes.terms[node]:
                    if feature >= 0:
                        gains[tree, feature] += max(gain, 0.0) / n_terms


@kernel
def sum_over_leaves(feature: Array, left: Array, right: Array, amounts: Array) -> None:
    """Replace each inner node's amount by the sum over the leaves below it."""
    for node in range(len(feature) - 1, -1, -1):
        if feature[node] >= 0:
            amounts[node] = 0
            for child in range(left[node], right[node] + 1):
                amounts[node] += amounts[child]


@kernel
def mark_reached(feature: Array, left: Array, right: Array, is_reached: Array) -> None:
    is_reached[0] = True
    for node in range(len(feature)):
        if is_reached[node] and feature[node] >= 0:
            for child in range(left[node], right[node] + 1):
                is_reached[child] = True


@kernel
def list_paths(parent: Array, leaves: Array, ends: Array, out: Array) -> None:
    """Write the nodes from the root to `leaves[i]` so that they end before `out[ends[i]]`."""
    for i in range(len(leaves)):
        node, at = int64(leaves[i]), ends[i]
        while node >= 0:
            at -= 1
            out[at], node = node, parent[node]


@step
def _has_sound_set(kind: int, offset: float, n_codes: int, words: Array) -> bool:
    if not 0 <= offset < len(words) or offset != int64(offset):
        return False
    start = int64(offset)
    if kind == BIT_SET:
        return n_codes <= MAX_BIT_SET and start + ((n_codes + 31) >> 5) <= len(words)
    if start + 1 + int64(words[start]) > len(words):
        return False
    previous = -1
    for code in words[start + 1 : start + 1 + words[start]]:
        if not previous < code < n_codes:
            return False
        previous = int64(code)
    return True


@step
def _has_sound_test(nodes: Nodes, node: int, n_codes: int, words: Array) -> bool:
    kind, threshold, n_children = nodes.kind[node], nodes.threshold[node], nodes.right[node] - nodes.left[node] + 1
    if kind == MULTIWAY:
        return n_children == n_codes and n_codes > 1 and nodes.gap[node] == GAP_BLEND
    if n_children != 2 or nodes.gap[node] > GAP_BLEND:
        return False
    if kind == THRESHOLD or (kind == OBLIQUE and nodes.terms.shape[1]):
        return n_codes == 0 and threshold == threshold
    return kind <= CODE_LIST and n_codes > 0 and _has_sound_set(kind, threshold, n_codes, words)


@kernel
def find_fault(nodes: Nodes, starts: Array, n_codes: Array, has_parent: Array) -> int:
    """The first node that a kernel could not follow safely, or -1. `has_parent` comes all false."""
    for tree in range(len(starts) - 1):
        first, stop = starts[tree, 0], starts[tree + 1, 0]
        words = nodes.categories[starts[tree, 1] : starts[tree + 1, 1]]
        for node in range(first, stop):
            feature, left, right = nodes.feature[node], first + nodes.left[node], first + nodes.right[node]
            if has_parent[node] != (node > first) or not -1 <= feature < len(n_codes):
                return node
            if feature < 0:
                if left != first - 1 or right != left or nodes.kind[node] or nodes.gap[node]:
                    return node
                continue
            if not node < left < right < stop or not _has_sound_test(nodes, node, n_codes[feature], words):
                return node
            for child in range(left, right + 1):
                if has_parent[child]:
                    return node
                has_parent[child] = True
    return -1
