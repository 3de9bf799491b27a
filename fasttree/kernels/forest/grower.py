"""Growing subtrees depth first: search a large node by histograms, partition its rows, and hand small nodes on.

A node's split depends on its rows and its seed alone, and the smaller child is always numbered first. So it does not
matter how a tree is divided into jobs.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import (
    Array,
    Call,
    Record,
    Threads,
    call_step,
    inline,
    int64,
    parallel_for,
    prefetch,
    put,
    read_shared,
    stack_array,
    step,
    uint64,
    unvectorised,
)
from ..nodes import MISSING_LEFT, THRESHOLD
from ..random import draw_bits
from .assembly import first_entry, make_leaf
from .state import (
    BLOCK,
    DELEGATED,
    LEAF,
    SMALL_ROWS,
    ForestState,
    Work,
    clear_search,
    row_of,
    threshold_between,
    times_of,
)

MOST_OPEN = 34  # The smaller child goes first, so the stack grows only where a node halves.
CACHED_ROWS = 4096  # The search has just read the bins of a node up to this size, and they are still in the cache.
LOOKAHEAD = 32  # rows


class NodeSteps(NamedTuple):
    """Steps whose index is the worker. Each finds its node in `Work.node`."""

    grow_small: Call  # grows the whole subtree of a small node
    search_integers: Call  # finds the split of a node that `is_rounded`, or else rounds its targets first
    subtract_sibling: Call  # derives the histograms of the two nodes on top of the stack from their parent's
    search_planes: Call  # finds the split of any other node
    most_integer_weight: int  # of a node that `search_integers` can take
    stacks: Array  # (threads, MOST_OPEN) OPEN
    heights: Array  # (threads, 1): the place on the stack of the node that is being split
    halt: Array  # one cell; once it is set, jobs end early and their results are worthless


class SubtreeJobs(NamedTuple):
    jobs: Array  # JOB
    tops: Array  # OPEN
    splits_once: Array  # one cell: whether each job makes only its first split
    children: Array  # (jobs, 2) OPEN: the nodes that it then leaves, with the smaller one last


@unvectorised
def _is_pure(forest: ForestState, samples: Array) -> bool:
    first = forest.target_of(samples[0])
    for sample in samples:  # noqa: SIM110  # Kernels have no generators.
        if forest.target_of(sample) != first:
            return False
    return True


@inline
def _fits_integers(stages: NodeSteps, samples: Array) -> bool:
    if len(samples) > stages.most_integer_weight:
        return False
    weight = 0
    for sample in samples:
        weight += times_of(sample)
    return weight <= stages.most_integer_weight


@unvectorised
def _partition(forest: ForestState, work: Work, samples: Array, target: Array) -> tuple[int, int]:
    """Write the left rows from the front and the others from the back.

    Returns the number of left rows, and the lowest bin after the cut.
    """
    search, branches = work.search[0], work.branches
    matrix = forest.bins.layout_for(len(samples))
    column, row_step = matrix.cells[search.feature * matrix.column_step :], matrix.row_step
    n_prefetched = len(samples) - LOOKAHEAD - BLOCK if len(samples) > CACHED_ROWS and row_step > 1 else 0
    after_cut = search.cut + 1
    nearest = uint64(256)
    left, right = 0, len(samples) - 1
    sides = stack_array(BLOCK, np.int64)
    n_whole = len(samples) & -BLOCK
    for first in range(0, n_whole, BLOCK):
        if first < n_prefetched:
            for k in range(BLOCK):
                prefetch(column, row_of(samples[first + LOOKAHEAD + k]) * row_step)
        for k in range(BLOCK):
            bin_index = int64(column[row_of(samples[first + k]) * row_step])
            sides[k] = branches[bin_index]
            nearest = min(nearest, uint64(bin_index - after_cut))  # A bin on the left wraps around.
        for k in range(BLOCK):  # A row is written to both ends and kept at one, so nothing branches.
            target[left] = target[right] = samples[first + k]
            left += 1 - sides[k]
            right -= sides[k]
    for sample in samples[n_whole:]:
        bin_index = int64(column[row_of(sample) * row_step])
        nearest = min(nearest, uint64(bin_index - after_cut))
        target[left] = target[right] = sample
        left += 1 - int64(branches[bin_index])
        right -= int64(branches[bin_index])
    return left, after_cut + int64(nearest)


@inline
def _take_split(forest: ForestState, work: Work, samples: Array, start: int, grown: Record) -> int:
    """Record the best split, send the rows to `start`, and count those on the left."""
    search, branches = work.search[0], work.branches
    column = forest.bins.features[search.feature]
    grown.feature = search.feature
    grown.missing = search.missing
    if column.is_categorical:
        words = stack_array(8, np.uint32)
        for k in range(8):
            words[k] = 0
        for code in range(column.n_bins):
            words[code >> 5] |= (1 - int64(branches[code])) << (code & 31)
        forest.store_set(work.job[0], grown, words)
    else:
        cut = np.uint8(search.cut)
        for bin_index in range(256):
            branches[bin_index] = np.uint8(bin_index) > cut
        branches[column.n_bins] = search.missing != MISSING_LEFT
    n_left, next_bin = _partition(forest, work, samples, forest.samples[start : start + len(samples)])
    if not column.is_categorical:
        grown.kind = THRESHOLD
        grown.threshold = search.threshold
        if not forest.limits.draws_cuts:
            grown.threshold = threshold_between(forest.bins, search.feature, search.cut, next_bin)
    return n_left


@inline
def _split_large(forest: ForestState, work: Work, stages: NodeSteps, worker: int, children: Array) -> bool:
    """Split `work.node` and write its larger and its smaller child, or else make it a leaf."""
    job, node, limits = work.job[0], work.node[0], forest.limits
    samples, grown = forest.samples[node.start : node.start + node.size], forest.nodes[job.first_node + node.index]
    grown.n_rows = node.size
    clear_search(work.search[0])
    if node.depth < limits.max_depth and node.size >= limits.min_rows_split and not _is_pure(forest, samples):
        fits_integers = node.is_rounded or _fits_integers(stages, samples)
        call_step(stages.search_integers if fits_integers else stages.search_planes, worker)
    if work.search[0].feature == LEAF:
        make_leaf(forest, work, samples, grown, first_entry(forest, node.start))
        return False
    half = len(forest.samples) >> 1
    start = node.start + half if node.start < half else node.start - half
    n_left = _take_split(forest, work, samples, start, grown)
    grown.left = job.n_nodes
    job.n_nodes += 2
    for branch in range(2):
        child = children[branch ^ (2 * n_left <= node.size)]
        child.start = start + branch * n_left
        child.size = node.size - n_left if branch else n_left
        child.seed = draw_bits(node.seed, -1 - branch)
        child.depth = node.depth + 1
        child.index = grown.left + branch
        child.constants = node.constants
        child.is_rounded = node.is_rounded
        child.has_histogram = False
        forest.nodes[job.first_node + child.index].feature = DELEGATED
    return True


@inline
def _grow_job(number: int, worker: int, forest: ForestState, stages: NodeSteps, jobs: SubtreeJobs) -> None:
    work, stack = forest.work_of(worker), stages.stacks[worker]
    put(work.job, 0, jobs.jobs[number])
    put(stack, 0, jobs.tops[number])
    stack[0].index = 0
    height = 0
    while height >= 0 and not read_shared(stages.halt, 0):
        put(work.node, 0, stack[height])
        stages.heights[worker, 0] = height
        if work.node[0].size <= SMALL_ROWS:
            call_step(stages.grow_small, worker)
            height -= 1
        elif not _split_large(forest, work, stages, worker, stack[height:]):
            height -= 1
        elif jobs.splits_once[0]:
            put(jobs.children[number], 0, stack[0])
            put(jobs.children[number], 1, stack[1])
            break
        else:
            if work.node[0].has_histogram:
                call_step(stages.subtract_sibling, worker)
            height += 1
    put(jobs.jobs, number, work.job[0])


@step
def grow_jobs(n_jobs: int, forest: ForestState, threads: Threads, stages: NodeSteps, jobs: SubtreeJobs) -> None:
    parallel_for(threads, n_jobs, _grow_job, (forest, stages, jobs))
