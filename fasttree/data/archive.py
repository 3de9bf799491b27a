"""The container under a model file or saved bins: a JSON header and named arrays, with a checksum."""

from __future__ import annotations

import contextlib
import glob
import json
import math
import mmap
import os
import struct
import uuid
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from ..kernels.jit import Array

PathLike: TypeAlias = str | os.PathLike[str]

MAGIC = b"\x89fasttree\r\n\x1a"
VERSION = 4  # Each format only adds to the one before it; docs/formats.md says what.
PREFIX = struct.Struct("<12sIQQI4x")  # magic, version, the file's size, the header's size, CRC-32 of the rest
ALIGNMENT = 64
MAX_HEADER_BYTES = 1 << 28
_DTYPES = ("|b1", "|u1", "|i1", "<i2", "<u2", "<u4", "<u8", "<i4", "<i8", "<f4", "<f8")


class ModelFileError(ValueError):
    """The file is not a model that this version can open."""


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ModelFileError(f"it is damaged: {fault}")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{os.fspath(path)} is a folder or a device, not a file that can be replaced")
    draft = target.with_name(f".{target.name[:50]}.{uuid.uuid4().hex[:12]}.part")
    try:
        with open(draft, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.is_file():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(draft)):
            raise
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(path: PathLike) -> None:
    """Those that killed processes left behind. Only the one writer of `path` may call this."""
    target = Path(os.path.realpath(path))
    for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 12}.part"):
        draft.unlink(missing_ok=True)


def _padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)


def pack_archive(header: dict[str, Any], arrays: dict[str, Array]) -> list[Any]:
    """The archive's bytes, in pieces."""
    arrays = {name: np.ascontiguousarray(array, array.dtype.newbyteorder("<")) for name, array in arrays.items()}
    index = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    text = json.dumps(header | {"arrays": index}, allow_nan=False).encode()
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"the model's names and labels take {len(text):,} bytes; the limit is {MAX_HEADER_BYTES:,}")
    parts: list[Any] = [text, _padding(PREFIX.size + len(text))]
    for array in arrays.values():
        parts += [array.reshape(-1).view(np.uint8), _padding(array.nbytes)]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [PREFIX.pack(MAGIC, VERSION, PREFIX.size + sum(map(len, parts)), len(text), checksum), *parts]


def write_archive(path: PathLike, header: dict[str, Any], arrays: dict[str, Array]) -> None:
    parts = pack_archive(header, arrays)
    with replacing(path) as file:
        file.writelines(parts)


def _read_prefix(prefix: bytes, found: int) -> tuple[int, int, int]:
    """`found` is the size of the whole archive."""
    if len(prefix) < PREFIX.size or not prefix.startswith(MAGIC):
        raise ModelFileError("it is empty" if not prefix else "it is not a fasttree model file")
    _, version, size, header_size, checksum = PREFIX.unpack(prefix)
    if version > VERSION:
        raise ModelFileError(f"it has format {version}, newer than this fasttree's {VERSION}; upgrade fasttree")
    if size != found:
        raise ModelFileError(f"it is damaged: it has {found:,} bytes and should have {size:,}")
    if version < 1 or header_size > min(size - PREFIX.size, MAX_HEADER_BYTES):
        raise ModelFileError("it is damaged: its version is 0 or its header is oversized")
    return size, header_size, checksum


def read_archive(path: PathLike, maps: bool = False) -> tuple[dict[str, Any], dict[str, Array]]:
    """The header and the arrays, which are read-only views of one buffer: with `maps`, of the file itself."""
    with open(path, "rb") as file:
        size, _, _ = _read_prefix(file.read(PREFIX.size), os.fstat(file.fileno()).st_size)
        if maps:
            content = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        else:
            file.seek(0)
            content = np.fromfile(file, np.uint8, size)
            content.flags.writeable = False
    return unpack_archive(content)


def unpack_archive(content: Array) -> tuple[dict[str, Any], dict[str, Array]]:
    _, header_size, checksum = _read_prefix(content[: PREFIX.size].tobytes(), len(content))
    if zlib.crc32(content[PREFIX.size :].data) != checksum:
        raise ModelFileError("it is damaged: its checksum does not match")
    start = PREFIX.size + header_size
    arrays = {}
    header = json.loads(content[PREFIX.size : start].tobytes())
    for name, dtype, shape in header.pop("arrays"):
        if dtype not in _DTYPES or not all(type(side) is int and 0 <= side < 2**48 for side in shape):
            raise ModelFileError(f"it is damaged: the array {name!r} has no valid type and shape")
        start += len(_padding(start))
        stop = start + math.prod(shape) * np.dtype(dtype).itemsize
        if stop > len(content):
            raise ModelFileError(f"it is damaged: the array {name!r} is oversized, larger than the file")
        arrays[name] = content[start:stop].view(dtype).reshape(shape)
        start = stop
    return header, arrays
