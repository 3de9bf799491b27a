"""What a column of text holds, and its conversion to that."""

from __future__ import annotations

import argparse
import contextlib
import datetime
import functools
import itertools
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..data.columns import LARGEST_EXACT, kind_of
from ..data.dates import as_seconds, zone_of_offsets
from ..data.frames import decoded
from ..kernels.jit import Array
from ..lazy import cached_property, need
from .source import Source, arrow, compute, is_text, plain
from .text_file import stack

# Dates in text. Those that are not ISO 8601 are rewritten as such, and Arrow reads them all.


ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_MONTH = r"(?i:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)\.?"
_NUMBER = r"\d\d?(?:st|nd|rd|th|\.)?"
_DAY = "|".join(
    [
        r"\d{1,4}[/.-]\d\d?[/.-]\d{1,4}|\d\d?\. \d\d?\. \d{4}",
        rf"{_NUMBER}[ /-]?{_MONTH},?[ /-]?\d\d(?:\d\d)?",
        rf"{_MONTH}[ /-]{_NUMBER},?[ /-]\d\d(?:\d\d)?",
        rf"\d{{4}}[ /-]{_MONTH}[ /-]\d\d?",
    ]
)
LOCAL = rf"^(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?({_DAY})(?:,?[ T:](\d\d?[:.]\d\d.*))?$"
CLOCK = r"^([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?( ?(?i:[ap]m))?$"
_YEAR, _SMALL = r"(19|20)\d\d", r"(0?[1-9]|[12]\d|3[01])"
_DATE_LIKE = (
    rf"^({_SMALL}\D{{1,14}}({_SMALL}\D{{1,3}})?{_YEAR}|{_YEAR}\D{{1,3}}{_SMALL}(\D{{1,3}}{_SMALL})?"
    rf"|{_MONTH}[ -]\d{{2,4}}|{_SMALL}[ -]{_MONTH}|{_SMALL}[./-]\pL{{3,9}}\.?[./-]\d\d)"
    r"\D?(.{0,4}\d:\d\d.*)?$"
)
_LOCAL = re.compile(LOCAL)
_TIME = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?((?i:[ap]m))? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?")
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = ORDERS = "day first", "month first", "year first"
LAST_SHORT_YEAR = 68  # Two digits up to here are of the 2000s, as in `strptime`.


@functools.lru_cache(1 << 16)
def _day_as_iso(text: str, order: str) -> str | None:
    """Rewrite a day in ISO 8601, or give None if there is no such day. `order` settles only what is open."""
    numbers = re.findall(r"\d+", text)
    order = YEAR_FIRST if len(numbers[0]) == 4 else order if len(numbers) == 3 else DAY_FIRST
    try:
        day = need("dateutil.parser", "cli").parse(
            text.replace(". ", " "), dayfirst=order == DAY_FIRST, yearfirst=order == YEAR_FIRST
        )
        year = numbers[0 if order == YEAR_FIRST else -1]
        day = day.replace(year=int(year) + (len(year) == 2) * (1900 + 100 * (int(year) <= LAST_SHORT_YEAR)))
    except (ValueError, OverflowError):
        return None
    place = {DAY_FIRST: 0, MONTH_FIRST: 1, YEAR_FIRST: -1}[order]  # dateutil would swap the two if it had to.
    is_as_asked = day.day == int(numbers[place]) and (
        len(numbers) < 3 or day.month == int(numbers[order != MONTH_FIRST])
    )
    return day.date().isoformat() if is_as_asked and len(year) in (2, 4) else None


@functools.lru_cache(1 << 17)
def _time_as_iso(text: str) -> str | None:
    if not (found := _TIME.fullmatch(re.sub(r"^(\d\d?)\.(\d\d)\.", r"\1:\2:", text))):  # Oracle writes dots.
        return None
    hour, rest, half, zone = found.groups("")
    if half and not 1 <= int(hour) <= 12:
        return None
    hours = int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)
    return f"{hours:02}{rest}{zone.replace('UTC', 'Z')}"


