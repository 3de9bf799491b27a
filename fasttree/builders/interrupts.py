"""Long work in other threads, so that the main one hears Ctrl-C and can tell the growers to halt."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..kernels.jit import Array, Threads
from ..workers import map_threads

_inherited = threading.local()


def halt_flag() -> Array:
    """One cell that is 0 until this thread's work is to stop."""
    return getattr(_inherited, "flag", np.zeros(1, np.int64))


def map_until_halted(function: Callable[[Any], Any], items: Iterable[Any], n_threads: int, flag: Array) -> list[Any]:
    def run(item: Any) -> Any:
        _inherited.flag = flag
        return function(item)

    return map_threads(run, items, n_threads, lambda: flag.fill(1))


def run_haltably(threads: Threads, kernel: Callable[[], object], is_long: bool, flag: Array) -> None:
    """Run a kernel that watches the flag. If it would keep Ctrl-C waiting, another thread runs it."""

    def run(_: object) -> None:
        threads.adopt_in_this_thread()
        kernel()

    if is_long:
        map_until_halted(run, [None], 1, flag)
    else:
        kernel()
    if flag[0]:
        raise KeyboardInterrupt
