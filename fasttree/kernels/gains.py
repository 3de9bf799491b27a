"""Choosing the splits of a boosted tree's nodes from their histograms."""

from __future__ import annotations

import numpy as np
from numba import int64

from . import histograms
from .compiler import Array, Record, step
from .histograms import BAND, BIN, Groups
from .lanes import LANES
from .machine import stack_array
from .nodes import BIT_SET, GAP_LEFT, GAP_RIGHT, THRESHOLD
from .objective import (
    CUT,
    GAPS_LEFT,
    MOST_CATEGORIES,
    N_CUTS,
    SCORE,
    Objective,
    order_categories,
    scan_categories,
    scan_cuts,
)
from .parallel import Team, parallel_for
from .random import Seed, draw_below, draw_bits
from .sapling import IN_PARTS, NONE, PUT_OFF, SET_WORDS, WHOLE, Sapling, settle, some_of, sum_rows

TIE = 1e-6  # derivatives are float32, so gains within this share differ only by rounding


@step
def _may_interact(tree: Sapling, index: int, feature: int) -> bool:
    nodes, shape, is_new, first, n_seen = tree.nodes, tree.shape, True, NONE, 0
    ancestor = nodes[index].parent
    while ancestor != NONE:
        seen, ancestor = nodes[ancestor].feature, nodes[ancestor].parent
        is_new, n_seen, first = is_new and seen != feature, max(n_seen, 1 + (first != NONE and seen != first)), seen
    for group in range(len(shape.interactions)):
        ancestor = nodes[index].parent
        while ancestor != NONE and shape.interactions[group, nodes[ancestor].feature]:
            ancestor = nodes[ancestor].parent
        if ancestor == NONE and shape.interactions[group, feature]:
            return True
    return len(shape.interactions) == 0 and n_seen + is_new <= shape.most_per_path


@step
def _admit_features(tree: Sapling, groups: Groups, index: int, seed: Seed, n_cuts: Array) -> None:
    shape, n_left = tree.shape, 0
    is_limited = len(shape.interactions) > 0 or shape.most_per_path <= 2
    for column in range(len(groups.features)):
        is_allowed = not is_limited or _may_interact(tree, index, groups.features[column])
        n_cuts[column], n_left = tree.bins.features[groups.features[column]].n_codes * is_allowed, n_left + is_allowed
    wanted = shape.n_per_node
    for column in range(len(groups.features) if wanted < n_left else 0):
        if n_cuts[column]:  # each is drawn with the chance that fills the remaining places
            is_drawn = draw_below(draw_bits(seed, index), column, n_left) < wanted
            n_cuts[column], n_left, wanted = n_cuts[column] * is_drawn, n_left - 1, wanted - is_drawn


@step
def _scan_group(tree: Sapling, groups: Groups, objective: Objective, node: Record, group: int, findings: Array) -> None:
    features, first = groups.features[group * LANES : (group + 1) * LANES], group * LANES
    bins, gaps = tree.slots[node.slot, groups.starts[group] :], stack_array(BIN, np.float64)
    histograms.clear(gaps, 0, BIN)
    for lane in range(len(features)):
        column = tree.bins.features[features[lane]]
        if column.has_gaps and not column.is_categorical:
            at = column.n_codes * BIN + 2 * lane
            gaps[2 * lane], gaps[2 * lane + 1] = bins[at], bins[at + 1]
    scan_cuts(objective, node, bins, gaps, findings, first)
    for lane in range(len(features)):
        column = tree.bins.features[features[lane]]
        if column.is_categorical and findings[N_CUTS, first + lane]:
            found = scan_categories(objective, node, bins[2 * lane :], column.n_codes + column.has_gaps)
            findings[SCORE, first + lane], findings[CUT, first + lane] = found


@step
def gather_parts(tree: Sapling, number: int, start: int, stop: int) -> None:
    """Add the other shards' sums to a job's histogram."""
    job = tree.jobs[number]
    for part in range(len(tree.spans) - 1 if job.sums == IN_PARTS else 0):
        histograms.add(tree.slots[tree.nodes[job.filled].slot], tree.parts[part, number], 1.0, start, stop)


@step
def _take_cut(tree: Sapling, node: Record, bins: Array, cut: int, gaps_left: bool) -> None:
    """Put the threshold on the bin edge in the middle of any run of empty bins."""
    column, low, high = tree.bins.features[node.feature], cut, cut + 1
    gap_G, gap_H = (bins[column.n_codes * BIN], bins[column.n_codes * BIN + 1]) if column.has_gaps else (0.0, 0.0)
    node.left_G, node.left_H = gap_G * gaps_left, gap_H * gaps_left
    for code in range(cut + 1):
        node.left_G, node.left_H = node.left_G + bins[code * BIN], node.left_H + bins[code * BIN + 1]
    while high < column.n_codes and bins[high * BIN] == 0 and bins[high * BIN + 1] == 0:
        high += 1
    node.kind, node.cut, node.threshold = (
        THRESHOLD,
        column.n_codes - 1,
        tree.bins.threshold_between(node.feature, low, high),
    )
    if high < column.n_codes:
        node.cut = tree.bins.last_code_within(node.feature, low, high, node.threshold)
        node.threshold = tree.bins.edges[column.first + node.cut] if len(tree.bins.edges) else node.threshold
    if gap_G == 0 and gap_H == 0:
        gaps_left = 2 * node.left_H > node.H
    node.gap = GAP_LEFT if gaps_left else GAP_RIGHT


