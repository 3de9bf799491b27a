"""A data file as batches of Arrow columns. Text files give text; `cells` gives it a meaning."""

from __future__ import annotations

import argparse
import contextlib
import functools
import io
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..optional import need
from .dialect import Dialect, find_dialect

arrow, compute = need("pyarrow", "cli"), need("pyarrow.compute", "cli")

SAMPLE_LINES, SAMPLE_CHARACTERS = 200, 1 << 22
BATCH_ROWS, BATCH_BYTES = 1 << 16, 1 << 20


class Source:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.path, self.encoding = Path(arguments.data), arguments.encoding
        self.dialect: Dialect | None = None
        os.stat(self.path)
        with self._naming_the_file():
            if self.path.suffix.lower() in (".parquet", ".pq"):
                self.parquet = need("pyarrow.parquet", "cli").ParquetFile(self.path, pre_buffer=False)
                self.names = list(self.parquet.schema_arrow.names)
            else:
                self.dialect = find_dialect(self._first_lines(), arguments.sep, arguments.skip_rows)
                self.names = self.dialect.names
            for name, count in Counter(filter(None, self.names)).items():
                if count > 1:
                    raise ValueError(f"{count} columns are named {name!r}; if that line is no header, pass --skip-rows")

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

    def _first_lines(self) -> list[str]:
        with io.TextIOWrapper(self._open(), self.encoding, newline="") as text:
            sample = text.read(SAMPLE_CHARACTERS)
        if "\0" in sample:
            raise UnicodeError
        lines = io.StringIO(sample.removeprefix("\ufeff"), newline="").readlines()
        return lines[: min(SAMPLE_LINES, len(lines) - (len(sample) == SAMPLE_CHARACTERS))]

    def find(self, name: str, purpose: str) -> int:
        """A column by its name, in any letter case unless that is ambiguous."""
        alike = [j for j, own in enumerate(self.names) if own.strip().casefold() == name.strip().casefold()]
        if name in self.names or len(alike) == 1:
            return self.names.index(name) if name in self.names else alike[0]
        listed = ", ".join(map(repr, self.names[:30])) + ", ..." * (len(self.names) > 30)
        hint = "; if those are not its header, pass --skip-rows or --sep" if self.dialect else ""
        raise ValueError(f"{self.path} has no column {name!r}, which {purpose}; it has {listed}{hint}")

    def _text_batches(self, dialect: Dialect) -> Iterator[list[Any]]:
        csv, names = need("pyarrow.csv", "cli"), [*map(str, range(len(self.names)))]
        options = (
            csv.ReadOptions(
                use_threads=False,
                block_size=BATCH_BYTES,
                skip_rows=dialect.n_skipped,
                column_names=names,
                encoding=self.encoding,
            ),
            csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=True, invalid_row_handler=self._judge_odd_row
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, arrow.string())),
        )
        for number, batch in enumerate(csv.open_csv(self._open(), *options)):
            columns = [compute.utf8_trim_whitespace(column[int(number == 0) :]) for column in batch.columns]
            is_filled = functools.reduce(compute.or_, (compute.not_equal(column, "") for column in columns))
            yield columns if compute.all(is_filled).as_py() else [column.filter(is_filled) for column in columns]

    def _judge_odd_row(self, row: Any) -> str:
        return "error" if self.dialect and row.text.replace(self.dialect.separator, "").strip() else "skip"

    def batches(self) -> Iterator[list[Any]]:
        """Each is a list of columns. A text file's blank rows are left out."""
        with self._naming_the_file():
            if self.dialect:
                batches = self._text_batches(self.dialect)
            else:
                batches = (batch.columns for batch in self.parquet.iter_batches(BATCH_ROWS))
            yield from (columns for columns in batches if len(columns[0]))

    def whole(self) -> list[Any]:
        columns = [arrow.chunked_array(parts) for parts in zip(*self.batches(), strict=True)]
        if not columns:
            raise ValueError(f"{self.path} has a header but no rows")
        return columns
