"""Where unfinished trees live: nodes, their rows and their category sets, shared by all threads.

Threads reserve room by atomic counters, so positions here vary from run to run; `assembly` numbers the nodes afresh.
When an array is full the growers stop, and Python enlarges it and starts them again.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..jit import Array, allocating, fetch_add, inline, int64

NODE = np.dtype(
    [
        ("start", np.int64),  # The node's rows are samples[start : start + size].
        ("seed", np.uint64),
        ("weight", np.float64),
        ("count", np.float64),  # rows, with a fractional row counted as its fraction
        ("impurity", np.float64),
        ("gain", np.float64),  # of the best split so far: the fall in weight × impurity
        ("threshold", np.float64),
        ("size", np.int32),
        ("depth", np.int32),
        ("root", np.int32),
        ("next", np.int32),  # the node below this one on a stack
        ("feature", np.int32),
        ("cut", np.int32),  # the last bin that goes left, or the size of a category set
        ("left", np.int32),
        ("n_children", np.int32),  # 0 at a leaf
        ("constants", np.uint32),  # a bit for each of the first features that is known to be constant in the node
        ("kind", np.uint8),
        ("missing", np.uint8),  # where missing values go
        ("is_open", np.bool_),  # Its rows are still needed.
    ],
    align=True,
)
NO_NODE = -1
REMEMBERED = 32  # the features that have a bit in `constants`

# Columns of `Pool.extras`. An oblique test is `MAX_TERMS` features and then as many coefficients.
MEDIAN, LOWER_BOUND, UPPER_BOUND, TERMS = range(4)
MAX_TERMS = 8

# Cells of `Pool.counters`.
NODES_USED, WORDS_USED, SAMPLES_USED, WORK_DONE = range(4)
N_COUNTERS = 4
# A thread reserves this many nodes or words at once, so that threads seldom meet at the counters.
RESERVATION = 512
NEXT_FREE, END = range(2)  # of a thread's reservation


class Pool(NamedTuple):
    nodes: Array  # (nodes,) NODE
    values: Array  # (nodes, k): class weights, or each target's mean; if classes are many, see `Scratch.value`
    n_values: int  # k
    extras: Array  # (nodes, as many columns as this learner uses); usually none
    words: Array  # uint32 category sets
    samples: Array  # records of row, target and weight; a node's are consecutive
    counters: Array  # (N_COUNTERS,) int64

    @inline
    def reserve(self, counter: int, count: int, capacity: int, reservations: Array) -> int:
        """The first of `count` free places, or `NO_NODE`. `reservations` is the thread's own (N_COUNTERS, 2) array."""
        own = reservations[counter]
        if own[NEXT_FREE] + count > own[END]:
            size = max(count, RESERVATION)
            first = int64(fetch_add(self.counters, counter, size))
            if first + size > capacity:
                return NO_NODE
            own[NEXT_FREE] = first
            own[END] = first + size
        own[NEXT_FREE] += count
        return own[NEXT_FREE] - count


@allocating
def new_pool(n_nodes: int, n_values: int, keeps_values: bool, n_extras: int, n_words: int, samples: Array) -> Pool:
    return Pool(
        nodes=np.empty(n_nodes, NODE),
        values=np.empty((n_nodes, n_values * keeps_values)),
        n_values=n_values,
        extras=np.empty((n_nodes, n_extras)),
        words=np.empty(n_words, np.uint32),
        samples=samples,
        counters=np.zeros(N_COUNTERS, np.int64),
    )
