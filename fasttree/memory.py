"""How much memory this process may still take, and the refusal of a job that needs more."""

from __future__ import annotations

import math
import re
from pathlib import Path

from .cpus import group_folders, read_text

UNCHECKED_BYTES = 1 << 26  # A smaller need is not worth reading the system's files for.
# For the second and the first version of Linux control groups: the file of the limit, and the uses that cannot be
# evicted.
GROUP_FILES = {"memory.max": ("anon", "shmem"), "memory.limit_in_bytes": ("total_rss", "total_shmem")}


def _figure(text: str, name: str, otherwise: float = math.inf) -> float:
    """The number after a name at the start of a line, in bytes."""
    found = re.search(rf"^{name}:?\s*(\d+)( kB)?", text, re.MULTILINE)
    return int(found[1]) * (1024 if found[2] else 1) if found else otherwise


def free_bytes(proc: Path = Path("/proc"), groups: Path = Path("/sys/fs/cgroup")) -> float:
    """The least that the machine, the control groups and `ulimit` leave. Infinite where that is unknown."""
    machine, limits, status = (read_text(proc / name) for name in ("meminfo", "self/limits", "self/status"))
    amounts = [
        _figure(machine, "MemAvailable") + _figure(machine, "SwapFree", 0),
        _figure(limits, "Max address space") - _figure(status, "VmSize", 0),
        _figure(limits, "Max data size") - _figure(status, "VmData", 0),
    ]
    for folder in group_folders(proc / "self/cgroup", groups, "memory"):
        figures = read_text(folder / "memory.stat")
        for limit, uses in GROUP_FILES.items():
            amounts.append(_figure(read_text(folder / limit), "") - sum(_figure(figures, use, 0) for use in uses))
    return max(0, min(amounts))


def is_short_of(n_bytes: float) -> bool:
    return n_bytes > UNCHECKED_BYTES and n_bytes > free_bytes()


def check_memory(n_bytes: float, job: str, remedy: str) -> None:
    if is_short_of(n_bytes):
        free = free_bytes()
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB are free; {remedy}"
        )
