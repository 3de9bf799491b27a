"""The CPUs and the memory that the host allows this process, and the refusal of a job that needs more.

This module loads with the package, before NumPy and Numba, so that a limit set before the first fit is seen.
"""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def group_folders(membership: Path, root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control group and of its parents, which limit it too.

    In the first version controllers may share a folder, which lists them in any order; each has a link to it.
    """
    for line in read_text(membership).splitlines():
        _, listed, group = line.split(":", 2)
        if not listed or controller in listed.split(","):
            top, own = root / (listed if (root / listed).is_dir() else controller), PurePosixPath(group.lstrip("/"))
            yield from (top / folder for folder in (own, *own.parents))


def read_quota(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> float:
    """The CPUs' worth of time that Linux control groups allow, or infinity."""
    quotas = [math.inf]
    for folder in group_folders(membership, root, "cpu"):
        numbers = " ".join(read_text(folder / f"cpu.{x}") for x in ("max", "cfs_quota_us", "cfs_period_us")).split()
        if len(numbers) == 2 and all(map(str.isdigit, numbers)):  # No quota is written as "max" or -1.
            quotas.append(int(numbers[0]) / int(numbers[1]))
    return min(quotas)


def read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


_quota = functools.cache(read_quota)


def count_cpus() -> int:
    """The CPUs that this process can keep busy."""
    n_cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(n_cpus, _quota())))


def _count_without_limit() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return min(count_cpus(), int(wanted)) if wanted.isdigit() and int(wanted) > 0 else count_cpus()


class _Limit:
    n_threads: int | None = None  # set through threadpoolctl


def count_allowed() -> int:
    """The threads to use when the caller names no number."""
    return _Limit.n_threads or _count_without_limit()


def register_with_threadpoolctl() -> None:
    """Appear in `threadpool_info` and obey `threadpool_limits`, whichever threading layer Numba later starts."""
    try:
        from threadpoolctl import LibController, register
    except ImportError:
        return

    class Controller(LibController):
        user_api = "openmp"
        internal_api = "fasttree"
        # threadpoolctl finds pools by their shared libraries. This package has none, so NumPy's stands in.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return count_allowed()

        def set_num_threads(self, num_threads: int) -> None:
            _Limit.n_threads = num_threads if 0 < num_threads < _count_without_limit() else None

        def get_version(self) -> None:
            return None

    register(Controller)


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
