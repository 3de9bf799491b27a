"""One CSV or TSV file: its encoding, its separator, its header, and its cells as text."""

from __future__ import annotations

import argparse
import contextlib
import csv
import functools
import io
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..lazy import need

SEPARATORS = (",", ";", "\t", "|")
TITLE_LINES = 20


class TextFormat(NamedTuple):
    separator: str
    n_skipped: int  # lines above the header
    names: list[str]


class _Record(NamedTuple):
    line: int
    cells: list[str]


def _records(lines: list[str], separator: str) -> list[_Record]:
    """The rows that are not blank."""
    reader = csv.reader(lines, delimiter=separator)
    found = []
    line = 0
    for cells in reader:
        if any(map(str.strip, cells)):
            found.append(_Record(line, cells))
        line = reader.line_num
    return found


def _fit(records: list[_Record]) -> tuple[float, int]:
    """The share of rows that have the usual width, if that is above 1, and the width."""
    counts = Counter(len(record.cells) for record in records)
    width = max(counts, key=lambda width: (counts[width], width), default=1)
    return (counts[width] / len(records) if width > 1 else 0.0), width


def _choose_separator(lines: list[str]) -> str:
    used = [separator for separator in SEPARATORS if any(separator in line for line in lines)]
    if len(used) < 2:
        return (used or SEPARATORS)[0]
    fits = {separator: _fit(_records(lines, separator)) for separator in used}
    best, second = sorted(fits, key=fits.__getitem__, reverse=True)[:2]
    if fits[best] == fits[second] and fits[best][1] > 1:
        raise ValueError(f"both {best!r} and {second!r} could be its separator; choose one with --sep")
    return best


def _is_title(cells: list[str], width: int) -> bool:
    """A lone cell, or a short line, above a wider table. A header may leave its first name empty."""
    n_filled = sum(bool(cell.strip()) for cell in cells)
    return width > 1 and ((n_filled == 1 and bool(cells[0].strip())) or 2 * n_filled < width > len(cells))


def _is_padded_title(record: _Record, records: list[_Record]) -> bool:
    """A line that is at least half empty, as Excel pads it, above one of more cells that are all names."""
    n_filled = sum(bool(cell.strip()) for cell in record.cells)
    later = (
        [x for x in map(str.strip, other.cells) if x] for other in records[:TITLE_LINES] if other.line > record.line
    )
    names = next((cells for cells in later if 2 * len(cells) > len(record.cells)), [])
    are_names = len({*names}) == len(names) > n_filled and all(any(map(str.isalpha, name)) for name in names)
    return not record.cells[-1].strip() and 2 * n_filled <= len(record.cells) and are_names


def find_dialect(
    lines: list[str], separator: str | None, n_skipped: int | None, check_quotes: Callable[[TextFormat], None]
) -> TextFormat:
    """`check_quotes` is asked before uneven rows are blamed on the header."""
    if separator is None and n_skipped is None and lines and lines[0].strip("\r\n")[:-1].lower() == "sep=":
        separator = lines[0].strip("\r\n")[-1]
        n_skipped = 1  # Excel's hint
    lines = lines[n_skipped or 0 :]
    separator = {"tab": "\t", "\\t": "\t"}.get(separator or "", separator) or _choose_separator(lines)
    if len(separator.encode()) != 1:
        raise ValueError(f"--sep must be one ASCII character or 'tab', but is {separator!r}")
    records = _records(lines, separator)
    if not records:
        raise ValueError("it has no header and no rows")
    width = _fit(records)[1]
    others = (r for r in records if not (_is_title(r.cells, width) or _is_padded_title(r, records)))
    header = next(others, records[0]) if n_skipped is None else records[0]
    dialect = TextFormat(separator, (n_skipped or 0) + header.line, [name.strip() for name in header.cells])
    if len(header.cells) != width or any("\n" in name or "\r" in name for name in header.cells):
        check_quotes(dialect)
    if len(header.cells) != width:
        raise ValueError(
            f"line {header.line + 1 + (n_skipped or 0)} has {len(header.cells)} cells but most rows have {width}; "
            "pass --skip-rows to start at the header, or --sep"
        )
    return dialect


# Finding a quote that swallows rows. Arrow's reader takes all that follows an opening quote for one cell.


csv.field_size_limit(2**31 - 1)


