"""The other processes of a fit. Builders talk to them through this one interface; usually there are none."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from ..kernels.jit import Array

Result = TypeVar("Result")


class Communicator:
    """A process by itself. `fasttree.distributed` has the versions for many."""

    rank = 0
    size = 1

    def add(self, array: Array) -> Array:
        """Replace a contiguous float64 array by its sum over all processes."""
        return array

    def gather(self, item: Any) -> list[Any]:
        """Every process's item, by rank."""
        return [item]

    def join(self, array: Array) -> Array:
        """Every process's rows, end to end."""
        return array

    def together(self, attempt: Callable[[], Result]) -> Result:
        """Run local work; if it raises in one process, it raises in all."""
        return attempt()


LOCAL = Communicator()


def check_alike(communicator: Communicator, settings: dict[str, Any]) -> None:
    """Refuse settings that differ between processes."""
    first, *others = communicator.gather(settings)
    for rank, theirs in enumerate(others, 1):
        for name in first:
            if first[name] != theirs.get(name):
                raise ValueError(f"{name} is {first[name]!r} on rank 0 but {theirs.get(name)!r} on rank {rank}")
