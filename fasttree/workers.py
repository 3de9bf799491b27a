"""Python threads for work that releases the GIL.

`concurrent.futures` will not do: it takes no work once the main thread has ended.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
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


_turn_taker = threading.local()  # In a thread of `taking_turns`, `ask` has the calling thread run a function.


def on_calling_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a user's function run on the thread that started the fit, also when a thread of `taking_turns` calls it."""

    def call(*arguments: Any, **keywords: Any) -> Any:
        bound = functools.partial(function, *arguments, **keywords)
        return _turn_taker.ask(bound) if hasattr(_turn_taker, "ask") else bound()

    return call


class _Turns:
    """Jobs that threads call in turns. After each turn a job goes to the back of the queue, so all end together."""

    def __init__(self, jobs: Sequence[Callable[[], None]], n_threads: int) -> None:
        self.jobs = jobs
        self.n_threads = n_threads
        self.is_over = False
        self.turns: queue.SimpleQueue[Any] = queue.SimpleQueue()  # a job, its calls left, and those of one turn
        # For the calling thread: None for a job that has ended, an error, or a function with the queue for its result.
        self.messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.answers: list[queue.SimpleQueue[list[Any]]] = [queue.SimpleQueue() for _ in range(n_threads)]
        self.numbers = itertools.count()

    def work(self) -> None:
        _turn_taker.ask = functools.partial(self._ask, self.answers[next(self.numbers)])
        try:
            for job, n_left, turn_size in iter(self.turns.get, None):
                for _ in range(min(n_left, turn_size)):
                    if self.is_over:
                        return
                    job()
                if n_left > turn_size:
                    self.turns.put((job, n_left - turn_size, turn_size))
                else:
                    self.messages.put(None)
        except BaseException as error:
            self.messages.put(error)

    def _ask(self, answers: queue.SimpleQueue[list[Any]], function: Callable[[], Any]) -> Any:
        self.messages.put((function, answers))
        result, error = answers.get()
        if error:
            raise error
        return result

    def stop(self) -> None:
        self.is_over = True
        for answers in self.answers:
            answers.put([None, KeyboardInterrupt()])
            self.turns.put(None)

    def repeat(self, n_times: int) -> None:
        for job in self.jobs:
            self.turns.put((job, n_times, -(-n_times // self.n_threads)))
        for _ in self.jobs:
            for message in iter(self.messages.get, None):
                if isinstance(message, BaseException):
                    raise message
                function, answers = message
                try:
                    answers.put([function(), None])
                except Exception as error:
                    answers.put([None, error])


@contextlib.contextmanager
def taking_turns(jobs: Sequence[Callable[[], None]], n_threads: int) -> Iterator[Callable[[int], None]]:
    """Give a function that calls each job so many times. The same threads serve all its calls."""

    def repeat_here(n_times: int) -> None:
        for job in jobs:
            for _ in range(n_times):
                job()

    if min(n_threads, len(jobs)) == 1:
        yield repeat_here
    else:
        turns = _Turns(jobs, min(n_threads, len(jobs)))
        with running(turns.work, turns.n_threads, turns.stop):
            yield turns.repeat
