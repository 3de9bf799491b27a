"""The one `prange` of the package, and the rules for when it is safe to enter.

Kernels say `parallel_for(team, n_tasks, task, arguments)`. The loop reaches each task through a function
pointer, so Numba's slow parallel compiler runs once for all kernels, and running on one thread needs no
second compile.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import math
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from ..cpus import count_allowed
from .compiler import Array, kernel, translate
from .machine import I64, fetch_add

# Below this many elementary steps, waking other threads costs more than it saves.
PARALLEL_WORK = 50_000
CACHE_LINE = 64
PADDING = 16  # spare cells after a run of bins, as kernels read and clear whole vectors

_OPENMP_SETTINGS = (
    ("omp_get_max_threads", "omp_set_num_threads"),
    ("omp_get_nested", "omp_set_nested"),
    ("omp_get_max_active_levels", "omp_set_max_active_levels"),
)

_TASK = ir.FunctionType(ir.VoidType(), [I64, I64, I64])  # (address of the arguments, task, worker)
_LAUNCHER = ir.FunctionType(cgutils.voidptr_t, [I64, I64, I64, I64])


class Team(NamedTuple):
    """Permission to run tasks on `n_threads` threads."""

    n_threads: int
    launcher: int  # the address of `_launch`, or 0 when tasks run on the calling thread

    def settle_here(self) -> None:
        """For a new thread that launches the tasks, since Numba keeps a count for each."""
        if self.launcher:
            numba.set_num_threads(self.n_threads)


ALONE = Team(1, 0)


@intrinsic
def _run_task(typing_context: Any, task: Any, frame: Any, index: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.call(builder.inttoptr(arguments[0], _TASK.as_pointer()), arguments[1:])

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


def _launch(task: int, frame: int, n_tasks: int, n_threads: int) -> None:
    taken = np.empty(1, np.int64)
    taken[0] = n_threads
    for worker in prange(n_threads):
        index = np.int64(worker)  # a thread always starts on the same task, whose data may still be in its cache
        while index < n_tasks:
            _run_task(task, frame, index, worker)
            index = fetch_add(taken, 0, 1)


@contextlib.contextmanager
def _keeping_openmp_settings() -> Iterator[None]:
    """Numba sets OpenMP's thread count and nesting when its pool starts. Its own loops need neither."""
    saved = []
    if numba.config.THREADING_LAYER not in ("tbb", "workqueue"):
        with contextlib.suppress(ImportError, OSError):
            runtime = ctypes.CDLL(importlib.import_module("numba.np.ufunc.omppool").__file__)
            for getter, setter in _OPENMP_SETTINGS:
                if hasattr(runtime, getter):
                    saved.append((getattr(runtime, setter), getattr(runtime, getter)()))
    try:
        yield
    finally:
        for set_value, value in saved:
            set_value(value)


@functools.cache
@_keeping_openmp_settings()
def _launcher() -> int:
    dispatcher: Any = kernel(_launch, parallel=True, _nrt=True, no_cfunc_wrapper=False)
    dispatcher.compile((types.int64,) * 4)
    (result,) = dispatcher.overloads.values()
    _launcher.result = result  # type: ignore[attr-defined]  # the machine code lives as long as this
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def _define_entry(context: Any, module: Any, task: Any, frame_type: Any) -> Any:
    """A C function that unpacks a frame (failed flag, arguments) and runs one task."""
    entry = ir.Function(module, _TASK, module.get_unique_name("task"))
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    frame = builder.inttoptr(entry.args[0], frame_type.as_pointer())
    shared = cgutils.unpack_tuple(builder, builder.load(cgutils.gep_inbounds(builder, frame, 0, 1)))
    status, _ = context.call_internal_no_propagate(builder, task.fndesc, task.signature, [*entry.args[1:], *shared])
    with cgutils.if_unlikely(builder, status.is_error):
        builder.store(I64(1), cgutils.gep_inbounds(builder, frame, 0, 0))
    builder.ret_void()
    return entry


