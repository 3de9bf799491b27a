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

from ...host import count_allowed
from ...workers import running
from .calls import cast_arguments, compile_inline
from .decorators import Array, inline, kernel
from .hooks import IS_INTERPRETED
from .intrinsics import call_function, fetch_add, read_shared, run_task, words_at, write_shared
from .llvm import I64, call_address, compiled_as, load_as, on_stack, pointer_from, store_at
from .memory import per_thread

# Threads that stay for a whole fit and claim its tasks, so that nobody waits for a thread that holds none.
#
# A `prange` ends only when all its threads have arrived. On a busy machine that takes a time slice, and a boosted tree
# would pay it dozens of times. So a fit enters `prange` once, and posts each `parallel_for` on a board.


LINE = 16  # Cells that different threads write lie this far apart, on different cache lines.
# Cells of the board. Each thread has a mailbox, which holds 1 while the task of its own number is unclaimed.
JOBS_POSTED, IS_OVER, N_THREADS, TASK, FRAME, N_TASKS, YIELD, SLEEP = range(8)
UNCLAIMED, UNFINISHED, MAILBOXES = LINE, 2 * LINE, 3 * LINE

# An idle thread looks this often, then offers its core to others between looks, and at last sleeps between them.
SPINS = 3000
YIELDS = 10_000
SLEEP_MICROSECONDS = 300


@inline
def _claim(board: Array, cell: int) -> int:
    """Positive if a task was claimed. Its job cannot end before it does, so the board then describes that job."""
    return fetch_add(board, cell, -1) if read_shared(board, cell) > 0 else 0


@inline
def _run(board: Array, index: int, worker: int) -> None:
    run_task(read_shared(board, TASK), read_shared(board, FRAME), index, worker)
    fetch_add(board, UNFINISHED, -1)


@inline
def _take_tasks(board: Array, worker: int) -> None:
    """First the thread's own task, whose data may still be cached; then later ones; then those of absent threads."""
    n_threads = board[N_THREADS]
    for turn in range(n_threads):
        owner = (worker + turn) % n_threads
        if _claim(board, MAILBOXES + owner * LINE) > 0:
            _run(board, owner, worker)
        n_unclaimed = _claim(board, UNCLAIMED)
        while n_unclaimed > 0:
            _run(board, read_shared(board, N_TASKS) - n_unclaimed, worker)
            n_unclaimed = _claim(board, UNCLAIMED)


@inline
def _idle(board: Array, n_looks: int) -> None:
    if n_looks > SPINS + YIELDS:
        call_function(board[SLEEP], SLEEP_MICROSECONDS)
    elif n_looks > SPINS:
        call_function(board[YIELD], 0)


def post(task: int, frame: int, n_tasks: int, n_threads: int, address: int) -> None:
    """A launcher: it runs a job together with whichever helpers come."""
    board = words_at(address, MAILBOXES + n_threads * LINE)
    board[TASK] = task
    board[FRAME] = frame
    board[N_TASKS] = n_tasks
    board[UNFINISHED] = n_tasks
    for owner in range(min(n_tasks, n_threads)):
        write_shared(board, MAILBOXES + owner * LINE, 1)
    write_shared(board, UNCLAIMED, n_tasks - n_threads)
    fetch_add(board, JOBS_POSTED, 1)
    _take_tasks(board, 0)
    n_looks = 0
    while read_shared(board, UNFINISHED):
        n_looks += 1
        _idle(board, min(n_looks, SPINS + YIELDS))


@inline
def help_out(helper: int, worker: int, board: Array) -> None:
    """Take tasks until the fit is over."""
    n_seen = n_looks = 0
    while not read_shared(board, IS_OVER):
        n_posted = read_shared(board, JOBS_POSTED)
        if n_posted == n_seen:
            n_looks += 1
            _idle(board, n_looks)
        else:
            n_seen, n_looks = n_posted, 0
            _take_tasks(board, helper + 1)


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
    launcher: int  # the address of `_launch` or of `post`; 0 when tasks run on the calling thread
    board: int  # the address of a team's

    def adopt_in_this_thread(self) -> None:
        """Set the thread count in a new thread that launches the tasks, since Numba keeps a count for each."""
        if self.launcher and not self.board:
            numba.set_num_threads(self.n_threads)


