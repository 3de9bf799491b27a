"""Leaves that list their classes, so that a tree's size does not grow with the classes that they lack."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..data.sparse import as_starts
from ..kernels.jit import Array
from ..kernels.values import Shares

MOST_ENTRIES = 2**32 - 1


def new_shares(sizes: Array) -> Shares:
    """With room for so many classes in each line."""
    starts = as_starts(sizes)
    if starts[-1] > MOST_ENTRIES:
        raise ValueError(f"the leaves would list over {MOST_ENTRIES:,} classes; lower n_estimators")
    return Shares(starts.astype(np.uint32), np.empty(starts[-1], np.uint16), np.empty(starts[-1]))


def shares_of(table: Array, is_listed: Array | bool = True) -> Shares:
    """From (lines, classes) shares. A line that is not listed stays empty."""
    is_present = (table != 0) & np.reshape(is_listed, (-1, 1))
    shares = new_shares(is_present.sum(axis=1))
    shares.classes[:], shares.shares[:] = np.nonzero(is_present)[1], table[is_present]
    return shares


def slice_shares(shares: Shares, first: int, stop: int) -> Shares:
    starts = shares.starts[first : stop + 1]
    entries = slice(starts[0], starts[-1]) if len(starts) else slice(0)
    return Shares(starts - starts[:1], shares.classes[entries], shares.shares[entries])


def join_shares(parts: Sequence[Shares]) -> Shares:
    if len(parts) == 1 or not len(parts[0].starts):
        return parts[0]
    joined = new_shares(np.concatenate([np.diff(part.starts) for part in parts]))
    np.concatenate([part.classes for part in parts], out=joined.classes)
    np.concatenate([part.shares for part in parts], out=joined.shares)
    return joined
