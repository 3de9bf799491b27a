"""The one `prange` of the package, and the rules for when it is safe to enter.

Kernels say `parallel_for(threads, n_tasks, task, arguments)`. The loop reaches each task through a function
pointer, so Numba's slow parallel compiler runs once for all kernels, and running on one thread needs no
second compile.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic

from ...cpus import count_allowed
from .calls import cast_arguments, compile_inline
from .decorators import kernel
from .hooks import MODE
from .intrinsics import fetch_add
from .llvm import I64, call_address, compiled_as, load_as, on_stack, pointer_from, store_at

# Below this many elementary steps, waking other threads costs more than it saves.
PARALLEL_WORK = 50_000
# Starting the pool means loading or compiling its launcher. A process does so once its jobs add up to this many steps.
STARTING_WORK = 1_000_000

_OPENMP_SETTINGS = (
    ("omp_get_max_threads", "omp_set_num_threads"),
    ("omp_get_nested", "omp_set_nested"),
    ("omp_get_max_active_levels", "omp_set_max_active_levels"),
)


class Threads(NamedTuple):
    """Permission to run tasks on `n_threads` threads."""

    n_threads: int
    launcher: int  # the address of `_launch`, or 0 when tasks run on the calling thread

    def adopt_in_this_thread(self) -> None:
        """For a new thread that launches the tasks, since Numba keeps a count for each."""
        if self.launcher:
            numba.set_num_threads(self.n_threads)


SERIAL = Threads(1, 0)


@intrinsic
def _run_task(typing_context: Any, task: Any, frame: Any, index: Any, worker: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        call_address(builder, arguments[0], ir.VoidType(), *arguments[1:])

    return types.void(types.int64, types.int64, types.int64, types.int64), generate


def _launch(task: int, frame: int, n_tasks: int, n_threads: int) -> None:
    n_taken = np.empty(1, np.int64)
    n_taken[0] = n_threads
    for worker in prange(n_threads):
        index: Any = np.int64(worker)  # A thread always starts on the same task, whose data may still be cached.
        while index < n_tasks:
            _run_task(task, frame, index, worker)
            index = fetch_add(n_taken, 0, 1)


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


def _copy_structs(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """A task copies what it has by reference, so that LLVM knows that no store changes it."""
    pairs = zip(kinds, values, strict=True)
    return [kind.copy_struct(context, builder, x) if hasattr(kind, "copy_struct") else x for kind, x in pairs]


def _define_entry(context: Any, module: Any, task: Any, frame_type: Any) -> Any:
    """A C function `(frame, index, worker)` that runs one task. The frame holds a failure flag and the arguments."""
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * 3), module.get_unique_name("task"))
    entry.linkage = "internal"
    entry.attributes.add("noinline")
    builder = ir.IRBuilder(entry.append_basic_block())
    frame = pointer_from(builder, entry.args[0])
    values = cgutils.unpack_tuple(builder, builder.extract_value(load_as(builder, frame, frame_type), 1))
    arguments = [*entry.args[1:], *_copy_structs(context, builder, task.signature.args[2:], values)]
    status, _ = context.call_internal_no_propagate(builder, task.fndesc, task.signature, arguments)
    with cgutils.if_unlikely(builder, status.is_error):
        store_at(builder, frame, I64(1))
    builder.ret_void()
    return entry


def _parallel_for(typing_context: Any, threads: Any, n_tasks: Any, task: Any, shared: Any) -> Any:
    shared = types.unliteral(shared)
    kinds = [*map(types.unliteral, shared)]
    compiled = compile_inline(task.typing_key, (types.int64, types.int64, *kinds))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        context.add_linking_libs([compiled.library])
        values = cgutils.unpack_tuple(builder, arguments[3])
        values = cast_arguments(context, builder, values, kinds, compiled.signature.args[2:])
        frame_value = cgutils.make_anonymous_struct(builder, [I64(0), cgutils.make_anonymous_struct(builder, values)])
        frame = on_stack(builder, frame_value.type)
        builder.store(frame_value, frame)
        entry = _define_entry(context, builder.module, compiled, frame_value.type)
        n_threads, launcher = cgutils.unpack_tuple(builder, arguments[0])
        count, frame_address = arguments[1], builder.ptrtoint(frame, I64)
        are_many = [builder.icmp_signed(">", number, I64(1)) for number in (n_threads, count)]
        with builder.if_else(builder.and_(*are_many)) as (in_parallel, in_turn):
            with in_parallel:
                launch = builder.ptrtoint(entry, I64), frame_address, count, n_threads
                call_address(builder, launcher, cgutils.voidptr_t, *launch)
            with in_turn, cgutils.for_range(builder, count) as loop:
                builder.call(entry, [frame_address, loop.index, I64(0)])
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, load_as(builder, frame, I64))):
            context.call_conv.return_user_exc(builder, IndexError, ("a task left its arrays' bounds",))

    return types.void(threads, types.int64, task, shared), generate


@compiled_as(_parallel_for)
def parallel_for(threads: Threads, n_tasks: int, task: Callable[..., None], shared: tuple[Any, ...]) -> None:
    """Call the `inline` function `task(index, worker, *shared)` for each index below `n_tasks`, in any order.

    `worker` is below `threads.n_threads`, and no two running tasks have the same one.
    """
    for index in range(n_tasks):
        task(index, 0, *shared)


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

    work_done = 0.0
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
def use_threads(n_jobs: int | None, work: float) -> Iterator[Threads]:
    """The threads that a job of about `work` steps may use now. Results never depend on the answer."""
    _Process.work_done += work
    is_worth_it = work >= PARALLEL_WORK and _Process.work_done >= STARTING_WORK and MODE != "python"
    n_threads = count_threads(n_jobs) if is_worth_it else 1
    lock = _Process.pool_lock
    if n_threads == 1 or _Process.pool_is_lost or not lock.acquire(blocking=False):
        yield SERIAL
        return
    try:
        launcher, hosts_setting = _launcher(), numba.get_num_threads()
        n_threads = min(n_threads, hosts_setting) if n_jobs is None else n_threads
        numba.set_num_threads(n_threads)  # this thread's own setting, put back below
        try:
            yield Threads(n_threads, launcher)
        finally:
            numba.set_num_threads(hosts_setting)
    finally:
        lock.release()
