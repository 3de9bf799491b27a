"""Finding a quote that swallows rows. Arrow's reader takes all that follows an opening quote for one cell."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator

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