@intrinsic
def parallel_for(typing_context: Any, team: Any, n_tasks: Any, task: Any, shared: Any) -> Any:
    """Call the step `task(index, worker, *shared)` for each index below `n_tasks`, in any order.

    `worker` is below `team.n_threads`, and no two running tasks have the same one.
    """
    shared = types.unliteral(shared)
    compiled = translate(task.typing_key, (types.int64, types.int64, *map(types.unliteral, shared)))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        context.add_linking_libs([compiled.library])
        frame_value = cgutils.make_anonymous_struct(builder, [I64(0), arguments[3]])
        frame = cgutils.alloca_once_value(builder, frame_value)
        entry = _define_entry(context, builder.module, compiled, frame_value.type)
        entry.attributes.add("noinline")
        n_threads, launcher = cgutils.unpack_tuple(builder, arguments[0])
        count, frame_address = arguments[1], builder.ptrtoint(frame, I64)
        many = [builder.icmp_signed(">", number, I64(1)) for number in (n_threads, count)]
        with builder.if_else(builder.and_(*many)) as (together, alone):
            with together:
                launch = builder.inttoptr(launcher, _LAUNCHER.as_pointer())
                builder.call(launch, [builder.ptrtoint(entry, I64), frame_address, count, n_threads])
            with alone, cgutils.for_range(builder, count) as loop:
                builder.call(entry, [frame_address, loop.index, I64(0)])
        failed = builder.load(cgutils.gep_inbounds(builder, frame, 0, 0))
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, failed)):
            context.call_conv.return_user_exc(builder, IndexError, ("a task left its arrays' bounds",))

    return types.void(team, types.int64, task, shared), generate


def _gnu_openmp_is_loaded() -> bool:
    """False also where Numba has chosen another threading layer."""
    with contextlib.suppress(ValueError):
        if numba.threading_layer() != "omp":
            return False
    try:
        ctypes.CDLL("libgomp.so.1", mode=os.RTLD_NOLOAD)
    except (OSError, AttributeError):
        return False
    return True


def _forked_without_exec() -> bool:
    """Linux's own record of it, for a child that imports fasttree only after the fork."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    except OSError:
        return False
    return bool(flags & 0x40)


class _Process:
    """What this process may do with Numba's thread pool."""

    # One caller at a time: workqueue aborts on concurrent launches, and the others would oversubscribe.
    pool_lock = threading.Lock()
    # GNU OpenMP's threads do not survive a fork; using it in the child hangs or kills the child.
    pool_is_lost = _forked_without_exec() and _gnu_openmp_is_loaded()

    @classmethod
    def after_fork(cls) -> None:
        cls.pool_is_lost = cls.pool_is_lost or cls.pool_lock.locked() or _gnu_openmp_is_loaded()
        cls.pool_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_Process.after_fork)


def count_threads(n_jobs: int | None) -> int:
    """Threads for `n_jobs`: None and -1 mean all that the process is allowed, -2 all but one, and so on."""
    allowed = numba.config.NUMBA_NUM_THREADS
    available = min(allowed, count_allowed())
    if n_jobs is None:
        return available
    return int(min(n_jobs, allowed) if n_jobs > 0 else max(1, available + 1 + n_jobs))


@contextlib.contextmanager
def gather_team(n_jobs: int | None, work: float) -> Iterator[Team]:
    """The threads that a job of about `work` steps may use now. Results never depend on the answer."""
    n_threads = count_threads(n_jobs) if work >= PARALLEL_WORK else 1
    lock = _Process.pool_lock
    if n_threads == 1 or _Process.pool_is_lost or not lock.acquire(blocking=False):
        yield ALONE
        return
    try:
        launcher, hosts_setting = _launcher(), numba.get_num_threads()
        n_threads = min(n_threads, hosts_setting) if n_jobs is None else n_threads
        numba.set_num_threads(n_threads)  # this thread's own setting, put back below
        try:
            yield Team(n_threads, launcher)
        finally:
            numba.set_num_threads(hosts_setting)
    finally:
        lock.release()


def per_thread(n_threads: int, shape: tuple[int, ...], dtype: Any, fill: Any = 0) -> Array:
    """An array for each thread, with at least `PADDING` spare cells in each line.

    Lines start on cache lines, so vectors do not straddle two, and no two threads write to one.
    """
    per_line = CACHE_LINE // np.dtype(dtype).itemsize
    shape = (n_threads, *shape[:-1], -(-(shape[-1] + PADDING) // per_line) * per_line)
    cells = np.zeros(math.prod(shape) + per_line, dtype)
    start = -cells.__array_interface__["data"][0] % CACHE_LINE // cells.itemsize
    if fill:
        cells.fill(fill)
    return cells[start : start + len(cells) - per_line].reshape(shape)
