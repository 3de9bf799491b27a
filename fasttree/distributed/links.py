"""`Communicator` over TCP. The processes form a binary tree: items go up to rank 0, and the result comes down."""

from __future__ import annotations

import contextlib
import errno
import hmac
import pickle
import socket
import ssl
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.communicator import Communicator
from ..kernels.jit import Array

CONNECT_SECONDS = 30.0
GREETING_SECONDS = 5.0
POLL_SECONDS = 0.02


class Disconnected(BaseException):
    """Another process is gone, or this one was told to stop. A user's `except Exception` does not swallow it."""


class Tls(NamedTuple):
    listening: ssl.SSLContext
    connecting: ssl.SSLContext


def _listen(host: str, ports: Sequence[int]) -> socket.socket:
    for port in ports:
        try:
            return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
    raise ValueError(f"none of the ports from {ports[0]} to {ports[-1]} is free on {host}; each worker needs one")


class Links(Communicator):
    """A process that fails closes its links, and so does each that finds one closed. So none is left waiting.

    A connection must first give the `token`. With `tls`, it must pass the handshake before that.
    """

    def __init__(self, rank: int, size: int, token: bytes, tls: Tls | None = None) -> None:
        self.rank, self.size, self.token, self.tls = rank, size, token, tls
        self.parents: list[socket.socket] = []  # none or one
        self.children: dict[int, socket.socket] = {}
        self.is_closed = threading.Event()
        self.buffer = np.empty(0)

    def connect(
        self, host: str, publish: Callable[[int, Any], None], look_up: Callable[[int], Any], ports: Sequence[int] = (0,)
    ) -> None:
        """`publish` tells the others a rank's address, which `look_up` gives once it is known."""
        expected = {rank for rank in (2 * self.rank + 1, 2 * self.rank + 2) if rank < self.size}
        with self._exchanging(), _listen(host, ports) as server:
            server.settimeout(POLL_SECONDS)
            publish(self.rank, server.getsockname()[:2])
            while self.rank and not self.parents:
                self.check(POLL_SECONDS)
                if address := look_up((self.rank - 1) // 2):
                    link = socket.create_connection((address[0], address[1]), CONNECT_SECONDS)
                    self.parents.append(
                        self.tls.connecting.wrap_socket(link, server_hostname=address[0]) if self.tls else link
                    )
                    self.parents[0].sendall(self.token + self.rank.to_bytes(8))
            while len(self.children) < len(expected):
                self.check()
                with contextlib.suppress(TimeoutError):
                    self._greet(server.accept()[0], expected)
            self.children = dict(sorted(self.children.items()))
            for link in self._all():
                link.settimeout(None)
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def _greet(self, link: socket.socket, expected: set[int]) -> None:
        link.settimeout(GREETING_SECONDS)
        with contextlib.suppress(OSError):
            link = self.tls.listening.wrap_socket(link, server_side=True) if self.tls else link
            greeting = bytes(_receive(link, bytearray(len(self.token) + 8)))
            if hmac.compare_digest(greeting[:-8], self.token) and (rank := int.from_bytes(greeting[-8:])) in expected:
                self.children[rank] = link
                return
        link.close()

    def _all(self) -> list[socket.socket]:
        return [*self.parents, *self.children.values()]

    def interrupt(self) -> None:
        """Make the running exchange and each later one fail. Any thread may call this."""
        self.is_closed.set()
        for link in self._all():
            with contextlib.suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)  # An SSLSocket's own would first end the encryption.

    def close(self) -> None:
        for link in self._all():
            link.close()

    def check(self, seconds: float = 0.0) -> None:
        if self.is_closed.wait(seconds):
            raise Disconnected("the fit was told to stop")

    @contextlib.contextmanager
    def _exchanging(self) -> Iterator[None]:
        self.check()
        try:
            yield
        except OSError as error:
            raise Disconnected(f"a connection between workers failed: {error}") from None

    def allreduce_sum(self, array: Array) -> Array:
        flat = array.reshape(-1)
        self.buffer = self.buffer if len(self.buffer) >= len(flat) else np.empty(len(flat))
        with self._exchanging():
            for child in self.children.values():
                flat += _receive(child, self.buffer[: len(flat)])
            for parent in self.parents:
                parent.sendall(flat.data)
                _receive(parent, flat)
            for child in self.children.values():
                child.sendall(flat.data)
        return array

    def allgather(self, item: Any) -> list[Any]:
        items: dict[int, Any] = {self.rank: pickle.dumps(item, pickle.HIGHEST_PROTOCOL)}
        with self._exchanging():
            for child in self.children.values():
                items |= _receive_items(child)
            for parent in self.parents:
                _send_items(parent, items)
                items |= _receive_items(parent)
            for rank, child in self.children.items():
                _send_items(child, {k: x for k, x in items.items() if k != rank})
        return [pickle.loads(items.pop(rank)) for rank in range(self.size)]

    def allgather_rows(self, array: Array) -> Array:
        return np.concatenate(self.allgather(np.ascontiguousarray(array))) if self.size > 1 else array


def _receive(link: socket.socket, out: Any) -> Any:
    rest = np.frombuffer(out, np.uint8).data
    while len(rest):
        if not (count := link.recv_into(rest)):
            raise ConnectionError("the other end has closed it")
        rest = rest[count:]
    return out


def _send_items(link: socket.socket, items: dict[int, Any]) -> None:
    link.sendall(np.array([len(items), *items, *map(len, items.values())], np.int64).data)
    for item in items.values():
        link.sendall(item)


def _receive_items(link: socket.socket) -> dict[int, Any]:
    count = _receive(link, np.empty(1, np.int64))[0]
    ranks, sizes = _receive(link, np.empty(2 * count, np.int64)).reshape(2, count).tolist()
    return {rank: _receive(link, bytearray(size)) for rank, size in zip(ranks, sizes, strict=True)}
