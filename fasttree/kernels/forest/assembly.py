"""The two ends of a tree: its bootstrap sample, and its leaves and inner nodes in the model's arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, Record, Threads, choose, inline, int64, kernel, parallel_for, unvectorised
from ..nodes import BIT_SET, MISSING_LEFT, MISSING_RIGHT, Nodes
from ..tree.roots import draw_rows
from .state import DELEGATED, LEAF, MISSING_UNSEEN, TERM_SHIFT, TIMES_SHIFT, ForestState, Work, term_of


@unvectorised
def weigh_classes(forest: ForestState, work: Work, samples: Array, n_present: int) -> int:
    """Add the rows to `work.class_weights`, and their classes to the first of `work.classes`. Returns their count."""
    tree = work.job[0].tree
    for sample in samples:
        label = term_of(sample)
        work.classes[n_present] = label
        n_present += work.class_weights[label] == 0
        work.class_weights[label] += forest.weight_of(sample, tree)
    return n_present


@unvectorised
def set_gini(work: Work, n_present: int, node: Record) -> None:
    """Set a node's weight and impurity from the classes that were weighed."""
    weight = mixed_pairs = 0.0
    for place in range(n_present):
        mixed_pairs += weight * work.class_weights[work.classes[place]]
        weight += work.class_weights[work.classes[place]]
    node.weight = weight
    node.impurity = 2.0 * mixed_pairs / (weight * weight)


@unvectorised
def forget_classes(work: Work, n_present: int) -> None:
    for place in range(n_present):
        work.class_weights[work.classes[place]] = 0.0


@inline
def first_entry(forest: ForestState, start: int) -> int:
    """Where the entries go of a leaf whose samples are at `start`."""
    half = len(forest.samples) >> 1
    return start - half * (start >= half)


@inline
def make_pure_leaf(forest: ForestState, node: Record, target: float, weight: float, entry: int) -> None:
    node.feature = LEAF
    node.weight = weight
    node.value = target
    node.first_share = 1.0 - target
    node.impurity = 0.0
    if forest.limits.n_classes > 2:
        forest.entries[entry].target = target
        node.value = entry
        node.left = 1


@unvectorised
def make_leaf(forest: ForestState, work: Work, samples: Array, node: Record, entry: int) -> None:
    node.feature = LEAF
    if forest.limits.n_classes == 0:
        _set_mean(forest, work.job[0].tree, samples, node)
        return
    n_present = weigh_classes(forest, work, samples, 0)
    set_gini(work, n_present, node)
    node.first_share = work.class_weights[0] / node.weight
    node.value = work.class_weights[1] / node.weight
    if forest.limits.n_classes > 2:
        node.value = entry
        node.left = n_present
        for place in range(n_present):
            forest.entries[entry + place].target = work.classes[place]
            forest.entries[entry + place].weight = work.class_weights[work.classes[place]]
    forget_classes(work, n_present)


@unvectorised
def weighted_mean(forest: ForestState, tree: int, samples: Array) -> tuple[float, float]:
    """The rows' weight and mean. It is summed from the heaviest row's target, so no offset or outlier costs digits."""
    origin = heaviest = 0.0
    for sample in samples[: len(samples) if len(forest.weights) else 1]:
        if forest.weight_of(sample, tree) > heaviest:
            origin, heaviest = forest.target_of(sample), forest.weight_of(sample, tree)
    weight = total = 0.0
    for sample in samples:
        own = forest.weight_of(sample, tree)
        weight += own
        total += own * (forest.target_of(sample) - origin)
    return weight, origin + total / weight


@unvectorised
def _set_mean(forest: ForestState, tree: int, samples: Array, node: Record) -> None:
    weight, mean = weighted_mean(forest, tree, samples)
    squares = 0.0
    for sample in samples:
        deviation = forest.target_of(sample) - mean
        squares += forest.weight_of(sample, tree) * deviation * deviation
    node.weight = weight
    node.value = mean
    node.impurity = squares / weight


# Where a job's nodes and words go in the model's arrays.
PLACE = np.dtype(
    [
        ("top", np.int64),
        ("second_node", np.int64),  # Those after the top are consecutive.
        ("first_word", np.int64),
        ("tree_node", np.int64),  # the first of its tree
        ("tree_word", np.int64),
    ],
    align=True,
)


