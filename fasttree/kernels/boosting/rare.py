"""Splits on rare features: those with so few stored cells per bin that a histogram would be nearly empty.

A rare feature's column is sorted by bin. One pass deals its entries to the nodes of a batch, and then each node's are
scanned in order. A batch thus costs the stored cells, whatever the number of bins.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..binning.layouts import Bins
from ..jit import Array, Record, Threads, choose, inline, int64, parallel_for, prefetch
from ..jit.simd import LANES, first_true, last_lane, splat
from ..nodes import MISSING_LEFT, MISSING_RIGHT
from ..sparse import CompressedMatrix
from .scoring import Scorer
from .splitting import TIE, set_cut
from .state import NONE, GrowerState
from .summing import Terms

# One node's entries in the present column. They form a list, in the order of their bins.
TALLY = np.dtype(
    [
        ("feature", np.int64),  # the column that the rest is about
        ("head", np.int64),
        *((name, np.float64) for name in ("gradients", "hessians")),
    ]
)
CANDIDATE = np.dtype(
    [
        *((name, np.float64) for name in ("score", "left_gradients", "left_hessians")),
        *((name, np.int64) for name in ("feature", "cut", "next_bin", "missing")),
    ]
)


class NoRareFeatures(NamedTuple):
    """Stands in for `RareFeatures`, so that it is not compiled."""

    @inline
    def improve_splits(self, threads: Threads, tree: GrowerState, splitter: Any, scorer: Scorer) -> None:
        pass


class RareFeatures(NamedTuple):
    """The stage that splits on rare features. Its rows are those of all processes."""

    features: Array
    columns: CompressedMatrix  # of all features
    terms: Terms
    leaves: Array  # (rows,): each one's present node
    task_starts: Array  # The tasks divide `features` alike for any number of threads.
    lines: Array  # (nodes,): each node's line in the batch; NONE between uses
    candidates: Array  # (tasks, lines) CANDIDATE
    tallies: Array  # (threads, lines) TALLY
    touched: Array  # (threads, lines): the lines that have entries in the present column
    links: Array  # (threads, longest column): the entry after each

    @inline
    def improve_splits(self, threads: Threads, tree: GrowerState, splitter: Any, scorer: Scorer) -> None:
        """Let the rare features contend with the split that each node of the batch has from its histogram."""
        n_lines = 2 * tree.counts[0].n_pairs
        for line in range(n_lines):
            index = tree.node_at(line)
            if index != NONE and tree.nodes[index].can_split:
                self.lines[index] = line
        parallel_for(threads, len(self.candidates), _scan_columns, (self, tree, splitter, scorer))
        for line in range(n_lines):
            index = tree.node_at(line)
            if index != NONE and self.lines[index] != NONE:
                self.lines[index] = NONE
                for task in range(len(self.candidates)):
                    _offer(splitter.bins, tree.nodes[index], self.candidates[task, line], scorer.gamma)

    @inline
    def deal_entries(self, feature: int, tallies: Array, touched: Array, links: Array) -> int:
        """Link a column's entries by node, and return the number of lines in `touched`."""
        first = self.columns.starts[feature]
        n_touched = 0
        for entry in range(self.columns.starts[feature + 1] - 1, first - 1, -1):
            prefetch(self.terms.grad_hess, 2 * int64(self.columns.indices[max(entry - 8, 0)]))
            row = int64(self.columns.indices[entry])
            line = self.lines[self.leaves[row]]
            if line == NONE or not self.terms.is_present(row):
                continue
            tally = tallies[line]
            is_new = tally.feature != feature
            touched[n_touched] = line
            n_touched += is_new
            gradient, hessian = self.terms.of(row)
            links[entry - first] = choose(is_new, NONE, tally.head)
            tally.feature = feature
            tally.head = entry
            tally.gradients = tally.gradients * (not is_new) + gradient
            tally.hessians = tally.hessians * (not is_new) + hessian
        return n_touched

    @inline
    def scan_entries(
        self, splitter: Any, scorer: Scorer, node: Record, tally: Record, links: Array, best: Record
    ) -> None:
        """Try every cut of one node's entries, with the missing values on the right, and then on the left."""
        feature = tally.feature
        first = self.columns.starts[feature]
        missing_bin, default_bin = (
            splitter.bins.features[feature].n_bins,
            int64(splitter.bins.sparse.default_bins[feature]),
        )
        default_G, default_H = node.sum_gradients - tally.gradients, node.sum_hessians - tally.hessians
        direction = splat(splitter.directions[feature])
        G = H = 0.0
        for missing_left in range(2):
            entry, cut = tally.head, NONE
            is_default_due = (default_G != 0) | (default_H != 0)
            while True:
                stored_bin = missing_bin if entry == NONE else int64(self.columns.cells[entry])
                next_bin = min(stored_bin, default_bin) if is_default_due else stored_bin
                is_cut = scorer.may_exceed(node, G, H, best.score) and cut != NONE and next_bin != cut
                if is_cut and first_true(scorer.allows_split(node, splat(H))) < LANES:
                    score, divisor = scorer.score_split(node, splat(G), splat(H), direction)
                    if _beats(last_lane(score) / last_lane(divisor), feature, best, node):
                        best.score = last_lane(score) / last_lane(divisor)
                        best.left_gradients, best.left_hessians = G, H
                        best.feature, best.cut, best.next_bin = feature, cut, next_bin
                        best.missing = MISSING_LEFT if missing_left else MISSING_RIGHT
                if next_bin == missing_bin:
                    break
                cut = next_bin
                if is_default_due and next_bin == default_bin:
                    G, H = G + default_G, H + default_H
                    is_default_due = False
                else:
                    gradient, hessian = self.terms.of(int64(self.columns.indices[entry]))
                    G, H = G + gradient, H + hessian
                    entry = links[entry - first]
            if missing_left:
                return
            G, H = node.sum_gradients - G, node.sum_hessians - H  # the missing values'
            if G == 0 and H == 0 and best.feature == feature:
                best.missing = NONE
            if H <= 0:
                return


