"""What a column of text holds, and its conversion to that. Each distinct spelling is looked at once."""

from __future__ import annotations

import argparse
import contextlib
import unicodedata
import warnings
from typing import Any

import numpy as np

from ..data.columns import kind_of
from ..kernels.compiler import Array
from .source import Source, arrow, compute

USUAL_GAPS = ["NA", "N/A", "n/a", "na", "#N/A", "<NA>", "NaN", "nan", "NAN", "null", "NULL", "Null", "?"]
_NUMBER = r"^[+-]?((\d+{0}?\d*|{0}\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_NUMBER_LIKE = r"^[-+−(]?[$€£¥]? ?\d[\d.,'’ \x{a0}\x{202f}]* ?[%$€£¥)]?$"
_COULD_BE_THOUSANDS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_LOCAL_DATE = rf"^(\d{{1,4}}[/.-]\d\d?[/.-]|\d\d?[ -]{_MONTH}[ -]|{_MONTH} \d\d?,? )\d{{2,4}}( \d\d?:\d\d.*)?$"


def _matches(values: Any, pattern: str) -> Array:
    return compute.match_substring_regex(values, pattern).to_numpy(zero_copy_only=False)


def is_text(column: Any) -> bool:
    return column.type in (arrow.string(), arrow.large_string())


class Cells:
    """A file's spellings of gaps and of numbers."""

    def __init__(self, source: Source, arguments: argparse.Namespace, earlier_gaps: list[str] | None = None) -> None:
        usual = [] if arguments.no_default_na else USUAL_GAPS if earlier_gaps is None else earlier_gaps
        self.gaps, self.decimal = list(dict.fromkeys(["", *usual, *arguments.na])), arguments.decimal
        self.source, self.is_told = source, arguments.decimal is not None

    def spellings(self, column: Any) -> tuple[Any, Any]:
        """The distinct texts that are no gaps, and each row's place among them."""
        values = compute.unique(column.cast(arrow.string())).drop_null()
        gaps = arrow.array(self.gaps if self.source.dialect else [], arrow.string())
        values = values.filter(compute.invert(compute.is_in(values, gaps)))
        return values, compute.index_in(column.cast(arrow.string()), values)

    def settle_decimal(self, columns: dict[str, Any]) -> None:
        """Take the mark that the numbers in these columns show, unless one was given."""
        if self.decimal is not None or self.source.dialect is None:
            return
        examples: dict[str, tuple[str, str]] = {}
        for name, column in columns.items():
            values = self.spellings(column)[0]
            for mark, kind in (",", ","), (".", "."):
                is_marked = _matches(values, f"[{mark}]")
                if is_marked.any() and _matches(values, _NUMBER.format(f"[{mark}]")).mean() > 0.9:
                    is_clear = is_marked & ~_matches(values, _COULD_BE_THOUSANDS)
                    examples[kind if is_clear.any() else f"{kind}?"] = name, values[int(is_marked.argmax())].as_py()
        if "," in examples and "." not in examples:
            self.decimal = ","
        elif "." in examples or (self.source.dialect.separator != ";" and set(examples) == {".?"}):
            self.decimal = "."
        elif examples:
            name, value = next(iter(examples.values()))
            raise ValueError(
                f"column {name!r} has {value!r}, where the mark may part decimals or thousands; pass --decimal"
            )

    def _are_numbers(self, values: Any) -> Array:
        return _matches(values, _NUMBER.format(f"[{self.decimal or '.'}]"))

    def infer_kind(self, name: str, column: Any) -> str:
        """One of "number", "date", "boolean" and "text"; "typed" where the file itself says."""
        if self.source.dialect is None:
            return "typed"
        values, places = self.spellings(column)
        if len(values) and _matches(values, "^(?i:true|false)$").all():
            return "boolean"
        is_number = self._are_numbers(values)
        if _matches(values, r"^0\d+$").any() or (len(values) and _matches(values, r"^\d{17,}$").all()):
            return "text"  # codes, such as 007
        counts = np.bincount(places.drop_null().to_numpy(), minlength=len(values))
        for kind, fits, nearly in ("number", is_number, _NUMBER_LIKE), ("date", _matches(values, _DATE), _LOCAL_DATE):
            is_like = fits | (_matches(values, nearly) & (kind == "date" or ~_matches(values, _LOCAL_DATE)))
            if fits.all():
                return kind
            if is_like.mean() > 0.5 or counts[is_like].sum() > 0.9 * counts.sum():
                raise self._stray(name, kind, values, places, fits, 0, f", or --categorical {name!r} for categories")
        return "text"

    def _stray(
        self, name: str, kind: str, values: Any, places: Any, fits: Array, first_row: int, more: str = ""
    ) -> ValueError:
        place = int(fits.argmin())
        row, value = first_row + compute.index(places, place).as_py() + 1, values[place].as_py()
        if kind == "number" and _matches(values[place : place + 1], _NUMBER_LIKE)[0]:
            remedy = f"write numbers without units or thousands marks, or pass --decimal (now {self.decimal or '.'!r})"
        else:
            remedy = "write dates as 2024-01-31, " * (kind == "date") + f"pass --na {value!r} if that is a gap"
        return ValueError(f"column {name!r} holds {kind}s, but row {row} has {value!r}; {remedy}{more}")

    def convert(self, name: str, column: Any, kind: str, first_row: int = 0) -> Any:
        if kind == "typed" or (kind != "text" and not is_text(column)):
            return column
        values, places = self.spellings(column)
        if kind == "text":
            return values.take(places)
        fits = (
            self._are_numbers(values)
            if kind == "number"
            else _matches(values, _DATE if kind == "date" else "^(?i:true|false)$")
        )
        if not fits.all():
            raise self._stray(name, kind, values, places, fits, first_row)
        if kind == "number":
            return compute.replace_substring(values, ",", ".").cast(arrow.float64()).take(places)
        for target in [arrow.bool_()] if kind == "boolean" else [arrow.timestamp("us"), arrow.timestamp("us", "UTC")]:
            with contextlib.suppress(arrow.ArrowInvalid):
                return values.cast(target).take(places)
        raise ValueError(f"column {name!r} has an impossible date, or mixes times with and without a zone")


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
    return (
        kinds.pop()
        if len(kinds) == 1 and kinds <= {"number", "boolean"}
        else "text"
        if "text" in kinds or not kinds
        else "typed"
    )
