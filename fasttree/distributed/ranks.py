"""`Communicator` over MPI."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from ..data.communicator import Communicator, Result
from ..kernels.jit import Array
from ..lazy import need

MESSAGE_BYTES = 1 << 30  # MPI counts in 32-bit ints before its fourth version


class Ranks(Communicator):
    def __init__(self, comm: Any = None) -> None:
        self.mpi = need("mpi4py.MPI", "mpi")
        self.comm = self.mpi.COMM_WORLD if comm is None else comm
        self.rank = self.comm.Get_rank()
        self.size = self.comm.Get_size()
        self.bytes_given = 0
        self.n_exchanges = 0  # what this rank has put into collective calls

    def _count(self, n_bytes: int) -> None:
        self.bytes_given = self.bytes_given + n_bytes
        self.n_exchanges = self.n_exchanges + 1

    def allreduce_sum(self, array: Array) -> Array:
        self._count(array.nbytes)
        self.comm.Allreduce(self.mpi.IN_PLACE, array)
        return array

    def _share(self, own: Array) -> tuple[Array, Array]:
        """Everyone's bytes end to end, and where each rank's start."""
        self._count(len(own))
        starts = np.zeros(self.size + 1, np.int64)
        self.comm.Allgather(np.array([len(own)], np.int64), starts[1:])
        starts = starts.cumsum()
        joined = np.empty(starts[-1], np.uint8)
        joined[starts[self.rank] : starts[self.rank + 1]] = own
        for first in range(0, len(joined), MESSAGE_BYTES):
            bounds = np.clip(starts - first, 0, MESSAGE_BYTES)
            layout = np.diff(bounds).tolist(), bounds[:-1].tolist()
            self.comm.Allgatherv(self.mpi.IN_PLACE, [joined[first : first + MESSAGE_BYTES], layout, self.mpi.BYTE])
        return joined, starts

    def allgather(self, item: Any) -> list[Any]:
        joined, starts = self._share(np.frombuffer(pickle.dumps(item, pickle.HIGHEST_PROTOCOL), np.uint8))
        return [pickle.loads(part.data) for part in np.split(joined, starts[1:-1])]

    def allgather_rows(self, array: Array) -> Array:
        joined, _ = self._share(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
        return joined.view(array.dtype).reshape(-1, *array.shape[1:])

    def run_or_fail_all(self, attempt: Callable[[], Result]) -> Result:
        result = None
        failure = None
        try:
            result = attempt()
        except Exception as error:
            failure = error
        for rank, report in enumerate(self.allgather(failure and (_portable_kind(failure), str(failure)))):
            if report:
                raise report[0](f"on rank {rank}: {report[1]}") from failure
        return result  # type: ignore[return-value]


def _portable_kind(error: Exception) -> type[Exception]:
    return next(
        (kind for kind in (ValueError, TypeError, OSError, MemoryError) if isinstance(error, kind)), RuntimeError
    )
