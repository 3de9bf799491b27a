"""The on-disk cache of compiled kernels.

Numba's own cache misses edits to a callee in another file, refuses to work without a writable folder, and
shares an index between processes that may race. Here every specialisation is one file, renamed into place
and named by a hash of all kernel sources, the versions, the CPU and the argument types.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

_SOURCES = Path(__file__).parents[1]
_LOGGER = logging.getLogger("fasttree")

# The folders that hold the kernels of this process, and None if some kernel is in no folder.
used_folders: set[Path | None] = set()
checks: list[Callable[[], None]] = []  # These run before a process compiles its first kernel.


def folders() -> list[Path]:
    """Where kernels are looked for, in order. They are written to the first folder that accepts them."""
    chosen = [Path(config.CACHE_DIR) / "fasttree"] if config.CACHE_DIR else []
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return [*chosen, _SOURCES / "__pycache__", *[user_cache / "fasttree"] * user_cache.is_absolute()]


@functools.cache
def _build_stamp() -> str:
    versions = (sys.version_info[:2], np.__version__, numba.__version__, llvmlite.__version__)
    digest = hashlib.sha256(repr((versions, config.BOUNDSCHECK, int(config.OPT))).encode())
    for source in sorted(_SOURCES.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


@functools.cache
def _prepare_to_compile() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("fasttree: compiling kernels for this machine; this happens once.", file=sys.stderr)
    for check in checks:
        check()


def log_compiling(name: str) -> None:
    _LOGGER.info("compiling the kernel %s", name)


class KernelCache(NullCache):
    """The cache of one kernel, with the interface that Numba's dispatcher expects."""

    def __init__(self, function: Callable[..., Any], allocates: bool) -> None:
        self._allocates = allocates
        self._name = f"{function.__module__.partition('.kernels.')[2]}.{function.__name__}"

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        key = hashlib.sha256(f"{signature}{codegen.magic_tuple()}".encode()).hexdigest()[:24]
        return [folder / _build_stamp() / f"{self._name}-{key}.kernel" for folder in folders()]

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        if self._allocates:  # The others need none of Numba's run-time library, which is slow to load.
            target_context.refresh()
        for path in self._paths(signature, target_context.codegen()):
            try:
                stored = path.read_bytes()
            except OSError:
                continue
            checksum, payload = stored[:32], stored[32:]
            if hashlib.sha256(payload).digest() == checksum:  # a crash can leave a file short
                used_folders.add(path.parents[1])
                return CompileResult._rebuild(target_context, *pickle.loads(payload))
        target_context.refresh()
        if not self._name.startswith("jit."):  # The self-test itself needs those.
            _prepare_to_compile()
        log_compiling(self._name)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        payload = serialize.dumps(result._reduce())
        for path in self._paths(signature, result.codegen):
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)
                used_folders.add(path.parents[1])
                return
            except OSError:
                with contextlib.suppress(OSError):
                    draft.unlink()
        used_folders.add(None)
