"""How much memory this process may still take, and the refusal of a job that needs more."""

from __future__ import annotations

import math
import re
from pathlib import Path, PurePosixPath

from .cpus import read_text

UNCHECKED_BYTES = 1 << 26  # A smaller need is not worth reading the system's files for.
# For the second and the first version of Linux control groups: the file of the limit, and the use that cannot be
# evicted.
GROUP_FILES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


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
    for line in read_text(proc / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in GROUP_FILES:
            limit, used = GROUP_FILES[controllers]
            own = PurePosixPath(group.lstrip("/"))
            for folder in (groups / controllers / name for name in (own, *own.parents)):
                amounts.append(
                    _figure(read_text(folder / limit), "") - _figure(read_text(folder / "memory.stat"), used, 0)
                )
    return max(0, min(amounts))


def is_short_of(n_bytes: float) -> bool:
    return n_bytes > UNCHECKED_BYTES and n_bytes > free_bytes()


def check_memory(n_bytes: float, job: str, remedy: str) -> None:
    if is_short_of(n_bytes):
        free = free_bytes()
        raise MemoryError(
            f"{job} needs about {n_bytes / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB are free; {remedy}"
        )
