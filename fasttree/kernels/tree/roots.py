"""Starting trees: each one's bootstrap sample, and its root."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..jit import Array, Threads, inline, int64, kernel, parallel_for
from ..random import draw_below, draw_bits, draw_share
from .pool import NO_NODE, Pool
from .search import SplitRules


class Bootstrap(NamedTuple):
    """What the roots are drawn from."""

    target: Array  # (rows,)
    weight: Array  # (rows,); empty if all are 1
    n_draws: int  # the size of a bootstrap sample; 0 takes every row once
    chances: Array  # (rows,): the running sum of the rows' chances in a draw; empty if they are equal
    times_drawn: Array  # (threads, rows)
    seeds: Array  # (trees,)
    samples_per_tree: int  # the room that each root has in the pool
    class_counts: Array  # (threads, classes) if each tree balances the classes that it drew, else (threads, 0)


@inline
def draw_rows(seed: int, n_draws: int, chances: Array, times_drawn: Array) -> None:
    for i in range(len(times_drawn)):
        times_drawn[i] = n_draws == 0
    for draw in range(n_draws):
        row = draw_below(seed, draw, len(times_drawn))
        if len(chances):
            point, row, last = draw_share(seed, draw) * chances[len(chances) - 1], 0, len(chances) - 1
            while row < last:
                middle = (row + last) >> 1
                row, last = (middle + 1, last) if chances[middle] <= point else (row, middle)
        times_drawn[row] += 1


@kernel
def count_draws(seed: int, n_draws: int, chances: Array, times_drawn: Array) -> None:
    """Write how often the tree of this seed drew each row."""
    draw_rows(seed, n_draws, chances, times_drawn)


@inline
def _balance_classes(samples: Array, times_drawn: Array, counts: Array) -> None:
    """Scale the weights so that each class that was drawn has an equal share of the draws."""
    for label in range(len(counts)):
        counts[label] = 0
    n_classes = n_draws = 0
    for sample in samples:
        n_classes += counts[int64(sample.target)] == 0
        n_draws += int64(times_drawn[sample.row])
        counts[int64(sample.target)] += times_drawn[sample.row]
    for sample in samples:
        sample.weight = sample.weight * (n_draws / (n_classes * counts[int64(sample.target)]))


@inline
def init_leaf(rules: SplitRules, leaves: Any, pool: Pool, index: int, spare: Array) -> None:
    """Make a node an open leaf, with the weight, value and impurity of its rows. `spare` is `Scratch.value`."""
    node = pool.nodes[index]
    value = pool.values[index] if pool.values.shape[1] else spare[: pool.n_values]
    samples = pool.samples[node.start : node.start + node.size]
    node.n_children = 0
    node.is_open = True
    node.weight = node.impurity = 0.0
    if node.size:
        variance = rules.targets.summarize(samples, node, value)
        if variance > 0:
            node.impurity = rules.criterion.impurity(variance, samples, node, value)
        leaves.describe(samples, node, pool.extras[index])


@inline
def _init_root(
    tree: int, worker: int, bootstrap: Bootstrap, pool: Pool, rules: SplitRules, leaves: Any, spares: Array
) -> None:
    times_drawn = bootstrap.times_drawn[worker]
    draw_rows(bootstrap.seeds[tree], bootstrap.n_draws, bootstrap.chances, times_drawn)
    samples = pool.samples[tree * bootstrap.samples_per_tree :]
    size = 0
    for row in range(len(times_drawn)):  # An undrawn row is written too, and overwritten, so nothing branches.
        sample = samples[size]
        sample.row = row
        sample.target = bootstrap.target[row]
        sample.weight = times_drawn[row] * bootstrap.weight[row] if len(bootstrap.weight) else times_drawn[row]
        size += times_drawn[row] > 0
    rules.missing.init_root(tree, samples[:size])
    if bootstrap.class_counts.shape[1]:
        _balance_classes(samples[:size], times_drawn, bootstrap.class_counts[worker])
    root = pool.nodes[tree]
    root.start = tree * bootstrap.samples_per_tree
    root.size = root.count = size
    root.depth = root.constants = 0
    root.root = tree
    root.seed = draw_bits(bootstrap.seeds[tree], -1)
    init_leaf(rules.of(worker), leaves.of(worker), pool, tree, spares[worker])
    rules.constraints.set_bounds(pool, NO_NODE, tree)


@kernel
def init_roots(
    threads: Threads, bootstrap: Bootstrap, pool: Pool, rules: SplitRules, leaves: Any, spares: Array
) -> None:
    """Make node `t` the root of tree `t`."""
    parallel_for(threads, len(bootstrap.seeds), _init_root, (bootstrap, pool, rules, leaves, spares))