SERIAL = Threads(1, 0, 0)


def _launch(task: int, frame: int, n_tasks: int, n_threads: int, board: int) -> None:
    n_taken = np.empty(1, np.int64)
    n_taken[0] = n_threads
    for worker in prange(n_threads):
        index: Any = np.int64(worker)  # A thread always starts on the same task, whose data may still be cached.
        while index < n_tasks:
            run_task(task, frame, index, worker)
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


_compiled_launchers: list[Any] = []  # Their machine code lives as long as they do.


@functools.cache
def _address_of(launcher: Callable[..., None], **options: Any) -> int:
    dispatcher: Any = kernel(launcher, _nrt=True, no_cfunc_wrapper=False, **options)
    dispatcher.compile((types.int64,) * 5)
    (result,) = dispatcher.overloads.values()
    _compiled_launchers.append(result)
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


@functools.cache
@_keeping_openmp_settings()
def _launcher() -> int:
    return _address_of(_launch, parallel=True)


def _copy_structs(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    """A task copies what it has by reference, so that LLVM knows that no store changes it."""
    pairs = zip(kinds, values, strict=True)
    return [kind.copy_struct(context, builder, x) if hasattr(kind, "copy_struct") else x for kind, x in pairs]


def _define_entry(context: Any, module: Any, task: Any, frame_type: Any) -> Any:
    """A C function `(frame, index, worker)` that runs one task. The frame holds a failure flag and the arguments."""
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * 3), module.get_unique_name(task.fndesc.qualname))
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
        n_threads, launcher, board = cgutils.unpack_tuple(builder, arguments[0])
        count, frame_address = arguments[1], builder.ptrtoint(frame, I64)
        are_many = [builder.icmp_signed(">", number, I64(1)) for number in (n_threads, count)]
        with builder.if_else(builder.and_(*are_many)) as (in_parallel, in_turn):
            with in_parallel:
                launch = builder.ptrtoint(entry, I64), frame_address, count, n_threads, board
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


@kernel
def _serve(helpers: Threads, board: Array) -> None:
    parallel_for(helpers, helpers.n_threads, help_out, (board,))


@functools.cache
def _idling_functions() -> list[int | None]:
    library = ctypes.CDLL(None)
    return [ctypes.cast(function, ctypes.c_void_p).value for function in (library.sched_yield, library.usleep)]


@contextlib.contextmanager
def _team(threads: Threads) -> Iterator[Threads]:
    """A second Python thread enters `prange` and stays there, while this one posts the jobs."""
    helpers = threads._replace(n_threads=threads.n_threads - 1)
    # Under workqueue, a user's callback with a `prange` of its own would abort the process meanwhile.
    if (
        os.name != "posix"
        or helpers.n_threads == 0
        or (helpers.n_threads > 1 and numba.threading_layer() == "workqueue")
    ):
        yield threads
        return
    board = per_thread(1, (MAILBOXES + threads.n_threads * LINE,), np.int64)[0]
    board[N_THREADS] = threads.n_threads
    board[[YIELD, SLEEP]] = _idling_functions()
    _serve(helpers._replace(n_threads=0), board)  # It compiles here, where Ctrl-C is heard.

    def serve() -> None:
        helpers.adopt_in_this_thread()
        _serve(helpers, board)

    with running(serve, 1, lambda: board.put(IS_OVER, 1)):
        yield Threads(threads.n_threads, _address_of(post), board.__array_interface__["data"][0])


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
def use_threads(n_jobs: int | None, work: float, as_team: bool = False) -> Iterator[Threads]:
    """The threads that a job of about `work` steps may use now. Results never depend on the answer.

    A job of many short steps should take them `as_team`.
    """
    _Process.work_done += work
    is_worth_it = work >= PARALLEL_WORK and _Process.work_done >= STARTING_WORK and not IS_INTERPRETED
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
            with (_team if as_team else contextlib.nullcontext)(Threads(n_threads, launcher, 0)) as threads:
                yield threads
        finally:
            numba.set_num_threads(hosts_setting)
    finally:
        lock.release()
