"""Bins in a file. Others can change or shorten a file, and kernels check no bounds, so rows are verified before use."""

from __future__ import annotations

import os
import weakref
import zlib
from collections.abc import Iterable

import numpy as np

BLOCK_BYTES = 1 << 20  # per checksum: a few rows are verified quickly, and a large table has few checksums


class BinsFile:
    """A new file of (rows, features) bytes, mapped as `matrix`."""

    def __init__(self, path: str | os.PathLike[str], shape: tuple[int, int]) -> None:
        self.path = os.fspath(path)
        self.block_rows = max(1, BLOCK_BYTES // shape[1])
        self.checksums: list[int] = []
        self.file = open(path, "x+b")  # noqa: SIM115  # It stays open to tell its size, even if it is renamed.
        weakref.finalize(self, self.file.close)
        try:
            if hasattr(os, "posix_fallocate"):  # Writing to a mapped file on a full disk would kill the process.
                os.posix_fallocate(self.file.fileno(), 0, shape[0] * shape[1])
            self.matrix = np.memmap(self.file, np.uint8, "r+", shape=shape)
        except OSError:
            self.discard()
            raise

    def discard(self) -> None:
        """Windows deletes no file that is open or mapped, so it may have to stay until its map is collected."""
        self.file.close()
        mapping = getattr(vars(self).pop("matrix", None), "base", None)
        try:
            os.unlink(self.path)
        except PermissionError:
            weakref.finalize(mapping or self, os.unlink, self.path)

    def _checksum(self, block: int) -> int:
        return zlib.crc32(self.matrix[block * self.block_rows : (block + 1) * self.block_rows].data)

    def seal(self) -> None:
        """Note the content, once it is written."""
        self.checksums = [*map(self._checksum, range(-(-len(self.matrix) // self.block_rows)))]

    def verify(self, rows: range | np.ndarray) -> None:
        if os.fstat(self.file.fileno()).st_size < self.matrix.size:
            raise ValueError(f"the bins in {self.path} have been cut short; make the BinnedDataset again")
        blocks: Iterable[int] = ()
        if isinstance(rows, np.ndarray):
            blocks = np.unique(rows // self.block_rows).tolist()
        elif rows:
            low, high = sorted((rows[0], rows[-1]))
            blocks = range(low // self.block_rows, high // self.block_rows + 1)
        if any(self._checksum(block) != self.checksums[block] for block in blocks):
            raise ValueError(f"the bins in {self.path} have changed since they were written; make them again")
