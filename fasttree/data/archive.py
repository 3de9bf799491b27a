"""The container under a model file or saved bins: a JSON header and named arrays, with a checksum."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import enum
import fractions
import glob
import importlib
import json
import math
import mmap
import os
import pathlib
import struct
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from ..kernels.jit import Array

PathLike: TypeAlias = str | os.PathLike[str]

MAGIC = b"\x89fasttree\r\n\x1a"
VERSION = 5  # Each format only adds to the one before it; docs/formats.md says what.
PREFIX = struct.Struct("<12sIQQI4x")  # magic, version, the file's size, the header's size, CRC-32 of the rest
ALIGNMENT = 64
MAX_HEADER_BYTES = 1 << 28
_DTYPES = ("|b1", "|u1", "|i1", "<i2", "<u2", "<u4", "<u8", "<i4", "<i8", "<f4", "<f8")


class ModelFileError(ValueError):
    """The file is not a model that this version can open."""


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ModelFileError(f"it is damaged: {fault}")


def _draft_stem(target: Path) -> str:
    """A long name is shortened, and stays apart from others that start alike."""
    return f".{target.name[:50]}" + f"{zlib.crc32(os.fsencode(target.name)):08x}" * (len(target.name) > 50)


def draft_for(target: Path) -> Path:
    return target.with_name(f"{_draft_stem(target)}.{uuid.uuid4().hex[:12]}.part")


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole and on the disk."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{os.fspath(path)} is a folder or a device, not a file that can be replaced")
    draft = draft_for(target)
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
    """Delete temporary files left by killed writers. Only the one writer of `path` may call this."""
    target = Path(os.path.realpath(path))
    for draft in target.parent.glob(f"{glob.escape(_draft_stem(target))}.{'[0-9a-f]' * 12}.part"):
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


# Labels and parameters as JSON, so that a model file needs no pickle.
#
# None, booleans, ints, text and lists stand for themselves; anything else is an object with one key, its type.


_ARRAY_KINDS = "biufUSMmO"
MAX_LABEL_BYTES = 1 << 28  # of an array that is spelled out in JSON
# Types that are stored as their own spelling.
_SPELLED: dict[str, Any] = {
    "decimal": decimal.Decimal,
    "fraction": fractions.Fraction,
    "uuid": uuid.UUID,
    "path": pathlib.Path,
}


def to_plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in _ARRAY_KINDS:
        items = value.view(np.int64) if value.dtype.kind in "Mm" else value
        return {"array": [value.dtype.str, to_plain(items.tolist())]}
    if isinstance(value, np.datetime64 | np.timedelta64):
        return {"scalar": to_plain(np.array([value]))}
    if isinstance(value, np.generic | np.ndarray):
        value = float(value) if isinstance(value, np.floating) else value.tolist()
    if value is None or isinstance(value, bool | int | str):
        return value
    if isinstance(value, enum.Enum):
        return {"enum": [type(value).__module__, type(value).__qualname__, value.name]}
    if type(value).__module__.startswith("pandas") and (plain := _from_pandas(value)):
        return plain
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    if isinstance(value, list):
        return [to_plain(item) for item in value]
    if isinstance(value, dict):
        return {"dict": [[to_plain(key), to_plain(item)] for key, item in value.items()]}
    for kind in (tuple, set, frozenset):
        if isinstance(value, kind):
            return {kind.__name__: to_plain(list(value))}
    for moment in (datetime.datetime, datetime.date, datetime.time):
        if isinstance(value, moment):
            return {moment.__name__: value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    for name, spelled in _SPELLED.items():
        if isinstance(value, spelled):
            return {name: str(value)}
    raise TypeError(f"a model file cannot hold {value!r} of type {type(value).__name__}")


def _from_pandas(value: Any) -> dict[str, Any] | None:
    """Encode the scalars of pandas that no type of the standard library equals."""
    name = type(value).__name__
    if name == "Interval":
        return {"interval": to_plain([value.left, value.right, value.closed])}
    if name == "Period":
        return {"period": [value.ordinal, value.freqstr]}
    if name == "Timestamp" and value.nanosecond:
        return {"timestamp": value.isoformat()}
    if name == "Timedelta" and value.nanoseconds:
        return {"nanoseconds": value.value}
    return None


def check_storable(values: Any, owner: str) -> None:
    """Refuse labels, in a list or an array, that would not come back from a model file as they are."""
    if isinstance(values, list) and {*map(type, values)} <= {str, bool, float}:
        n_bytes = sum(len(json.dumps(values[first : first + 4096])) for first in range(0, len(values), 4096))
    elif isinstance(values, np.ndarray) and values.dtype.kind in "biu":
        return
    else:
        try:
            text = json.dumps(to_plain(values))
            if list(from_plain(json.loads(text))) != list(values):
                raise ValueError("a model file would change some of them")
        except (TypeError, ValueError, LookupError) as error:
            raise ValueError(f"{owner} could not be saved: {error}; use text, numbers or dates") from None
        n_bytes = len(text)
    if n_bytes > MAX_LABEL_BYTES:
        raise ValueError(f"{owner} take {n_bytes:,} bytes, and a model file holds {MAX_LABEL_BYTES:,}")


def _array(content: Any) -> Array:
    dtype = np.dtype(str(content[0]))
    items = from_plain(content[1])
    if dtype.kind not in _ARRAY_KINDS or dtype.itemsize * len(items) > MAX_LABEL_BYTES:
        raise ValueError(f"an array of {len(items)} × {dtype} is not allowed")
    return np.array(items, np.int64).view(dtype) if dtype.kind in "Mm" else np.fromiter(items, dtype, len(items))


def _pandas() -> Any:
    return importlib.import_module("pandas")


def _enum_member(content: Any) -> Any:
    """Find a member among the enums that the program has defined, since importing a module would run its code."""
    module, name, member = content
    pending = [enum.Enum]
    while pending:
        kind = pending.pop()
        if (kind.__module__, kind.__qualname__) == (module, name):
            return kind[member]
        pending += type.__subclasses__(kind)
    raise ModelFileError(f"its labels are members of {module}.{name}; import that first")


_READERS: dict[str, Callable[[Any], Any]] = {
    "array": _array,
    "float": float,
    "dict": lambda content: dict(from_plain(content)),
    "tuple": lambda content: tuple(from_plain(content)),
    "set": lambda content: set(from_plain(content)),
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda content: datetime.timedelta(*content),
    "bytes": bytes.fromhex,
    "frozenset": lambda content: frozenset(from_plain(content)),
    "scalar": lambda content: from_plain(content)[0],
    "enum": _enum_member,
    "interval": lambda content: _pandas().Interval(*from_plain(content)),
    "period": lambda content: _pandas().Period(ordinal=content[0], freq=content[1]),
    "timestamp": lambda content: _pandas().Timestamp(content),
    "nanoseconds": lambda content: _pandas().Timedelta(content),
    **_SPELLED,
}


def from_plain(value: Any) -> Any:
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _READERS[kind](content)
    return value
