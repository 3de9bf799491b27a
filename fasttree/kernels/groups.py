"""Rewriting tests on a column of groups as tests on the categories that make up the groups."""

from __future__ import annotations

from typing import NamedTuple

from .jit import Array, inline, int64, kernel
from .nodes import BIT_SET, FIRST_NODE, FIRST_WORD, GROUP_SET, GROUP_SET_WORDS, THRESHOLD, Nodes, bit_set_branch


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
