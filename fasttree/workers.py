"""Python threads for work that releases the GIL.

`concurrent.futures` will not do: it takes no work once the main thread has ended.
"""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any


@contextlib.contextmanager
def running(work: Callable[[], None], n_threads: int, stop: Callable[[], None]) -> Iterator[None]:
    """Threads do `work` meanwhile. On leaving, `stop` is called, and then none works or will.

    That holds also after Ctrl-C, which can leave a thread about to start, or make `join` return too soon.
    """
    locks, is_over = [threading.Lock() for _ in range(n_threads)], threading.Event()

    def run(lock: threading.Lock) -> None:
        with lock:
            if not is_over.is_set():
                work()

    threads = [threading.Thread(target=run, args=(lock,), name="fasttree", daemon=True) for lock in locks]
    try:
        for thread in threads:
            thread.start()
        yield
    finally:
        stop()
        is_over.set()
        for thread, lock in zip(threads, locks, strict=True):
            with lock:
                is_started = thread.is_alive()
            if is_started:
                thread.join()


def map_threads(
    function: Callable[[Any], Any], items: Iterable[Any], n_threads: int, halt: Callable[[], None] = lambda: None
) -> list[Any]:
    """Map a function in new threads, while this one only waits, and so hears Ctrl-C.

    After that or an error, `halt` ends the running calls.
    """
    waiting = [*enumerate(items)][::-1]
    results: list[Any] = [None] * len(waiting)
    errors: list[BaseException] = []
    ended, n_threads = threading.Semaphore(0), min(n_threads, len(waiting))
    is_whole = False

    def take() -> tuple[int, Any] | None:
        with contextlib.suppress(IndexError):
            return waiting.pop()
        return None

    def work() -> None:
        try:
            for place, item in iter(take, None):
                results[place] = function(item)
        except BaseException as error:
            errors.append(error)
        ended.release()

    def stop() -> None:
        waiting.clear()
        if not is_whole:
            halt()

    with running(work, n_threads, stop):
        for _ in range(n_threads):
            ended.acquire()
            if errors:
                raise errors[0]
        is_whole = True
    return results


def one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep threads from calling a user's function at the same time."""
    lock = threading.Lock()

    def call(*arguments: Any, **keywords: Any) -> Any:
        with lock:
            return function(*arguments, **keywords)

    return call


@contextlib.contextmanager
def taking_turns(jobs: Sequence[Callable[[], None]], n_threads: int) -> Iterator[Callable[[int], None]]:
    """Give a function that calls each job so many times. The same threads serve all its calls.

    A job runs on one thread at a time. It goes to the back of the queue after each turn, so that all end together.
    """
    turns: queue.SimpleQueue[tuple[Callable[[], None], int, int] | None] = queue.SimpleQueue()
    endings: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    is_over = threading.Event()
    n_threads = min(n_threads, len(jobs))

    def work() -> None:
        try:
            for job, n_left, turn_size in iter(turns.get, None):
                for _ in range(min(n_left, turn_size)):
                    if is_over.is_set():
                        return
                    job()
                if n_left > turn_size:
                    turns.put((job, n_left - turn_size, turn_size))
                else:
                    endings.put(None)
        except BaseException as error:
            endings.put(error)

    def stop() -> None:
        is_over.set()
        for _ in range(n_threads):
            turns.put(None)

    def repeat_here(n_times: int) -> None:
        for job in jobs:
            for _ in range(n_times):
                job()

    def repeat_in_threads(n_times: int) -> None:
        for job in jobs:
            turns.put((job, n_times, -(-n_times // n_threads)))
        for _ in jobs:
            if error := endings.get():
                raise error

    if n_threads == 1:
        yield repeat_here
    else:
        with running(work, n_threads, stop):
            yield repeat_in_threads
