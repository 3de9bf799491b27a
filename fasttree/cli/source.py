"""A data file or a folder as batches of Arrow columns. Text files give text; `cells` gives it a meaning."""

from __future__ import annotations

import argparse
import contextlib
import functools
import io
import os
import re
import time
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..data.arrow import decimals_as_floats, decoded
from ..data.folder import ARROW_SUFFIXES, PARQUET_SUFFIXES, Folder
from ..data.frames import STORED_INDEX
from ..lazy import cached_property
from ..optional import need
from .dialect import Dialect, find_dialect
from .quotes import check_quotes

arrow = need("pyarrow", "cli")
compute = need("pyarrow.compute", "cli")

SAMPLE_LINES = 200
SAMPLE_CHARACTERS = 1 << 22
# A batch of text: enough bytes per column to repay Python's cost for each, and few enough for constant memory.
BATCH_BYTES = 1 << 20
COLUMN_BYTES = 1 << 13
MOST_BATCH_BYTES = 1 << 25
MAX_ROW_BYTES = 1 << 30
RELEASE_SECONDS = 1.0
_CSV_INDEX = re.compile(r"Unnamed: \d+")  # what pandas calls an index that it wrote and read back


def stack(columns: list[Any]) -> Any:
    """Columns of one type end to end, so that one call of Arrow serves them all."""
    return arrow.chunked_array([chunk for column in columns for chunk in getattr(column, "chunks", [column])])


