"""Quantile regression forests (Meinshausen, 2006): quantiles of the training targets that share a row's leaves."""

from __future__ import annotations

from typing import NamedTuple

from ..jit import Array, Threads, inline, int64, kernel, parallel_for
from ..sorting import key_bin, make_key, sort_keys


class Neighbours(NamedTuple):
    """Training rows are numbered in the order of their targets."""

    targets: Array
    weights: Array
    members: Array  # those of node i are members[starts[i] : starts[i + 1]]
    starts: Array
    shares: Array  # (threads, rows) zeros
    keys: Array  # (threads, 2, rows)
    digits: Array


@inline
def _quantiles_of(row: int, worker: int, known: Neighbours, leaves: Array, levels: Array, out: Array) -> None:
    shares = known.shares[worker]
    keys = known.keys[worker]
    n = 0
    total = 0.0
    for leaf in leaves[row]:
        members = known.members[known.starts[leaf] : known.starts[leaf + 1]]
        weight = 0.0
        for member in members:
            weight += known.weights[member]
        for member in members:
            keys[0, n] = make_key(member, 0)
            n += shares[member] == 0
            shares[member] += max(known.weights[member] / weight, 1e-300)
        total += len(members) > 0
    ordered = keys[sort_keys(keys, n, 0, len(known.targets), known.digits[worker])]
    below = 0.0
    done = 0
    for i in range(n):
        member = int64(key_bin(ordered[i]))
        below = below + shares[member]
        shares[member] = 0.0
        while done < len(levels) and (below >= levels[done] * total * (1 - 1e-12) or i == n - 1):
            out[row, done] = known.targets[member]
            done = done + 1


@kernel
def find_quantiles(threads: Threads, known: Neighbours, leaves: Array, levels: Array, out: Array) -> None:
    """Write the least target with each of the ascending `levels` of the weight at or below it."""
    parallel_for(threads, len(leaves), _quantiles_of, (known, leaves, levels, out))