@inline
def _beats(score: float, feature: int, best: Record, node: Record) -> bool:
    """Features come in ascending order, and the lowest wins a tie."""
    is_first = (best.feature == NONE) | (best.feature == feature)
    return score > best.score + (0.0 if is_first else TIE * (best.score - node.score) + 1e-12 * abs(best.score))


@inline
def _scan_columns(task: int, worker: int, rare: RareFeatures, tree: GrowerState, splitter: Any, scorer: Scorer) -> None:
    tallies, touched, links = rare.tallies[worker], rare.touched[worker], rare.links[worker]
    for line in range(2 * tree.counts[0].n_pairs):
        tallies[line].feature = rare.candidates[task, line].feature = NONE
        if tree.node_at(line) != NONE:
            node = tree.nodes[tree.node_at(line)]
            rare.candidates[task, line].score = node.score + node.gain * (1 - 2 * TIE)
    for feature in rare.features[rare.task_starts[task] : rare.task_starts[task + 1]]:
        for line in touched[: rare.deal_entries(feature, tallies, touched, links)]:
            node, tally = tree.nodes[tree.node_at(line)], tallies[line]
            # One side of any cut has only stored rows.
            if tally.hessians >= scorer.min_hessian and splitter.feature_rules.allows(line, feature):
                rare.scan_entries(splitter, scorer, node, tally, links, rare.candidates[task, line])


@inline
def _offer(bins: Bins, node: Record, candidate: Record, gamma: float) -> None:
    gain = candidate.score - node.score
    margin = TIE * node.gain + 1e-12 * abs(candidate.score)
    wins_ties = node.feature != NONE and candidate.feature < node.feature
    if candidate.feature != NONE and gain >= gamma and gain > node.gain + (-margin if wins_ties else margin):
        node.feature = candidate.feature
        node.gain = gain
        node.left_gradients, node.left_hessians = candidate.left_gradients, candidate.left_hessians
        set_cut(bins, node, candidate.cut, candidate.next_bin, candidate.missing)
