"""Reading the structure of finished trees. `feature`, `left` and `right` are one tree's (nodes,) arrays."""

from __future__ import annotations

from typing import NamedTuple

from .jit import Array, inline, int64, kernel
from .nodes import (
    BIT_SET,
    FIRST_NODE,
    FIRST_WORD,
    GROUP_SET,
    GROUP_SET_WORDS,
    OBLIQUE,
    THRESHOLD,
    Nodes,
    bit_set_branch,
)


@kernel
def measure_depths(feature: Array, left: Array, right: Array, depth: Array, parent: Array) -> None:
    """Write the depth and the parent of each node of one tree."""
    depth[0] = 0
    parent[0] = -1
    for node in range(len(feature)):
        if feature[node] >= 0:
            for child in range(left[node], right[node] + 1):
                depth[child] = depth[node] + 1
                parent[child] = node


@kernel
def sum_gains(nodes: Nodes, starts: Array, gains: Array) -> None:
    """Add each split's fall in weight × impurity to the (trees, features) `gains`. Oblique terms share it equally."""
    for tree in range(len(gains)):
        first = starts[tree, FIRST_NODE]
        for node in range(first, starts[tree + 1, FIRST_NODE]):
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
    """Mark the nodes that are still connected to the root. `is_reached` comes all false."""
    is_reached[0] = True
    for node in range(len(feature)):
        if is_reached[node] and feature[node] >= 0:
            for child in range(left[node], right[node] + 1):
                is_reached[child] = True


@kernel
def list_paths(parent: Array, leaves: Array, ends: Array, out: Array) -> None:
    """Write the nodes from the root to `leaves[i]` so that they end before `out[ends[i]]`."""
    for i in range(len(leaves)):
        node = int64(leaves[i])
        at = ends[i]
        while node >= 0:
            at -= 1
            out[at] = node
            node = parent[node]


class Folding(NamedTuple):
    """Each array has an item for each feature that the trees grew on."""

    sources: Array  # the user's column
    n_bins: Array
    table_starts: Array  # where its table of groups starts among the shared words, or -1
    missing_groups: Array


@inline
def _bits_below(n_bits: int) -> int:
    return (1 << min(max(n_bits, 0), 32)) - 1


@kernel
def fold_tests(nodes: Nodes, starts: Array, folding: Folding, out: Nodes, out_starts: Array) -> None:
    """Write `feature`, `threshold`, `kind`, `gap` and `categories`, and where each tree's words start and end."""
    end = out_starts[0, FIRST_WORD]
    for tree in range(len(starts) - 1):
        for node in range(starts[tree, FIRST_NODE], starts[tree + 1, FIRST_NODE]):
            feature, kind = nodes.feature[node], nodes.kind[node]
            out.feature[node] = folding.sources[feature] if feature >= 0 else feature
            out.threshold[node], out.kind[node], out.gap[node] = nodes.threshold[node], kind, nodes.gap[node]
            is_grouped = feature >= 0 and folding.table_starts[feature] >= 0
            if not (is_grouped or kind == BIT_SET):
                continue
            out.threshold[node] = end - out_starts[tree, FIRST_WORD]
            n_bins, first = folding.n_bins[feature], end + is_grouped
            end += GROUP_SET_WORDS if is_grouped else (n_bins + 31) >> 5
            place = int64(min(max(nodes.threshold[node], 0.0), 255.0 if kind == THRESHOLD else 2.0**62))
            for k in range(end - first):
                word = _bits_below(n_bins - 32 * k)
                if kind == THRESHOLD:
                    word &= _bits_below(place + 1 - 32 * k)
                elif word:
                    word &= int64(nodes.categories[starts[tree, FIRST_WORD] + place + k])
                out.categories[first + k] = word
            if is_grouped:
                out.categories[first - 1] = folding.table_starts[feature]
                out.kind[node] = GROUP_SET
                out.gap[node] = bit_set_branch(out.categories, first, folding.missing_groups[feature])
        out_starts[tree + 1, FIRST_WORD] = end
