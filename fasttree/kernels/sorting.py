"""Ordering a node's rows by bin, and short lists by any number.

A sort key is a uint64: a bin in its high half, and the row's position in the node in its low half.
"""

from __future__ import annotations

import numpy as np

from .jit import Array, inline, int64, uint64
from .matrix import Matrix

MAX_DIGIT_BITS = 11  # The radix sort's counters must stay in the first cache level.
INSERTION_SORT_ROWS = 20  # Up to here, clearing counters costs more than comparing.


@inline
def make_key(bin_index: int, position: int) -> int:
    return (uint64(bin_index) << uint64(32)) | uint64(position)


@inline
def key_bin(key: int) -> int:
    return int64(key >> uint64(32))


@inline
def key_position(key: int) -> int:
    return key & uint64(0xFFFFFFFF)


@inline
def _insertion_sort(keys: Array, n: int) -> None:
    for i in range(1, n):
        key = keys[i]
        j = i
        while j > 0 and keys[j - 1] > key:
            keys[j] = keys[j - 1]
            j -= 1
        keys[j] = key


@inline
def _sort_by_digit(source: Array, target: Array, counters: Array, origin: int, shift: int, bits: int) -> None:
    """One stable pass of a radix sort, on `bits` bits of the bin less that of the key `origin`."""
    mask = uint64((1 << bits) - 1)
    down = uint64(32 + shift)
    for digit in range(1 << bits):
        counters[digit] = 0
    for key in source:
        counters[((key - origin) >> down) & mask] += 1
    n_before = 0
    for digit in range(1 << bits):
        count = counters[digit]
        counters[digit] = n_before
        n_before += count
    for key in source:
        digit = ((key - origin) >> down) & mask
        target[counters[digit]] = key
        counters[digit] += 1


@inline
def sort_keys(keys: Array, n: int, low: int, high: int, counters: Array) -> int:
    """Sort `keys[0, :n]`, whose bins lie from `low` to `high`. `keys` has two lines; returns the one that is sorted."""
    if n <= INSERTION_SORT_ROWS:
        _insertion_sort(keys[0], n)
        return 0
    n_bits = 0
    while (high - low) >> n_bits:
        n_bits += 1
    most_bits = 5  # per pass, so that the counters do not far outnumber the keys
    while most_bits < MAX_DIGIT_BITS and n >> most_bits:
        most_bits += 1
    n_passes = -(-n_bits // most_bits)
    for done in range(n_passes):
        bits = -(-n_bits // n_passes)
        _sort_by_digit(keys[done & 1, :n], keys[1 - (done & 1)], counters, make_key(low, 0), done * bits, bits)
    return n_passes & 1


@inline
def sort_rows(samples: Array, bins: Matrix, feature: int, keys: Array, counters: Array) -> int:
    """Key a node's rows by their bin of a feature and sort them, missing values last. Returns as `sort_keys`."""
    low, high = 1 << 32, 0
    for i in range(len(samples)):
        bin_index = int64(bins.at(samples[i].row, feature))
        keys[0, i] = make_key(bin_index, i)
        low, high = min(low, bin_index), max(high, bin_index)
    return sort_keys(keys, len(samples), low, high, counters)


@inline
def ordered_key(value: float, bin_index: int) -> int:
    """An unsigned number in the order of the values, with the bin in its last byte."""
    bits = int64(np.float64(value + 0.0).view(np.int64))
    return uint64(((bits ^ ((bits >> 63) | (-1 << 63))) & ~255) | bin_index)


@inline
def _comes_after(a: int, b: int, rank: Array) -> bool:
    return rank[a] > rank[b] or (rank[a] == rank[b] and a > b)


@inline
def sort_by(items: Array, rank: Array) -> None:
    """Sort indices by `rank[item]`, and equals by themselves (Shell's method)."""
    stride = 1
    while 3 * stride + 1 < len(items) // 3:
        stride = 3 * stride + 1
    while stride:
        for i in range(stride, len(items)):
            item = items[i]
            j = i
            while j >= stride and _comes_after(items[j - stride], item, rank):
                items[j] = items[j - stride]
                j -= stride
            items[j] = item
        stride //= 3