def local_as_iso(text: str, order: str) -> str | None:
    if not (found := _LOCAL.match(text)):
        return None
    day = _day_as_iso(found[1], order)
    time = _time_as_iso(found[2]) if found[2] else ""
    return None if day is None or time is None else f"{day} {time}".strip()


def formatted_as_iso(text: str, formats: list[str]) -> str | None:
    """Rewrite a date in ISO 8601, by the first of the user's `strptime` formats that fits."""
    for form in formats:
        with contextlib.suppress(ValueError):
            return datetime.datetime.strptime(text, form).isoformat()
    return None


def read_iso(texts: Any) -> Any | None:
    """Timestamps. None if a day is impossible, or if only some times have a zone."""
    for unit in "us", "ns", "":
        if not unit:  # Digits beyond nanoseconds, or nanoseconds in a year that those cannot count to.
            unit = "us"
            texts = compute.replace_substring_regex(texts, r"(\.\d{6})\d+", r"\1")
        for zone in None, "UTC":
            with contextlib.suppress(arrow.ArrowInvalid):
                return texts.cast(arrow.timestamp(unit, zone))
    return None


def _in_own_zone(timestamps: Any, texts: Any) -> Any:
    """Arrow reads offsets as UTC, but a date's weekday and hour are those of its own clock."""
    clocks: Any = read_iso(compute.replace_substring_regex(texts, r"(Z|[+-]\d\d(:?\d\d)?)$", ""))
    seconds, local = (as_seconds(x.to_numpy(zero_copy_only=False)) for x in (timestamps, clocks))
    return timestamps.cast(arrow.timestamp(timestamps.type.unit, zone_of_offsets(seconds, np.rint(local - seconds))))


# Columns of text as their distinct spellings. Many columns share one list, so cost follows the cells.


BLOCK_CELLS = (
    1 << 18
)  # that share a list: more spread the cost of compiling a pattern, fewer keep its hash table cached


class Spellings:
    """The distinct texts of some columns. `places` is (columns, rows): each cell's text, or -1 if it is missing."""

    def __init__(self, columns: list[Any], missing: list[str]) -> None:
        if len({column.type for column in columns}) > 1:
            columns = [column.cast(arrow.large_string()) for column in columns]
        encoded = stack(columns).cast(arrow.large_string()).combine_chunks().dictionary_encode()
        is_missing = compute.is_in(encoded.dictionary, arrow.array(missing, arrow.large_string()))
        is_known = ~is_missing.to_numpy(zero_copy_only=False)
        renumbered = np.append(np.where(is_known, is_known.cumsum() - 1, -1), -1).astype(np.int32)
        self.texts = encoded.dictionary.filter(is_known)
        self.places = renumbered[encoded.indices.fill_null(-1).to_numpy()].reshape(len(columns), -1)
        self._derived: dict[Any, Any] = {}

    def derive(self, key: Any, make: Callable[[Any], Any]) -> Any:
        """What `make` finds for the texts, worked out once for all the columns."""
        if key not in self._derived:
            self._derived[key] = make(self.texts)
        return self._derived[key]


def matches(texts: Any, pattern: str) -> Array:
    return compute.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


class TextColumn:
    def __init__(self, name: str, spellings: Spellings, j: int, first_row: int) -> None:
        self.name = name
        self.spellings = spellings
        self.places = spellings.places[j]
        self.first_row = first_row

    @cached_property
    def _tally(self) -> tuple[Array, Array]:
        return np.unique(self.places[self.places >= 0], return_counts=True)

    @property
    def distinct(self) -> Array:
        """The places of this column's own spellings. The methods below answer for each of them."""
        return self._tally[0]

    @property
    def counts(self) -> Array:
        return self._tally[1]

    def texts(self) -> Any:
        return self.spellings.texts.take(self.distinct)

    def matches(self, pattern: str) -> Array:
        return self.spellings.derive(pattern, lambda texts: matches(texts, pattern))[self.distinct]

    def is_mostly(self, is_like: Array) -> bool:
        return bool(is_like.mean() > 0.5 or self.counts[is_like].sum() > 0.9 * self.counts.sum())

    def first(self, is_chosen: Array) -> tuple[int, str]:
        """The first row that has one of the chosen spellings, counted from 1, and its text."""
        row = int(np.isin(self.places, self.distinct[is_chosen]).argmax())
        return self.first_row + row + 1, self.spellings.texts[int(self.places[row])].as_py()

    def spread(self, values: Any, is_shared: bool = True) -> Any:
        """The column, given a value for each shared spelling, or else for each of its own."""
        places = self.places if is_shared else np.searchsorted(self.distinct, self.places)
        return values.take(arrow.array(places, mask=self.places < 0))


