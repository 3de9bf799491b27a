"""The files that a path, a URI or a glob stands for, and the keys of Hive's `key=value` folders above them."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
import os
import posixpath
import re
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from ..lazy import need

NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_GLOB = re.compile(r"(\*\*/?|\*|\?|\[[^]/]+])")
# A key is of the first type whose pattern all its values have. So a code such as 007 stays text.
_KEY_PATTERNS = {
    "int64": r"0|-?[1-9]\d{0,18}",
    "float64": r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?([eE][+-]?\d{1,3})?",
    "bool": r"true|false|True|False",
    "date32": r"\d{4}-\d\d-\d\d",
    "timestamp[us]": r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d+)?",
}


class Listing(NamedTuple):
    filesystem: Any
    files: list[str]  # in the order of their paths, or of the user's list
    root: str | None  # the folder that was named

    def keys_of(self, file: str) -> dict[str, str | None]:
        names = posixpath.dirname(file).removeprefix(self.root or "").split("/")
        return self.outer_keys() | _keys(names)

    def outer_keys(self) -> dict[str, str | None]:
        """Those of the folder itself, if it is one partition of a table."""
        names = reversed((self.root or "").split("/"))
        return _keys([*itertools.takewhile(lambda name: "=" in name, names)][::-1])

    def table_format(self) -> tuple[str, str] | None:
        """The format and the top folder of a table whose log says which files count."""
        top, absent = self.root, need("pyarrow.fs", "cli").FileType.NotFound
        while top and "=" in posixpath.basename(top):
            top = posixpath.dirname(top)
        folders = {*map(posixpath.dirname, self.files)} if top else set()
        above = {str(x) for folder in folders for x in PurePosixPath(folder, "x").parents if "=" not in x.name}
        for folder in [top, *sorted(x for x in above if len(x) > len(top))] if top else ():
            for name, log in ("Delta", "_delta_log"), ("Hudi", ".hoodie"):
                if self.filesystem.get_file_info(f"{folder}/{log}").type != absent:
                    return name, folder
        return ("Iceberg", top or "") if any(file.endswith(".metadata.json") for file in self.files) else None


def _keys(names: list[str]) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in names if "=" in name[1:])
    return {unquote(key): None if value == NULL_KEY else unquote(value) for key, value in pairs}


def _as_pattern(glob: str) -> str:
    wild = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    parts = enumerate(_GLOB.split(glob))
    return "".join(wild.get(x, x.replace("[!", "[^")) if k % 2 else re.escape(x) for k, x in parts) + "(/.*)?"


def is_pattern_or_uri(path: str) -> bool:
    return not os.path.exists(path) and ("://" in path or bool(_GLOB.search(path)))


def list_files(source: Any) -> Listing:
    """Names that start with `.` or `_` are left out."""
    arrow, datasets, systems = (need(f"pyarrow{name}", "cli") for name in ("", ".dataset", ".fs"))
    if not isinstance(source, str | os.PathLike):
        paths = [*map(os.fspath, source)]
        if paths and "://" in paths[0]:
            return Listing(systems.FileSystem.from_uri(paths[0])[0], [x.partition("://")[2] for x in paths], None)
        for path in filter(os.path.isdir, paths):
            raise ValueError(f"a list holds only files, but {path} is a folder; pass it alone, or a glob")
        listed = datasets.dataset(paths, arrow.schema([]))  # With a schema given, no file is opened.
        return Listing(listed.filesystem, listed.files, None)
    path, glob = os.fspath(source), ""
    if is_pattern_or_uri(path) and (wild := _GLOB.search(path)) and not ("://" in path and wild[0] == "?"):
        cut = path.rfind("/", 0, wild.start()) + 1
        path, glob = path[:cut] or ".", path[cut:]
    filesystem, root = systems.FileSystem.from_uri(path) if "://" in path else (None, os.path.abspath(path))
    listed = datasets.dataset(root := root.replace(os.sep, "/").rstrip("/"), arrow.schema([]), filesystem=filesystem)
    files = [x for x in listed.files if not glob or re.fullmatch(_as_pattern(glob), x[len(root) + 1 :])]
    return Listing(listed.filesystem, files, posixpath.dirname(root) if files == [root] else root)


def open_logged_table(source: Any, listing: Listing) -> Any:
    """A Delta table as an Arrow dataset. None for plain files. Other tables with a log are refused."""
    is_one_file = listing.root and [*map(posixpath.basename, listing.files)] == [os.path.basename(source)]
    if is_one_file or not (found := listing.table_format()):
        return None
    name, top = found
    is_whole = top == listing.root and (os.path.isdir(source) or not _GLOB.search(source))
    if name == "Delta" and is_whole and importlib.util.find_spec("deltalake"):
        deltalake = need("deltalake", "cli")
        try:
            return deltalake.DeltaTable(os.fspath(source)).to_pyarrow_dataset()
        except deltalake.exceptions.DeltaError as error:
            raise ValueError(f"deltalake cannot read the Delta table {top}: {error}") from None
    if name == "Delta" and is_whole:
        raise ValueError(f"{top} is a Delta table, whose folder also holds deleted rows; install deltalake")
    raise ValueError(
        f"{top} is a {name} table, whose folder also holds deleted rows; pass that table alone and whole, "
        "or the Arrow dataset that its own library gives"
    )


def read_keys(texts: list[str | None], kind: Any) -> Any:
    """A key's values as an Arrow array, of the given type or else of the one that they show."""
    arrow, known = need("pyarrow", "cli"), {*texts} - {None}
    column = arrow.array(texts, arrow.string())
    if kind is not None:
        is_timestamp = arrow.types.is_timestamp(kind)
        return (_as_times(column) if is_timestamp else column).cast(kind)
    for name, pattern in _KEY_PATTERNS.items():
        if known and all(re.fullmatch(pattern, text or "") for text in known):
            with contextlib.suppress(arrow.ArrowInvalid):
                return _as_times(column) if "time" in name else column.cast(arrow.type_for_alias(name))
    return column if known else arrow.nulls(len(texts))


def _as_times(texts: Any) -> Any:
    """pandas writes nine decimals."""
    trimmed = need("pyarrow.compute", "cli").replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1")
    return trimmed.cast("timestamp[us]")
