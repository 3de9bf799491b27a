"""Threads that stay for a whole fit and claim its tasks, so that nobody waits for a thread that holds none.

A `prange` ends only when all its threads have arrived. On a busy machine that takes a time slice, and a boosted tree
would pay it dozens of times. So a fit enters `prange` once, and posts each `parallel_for` on a board.
"""

from __future__ import annotations

from .decorators import Array, inline
from .intrinsics import call_function, fetch_add, read_shared, run_task, words_at, write_shared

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
