"""Bins in a file: the (rows, features) bytes, an archive of the rest, and eight bytes that say where that starts.

Others can change or shorten a file, and kernels check no bounds, so rows are verified before use.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
import weakref
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..kernels.binning.edges import MAX_BINS
from ..kernels.jit import Array
from .archive import (
    ALIGNMENT,
    MAGIC,
    ModelFileError,
    PathLike,
    draft_for,
    from_plain,
    pack_archive,
    remove_drafts,
    replacing,
    require,
    to_plain,
    unpack_archive,
)
from .binning import Binned, describe_columns
from .columns import factorize
from .schema import Schema, pack_input_rules, pack_schema, unpack_schema

BLOCK_BYTES = 1 << 20  # per checksum: a few rows are verified quickly, and a large table has few checksums
_FIELDS = ("n_bins", "has_missing", "is_lossy")


class Content(NamedTuple):
    schema: Schema
    binned: Binned
    target: Array | None = None
    weight: Array | None = None


def _blocks(matrix: Array) -> Iterator[Array]:
    n_rows = max(1, BLOCK_BYTES // matrix.shape[1])
    return (np.ascontiguousarray(matrix[first : first + n_rows]) for first in range(0, len(matrix), n_rows))


def _trailer(content: Content, checksums: list[int]) -> list[Any]:
    schema, binned, target, weight = content
    header = {"schema": pack_schema(schema) | pack_input_rules(schema), "rows": len(binned.matrix), "labels": None}
    if target is not None and (target.dtype.kind not in "biuf" or target.dtype.char in "eg"):
        target, labels, *_ = factorize(target, "the target")
        header["labels"] = to_plain(labels)
    arrays = {name: binned.features[name] for name in _FIELDS} | {f"codes/{j}": x for j, x in binned.codes.items()}
    arrays |= {"values": binned.values, "edges": binned.edges, "checksums": np.array(checksums, np.uint32)}
    arrays |= {name: x for name, x in (("target", target), ("weight", weight)) if x is not None}
    padding = bytes(-binned.matrix.size % ALIGNMENT)
    return [padding, *pack_archive(header, arrays), (binned.matrix.size + len(padding)).to_bytes(8, "little")]


def _read_content(header: dict[str, Any], arrays: dict[str, Array], matrix: Array) -> Content:
    schema, n_features = unpack_schema(header["schema"]), matrix.shape[1]
    n_bins, has_missing, is_lossy = (arrays[name].reshape(n_features) for name in _FIELDS)
    features = describe_columns(schema, 256 * np.arange(n_features), n_bins, has_missing, is_lossy)
    values, edges = (arrays[name].astype(np.float64).reshape(256 * n_features) for name in ("values", "edges"))
    highest = np.max([block.max(axis=0) for block in _blocks(matrix)], axis=0)
    is_inside = (n_bins >= 1) & (n_bins <= MAX_BINS) & (highest < features["n_bins"] + features["has_missing"])
    require(is_inside.all(), "a bin is out of range")
    codes = {j: np.asarray(arrays[f"codes/{j}"]).reshape(len(matrix)) for j in schema.unpooled().wide_columns}
    for j, labels in schema.categories.items():
        own = codes.get(j, values[256 * j : 256 * j + n_bins[j]])
        is_inside = not ((own < 0) | (own >= max(1, len(labels)))).any()
        require(is_inside and n_bins[j] <= max(1, len(labels)), "a category is out of range")
    target, weight = (arrays[name].reshape(len(matrix)) if name in arrays else None for name in ("target", "weight"))
    if header["labels"] is not None:
        target = np.fromiter([*from_plain(header["labels"]), None], object)[target]
    return Content(schema, Binned(matrix, features, values, edges, codes=codes), target, weight)


def write_bins(path: PathLike, content: Content) -> None:
    checksums = []
    with replacing(path) as file:
        for block in _blocks(content.binned.matrix):
            file.write(block.data)
            checksums.append(zlib.crc32(block.data))
        file.writelines(_trailer(content, checksums))


def scratch_folder(beside: PathLike) -> tempfile.TemporaryDirectory[str]:
    """Make a temporary folder for bins beside a file, since the usual place may be in memory.

    It may be removed once the bins are mapped.
    """
    return tempfile.TemporaryDirectory(".part", ".bins.", os.path.dirname(os.path.abspath(beside)), True)


def _holds_bins(path: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, OverflowError), open(path, "rb") as file:
        file.seek(-8, os.SEEK_END)
        start = file.seek(int.from_bytes(file.read(), "little"))
        return start > 0 and file.read(len(MAGIC)) == MAGIC
    return False


class BinsFile:
    """An open file, whose bins are mapped as `matrix`."""

    matrix: Array
    target: str  # the final path of a new file

    def __init__(self, path: PathLike, mode: str) -> None:
        self.path = os.fspath(path)
        self.checksums: list[int] = []
        self.file = open(path, mode)  # noqa: SIM115  # It stays open to tell its size, even if it is renamed.
        weakref.finalize(self, self.file.close)

    @classmethod
    def create(cls, path: PathLike, shape: tuple[int, int]) -> BinsFile:
        """The bins go to a draft, which `seal` renames. Only earlier bins are replaced."""
        target = Path(os.path.realpath(path))
        if target.exists() and not _holds_bins(target):
            raise FileExistsError(f"{os.fspath(path)} exists and holds no saved bins, so it is not replaced")
        remove_drafts(target)
        if os.name == "nt":  # It renames no open file.
            target.unlink(missing_ok=True)
        self = cls(target if os.name == "nt" else draft_for(target), "x+b")
        self.target = str(target)
        try:
            if hasattr(os, "posix_fallocate"):  # Writing to a mapped file on a full disk would kill the process.
                os.posix_fallocate(self.file.fileno(), 0, shape[0] * shape[1])
            self.matrix = np.memmap(self.file, np.uint8, "r+", shape=shape)
        except OSError:
            self.discard()
            raise
        return self

    @classmethod
    def open(cls, path: PathLike) -> tuple[Content, BinsFile]:
        self = cls(path, "rb")
        try:
            whole = np.memmap(self.file, np.uint8, "c")  # Kernels are compiled for arrays that may be written.
            start = int.from_bytes(whole[-8:].tobytes(), "little")
            if whole[start : start + len(MAGIC)].tobytes() != MAGIC:
                raise ModelFileError("it is cut short, or is no saved BinnedDataset")
            header, arrays = unpack_archive(whole[start:-8])
            n_features = len(header["schema"]["kinds"])
            self.matrix = whole[:start][: header["rows"] * n_features].reshape(header["rows"], n_features)
            self.checksums = arrays["checksums"].tolist()
            self.verify(range(len(self.matrix)))
            return _read_content(header, arrays, self.matrix), self
        except (ValueError, LookupError, TypeError) as error:
            raise ValueError(f"cannot open {self.path}: {error}") from None

    @property
    def block_rows(self) -> int:
        return max(1, BLOCK_BYTES // self.matrix.shape[1])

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

    def seal(self, content: Content) -> None:
        """Note the bins' checksums once they are written, and add the rest."""
        self.checksums = [zlib.crc32(block.data) for block in _blocks(self.matrix)]
        self.file.seek(self.matrix.size)
        self.file.writelines(_trailer(content, self.checksums))
        self.file.flush()
        if self.path != self.target:
            os.replace(self.path, self.target)
            self.path = self.target

    def verify(self, rows: range | np.ndarray) -> None:
        if os.fstat(self.file.fileno()).st_size < self.matrix.size:
            raise ValueError(f"the bins in {self.path} have been cut short; make the BinnedDataset again")
        blocks: Iterable[int] = ()
        if isinstance(rows, np.ndarray):
            blocks = np.flatnonzero(np.bincount(rows // self.block_rows)).tolist()
        elif rows:
            low, high = sorted((rows[0], rows[-1]))
            blocks = range(low // self.block_rows, high // self.block_rows + 1)
        if any(self._checksum(block) != self.checksums[block] for block in blocks):
            raise ValueError(f"the bins in {self.path} have changed since they were written; make them again")