def spell_out(columns: dict[str, Any], missing: list[str], first_row: int) -> dict[str, TextColumn]:
    names = list(columns)
    found: dict[str, TextColumn] = {}
    width = max(1, BLOCK_CELLS // len(columns[names[0]])) if names else 1
    for start in range(0, len(names), width):
        block = names[start : start + width]
        spellings = Spellings([columns[name] for name in block], missing)
        found |= {name: TextColumn(name, spellings, j, first_row) for j, name in enumerate(block)}
    return found


USUAL_MISSING = ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "Null", "?"]
CODE_SHARE = 0.05  # With this share of leading zeros, whole numbers of uneven width are codes.
_THOUSANDS = {" ": r"[ \x{a0}\x{202f}]", "'": "['’]", ",": ",", ".": "[.]", "_": "_"}
_NUMBER_LIKE = r"^[-+−(]?[$€£¥]? ?\d[\d.,'’ \x{a0}\x{202f}]* ?[%$€£¥)]?$"
_COULD_BE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_MARK_PAIRS = [(",", "."), (".", ","), (" ", ","), (" ", "."), ("'", ".")]  # of thousands and of decimals
_GROUPED = r"\d[,.'’ \x{a0}\x{202f}]\d{3}[,.]\d"
_BOOLEAN = "^(?i:true|false)$"
_WHOLE = r"^[+-]?\d+$"
_LONG = r"^[+-]?\d{16,}$"


def _number_pattern(decimal: str, thousands: str | None = None) -> str:
    digits = (
        rf"(\d+|\d{{1,3}}({_THOUSANDS[thousands]}\d{{2,3}})*{_THOUSANDS[thousands]}\d{{3}})" if thousands else r"\d+"
    )
    return rf"^[+-]?(({digits}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"


