"""Between trees that test groups of categories, and plain trees on a column for each table of groups.

Growers, derived layouts and ONNX work with the latter.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from ..data.schema import Schema
from ..data.sparse import as_starts
from ..data.tables import Derived
from ..kernels.jit import Array
from ..kernels.nodes import BIT_SET, FIRST_NODE, FIRST_WORD, GROUP_SET, GROUP_SET_WORDS, MAX_GROUPS, THRESHOLD
from ..kernels.structure import Folding, fold_tests
from .trees import Trees

# Line g is the set of the groups up to g.
_SETS_UP_TO = np.packbits(np.tri(256, dtype=np.uint8), axis=1, bitorder="little").view(np.uint32)


def _read_sets(trees: Trees, chosen: Array, n_bins: Array) -> Array:
    """(nodes, 8): the words of what goes left. A threshold must be on a column of groups or of codes."""
    nodes = trees.nodes
    is_cut = nodes.kind[chosen] == THRESHOLD
    sets = np.empty((len(chosen), GROUP_SET_WORDS - 1), np.uint32)
    sets[is_cut] = _SETS_UP_TO[nodes.threshold[chosen[is_cut]].clip(0, 255).astype(np.intp)]
    words = np.append(nodes.categories, np.zeros(sets.shape[1], np.uint32))
    sets[~is_cut] = np.lib.stride_tricks.sliding_window_view(words, sets.shape[1])[trees.locate_sets(chosen[~is_cut])]
    sets &= _SETS_UP_TO.take(n_bins - 1, axis=0)
    return sets


def fold_groups(trees: Trees, sources: Array, n_bins: Array, tables: dict[int, Array]) -> Trees:
    """Feature k of `trees` has `n_bins[k]` bins. It is the column `sources[k]`, or its groups by `tables[k]`.

    A table's last entry is the group of a missing value.
    """
    nodes = trees.nodes
    shared = [
        np.append(table[:-1], np.zeros((1 - len(table)) % 4, np.uint8)).view(np.uint32) for table in tables.values()
    ]
    *first_words, n_shared = itertools.accumulate(map(len, shared), initial=0)
    table_starts, missing_groups = np.full(len(sources), -1), np.zeros(len(sources), np.int64)
    table_starts[list(tables)] = first_words
    missing_groups[list(tables)] = [table[-1] for table in tables.values()]
    n_inner = (len(nodes.feature) - len(trees)) // 2
    changed = {name: np.empty_like(getattr(nodes, name)) for name in ("feature", "threshold", "kind", "gap")}
    words, starts = np.empty(n_shared + GROUP_SET_WORDS * n_inner, np.uint32), trees.starts.copy()
    words[:n_shared] = np.concatenate([np.empty(0, np.uint32), *shared])
    starts[0, FIRST_WORD] = n_shared
    folded = nodes._replace(**changed, terms=np.append(sources, -1).astype(np.int32)[nodes.terms], categories=words)
    folding = Folding(sources, np.ascontiguousarray(n_bins), table_starts, missing_groups)
    fold_tests(nodes, trees.starts, folding, folded, starts)
    words.resize(starts[-1, FIRST_WORD], refcheck=False)
    return Trees(folded, starts, trees.shares)


def cuts_as_sets(trees: Trees, n_codes: dict[int, int]) -> Trees:
    """Replace each threshold on one of the given columns by a set of categories."""
    nodes = trees.nodes
    if not n_codes or not len(chosen := np.flatnonzero(np.isin(nodes.feature, [*n_codes]) & (nodes.kind == THRESHOLD))):
        return trees
    counts = np.bincount([*n_codes], [*n_codes.values()]).astype(np.int64)[nodes.feature[chosen]]
    is_kept = 32 * np.arange(GROUP_SET_WORDS - 1) < counts[:, None]
    added = as_starts(is_kept.sum(axis=1))
    firsts = np.searchsorted(chosen, trees.starts[:, FIRST_NODE])
    owners = np.repeat(np.arange(len(trees)), np.diff(firsts))
    ends = trees.starts[owners + 1, FIRST_WORD]  # The new sets follow their tree's others.
    starts = np.column_stack([trees.starts[:, FIRST_NODE], trees.starts[:, FIRST_WORD] + added[firsts]])
    words = np.insert(nodes.categories, ends.repeat(np.diff(added)), _read_sets(trees, chosen, counts)[is_kept])
    threshold, kind = nodes.threshold.copy(), nodes.kind.copy()
    threshold[chosen], kind[chosen] = ends + added[:-1] - starts[owners, FIRST_WORD], BIT_SET
    return Trees(nodes._replace(threshold=threshold, kind=kind, categories=words), starts, trees.shares)


class Unfolded(NamedTuple):
    trees: Trees
    schema: Schema
    columns: list[Derived]  # the table's own, and then one for each table of groups that the trees test


def unfold_groups(trees: Trees, schema: Schema) -> Unfolded:
    """Each `GROUP_SET` becomes a `BIT_SET` on a column whose categories are the groups."""
    nodes, n_features = trees.nodes, schema.n_features
    grouped = np.flatnonzero(nodes.kind == GROUP_SET)
    first_words = nodes.categories[trees.locate_sets(grouped)].astype(np.int64)
    pairs, places = np.unique(first_words * n_features + nodes.feature[grouped], return_inverse=True)
    feature, threshold, kind = nodes.feature.copy(), nodes.threshold.copy(), nodes.kind.copy()
    feature[grouped] = n_features + places
    threshold[grouped] += 1
    kind[grouped] = BIT_SET
    columns = [Derived(j) for j in range(n_features)]
    for first_word, j in (divmod(pair, n_features) for pair in pairs.tolist()):
        columns.append(Derived(j, np.append(trees.groups_at(first_word, schema.n_codes(j)), np.float32("nan"))))
    added = {k: list(range(MAX_GROUPS)) for k in range(n_features, len(columns))}
    return Unfolded(
        trees.with_nodes(nodes._replace(feature=feature, threshold=threshold, kind=kind)),
        Schema(None, schema.kinds + ["category"] * len(added), schema.categories | added, schema.pools),
        columns,
    )
