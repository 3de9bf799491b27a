"""Growing trees, a batch at a time, and collecting them into the model's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ...host import check_memory
from ...kernels.binning.layouts import Bins
from ...kernels.jit import Array, Threads
from ...kernels.nodes import FIRST_NODE, Shares, empty_nodes
from ...kernels.tree.pool import MAX_TERMS
from ...model.trees import Trees, join_shares
from ..examples import Target
from ..storage import NODE_BYTES, trimmed, with_room
from .forest_kernel import ForestKernel
from .general import REMEDY, GeneralBuilder
from .params import TreeParams

SHARE_BYTES = 9  # of a node's value, where leaves list their classes

Report: TypeAlias = Callable[[int, Callable[[], Trees]], None]


def grow_trees(
    threads: Threads,
    bins: Bins,
    target: Target,
    params: TreeParams,
    seeds: Array,
    report: Report | None = None,
    method: type[GeneralBuilder | ForestKernel] = GeneralBuilder,
) -> Trees:
    """One tree per seed. After each batch, `report` gets its size and a way to look at the trees so far."""
    builder = method(threads, bins, target, params, len(seeds))
    out = empty_nodes(0, target.n_values, 0, 0 if params.oblique_cells is None else MAX_TERMS)
    starts = np.zeros((len(seeds) + 1, 2), np.int64)
    shares: list[Shares] = []

    def trees_up_to(stop: int) -> Trees:
        return Trees(out, starts, join_shares(shares)).slice(0, stop)

    for first in range(0, len(seeds), builder.batch_size):
        stop = min(first + builder.batch_size, len(seeds))
        starts[first + 1 : stop + 1] = starts[first] + builder.grow(seeds[first:stop]).cumsum(axis=0)
        if first == 0:
            n_nodes = starts[stop, FIRST_NODE] / stop * len(seeds)
            node_bytes = NODE_BYTES + (SHARE_BYTES if builder.lists_classes else 8 * target.n_values)
            check_memory(
                n_nodes * node_bytes, f"a model of about {n_nodes:,.0f} nodes, judging by its first trees,", REMEDY
            )
        out = with_room(out, starts[first], starts[stop], stop / len(seeds), has_values=not builder.lists_classes)
        shares.append(builder.write(starts[first : stop + 1], out))
        if report:
            report(stop - first, functools.partial(trees_up_to, stop))
    del builder
    return Trees(trimmed(out, starts), starts, join_shares(shares))