class CellParser:
    """A file's spellings of missing values, numbers and dates. `earlier` holds the `notes` of the model's fit."""

    def __init__(self, source: Source, arguments: argparse.Namespace, earlier: dict[str, Any] | None = None) -> None:
        self.source = source
        self.earlier = earlier or {}
        usual = [] if arguments.no_default_na else self.earlier.get("gaps", USUAL_MISSING)
        self.missing = list(dict.fromkeys(["", *usual, *arguments.na]))
        self.decimal: str | None = arguments.decimal
        self.thousands: str | None = None
        if arguments.thousands:
            if arguments.thousands == self.decimal:
                raise ValueError(f"--thousands and --decimal are both {self.decimal!r}")
            self._take_thousands(arguments.thousands)
        self.date_formats = arguments.date_format or self.earlier.get("date_formats", [])
        self.date_orders: dict[str, str] = {}  # per column, once its dates have shown it

    def notes(self) -> dict[str, Any]:
        return {
            "gaps": self.missing,
            "decimal": self.decimal,
            "thousands": self.thousands,
            "date_formats": self.date_formats,
            "date_orders": self.date_orders,
        }

    def findings(self) -> dict[str, Any]:
        """How text files were read, where that is not the usual way."""
        if not (dialect := self.source.dialect):
            return {}
        found = {"encoding": self.source.texts[0].encoding, "separator": dialect.separator, "decimal": self.decimal}
        found |= {"thousands": self.thousands, "dates": self.date_orders or None}  # type: ignore[dict-item]
        usual = {"encoding": "utf-8", "separator": ",", "decimal": "."}
        return {name: x for name, x in found.items() if x not in (None, usual.get(name))}

    def _take_thousands(self, mark: str) -> None:
        self.thousands = mark
        self.decimal = self.decimal or {".": ",", ",": "."}.get(mark)

    def read(self, columns: dict[str, Any], kinds: dict[str, str | None], first_row: int = 0) -> dict[str, Any]:
        """Convert each column to its kind: "number", "date", "time", "boolean", "text", "category" or "typed".

        None infers the kind. A "category" keeps its type, and in a text file is a number if that loses nothing.
        """
        chosen = [name for name, kind in kinds.items() if kind == "category"]
        if self.source.dialect is None:
            kinds = {name: "typed" if kind in (None, "category") else kind for name, kind in kinds.items()}
            columns = {
                name: x if kinds[name] == "typed" and _is_declared(x) else _typed(x, kinds[name])
                for name, x in columns.items()
            }
        texts = {name: x for name, x in columns.items() if kinds[name] != "typed" and is_text(x)}
        spelled = spell_out(texts, self.missing if self.source.dialect else [], first_row)
        self._settle_marks([column for name, column in spelled.items() if kinds[name] in (None, "number")])
        columns = columns | {name: self._convert(x, kinds[name] or self._infer_kind(x)) for name, x in spelled.items()}
        return columns | {name: _as_categories(columns[name]) for name in chosen}

    def _find_thousands(self, columns: list[TextColumn]) -> None:
        """A mark parts thousands if a number has another mark after it."""
        marked = [column for column in columns if column.matches(_GROUPED).any()]
        for column, (thousands, decimal) in itertools.product(marked, _MARK_PAIRS):
            is_clear = column.matches(rf"\d{_THOUSANDS[thousands]}\d{{3}}([{decimal}]\d{'|,' * (thousands == ',')})")
            is_possible = self.decimal in (None, decimal) and is_clear.any()
            if is_possible and column.matches(_number_pattern(decimal, thousands)).mean() > 0.9:
                self.thousands, self.decimal = thousands, decimal
                return

    def _marked_numbers(self, columns: Iterable[TextColumn]) -> dict[tuple[str, bool], tuple[TextColumn, Array]]:
        """Examples by decimal mark, and by whether the mark could not part thousands instead."""
        examples = {}
        for column in columns:
            for mark in ",.":
                is_marked = column.matches(f"[{mark}]")
                if is_marked.any() and column.matches(_number_pattern(mark, self.thousands)).mean() > 0.9:
                    is_clear = (is_marked & ~column.matches(_COULD_BE_THOUSANDS)).any()
                    examples[mark, bool(is_clear)] = column, is_marked
            if (".", True) in examples:
                break
        return examples

    def _settle_marks(self, columns: list[TextColumn]) -> None:
        """Take the decimal mark that the numbers show, and the fit's thousands mark unless they contradict it."""
        if self.source.dialect and not self.thousands:
            self._find_thousands(columns)
        if self.decimal is not None or self.source.dialect is None:
            return
        examples = self._marked_numbers(columns)
        earlier = self.earlier.get("thousands")
        if earlier and not self.thousands and (earlier, True) not in examples:
            self._take_thousands(earlier)
            self._settle_marks(columns)
        elif (".", True) in examples or (self.source.dialect.separator != ";" and set(examples) == {(".", False)}):
            self.decimal = "."
        elif (",", True) in examples:
            self.decimal = ","
        elif {(self.earlier.get("decimal"), False)} == examples.keys():
            self.decimal = self.earlier["decimal"]
        elif examples:
            column, is_marked = next(iter(examples.values()))
            raise ValueError(
                f"column {column.name!r} has {column.first(is_marked)[1]!r}, where the mark may part decimals or "
                "thousands; pass --decimal or --thousands"
            )

    def _are_numbers(self, column: TextColumn) -> Array:
        return column.matches(_number_pattern(self.decimal or ".", self.thousands))

    def _infer_kind(self, column: TextColumn) -> str:
        if not len(column.distinct):
            return "number"
        if column.matches(_BOOLEAN).all():
            return "boolean"
        if self.date_formats:
            sample = column.texts()[:100].to_pylist()
            if np.mean([formatted_as_iso(text, self.date_formats) is not None for text in sample]) > 0.5:
                return "date"
        if _are_codes(column):
            return "text"
        is_number = self._are_numbers(column)
        if is_number.all():
            return "number"
        is_date = column.matches(ISO) | column.matches(LOCAL)
        if column.is_mostly(is_number | (column.matches(_NUMBER_LIKE) & ~is_date)):
            raise self._stray(column, "number", is_number, may_be_text=True)
        if column.is_mostly(is_date):
            return "date"
        if column.matches(CLOCK).all():
            return "time"
        if column.matches(_DATE_LIKE).mean() > 0.9:
            example = f"column {column.name!r} looks like dates, such as {column.texts()[0].as_py()!r}"
            warnings.warn(f"{example}, but is read as categories; pass --date-format or --categorical", stacklevel=1)
        return "text"

    def _stray(self, column: TextColumn, kind: str, fits: Array, may_be_text: bool = False) -> ValueError:
        row, text = column.first(~fits)
        remedy = f"pass --na {text!r} if that is a missing value"
        if kind == "number" and matches(arrow.array([text]), _NUMBER_LIKE)[0]:
            remedy = f"write numbers without units, or pass --thousands or --decimal (now {self.decimal or '.'!r})"
        elif kind == "date":
            remedy = f"pass --date-format, as in '%d/%m/%y', or --na {text!r} if that is a missing value"
        if may_be_text:
            remedy += f", or --categorical {column.name!r} for categories"
        return ValueError(f"column {column.name!r} holds {kind}s, but row {row} has {text!r}; {remedy}")

    def _convert(self, column: TextColumn, kind: str) -> Any:
        if kind == "category":
            are_plain = len(column.distinct) and column.matches(r"^(0|-?[1-9]\d{0,17})(\.0)?$").all()
            kind = "number" if are_plain and self.decimal != "," and self.thousands != "." else "text"
        if kind == "text":
            return column.spread(column.spellings.texts)
        if kind == "time":
            texts = column.texts().to_pylist()
            clocks = [_time_as_iso(text) if re.match(CLOCK, text) else None for text in texts]
            if None in clocks:
                raise self._stray(column, kind, np.array([*map(bool, clocks)]))
            times = [datetime.time.fromisoformat(clock or "") for clock in clocks]
            return column.spread(arrow.array(times, arrow.time64("us")), is_shared=False)
        if kind == "date":
            return column.spread(self._read_dates(column), is_shared=False)
        fits = self._are_numbers(column) if kind == "number" else column.matches(_BOOLEAN)
        if not fits.all():
            raise self._stray(column, kind, fits)
        if kind == "boolean":
            return column.spread(column.spellings.derive(kind, lambda x: arrow.array(matches(x, "^(?i:true)$"))))
        if column.matches(_LONG).any() and column.matches(_WHOLE).all():
            return column.spread(_long_integers(column.texts().to_pylist()), is_shared=False)
        return column.spread(column.spellings.derive(kind, self._read_numbers))

    def _read_numbers(self, texts: Any) -> Any:
        """Null where a text is no number, as those of other columns may be."""
        texts = compute.if_else(matches(texts, _number_pattern(self.decimal or ".", self.thousands)), texts, None)
        if self.thousands:
            texts = compute.replace_substring_regex(texts, _THOUSANDS[self.thousands], "")
        if self.decimal == ",":
            texts = compute.replace_substring(texts, ",", ".")
        return texts.cast(arrow.float64())

    def _read_dates(self, column: TextColumn) -> Any:
        texts = column.texts()
        if self.date_formats or not column.matches(ISO).all():
            texts = arrow.array(self._as_iso(column), arrow.string())
        if (timestamps := read_iso(texts)) is None:
            raise ValueError(f"column {column.name!r} has an impossible date, or mixes times with and without a zone")
        return _in_own_zone(timestamps, texts) if timestamps.type.tz else timestamps

    def _as_iso(self, column: TextColumn) -> list[str | None]:
        """A column has one order of day and month: the one that its dates show, or else that of the model's fit."""
        name = column.name
        texts = column.texts().to_pylist()
        known = [formatted_as_iso(x, self.date_formats) or (x if re.match(ISO, x) else None) for x in texts]
        orders = [self.date_orders[name]] if name in self.date_orders else ORDERS
        readings = {
            order: [iso or local_as_iso(text, order) for iso, text in zip(known, texts, strict=True)]
            for order in orders
        }
        whole = {order: found for order, found in readings.items() if None not in found}
        if not whole:
            best = min(readings.values(), key=lambda found: found.count(None))
            raise self._stray(column, "date", np.array([iso is not None for iso in best]), not self.earlier)
        order = next(iter(whole)) if len(whole) == 1 else self.earlier.get("date_orders", {}).get(name)
        if order in whole:
            self.date_orders[name] = order
            return whole[order]
        first, *others = (np.array(found, object) for found in whole.values())
        differs = np.any([first != other for other in others], axis=0)
        if differs.any():
            row, text = column.first(differs)
            raise ValueError(
                f"column {name!r} has {text!r} in row {row}, where the day or the month or the year may come first; "
                "pass --date-format, as in '%d/%m/%Y'"
            )
        return first.tolist()