@step
def _take_subset(tree: Sapling, objective: Objective, index: int, bins: Array, count: int) -> None:
    """The lighter side goes left, so that what the node did not see follows the heavier one."""
    node, order, words = tree.nodes[index], stack_array(MOST_CATEGORIES, np.int32), tree.words[index]
    column, H = tree.bins.features[node.feature], 0.0
    n = order_categories(objective, bins, column.n_codes + column.has_gaps, order)
    for code in order[:count]:
        H += bins[code * BIN + 1]
    node.kind, node.gap, node.left_G, node.left_H = BIT_SET, GAP_RIGHT, 0.0, 0.0
    for i in range(SET_WORDS):
        words[i] = 0
    for code in order[:count] if 2 * H <= node.H else order[count:n]:
        node.left_G, node.left_H = node.left_G + bins[code * BIN], node.left_H + bins[code * BIN + 1]
        if code == column.n_codes:
            node.gap = GAP_LEFT
        else:
            words[code >> 5] |= 1 << (code & 31)


@step
def _choose_split(tree: Sapling, groups: Groups, objective: Objective, index: int, findings: Array) -> None:
    node, best, top = tree.nodes[index], NONE, tree.nodes[index].score
    for column in range(len(groups.features) if 2 * node.least <= node.H else 0):
        if findings[SCORE, column] > top + TIE * (top - node.score) + 1e-12 * abs(top) and findings[N_CUTS, column]:
            best, top = column, findings[SCORE, column]
    node.gain, node.feature = top - node.score, NONE
    if best != NONE and node.gain >= objective.gamma:
        node.feature, bins = (
            groups.features[best],
            tree.slots[node.slot, groups.starts[best // LANES] + 2 * (best % LANES) :],
        )
        if tree.bins.features[node.feature].is_categorical:
            _take_subset(tree, objective, index, bins, int64(findings[CUT, best]))
        else:
            _take_cut(tree, node, bins, int64(findings[CUT, best]), findings[GAPS_LEFT, best] > 0)


ADMIT, SCAN, CHOOSE = 1, 2, 4  # the stages of a search


@step
def _search_band(
    task: int, worker: int, tree: Sapling, groups: Groups, objective: Objective, seed: Seed, stages: int, n_bands: int
) -> None:
    number, band, width = task // n_bands, task % n_bands, -(-groups.n_groups() // n_bands)
    job, findings = tree.jobs[number], tree.findings[number]
    both, n_nodes = (job.filled, job.derived), 1 + (job.derived != NONE)
    for which in range(n_nodes if stages & ADMIT else 0):
        _admit_features(tree, groups, both[which], seed, findings[which, N_CUTS])
    own = range(band * width, min(groups.n_groups(), (band + 1) * width) if stages & SCAN else 0)
    if job.sums == PUT_OFF and own.start < own.stop:
        sum_rows(
            tree,
            groups,
            job.filled,
            range(len(tree.spans)),
            own.start,
            own.stop,
            tree.slots[tree.nodes[job.filled].slot],
        )
    for group in own:
        start, stop = groups.starts[group], groups.starts[group + 1]
        gather_parts(tree, number, start, stop)
        if job.derived != NONE:
            histograms.add(
                tree.slots[tree.nodes[job.derived].slot], tree.slots[tree.nodes[job.filled].slot], -1.0, start, stop
            )
        for which in range(n_nodes):
            if 2 * tree.nodes[both[which]].least <= tree.nodes[both[which]].H:
                _scan_group(tree, groups, objective, tree.nodes[both[which]], group, findings[which])
    for which in range(n_nodes if stages & CHOOSE else 0):
        _choose_split(tree, groups, objective, both[which], findings[which])


@step
def _settle_root(tree: Sapling, groups: Groups, objective: Objective) -> None:
    G, H, bins = 0.0, 0.0, tree.slots[tree.nodes[0].slot]
    gather_parts(tree, 0, 0, groups.size())
    tree.jobs[0].sums = WHOLE
    for i in range(0, groups.starts[1], BIN):
        G, H = G + bins[i], H + bins[i + 1]
    settle(tree.nodes[0], objective, G, H)


@step
def search(team: Team, tree: Sapling, groups: Groups, objective: Objective, seed: Seed) -> None:
    """Give the jobs' nodes their best splits. A task is a job, or where features are many a band of one."""
    n_jobs, n_bands, work = tree.state[0].n_jobs, -(-groups.n_groups() // BAND), 0
    if tree.jobs[0].filled == 0:
        _settle_root(tree, groups, objective)
    for job in tree.jobs[:n_jobs]:
        work += groups.size() + tree.nodes[job.filled].n_rows * len(groups.features) * (job.sums == PUT_OFF)
    for turn in range(3 if n_bands > 1 else 1):
        stages = 1 << turn if n_bands > 1 else ADMIT | SCAN | CHOOSE
        each, workers = n_bands if stages == SCAN else 1, some_of(team, work if stages & SCAN else 0)
        parallel_for(workers, n_jobs * each, _search_band, (tree, groups, objective, seed, stages, each))
