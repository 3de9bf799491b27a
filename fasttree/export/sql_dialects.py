"""How SQLite, DuckDB and PostgreSQL spell values, read a table's columns, and chain the stages of a query."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from ..data.dates import DAY, find_zone

ROW = "fasttree_row"  # the name of the user's table inside the query
BLOCK = 40  # operands in one expression. SQLite and DuckDB refuse a depth of 1,000, and SQLite 127 arguments.
# What a reader of CSV files may take for a boolean or a number.
SPELLED_NUMBERS = dict.fromkeys(("true", "t", "yes", "y"), 1.0) | dict.fromkeys(("false", "f", "no", "n"), 0.0)
SPELLED_NUMBERS |= {"inf": math.inf, "infinity": math.inf, "-inf": -math.inf, "-infinity": -math.inf}


def in_blocks(parts: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    while len(parts) > 1:
        blocks = (parts[first : first + BLOCK] for first in range(0, len(parts), BLOCK))
        parts = [join(block) if len(block) > 1 else block[0] for block in blocks]
    return parts[0]


def chained(parts: Sequence[str], operator: str) -> str:
    return in_blocks(parts, lambda block: f"({operator.join(block)})")


def _quoted(text: str, mark: str) -> str:
    if "\0" in text or any("\ud800" <= letter <= "\udfff" for letter in text):
        raise ValueError(f"SQL cannot hold {text!r}, which has a NUL or half of a surrogate pair")
    return mark + text.replace(mark, 2 * mark) + mark


def identifier(name: str) -> str:
    if not name:
        raise ValueError("SQL cannot hold an empty name")
    return _quoted(name, '"')


class StandardSql:
    """What DuckDB and PostgreSQL share. Both have NaN, which is above every number, and so is made NULL first."""

    title: str
    greatest, least = "GREATEST", "LEAST"

    def refuse(self, what: str) -> NoReturn:
        raise ValueError(f"{self.title} cannot hold {what}")

    def folded(self, name: str) -> Any:
        """Names that fold alike are one column."""
        return name.encode().lower()

    def text(self, text: str) -> str:
        return _quoted(text, "'")

    def number(self, x: float) -> str:
        if math.isinf(x):
            return f"CAST('{'-' * (x < 0)}Infinity' AS DOUBLE PRECISION)"
        return repr(x) if "e" in repr(x) else f"{x!r}e0"  # Without an exponent it would be a decimal.

    def read_number(self, column: str) -> str:
        return f"NULLIF(CAST({column} AS DOUBLE PRECISION), CAST('NaN' AS DOUBLE PRECISION))"

    def read_flag(self, column: str) -> str:
        """A number that may be stored as a boolean."""
        return self.read_number(column)

    def read_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT)"

    def is_number_or_boolean(self, column: str) -> str:
        raise NotImplementedError

    def read_seconds(self, column: str, kind: str, zone: str = "") -> str:
        """A "date", a "duration" or a "time" of day."""
        column = f"CAST({column} AS TIMESTAMP{'TZ' * bool(zone)})" if kind == "date" else column
        return f"CAST(EXTRACT(EPOCH FROM {column}) AS DOUBLE PRECISION)"

    def read_date_part(self, column: str, part: str, zone: str) -> str:
        local = f"CAST({column} AS TIMESTAMP)"
        if zone:
            offset = find_zone(zone).utcoffset(None)
            local = f"timezone({self.text(zone if offset is None else 'UTC')}, CAST({column} AS TIMESTAMPTZ))"
            local = f"({local} + INTERVAL '{offset.total_seconds():.0f} seconds')" if offset else local
        if part == "time":
            return self.read_seconds(f"CAST({local} AS TIME)", "time")
        field = {"weekday": "ISODOW", "day": "DAY", "yearday": "DOY", "month": "MONTH"}[part]
        return f"CAST(EXTRACT({field} FROM {local}){' - 1' * (part == 'weekday')} AS DOUBLE PRECISION)"

    def look_up(self, value: str, numbers: dict[str, int]) -> str:
        """The number of the literal that equals the value, and else NULL."""
        by_number: dict[int, list[str]] = {}
        for literal, number in numbers.items():
            by_number.setdefault(number, []).append(literal)
        if len(by_number) == len(numbers):
            return f"CASE {value} {' '.join(f'WHEN {literal} THEN {k}' for literal, k in numbers.items())} END"
        branches = (f"WHEN {value} IN ({', '.join(own)}) THEN {k}" for k, own in by_number.items())
        return f"CASE {' '.join(branches)} END"

    def query(self, table: str, stages: list[dict[str, str]], outputs: Callable[[Callable[[str], str]], str]) -> str:
        """Each stage names some values, and sees those of the stages before it. The first sees the table's row.

        `outputs` gives the new columns, from a function that spells a value of the last stage.
        """
        raise NotImplementedError


def _nested(stages: list[dict[str, str]], source: str = "", fence: str = "") -> str:
    """`fence` keeps the planner from copying a stage's expressions into each of their uses."""
    query = ""
    for stage in stages:
        columns = ",\n".join(f"{value} AS {name}" for name, value in stage.items())
        query = (
            f"SELECT *,\n{columns}\nFROM ({query}) AS stage{fence}" if query else f"SELECT\n{columns}{source}{fence}"
        )
    return query


class DuckDb(StandardSql):
    title = "DuckDB"

    def is_number_or_boolean(self, column: str) -> str:
        return f"regexp_matches(typeof({column}), '^(BOOLEAN|FLOAT|DOUBLE|DECIMAL.*|[A-Z]*INT(EGER)?)$')"

    def look_up(self, value: str, numbers: dict[str, int]) -> str:
        """Each long IN would become a join."""
        return f"[{', '.join(map(str, numbers.values()))}][list_position([{', '.join(numbers)}], {value})]"

    def query(self, table: str, stages: list[dict[str, str]], outputs: Callable[[Callable[[str], str]], str]) -> str:
        """The table's row travels through the stages as a struct."""
        inner = _nested([{"kept": ROW} | stages[0], *stages[1:]], f"\nFROM {table} AS {ROW}")
        return f"SELECT kept.*,\n{outputs(lambda name: f'scored.{name}')}\nFROM ({inner}) AS scored"


