"""Checking a loaded model's arrays, since the predictors trust every index."""

from __future__ import annotations

import itertools

import numpy as np

from ..data.sparse import as_starts
from ..kernels.jit import Array
from ..kernels.nodes import (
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

CHECKED_NODES = 1 << 18  # at a time


def _are_sound_lists(words: Array, firsts: Array, counts: Array, n_categories: Array) -> bool:
    """Whether the runs of codes ascend, and stay below their columns' numbers of categories."""
    ranks = np.arange(counts.sum()) - as_starts(counts)[:-1].repeat(counts)
    codes = words[firsts.repeat(counts) + ranks].astype(np.int64)
    return bool(((codes < n_categories.repeat(counts)) & ((ranks == 0) | (codes > np.roll(codes, 1)))).all())


def _are_sound_sets(nodes: Nodes, sets: Array, spans: Array, n_categories: Array, n_shared: int) -> bool:
    """`spans` is (2, sets): the words of each one's tree."""
    kind, offsets, words = nodes.kind[sets], nodes.threshold[sets], nodes.categories
    if not ((offsets >= 0) & (offsets < spans[1] - spans[0]) & (offsets == np.floor(offsets))).all():
        return False
    firsts = spans[0] + offsets.astype(np.int64)
    heads, is_list = words[firsts].astype(np.int64), kind == CODE_LIST
    is_bits = (kind == BIT_SET) & (n_categories <= MAX_BIT_SET)
    is_groups = (kind == GROUP_SET) & (heads + (n_categories + 3) // 4 <= n_shared)
    sizes = np.select([is_bits, is_groups], [(n_categories + 31) // 32, GROUP_SET_WORDS], 1 + heads)
    is_inside = ((is_bits | is_groups | is_list) & (firsts + sizes <= spans[1])).all()
    return is_inside and _are_sound_lists(words, firsts[is_list] + 1, heads[is_list], n_categories[is_list])


def _are_sound_trees(nodes: Nodes, starts: Array, n_categories: Array, n_shared: int) -> bool:
    own = slice(*starts[[0, -1], FIRST_NODE])
    feature, left, right, kind, gap = (x[own] for x in (nodes.feature, nodes.left, nodes.right, nodes.kind, nodes.gap))
    is_plain_leaf = (feature == -1) & (left == -1) & (right == -1) & (kind == 0) & (gap == 0)
    if not (is_plain_leaf | ((feature >= 0) & (feature < len(n_categories)))).all():
        return False
    inner, roots = np.flatnonzero(feature >= 0), starts[:, FIRST_NODE] - own.start
    trees = np.arange(len(roots) - 1).repeat(np.diff(np.searchsorted(inner, roots)))
    first, last = left[inner] + roots[trees], right[inner] + roots[trees]
    if not ((inner < first) & (first < last) & (last < roots[trees + 1])).all():
        return False
    n_parents = np.cumsum(np.bincount(first, minlength=roots[-1] + 1) - np.bincount(last + 1, minlength=roots[-1] + 1))
    n_parents[roots] += 1
    kind, gap, n_codes, n_children = kind[inner], gap[inner], n_categories[feature[inner]], last - first + 1
    is_cut = (kind == THRESHOLD) | ((kind == OBLIQUE) & (nodes.terms.shape[1] > 0))
    is_multiway = (n_children == n_codes) & (gap == MISSING_BLEND)
    is_binary = np.where(is_cut, (n_codes == 0) & ~np.isnan(nodes.threshold[own][inner]), n_codes > 0)
    is_sound = np.where(kind == MULTIWAY, is_multiway, is_binary & (n_children == 2) & (gap <= MISSING_BLEND))
    sets = np.flatnonzero(~is_cut & (kind != MULTIWAY))
    spans = starts[[trees[sets], trees[sets] + 1], FIRST_WORD]
    is_whole = (n_parents == 1).all() and is_sound.all()
    return is_whole and _are_sound_sets(nodes, own.start + inner[sets], spans, n_codes[sets], n_shared)


def are_sound(nodes: Nodes, starts: Array, n_categories: Array) -> bool:
    """Whether a kernel could follow every node safely. It needs no kernel, so that a new process loads quickly."""
    firsts = starts[:, FIRST_NODE]
    cuts = np.unique([*np.searchsorted(firsts, np.arange(0, firsts[-1], CHECKED_NODES)), len(firsts) - 1]).tolist()
    groups = (starts[first : stop + 1] for first, stop in itertools.pairwise(cuts))
    return all(_are_sound_trees(nodes, own, n_categories, starts[0, FIRST_WORD]) for own in groups)
