"""Each intrinsic, compiled and as plain Python, against NumPy."""

import numba
import numpy as np
import pytest

from fasttree.kernels import vector_math
from fasttree.kernels.jit import (
    Threads,
    fetch_add,
    inline,
    interpreted,
    intrinsics,
    parallel_for,
    per_thread,
    simd,
    use_threads,
)
from fasttree.kernels.jit import bits as byte_blocks

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)


@pytest.fixture(params=["compiled", "python"])
def run(request):
    """Call `function(intrinsics..., arrays...)` with the compiled intrinsics, or with their Python meanings."""

    def call(function, operations, *arguments):
        if request.param == "compiled":
            return numba.njit(function(*operations))(*arguments)
        return interpreted.kernel(function(*(operation.py_func for operation in operations)))(*arguments)

    return call


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32, np.uint16])
def test_vectors_load_and_store_any_type_at_any_offset(run, dtype):
    source, target = (np.abs(X) * 50).astype(dtype).reshape(2, 20), np.zeros(20, dtype)
    copy = lambda load, store: lambda a, b: store(b, 5, load(a, (1, 3)) * 2.0)  # noqa: E731
    run(copy, [simd.load, simd.store], source, target)
    assert target.tolist() == [0] * 5 + (2 * source[1, 3:11]).tolist() + [0] * 7


def test_pairs_are_parted_and_joined(run):
    def swap(load_pairs, store_pairs):
        def kernel(a, b):
            first, second = load_pairs(a, 1)
            store_pairs(b, 0, second, first)

        return kernel

    target = np.zeros(16, np.float32)
    run(swap, [simd.load_pairs, simd.store_pairs], X, target)
    assert np.array_equal(target, X[1:17].reshape(8, 2)[:, ::-1].astype(np.float32).ravel())


@pytest.mark.parametrize(
    ("operation", "values", "expected"),
    [
        (simd.running_sum, np.arange(8.0), np.arange(8.0).cumsum()),
        (simd.rounded, X[:8] * 9, np.rint(X[:8] * 9)),
        (simd.power_of_two, np.arange(-700.0, 900, 200), 2.0 ** np.arange(-700, 900, 200)),
        (simd.largest, X[:8], X[:8].max()),
        (simd.last_lane, X[:8], X[7]),
    ],
)
def test_operations_across_lanes(run, operation, values, expected):
    apply = lambda load, store, operate: lambda a, b: store(b, 0, operate(load(a, 0)))  # noqa: E731
    run(apply, [simd.load, simd.store, operation], values, out := np.empty(8))
    assert (out == expected).all()


@pytest.mark.parametrize("bound", [-9.0, 0.0, 9.0])
def test_masks_select_and_find(run, bound):
    def pick(load, store, where, first_true, lane_numbers, splat):
        def kernel(a, b, bound):
            mask = (load(a, 0) > bound) & (lane_numbers() >= 1.0)
            store(b, 0, where(mask, splat(bound), -1.0))
            return first_true(mask)

        return kernel

    operations = simd.load, simd.store, simd.where, simd.first_true, simd.lane_numbers, simd.splat
    mask = (X[:8] > bound) & (np.arange(8) >= 1)
    assert run(pick, operations, X, out := np.empty(8), bound) == [*mask, True].index(True)
    assert np.array_equal(out, np.where(mask, bound, -1))


def test_log_and_exp_are_accurate():
    @numba.njit
    def both(values, logs, exps):
        for i in range(0, len(values), 8):
            simd.store(logs, i, vector_math.log(simd.load(values, i)))
            simd.store(exps, i, vector_math.exp(simd.load(logs, i)))

    values = np.exp(RNG.uniform(-690, 690, 800))
    both(values, logs := np.empty(800), exps := np.empty(800))
    assert logs == pytest.approx(np.log(values), rel=1e-15) and exps == pytest.approx(values, rel=1e-12, abs=0)


def test_single_items(run):
    def use(add_pair, fetch_add, read_shared, choose, prefetch, put, stack_array):
        def kernel(floats, counters, records):
            add_pair(floats, 1, 0.5, 0.25)
            prefetch(floats, 10**9)
            put(records, 0, records[1])
            own = stack_array(3, np.int64, 2)
            own[1, 2] = fetch_add(counters, 0, 5)
            return choose(own[1, 2] == 7, read_shared(counters, 0), -1)

        return kernel

    names = "add_pair", "fetch_add", "read_shared", "choose", "prefetch", "put", "stack_array"
    floats, records = np.ones(4), np.array([(1, 2.0), (3, 4.0)], np.dtype([("a", "u2"), ("b", "f8")], align=True))
    assert run(use, [getattr(intrinsics, name) for name in names], floats, np.array([7]), records) == 12
    assert floats.tolist() == [1, 1.5, 1.25, 1] and records.tolist() == [(3, 4.0)] * 2


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.float32])
def test_counting_below_a_bound(run, dtype):
    values = RNG.integers(0, 256, 70).astype(dtype)
    count = lambda count_below: lambda a: (count_below(a, 3, 64, a[0]), count_below(a, 5, 16, a[0]))  # noqa: E731
    expected = (values[3:67] < values[0]).sum(), (values[5:21] < values[0]).sum()
    assert run(count, [intrinsics.count_below], values) == expected


def test_blocks_of_bytes(run):
    def use(transpose_tile, route_block, look_up_bits, copy_block):
        def kernel(keys, tile, nodes, table, bits, masked):
            transpose_tile(keys, 1, 17, tile, 0, 16)
            route_block(keys, 2, 200, 100, nodes, (np.uint8(1), np.uint8(7), np.uint8(9)))
            look_up_bits(keys, 4, table, bits, 0)
            copy_block(masked, keys, 15)

        return kernel

    keys, table, before = (RNG.integers(0, top, n).astype(np.uint8) for top, n in ((256, 300), (256, 32), (3, 256)))
    tile, nodes, bits, masked = np.zeros(256, np.uint8), before.copy(), np.zeros(32, np.uint8), np.zeros(256, np.uint8)
    operations = byte_blocks.transpose_tile, byte_blocks.route_block, byte_blocks.look_up_bits, byte_blocks.copy_block
    run(use, operations, keys, tile, nodes, table, bits, masked)
    assert np.array_equal(tile.reshape(16, 16), keys[1:273].reshape(16, 17)[:, :16].T)
    assert np.array_equal(
        nodes, np.where(before == 1, np.where((keys[2:258] >= 200) | (keys[2:258] <= 44), 7, 9), before)
    )
    assert np.array_equal(bits > 0, np.unpackbits(table, bitorder="little")[keys[4:36]])
    assert np.array_equal(masked, keys[:256] & 15)


@inline
def _note_task(task, worker, counts, workers):
    fetch_add(counts, task, 1)
    workers[task] = worker


def test_a_parallel_loop_runs_each_task_once():
    loop = numba.njit(
        lambda threads, counts, workers: parallel_for(threads, len(counts), _note_task, (counts, workers))
    )
    with use_threads(2, 1e9) as threads:
        for own in threads, Threads(1, 0, 0):
            loop(own, counts := np.zeros(5000, np.int64), workers := np.full(5000, -1))
            assert (counts == 1).all() and set(workers) <= set(range(own.n_threads))


def test_threads_arrays_start_on_cache_lines():
    array = per_thread(3, (2, 5), np.int32)
    assert array.shape == (3, 2, 32) and not array.any() and array.ctypes.data % 64 == 0