def check_quotes(lines: Iterable[str], separator: str, n_skipped: int, width: int | None) -> None:
    """Raise if a cell of several lines is not closed properly, or if its lines all look like rows of `width` cells."""
    record: list[str] = []
    n_read = 0

    def noted() -> Iterator[str]:
        nonlocal n_read
        for line in lines:
            n_read += 1
            if n_read > n_skipped:
                record.append(line)
                yield line
        record.append("")  # A quote that is open at the end of the file reaches past its own line.

    reader = csv.reader(noted(), delimiter=separator, strict=True)
    while True:
        record.clear()
        first_line = max(n_read, n_skipped) + 1
        try:
            if next(reader, None) is None:
                return
        except csv.Error:
            if len(record) > 1:  # Within one line, text after a closing quote loses nothing.
                raise ValueError(
                    f"a quote on line {first_line} is not closed; close it, or write it doubled inside a quoted cell"
                ) from None
        counts = {line.count(separator) for line in record} if width and len(record) > 2 else set()
        if width and len(counts) == 1 and counts.pop() >= max(1, width - 1):
            raise ValueError(
                f"a quote on line {first_line} is closed only on line {n_read}, and the lines between look like rows; "
                "remove it, or pass --multiline if they are one cell"
            )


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
ENCODING_BYTES = 1 << 25  # that show the encoding
ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]  # A few letters cannot tell the others apart.


def stack(columns: list[Any]) -> Any:
    """Columns of one type end to end, so that one call of Arrow serves them all."""
    return arrow.chunked_array([chunk for column in columns for chunk in getattr(column, "chunks", [column])])


def unstack(cells: Any, n_columns: int) -> list[Any]:
    n_rows = len(cells) // n_columns
    return [cells.slice(j * n_rows, n_rows) for j in range(n_columns)]


class TextFile:
    def __init__(self, filesystem: Any, path: str, arguments: argparse.Namespace) -> None:
        self.filesystem, self.path = filesystem, path
        self.is_multiline = arguments.multiline
        self.n_blank_rows = 0
        self.are_quotes_checked = False
        self.encoding = "UTF-8, UTF-16 or Windows-1252"
        with self._naming_the_file():
            self.encoding = arguments.encoding or self._find_encoding()
            self.dialect = find_dialect(self._first_lines(), arguments.sep, arguments.skip_rows, self._check_quotes)
            self.names = self.dialect.names
            for name, count in Counter(filter(None, self.names)).items():
                if count > 1:
                    raise ValueError(f"{count} columns are named {name!r}; if that line is no header, pass --skip-rows")

    def _find_encoding(self) -> str:
        with self._open() as stream:
            sample = stream.read(ENCODING_BYTES)
        sample = sample if len(sample) < ENCODING_BYTES else sample[: sample.rfind(b"\n")]
        with contextlib.suppress(UnicodeError):
            if b"\0" not in sample[:100] and sample.decode() is not None:
                return "utf-8"
        matches = need("charset_normalizer", "cli").from_bytes(sample)
        found = (name for match in matches for name in match.could_be_from_charset if name in ENCODINGS)
        if not (name := next(found, None)):
            raise UnicodeError
        return name.replace("_", "-")

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            raise ValueError(
                f"{self.path} is not {self.encoding} text; pass --encoding, as in cp1251 or gb18030"
            ) from None
        except LookupError as error:
            raise ValueError(f"--encoding: {error}") from None
        except (ValueError, OSError) as error:
            hint = "; check its quotes, --sep and --skip-rows" if "CSV parse error" in str(error) else ""
            hint = "; pass --encoding" if "invalid UTF8" in str(error) else hint
            raise ValueError(f"{self.path}: {str(error)[:300]}{hint}") from None

    def _open(self) -> Any:
        return self.filesystem.open_input_stream(self.path, "gzip" if self.path.lower().endswith(".gz") else None)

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

    def _check_quotes(self, dialect: TextFormat) -> None:
        """A slower pass over the whole file, made only once something suggests a stray quote."""
        if not self.are_quotes_checked:
            width = None if self.is_multiline else len(dialect.names)
            check_quotes(self._lines(), dialect.separator, dialect.n_skipped, width)
            self.are_quotes_checked = True

    def _parse(self, dialect: TextFormat, block_size: int) -> Iterator[Any]:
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

    def _records(self, dialect: TextFormat) -> Iterator[Any]:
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

    def _text_batches(self, dialect: TextFormat) -> Iterator[list[Any]]:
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
        """Yield the rows that are not blank, as lists of columns."""
        with self._naming_the_file():
            yield from (columns for columns in self._text_batches(self.dialect) if len(columns[0]))


def _judge_odd_row(separator: str, row: Any) -> str:
    return "error" if row.text.replace(separator, "").strip() else "skip"


def _has_line_breaks(cells: Any) -> bool:
    text = cells.buffers()[2]
    return text is not None and (b"\n" in (content := text.to_pybytes()) or b"\r" in content)
