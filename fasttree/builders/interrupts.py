"""Long work in other threads, so that the main one hears Ctrl-C and can tell the growers to halt."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..kernels.jit import Array

_inherited = threading.local()


def halt_flag() -> Array:
    """One cell that is 0 until this thread's work is to stop."""
    return getattr(_inherited, "flag", np.zeros(1, np.int64))


def map_until_halted(function: Callable[[Any], Any], items: Iterable[Any], n_threads: int, flag: Array) -> list[Any]:
    def run(item: Any) -> Any:
        _inherited.flag = flag
        return function(item)

    with ThreadPoolExecutor(n_threads) as threads:
        try:
            return [*threads.map(run, items)]
        except BaseException:
            flag[0] = 1
            raise
