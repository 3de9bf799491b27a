"""A data file or a folder as batches of Arrow columns. Text files give text; `cells` gives it a meaning."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ..data.folder import ARROW_SUFFIXES, PARQUET_SUFFIXES, Folder
from ..data.frames import STORED_INDEX, decimals_as_floats, decoded
from ..data.listing import is_pattern_or_uri, list_files, read_keys
from ..lazy import cached_property, need
from .text_file import TextFile, TextFormat, stack

arrow = need("pyarrow", "cli")
compute = need("pyarrow.compute", "cli")

TEXT_SUFFIXES = tuple(suffix + end for suffix in (".csv", ".tsv", ".txt") for end in ("", ".gz"))
_CSV_INDEX = re.compile(r"Unnamed: \d+")  # what pandas calls an index that it wrote and read back
_CONDITION = re.compile(r"(.+?)\s*(<=|>=|!=|==?|<|>)\s*(.+)")


def is_text(column: Any) -> bool:
    return column.type in (arrow.string(), arrow.large_string())


def plain(column: Any) -> Any:
    """A typed column without a dictionary or views, and with decimals as integers or floats."""
    column = decoded(column)
    if not arrow.types.is_decimal(column.type):
        return column
    if column.type.scale == 0:
        with contextlib.suppress(arrow.ArrowInvalid):
            return column.cast(arrow.int64())
    return decimals_as_floats(column)


class Source:
    """`key_types` has the types that a model knows for the keys of a folder."""

    def __init__(self, arguments: argparse.Namespace, key_types: dict[str, Any] | None = None) -> None:
        self.path = arguments.data
        if not is_pattern_or_uri(self.path):
            os.stat(self.path)
        self.listing = listing = list_files(self.path)
        is_one_file = len(listing.files) == 1 and os.path.basename(self.path) == os.path.basename(listing.files[0])
        are_typed = [file.lower().endswith(ARROW_SUFFIXES + PARQUET_SUFFIXES) for file in listing.files]
        texts = [file for file in listing.files if is_one_file or file.lower().endswith(TEXT_SUFFIXES)]
        self.folder: Folder | None = None
        self.texts: list[TextFile] = []
        self.dialect: TextFormat | None = None
        if any(are_typed) or not texts:
            declared = dict(text.partition("=")[::2] for text in arguments.key_type)
            self.folder = Folder(self.path, declared, key_types)
            self.folder.check_columns([*declared])
            self.names, unused = self.folder.names, self.folder.index
        else:
            sizes = [info.size for info in listing.filesystem.get_file_info(texts)]
            texts = [file for file, size in zip(texts, sizes, strict=True) if size] or texts
            self.texts = [TextFile(listing.filesystem, file, arguments) for file in texts]
            self.dialect, self.names, unused = self.texts[0].dialect, self._text_names(), {*listing.outer_keys()}
            unused -= {*self.texts[0].names}
        self.index = [x for x in self.names if x in unused or STORED_INDEX.fullmatch(x) or _CSV_INDEX.fullmatch(x)]
        for text in arguments.filter:
            self._keep(text)

    def _text_names(self) -> list[str]:
        """The first file's header, then the columns that were added later, and then the keys."""
        names = [*self.texts[0].names]
        for file in self.texts[1:]:
            if 2 * len({*file.names} & {*names}) < len({*names}):
                raise ValueError(f"{file.path} has another header than {self.texts[0].path}: {file.names[:10]}")
            names += [name for name in file.names if name and name not in names]
        keys = dict.fromkeys(name for file in self.texts for name in self.listing.keys_of(file.path))
        return names + [name for name in keys if name not in names]

    def _keep(self, text: str) -> None:
        if not self.folder or not (found := _CONDITION.fullmatch(text.strip())):
            raise ValueError(f"--filter needs Parquet or Arrow files, and a test such as 'month<=6'; got {text!r}")
        kind = self.folder.type_of(name := self.names[self.find(found[1], "--filter names")])
        try:
            value = read_keys([found[3].strip("'\"")], kind.value_type if arrow.types.is_dictionary(kind) else kind)[0]
        except arrow.ArrowException:
            raise ValueError(f"--filter: column {name!r} is {kind}, unlike {found[3]!r}") from None
        self.folder.keep([(name, found[2], value)])

    @property
    def n_blank_rows(self) -> int:
        return sum(file.n_blank_rows for file in self.texts)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for j, name in enumerate(self.names):
            places[name.strip().casefold()].append(j)
        return places

    def find(self, name: str, purpose: str) -> int:
        """A column by its name, in any letter case unless that is ambiguous."""
        alike = self._places.get(name.strip().casefold(), [])
        if found := [j for j in alike if self.names[j] == name or len(alike) == 1]:
            return found[0]
        listed = ", ".join(map(repr, self.names[:30])) + ", ..." * (len(self.names) > 30)
        hint = "; if those are not its header, pass --skip-rows or --sep" if self.dialect else ""
        raise ValueError(f"{self.path} has no column {name!r}, which {purpose}; it has {listed}{hint}")

    def batches(self, places: Any = None) -> Iterator[list[Any]]:
        """Yield the rows in batches, each a list of columns. Those that are not among the `places` may be None."""
        if self.folder:
            names = self.names if places is None else [self.names[j] for j in sorted({*places})]
            for table in self.folder.batches(names):
                yield [*map(dict(zip(names, table.columns, strict=True)).get, self.names)]
        for file in self.texts:
            keys = self.listing.keys_of(file.path)
            for columns in file.batches():
                own = dict(zip(file.names, columns, strict=True))
                for name in (name for name in self.names if name not in own):
                    own[name] = arrow.repeat(keys.get(name) or "", len(columns[0]))
                yield [*map(own.get, self.names)]

    def whole(self, names: list[str]) -> dict[str, Any]:
        places = [*map(self.names.index, names)]
        if not (batches := [*self.batches(places)]):
            raise ValueError(f"{self.path} has a header but no rows")
        return {name: stack([columns[j] for columns in batches]) for name, j in zip(names, places, strict=True)}
