"""A check that Numba's private parts behave as this package assumes. It runs before a process compiles a kernel.

Its own kernel is cached like any other, and a process that finds all its kernels in the cache skips it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import types
from numba.core.datamodel import default_manager

from .decorators import Array, inline
from .hooks import unsupported
from .steps import step

# The members of the structs that `steps.lay_out` and `lowering` build by hand.
LAYOUTS = {
    types.float64[:, ::1]: ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"),
    types.range_state64_type: ("start", "stop", "step"),
    types.range_iter64_type: ("iter", "stop", "step", "count"),
    types.ArrayIterator(types.float64[::1]): ("index", "array"),
    types.Pair(types.int64, types.boolean): ("first", "second"),
}
RECORD = np.dtype([("flag", np.bool_), ("number", np.float64)], align=True)


class Probe(NamedTuple):
    flag: bool
    table: Array
    scale: float
    records: Array

    @inline
    def weighed(self, row: int) -> float:
        total = 0
        for cell in self.table[row, 1:]:
            total += cell * self.scale
        return total


@step
def _probe(index: int, probe: Probe, out: Array) -> None:
    for row in range(len(probe.table) - 1, -1, -2):
        out[row] = probe.weighed(row) + probe.records[index].number * probe.flag
    out[1] = probe.table.shape[1] + probe.table.size + probe.table.strides[0]


def check_numba() -> None:
    for kind, members in LAYOUTS.items():
        model = default_manager[kind]
        if getattr(model, "_fields", None) != members:
            raise unsupported(f"it holds {kind} in another layout")
    table, out = np.arange(12, dtype=np.int32).reshape(3, 4), np.zeros(3)
    try:
        _probe.bind(Probe(True, table, 0.5, np.array([(False, 0), (True, 100)], RECORD)), out)(1)
    except Exception as error:
        raise unsupported(f"a test kernel failed with {type(error).__name__}") from error
    if out.tolist() != [103, 32, 115]:
        raise unsupported("a test kernel gave a wrong result")