class PostgreSql(StandardSql):
    title = "PostgreSQL"

    def folded(self, name: str) -> Any:
        return name.encode()[:63]

    def text(self, text: str) -> str:
        """An E-string means the same under either setting of `standard_conforming_strings`."""
        return "E" + super().text(text).replace("\\", "\\\\") if "\\" in text else super().text(text)

    def number(self, x: float) -> str:
        return super().number(x) if math.isinf(x) else f"float8 '{x!r}'"

    def is_number_or_boolean(self, column: str) -> str:
        types = "'boolean', 'smallint', 'integer', 'bigint', 'numeric', 'real', 'double precision'"
        return f"CAST(pg_typeof({column}) AS TEXT) IN ({types})"

    def read_flag(self, column: str) -> str:
        """A boolean has no cast to a float, and only a cast to text is valid for every type."""
        text = self.read_text(column)
        return self.read_number(
            f"CASE CAST(pg_typeof({column}) AS TEXT) WHEN 'boolean' THEN CAST({text} = 'true' AS INTEGER) "
            f"WHEN 'real' THEN CAST({text} AS REAL) ELSE CAST({text} AS DOUBLE PRECISION) END"
        )

    def query(self, table: str, stages: list[dict[str, str]], outputs: Callable[[Callable[[str], str]], str]) -> str:
        inner = _nested(stages, fence=" OFFSET 0")
        columns = outputs(lambda name: f"scored.{name}")
        advice = "/* SET jit = off before this query, or PostgreSQL may compile it for minutes. */"
        return f"SELECT {advice} {ROW}.*,\n{columns}\nFROM {table} AS {ROW}, LATERAL ({inner}) AS scored"


class Sqlite(StandardSql):
    """A column may hold any type. Dates are ISO text, and text that is no number counts as a missing one."""

    title = "SQLite"
    greatest, least = "max", "min"

    def number(self, x: float) -> str:
        return repr(x).replace("inf", "9e999")

    def read_number(self, column: str) -> str:
        spelled = " ".join(f"WHEN '{word}' THEN {self.number(x)}" for word, x in SPELLED_NUMBERS.items())
        number = f"WHEN CAST({column} AS NUMERIC) = {column} THEN CAST({column} AS REAL)"
        return f"CASE {number} ELSE CASE lower({column}) {spelled} END END"

    def is_number_or_boolean(self, column: str) -> str:
        return f"typeof({column}) IN ('integer', 'real')"

    def read_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT) COLLATE BINARY"

    def _read_moment(self, column: str) -> str:
        """SQLite wants a colon in an offset. Other text is an error, which a bad JSON path raises."""
        return (
            f"CASE WHEN typeof({column}) = 'text' AND julianday({column}) IS NOT NULL THEN {column} "
            f"WHEN {column} GLOB '*:*[+-][0-9][0-9]' THEN {column} || ':00' "
            f"WHEN {column} GLOB '*:*[+-][0-9][0-9][0-9][0-9]' "
            f"THEN substr({column}, 1, length({column}) - 2) || ':' || substr({column}, -2) "
            f"WHEN {column} NOT IN ('', 'NA', 'NaT') THEN json_extract('0', 'no ISO date or time: ' || {column}) END"
        )

    def read_seconds(self, column: str, kind: str, zone: str = "") -> str:
        if kind == "duration":
            self.refuse("durations; turn them into numbers before the fit")
        return self._seconds(self._read_moment(column), kind)

    def _seconds(self, column: str, kind: str) -> str:
        whole = f"strftime('%s', {column})" + f" % {DAY}" * (kind == "time")
        return f"({whole} + (strftime('%f', {column}) - strftime('%S', {column})))"

    def read_date_part(self, column: str, part: str, zone: str) -> str:
        if (offset := find_zone(zone).utcoffset(None)) is None:
            self.refuse(f"the time zone {zone}; fit on local times without a zone, or on UTC")
        local = f"strftime('%Y-%m-%d %H:%M:%f', {self._read_moment(column)}, '{offset.total_seconds():+.0f} seconds')"
        if part == "time":
            return self._seconds(f"substr({local}, 12)", "time")
        field = {"weekday": "%w", "day": "%d", "yearday": "%j", "month": "%m"}[part]
        value = f"strftime('{field}', {local})"
        return f"({value} + 6) % 7" if part == "weekday" else f"{value} + 0"

    def query(self, table: str, stages: list[dict[str, str]], outputs: Callable[[Callable[[str], str]], str]) -> str:
        """SQLite has no LATERAL, so the last stage's values pass through `json_each` as one array."""
        inner, names = _nested(stages, fence=" LIMIT -1 OFFSET 0"), list(stages[-1])
        packed = chained([f"quote({name})" for name in names], " || ',' || ")
        columns = outputs(lambda name: f"json_extract(scored.value, '$[{names.index(name)}]')")
        scored = f"json_each((SELECT '[[' || {packed} || ']]' FROM ({inner})))"
        return f"SELECT {ROW}.*,\n{columns}\nFROM {table} AS {ROW}, {scored} AS scored"


SQL_DIALECTS: dict[str, StandardSql] = {"sqlite": Sqlite(), "duckdb": DuckDb(), "postgresql": PostgreSql()}
SQL_DIALECTS["postgres"] = SQL_DIALECTS["postgresql"]
