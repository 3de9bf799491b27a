"""What a fit tells the user while it runs: warnings and progress."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from typing import Any, Self

SECONDS_BETWEEN_LINES = 1.0


_collector = threading.local()


@contextlib.contextmanager
def collecting_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """List this thread's warnings instead of giving them, for a worker whose user is elsewhere."""
    _collector.warnings = []
    try:
        yield _collector.warnings
    finally:
        del _collector.warnings


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of the user's code that called fasttree."""
    if hasattr(_collector, "warnings"):
        _collector.warnings.append((message, category))
        return
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
    n_own = next((k for k, name in enumerate(modules) if name.partition(".")[0] != __package__), 0)
    warnings.warn(message, category, stacklevel=1 + n_own)


class Progress:
    """A tqdm bar, or plain lines where tqdm is absent."""

    def __init__(self, verbose: int, total: int, unit: str, done: int = 0) -> None:
        self.is_shown = bool(verbose)
        self.total = total
        self.unit = unit
        self.done = done
        self.first = done
        self.started = self.last_line = time.monotonic()
        self.bar: Any = None
        if verbose:
            try:
                from tqdm.auto import tqdm
            except ImportError:
                return
            self.bar = tqdm(total=total, initial=done, unit=unit, desc="fasttree")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()

    def finish(self, remark: str) -> None:
        """Complete the progress of work that took fewer steps than it might have."""
        self.advance(self.total - self.done, remark)

    def advance(self, count: int, remark: str = "") -> None:
        self.done += count
        if self.bar is not None:
            self.bar.set_postfix_str(remark, refresh=False)
            self.bar.update(count)
        elif self.is_shown and (self.done == self.total or time.monotonic() > self.last_line + SECONDS_BETWEEN_LINES):
            self.last_line = time.monotonic()
            spent = self.last_line - self.started
            line = f"fasttree: {self.done}/{self.total} {self.unit}s, {spent:.1f} s spent"
            if self.done > self.first:
                line += f", {spent * (self.total - self.done) / (self.done - self.first):.1f} s left"
            print(f"{line}, {remark}" if remark else line, file=sys.stderr)
