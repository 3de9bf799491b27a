"""Leaves, which take their values from the rows' own targets and weights."""

from __future__ import annotations

from ..jit import Array, Record, inline, unvectorised
from .state import LEAF, Forest, Work, term_of


@unvectorised
def weigh_classes(forest: Forest, work: Work, samples: Array, n_present: int) -> int:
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
def first_entry(forest: Forest, start: int) -> int:
    """Where the entries go of a leaf whose samples are at `start`."""
    half = len(forest.samples) >> 1
    return start - half * (start >= half)


@inline
def make_pure_leaf(forest: Forest, node: Record, target: float, weight: float, entry: int) -> None:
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
def make_leaf(forest: Forest, work: Work, samples: Array, node: Record, entry: int) -> None:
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
def weighted_mean(forest: Forest, tree: int, samples: Array) -> tuple[float, float]:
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
def _set_mean(forest: Forest, tree: int, samples: Array, node: Record) -> None:
    weight, mean = weighted_mean(forest, tree, samples)
    squares = 0.0
    for sample in samples:
        deviation = forest.target_of(sample) - mean
        squares += forest.weight_of(sample, tree) * deviation * deviation
    node.weight = weight
    node.value = mean
    node.impurity = squares / weight
