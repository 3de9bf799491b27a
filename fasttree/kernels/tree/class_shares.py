"""The classes that are present in each leaf, and their shares, from the rows that the pool still holds."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Threads, inline, int64, kernel, parallel_for, prefetch
from ..values import Shares

BLOCK_NODES = 1 << 13


class GrownLeaves(NamedTuple):
    """The arrays of nodes are those of one batch of trees, as written to the model."""

    samples: Array
    first_samples: Array  # (nodes,)
    feature: Array
    n_rows: Array
    impurity: Array
    weights: Array  # (threads, classes) zeros


@inline
def _list_block(block: int, worker: int, leaves: GrownLeaves, sizes: Array, out: Shares) -> None:
    weights, is_counting = leaves.weights[worker], len(out.starts) == 0
    for node in range(block * BLOCK_NODES, min(len(sizes), (block + 1) * BLOCK_NODES)):
        prefetch(leaves.samples, leaves.first_samples[min(node + 16, len(sizes) - 1)] * (not is_counting))
        samples = leaves.samples[leaves.first_samples[node] : leaves.first_samples[node] + leaves.n_rows[node]]
        sizes[node] = leaves.feature[node] < 0
        if leaves.feature[node] >= 0 or (is_counting and leaves.impurity[node] == 0):
            continue
        if leaves.impurity[node] == 0:
            out.classes[out.starts[node]], out.shares[out.starts[node]] = samples[0].target, 1.0
            continue
        lowest, highest = len(weights), 0
        for sample in samples:
            weights[sample.target] += sample.weight
            lowest, highest = min(lowest, int64(sample.target)), max(highest, int64(sample.target))
        total = 0.0
        for label in range(lowest, highest + 1):
            total += weights[label]
        n = 0
        for label in range(lowest, highest + 1):
            if weights[label] > 0 and not is_counting:
                out.classes[out.starts[node] + n], out.shares[out.starts[node] + n] = label, weights[label] / total
            n += weights[label] > 0
            weights[label] = 0.0
        sizes[node] = n


@kernel
def list_shares(threads: Threads, leaves: GrownLeaves, sizes: Array, out: Shares) -> None:
    """Write each node's number of classes, and unless `out` is empty, the classes and their shares."""
    parallel_for(threads, -(-len(sizes) // BLOCK_NODES), _list_block, (leaves, sizes, out))
