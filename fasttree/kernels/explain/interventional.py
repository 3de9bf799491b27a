"""Interventional TreeSHAP (Lundberg et al., 2020): an absent feature takes its value from a background row.

A row and a background row walk a tree together. Where they part, the feature is first taken from one, then from the
other. A leaf that needs a features from the row and b from the background gives each of the former
value × (a − 1)! b! / (a + b)!, and takes value × a! (b − 1)! / (a + b)! from each of the latter.
"""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Threads, float64, inline, kernel, parallel_for
from ..matrix import Matrix
from ..nodes import FIRST_NODE, Routes
from ..predict.routing import branch

EITHER, ROW, BACKGROUND = range(3)  # where a feature's value comes from


class Contrast(NamedTuple):
    routes: Routes
    value: Array  # (nodes, values)
    first_column: int  # of the output, that the first tree adds to
    shares: Array  # shares[a, b] = (a − 1)! b! / (a + b)!
    X: Matrix
    background: Array  # (rows, features)
    out: Array  # (rows, features, columns): summed over the background
    sources: Array  # (threads, features); EITHER between uses
    partings: Array  # (threads, 2, depth): each one's feature, and the background's child


@inline
def _walk_pair(contrast: Contrast, tree: int, row: int, other: int, worker: int) -> None:
    routes, sources, out = contrast.routes, contrast.sources[worker], contrast.out[row]
    parted, children = contrast.partings[worker, 0], contrast.partings[worker, 1]
    column = (contrast.first_column + tree * contrast.value.shape[1]) % out.shape[1]
    root = node = routes.starts[tree, FIRST_NODE]
    n_parted = n_own = 0
    while True:
        feature = routes.feature[node]
        if feature >= 0:
            left = root + routes.left[node]
            own = branch(routes, tree, node, float64(contrast.X.at(row, feature)))
            theirs = branch(routes, tree, node, contrast.background[other, feature])
            if own != theirs and sources[feature] == EITHER:
                sources[feature] = ROW
                parted[n_parted], children[n_parted] = feature, left + theirs
                n_parted += 1
                n_own += 1
            node = left + (theirs if sources[feature] == BACKGROUND else own)
            continue
        gain, loss = contrast.shares[n_own, n_parted - n_own], contrast.shares[n_parted - n_own, n_own]
        for feature in parted[:n_parted]:
            for k in range(contrast.value.shape[1]):
                out[feature, column + k] += contrast.value[node, k] * (gain if sources[feature] == ROW else -loss)
        while n_parted and sources[parted[n_parted - 1]] == BACKGROUND:
            n_parted -= 1
            sources[parted[n_parted]] = EITHER
        if n_parted == 0:
            return
        sources[parted[n_parted - 1]] = BACKGROUND
        n_own -= 1
        node = children[n_parted - 1]


@inline
def _contrast_row(row: int, worker: int, contrast: Contrast) -> None:
    for tree in range(len(contrast.routes.starts) - 1):
        for other in range(len(contrast.background)):
            _walk_pair(contrast, tree, row, other, worker)


@kernel
def contrast_rows(threads: Threads, contrast: Contrast) -> None:
    """Add the trees' values to `contrast.out`. No row may meet a test that blends its missing value."""
    parallel_for(threads, len(contrast.out), _contrast_row, (contrast,))
