"""Ordering a node's rows by code, and short lists by any number."""

from __future__ import annotations

from numba import int64, uint64

from .binning import Matrix
from .compiler import Array, step

MAX_DIGIT_BITS = 11  # the radix sort's counters must stay in L1
INSERTION_SORT_ROWS = 20  # up to here, clearing counters costs more than comparing


@step
def key_code(key: int) -> int:
    return int64(key >> uint64(32))


@step
def key_position(key: int) -> int:
    return key & uint64(0xFFFFFFFF)


@step
def make_key(code: int, position: int) -> int:
    return (uint64(code) << uint64(32)) | uint64(position)


@step
def _insertion_sort(keys: Array, n: int) -> None:
    for i in range(1, n):
        key, j = keys[i], i
        while j > 0 and keys[j - 1] > key:
            keys[j] = keys[j - 1]
            j -= 1
        keys[j] = key


@step
def _sort_by_digit(source: Array, target: Array, counters: Array, origin: int, shift: int, bits: int) -> None:
    mask, down = uint64((1 << bits) - 1), uint64(32 + shift)
    for digit in range(1 << bits):
        counters[digit] = 0
    for key in source:
        counters[((key - origin) >> down) & mask] += 1
    before = 0
    for digit in range(1 << bits):
        before, counters[digit] = before + counters[digit], before
    for key in source:
        digit = ((key - origin) >> down) & mask
        target[counters[digit]] = key
        counters[digit] += 1


@step
def sort_keys(keys: Array, n: int, low: int, high: int, counters: Array) -> int:
    """Sort `keys[0, :n]`, whose codes lie from `low` to `high`. Returns the row of `keys` that holds them."""
    if n <= INSERTION_SORT_ROWS:
        _insertion_sort(keys[0], n)
        return 0
    needed, affordable = 0, 5
    while (high - low) >> needed:
        needed += 1
    while affordable < MAX_DIGIT_BITS and n >> affordable:
        affordable += 1
    n_passes = -(-needed // affordable)
    for done in range(n_passes):
        bits = -(-needed // n_passes)
        _sort_by_digit(keys[done & 1, :n], keys[1 - (done & 1)], counters, make_key(low, 0), done * bits, bits)
    return n_passes & 1


@step
def sort_rows(samples: Array, codes: Matrix, feature: int, keys: Array, counters: Array) -> int:
    """Key a node's rows by their code of a feature and sort them, gaps last. Returns as `sort_keys`."""
    low, high = 1 << 32, 0
    for i in range(len(samples)):
        code = int64(codes.at(samples[i].row, feature))
        keys[0, i], low, high = make_key(code, i), min(low, code), max(high, code)
    return sort_keys(keys, len(samples), low, high, counters)


@step
def sort_by(items: Array, rank: Array) -> None:
    """Sort indices by `rank[item]`, and equals by themselves (Shell's method)."""
    stride = 1
    while 3 * stride + 1 < len(items) // 3:
        stride = 3 * stride + 1
    while stride:
        for i in range(stride, len(items)):
            item, j = items[i], i
            while j >= stride and (rank[items[j - stride]], items[j - stride]) > (rank[item], item):
                items[j] = items[j - stride]
                j -= stride
            items[j] = item
        stride //= 3
