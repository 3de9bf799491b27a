"""Where unfinished trees live: nodes, their rows and their category sets, shared by all threads.

Threads reserve room by atomic counters, so positions here vary from run to run; `assembly` numbers the
nodes afresh. When an array is full the growers stop, and Python enlarges it and starts them again.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import int64

from .compiler import Array, step
from .machine import fetch_add

NODE = np.dtype(
    [
        ("start", np.int64),  # the node's rows are samples[start : start + size]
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
        ("cut", np.int32),  # the last code that goes left, or the size of a category set
        ("left", np.int32),
        ("n_children", np.int32),  # 0 at a leaf
        ("kind", np.uint8),
        ("gap", np.uint8),
        ("is_open", np.bool_),  # its rows are still needed
    ],
    align=True,
)
NOWHERE = -1

# Columns of `Pool.notes`. An oblique test is `MAX_TERMS` features and then as many coefficients.
MEDIAN, LOW, HIGH, TERMS = range(4)
MAX_TERMS = 8

# Slots of `Pool.counters`.
NODES_USED, WORDS_USED, SAMPLES_USED, NEXT_TASK, PAUSE = range(5)
N_COUNTERS = 5
# A thread reserves this many nodes or words at once, so that threads seldom meet at the counters.
CHUNK = 512


class Pool(NamedTuple):
    nodes: Array  # NODE
    values: Array  # (nodes, k): class weights, or each target's mean
    notes: Array  # (nodes, as many columns as this learner uses); usually none
    words: Array  # uint32 category sets
    samples: Array  # records of row, target and weight; a node's rows are consecutive
    counters: Array  # int64

    @step
    def reserve(self, counter: int, count: int, capacity: int, chunks: Array) -> int:
        """The first of `count` free places, or `NOWHERE`. `chunks[counter]` is the thread's own range."""
        if chunks[counter, 0] + count > chunks[counter, 1]:
            size = max(count, CHUNK)
            first = int64(fetch_add(self.counters, counter, size))
            if first + size > capacity:
                return NOWHERE
            chunks[counter, 0], chunks[counter, 1] = first, first + size
        chunks[counter, 0] += count
        return chunks[counter, 0] - count