def unstack(cells: Any, n_columns: int) -> list[Any]:
    n_rows = len(cells) // n_columns
    return [cells.slice(j * n_rows, n_rows) for j in range(n_columns)]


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
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.path = Path(arguments.data)
        self.encoding = arguments.encoding
        self.is_multiline = arguments.multiline
        self.dialect: Dialect | None = None
        self.n_blank_rows = 0
        self.are_quotes_checked = False
        os.stat(self.path)
        is_typed = self.path.is_dir() or self.path.suffix.lower() in ARROW_SUFFIXES + PARQUET_SUFFIXES
        self.folder = Folder(self.path) if is_typed else None
        with self._naming_the_file():
            if self.folder:
                self.names = [*self.folder.types]
            else:
                self.dialect = find_dialect(self._first_lines(), arguments.sep, arguments.skip_rows, self._check_quotes)
                self.names = list(self.dialect.names)
            for name, count in Counter(filter(None, self.names)).items():
                if count > 1:
                    raise ValueError(f"{count} columns are named {name!r}; if that line is no header, pass --skip-rows")
        stored = self.folder.index if self.folder else ()
        self.index = [x for x in self.names if x in stored or STORED_INDEX.fullmatch(x) or _CSV_INDEX.fullmatch(x)]

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise ValueError(
                f"{self.path} is not {self.encoding} text; pass --encoding, as in cp1252 or utf-16"
            ) from None
        except LookupError as error:
            raise ValueError(f"--encoding: {error}") from None
        except (ValueError, OSError) as error:
            hint = "; check its quotes, --sep and --skip-rows" if "CSV parse error" in str(error) else ""
            hint = "; pass --encoding" if "invalid UTF8" in str(error) else hint
            raise ValueError(f"{self.path}: {str(error)[:300]}{hint}") from None

    def _open(self) -> Any:
        return arrow.input_stream(self.path, "gzip" if self.path.suffix.lower() == ".gz" else None)

    def _lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self._open(), self.encoding, newline="") as text:
            yield text.readline().removeprefix("\ufeff")
            yield from text

    def _first_lines(self) -> list[str]:
        lines = []
        size = 0
        for line in self._lines():
            if "\0" in line:
                raise UnicodeError
            lines.append(line)
            size += min(len(line), SAMPLE_CHARACTERS // 8)  # However long they are, some lines are looked at.
            if len(lines) == SAMPLE_LINES or size > SAMPLE_CHARACTERS:
                break
        return lines

    def _check_quotes(self, dialect: Dialect) -> None:
        """A slower pass over the whole file, made only once something suggests a stray quote."""
        if not self.are_quotes_checked:
            width = None if self.is_multiline else len(dialect.names)
            check_quotes(self._lines(), dialect.separator, dialect.n_skipped, width)
            self.are_quotes_checked = True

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

    def _parse(self, dialect: Dialect, block_size: int) -> Iterator[Any]:
        """Arrow's own thread lets go of the handler. If Python were exiting by then, the process would abort."""
        csv = need("pyarrow.csv", "cli")
        names = [*map(str, range(len(self.names)))]
        handlers = [functools.partial(_judge_odd_row, dialect.separator)]
        handler = weakref.ref(handlers[0])
        layout = {"skip_rows": dialect.n_skipped, "column_names": names, "encoding": self.encoding}
        try:
            yield from csv.open_csv(
                self._open(),
                csv.ReadOptions(use_threads=False, block_size=block_size, **layout),
                csv.ParseOptions(
                    delimiter=dialect.separator, newlines_in_values=True, invalid_row_handler=handlers.pop()
                ),
                csv.ConvertOptions(column_types=dict.fromkeys(names, arrow.string())),
            )
        finally:
            deadline = time.monotonic() + RELEASE_SECONDS
            while handler() is not None and time.monotonic() < deadline:
                time.sleep(0.001)

    def _records(self, dialect: Dialect) -> Iterator[Any]:
        """The rows below the header. A row that outgrows the reader's blocks restarts it with larger ones."""
        block_size = min(max(BATCH_BYTES, COLUMN_BYTES * len(self.names)), MOST_BATCH_BYTES)
        n_done = 1
        while True:
            n_seen = 0
            try:
                for batch in self._parse(dialect, block_size):
                    new = batch.slice(min(max(n_done - n_seen, 0), len(batch)))
                    n_seen = n_seen + len(batch)
                    n_done += len(new)
                    yield new
                return
            except arrow.ArrowInvalid as error:
                self._check_quotes(dialect)
                if "block size" not in str(error) and "block_size" not in str(error):
                    raise
                if block_size == MAX_ROW_BYTES:
                    raise ValueError(f"row {n_done} or the next is longer than {MAX_ROW_BYTES:,} bytes") from None
                block_size = min(8 * block_size, MAX_ROW_BYTES)

    def _text_batches(self, dialect: Dialect) -> Iterator[list[Any]]:
        for batch in filter(len, self._records(dialect)):
            raw = arrow.concat_arrays(batch.columns)
            if not self.are_quotes_checked and _has_line_breaks(raw):
                self._check_quotes(dialect)
            cells = compute.utf8_trim_whitespace(raw)
            is_filled = compute.binary_length(cells).to_numpy().reshape(batch.num_columns, -1).any(axis=0)
            if batch.num_columns == 1:  # There a missing value is written as "", since an empty line is no row.
                is_filled |= compute.binary_length(raw).to_numpy() == 0
            if not is_filled.all():
                self.n_blank_rows += int(np.count_nonzero(~is_filled))
                cells = cells.filter(np.tile(is_filled, batch.num_columns))
            yield unstack(cells, batch.num_columns)

    def batches(self) -> Iterator[list[Any]]:
        """Each is a list of columns. A text file's blank rows are left out."""
        if self.folder:
            yield from (table.columns for table in self.folder.batches(self.names))
        elif self.dialect:
            with self._naming_the_file():
                yield from (columns for columns in self._text_batches(self.dialect) if len(columns[0]))

    def whole(self) -> list[Any]:
        columns = [stack([*parts]) for parts in zip(*self.batches(), strict=True)]
        if not columns:
            raise ValueError(f"{self.path} has a header but no rows")
        return columns


def _judge_odd_row(separator: str, row: Any) -> str:
    return "error" if row.text.replace(separator, "").strip() else "skip"


def _has_line_breaks(cells: Any) -> bool:
    text = cells.buffers()[2]
    return text is not None and (b"\n" in (content := text.to_pybytes()) or b"\r" in content)