def _is_declared(column: Any) -> bool:
    return bool(arrow.types.is_dictionary(column.type))


def _as_categories(column: Any) -> Any:
    """A column with a dictionary of its own labels, in their order."""
    if _is_declared(column) or isinstance(column.type, arrow.BaseExtensionType):  # UUIDs are labels in any case.
        return column
    column = decoded(column).combine_chunks()
    if arrow.types.is_floating(column.type):
        column = compute.if_else(compute.is_nan(column), None, column)
        with contextlib.suppress(arrow.ArrowInvalid):
            column = column.cast(arrow.int64())
    labels = compute.unique(column).drop_null().sort()
    return arrow.DictionaryArray.from_arrays(compute.index_in(column, labels), labels)


def _typed(column: Any, kind: str | None) -> Any:
    """A column of a file that has its own types."""
    return decoded(column).cast(arrow.large_string()) if kind == "text" else plain(column)


def _are_codes(column: TextColumn) -> bool:
    """Identifiers such as 007, or of more digits than a float holds. One cell alone never decides it."""
    n_cells = column.counts.sum()
    is_padded = column.matches(r"^0\d+$")
    n_padded = column.counts[is_padded].sum()
    if 2 * column.counts[column.matches(r"^\d{17,}$")].sum() > n_cells:
        return True
    if n_padded < min(2, n_cells) or column.matches(r"^[+-]?\d*[.,]\d+$").any():
        return False
    return bool(n_padded >= CODE_SHARE * n_cells or len(compute.unique(compute.binary_length(column.texts()))) == 1)


def _long_integers(texts: list[str]) -> Any:
    """Convert integers to a type that keeps every digit, since they may be labels."""
    numbers = [*map(int, texts)]
    if max(map(abs, numbers)) >= LARGEST_EXACT:
        for kind in arrow.int64(), arrow.uint64(), arrow.decimal256(76):
            with contextlib.suppress(OverflowError, arrow.ArrowInvalid):
                return arrow.array(numbers, kind)
    return arrow.array([*map(float, texts)])


def _essence(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def warn_of_twins(name: str, labels: list[Any]) -> None:
    """Categories are taken as written, so say where two look like one."""
    seen: dict[str, str] = {}
    for label in labels:
        if isinstance(label, str) and (twin := seen.setdefault(_essence(label), label)) != label:
            warnings.warn(
                f"column {name!r} has both {twin!r} and {label!r}, which count as two categories", stacklevel=1
            )
            return


def kind_of_labels(labels: list[Any]) -> str:
    """How text is read so that it can equal these labels."""
    kinds = {kind_of(label) for label in labels}
    if len(kinds) == 1 and kinds <= {"number", "boolean"}:
        return kinds.pop()
    return "text" if not labels or any(isinstance(label, str) for label in labels) else "typed"
