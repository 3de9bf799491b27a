"""Finding a text table's separator and header in its first lines."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

SEPARATORS = (",", ";", "\t", "|")


class Dialect(NamedTuple):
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


def find_dialect(
    lines: list[str], separator: str | None, n_skipped: int | None, check_quotes: Callable[[Dialect], None]
) -> Dialect:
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
    header = next((r for r in records if n_skipped is not None or not _is_title(r.cells, width)), records[0])
    dialect = Dialect(separator, (n_skipped or 0) + header.line, [name.strip() for name in header.cells])
    if len(header.cells) != width or any("\n" in name or "\r" in name for name in header.cells):
        check_quotes(dialect)
    if len(header.cells) != width:
        raise ValueError(
            f"line {header.line + 1 + (n_skipped or 0)} has {len(header.cells)} cells but most rows have {width}; "
            "pass --skip-rows to start at the header, or --sep"
        )
    return dialect