class Roots(NamedTuple):
    seeds: Array  # (trees,)
    n_draws: int  # see `Bootstrap`
    chances: Array
    labels: Array  # (rows,) uint16; empty in regression
    times_drawn: Array  # (threads, rows) uint8
    samples: Array  # (trees, room for one)
    sizes: Array  # (trees,)


@inline
def _draw_root(tree: int, worker: int, roots: Roots) -> None:
    times_drawn, samples, size = roots.times_drawn[worker], roots.samples[tree], 0
    draw_rows(roots.seeds[tree], roots.n_draws, roots.chances, times_drawn)
    for row in range(len(times_drawn)):  # An undrawn row is written too, and overwritten, so nothing branches.
        label = int64(roots.labels[row]) if len(roots.labels) else 0
        samples[size] = row | int64(times_drawn[row]) << TIMES_SHIFT | label << TERM_SHIFT
        size += times_drawn[row] > 0
    roots.sizes[tree] = size


@kernel
def draw_roots(threads: Threads, roots: Roots) -> None:
    parallel_for(threads, len(roots.seeds), _draw_root, (roots,))


class Grown(NamedTuple):
    nodes: Array
    words: Array
    n_classes: int
    weight_unit: float
    first_node: int  # of the batch, in the model. With over two classes, the next two have an item for each from it on.
    first_entries: Array
    n_entries: Array


@inline
def _write_leaf(grown: Grown, node: Record, out: Nodes, at: int) -> None:
    out.left[at] = out.right[at] = LEAF
    out.kind[at] = out.gap[at] = 0
    out.threshold[at] = 0.0
    out.weight[at] = node.weight * grown.weight_unit
    out.impurity[at] = node.impurity
    if grown.n_classes > 2:
        grown.first_entries[at - grown.first_node] = node.value
        grown.n_entries[at - grown.first_node] = node.left
    elif grown.n_classes:
        out.value[at, 0], out.value[at, 1] = node.first_share, node.value
    else:
        out.value[at, 0] = node.value


@inline
def _join_children(grown: Grown, node: Record, out: Nodes, at: int, left: int) -> None:
    """Give an inner node the weight, value and impurity that follow from its children's."""
    out.weight[at] = weight = out.weight[left] + out.weight[left + 1]
    on_left, on_right = out.weight[left] / weight, out.weight[left + 1] / weight
    heavier = choose(on_left > 0.5 + 1e-11, MISSING_LEFT, MISSING_RIGHT)
    out.gap[at] = choose(node.missing == MISSING_UNSEEN, heavier, int64(node.missing))
    if grown.n_classes > 2:
        out.impurity[at] = node.impurity
        grown.first_entries[at - grown.first_node] = grown.n_entries[at - grown.first_node] = 0
        return
    for k in range(out.value.shape[1]):
        out.value[at, k] = on_left * out.value[left, k] + on_right * out.value[left + 1, k]
    if grown.n_classes:
        out.impurity[at] = 2.0 * out.value[at, 0] * out.value[at, 1]
    else:
        step = out.value[left, 0] - out.value[left + 1, 0]
        out.impurity[at] = on_left * out.impurity[left] + on_right * (out.impurity[left + 1] + on_left * step * step)


@inline
def _write_job(number: int, worker: int, grown: Grown, jobs: Array, places: Array, out: Nodes) -> None:
    job, place = jobs[number], places[number]
    for k in range(job.n_words):
        out.categories[place.first_word + k] = grown.words[job.first_word + k]
    for index in range(job.n_nodes - 1, -1, -1):
        node, at = grown.nodes[job.first_node + index], choose(index > 0, place.second_node + index - 1, place.top)
        if node.feature == DELEGATED:
            continue
        out.feature[at] = node.feature
        out.n_rows[at] = node.n_rows
        if node.feature == LEAF:
            _write_leaf(grown, node, out, at)
            continue
        left = place.second_node + node.left - 1
        out.left[at] = left - place.tree_node
        out.right[at] = left - place.tree_node + 1
        out.kind[at] = node.kind
        out.threshold[at] = node.threshold + choose(node.kind == BIT_SET, place.first_word - place.tree_word, 0)
        _join_children(grown, node, out, at, left)


@kernel
def write_jobs(threads: Threads, grown: Grown, jobs: Array, places: Array, out: Nodes) -> None:
    """The jobs to which these delegated nodes must have been written."""
    parallel_for(threads, len(jobs), _write_job, (grown, jobs, places, out))
