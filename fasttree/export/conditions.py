"""What a branch asks of a row, in the user's own names."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data.dates import WEEKDAYS, on_local_clock, spell_seconds
from ..data.schema import Schema
from ..kernels.jit import Array
from ..pickling import upgraded_condition


def printable(text: Any) -> str:
    """Line breaks and other control characters are spelled out, so that a name stays on its line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


class Decimals(int):
    """In place of significant digits: so many after the point, as in scikit-learn's pictures."""


def spell_number(x: float, digits: int | None, kind: str = "number") -> str:
    """Spell a number with so many significant digits, or more if the whole part needs them. None spells it exactly."""
    if kind in ("date", "duration", "time"):
        return spell_seconds(x, kind)
    if isinstance(digits, Decimals):
        return repr(round(float(x), digits) + 0.0).removesuffix(".0")
    if digits is None:
        return repr(float(x)).removesuffix(".0")
    return f"{x:.{max(digits, int(math.log10(abs(x))) + 2) if 1 <= abs(x) < 1e15 else digits}g}"


def _listed(words: Array) -> str:
    return " or ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


class Subject(NamedTuple):
    """How the tests of a numeric feature are spelled."""

    name: str
    kind: str  # one of the schema's, or "weekday" or "word"
    detail: Any = None  # the word, the labels of the levels, or the time zone


def subject_of(schema: Schema, k: int, names: list[str]) -> Subject:
    """`names` are the columns'."""
    if k < schema.n_columns:
        name = f"words in {names[k]}" if schema.kinds[k] == "text" else names[k]
        return Subject(name, schema.kinds[k], schema.levels.get(k) or schema.zones.get(k))
    j, part = schema.derived[k - schema.n_columns]
    if schema.kinds[j] != "date" or part == "weekday":
        return Subject(names[j], "weekday" if schema.kinds[j] == "date" else "word", part)
    words = {"day": "day of the month", "yearday": "day of the year", "time": "time of day"}.get(part, part)
    return Subject(f"{words} of {names[j]}", "time" if part == "time" else "number")


@dataclass(frozen=True)
class Condition:
    """`low < feature <= high`, or `feature in categories`.

    A row with a missing value meets it by `gap_share`, from 0 to 1.
    """

    feature: str  # for an oblique test, the sum spelled out
    terms: tuple[tuple[int, float], ...]  # columns and their coefficients
    low: float | None = None
    high: float | None = None
    categories: tuple[Any, ...] | None = None
    gap_share: float = 0.0
    _codes: frozenset[int] = dataclasses.field(default=frozenset(), repr=False)
    _others: tuple[Any, ...] | None = dataclasses.field(default=None, repr=False)  # the rest, if that is shorter
    _kind: str = dataclasses.field(default="number", repr=False)
    _names_missing: bool = dataclasses.field(default=False, repr=False)
    _detail: Any = dataclasses.field(default=None, repr=False, compare=False)  # see `Subject`

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_condition(state))

    def __and__(self, other: Condition) -> Condition:
        lows, highs = ([x for x in pair if x is not None] for pair in ((self.low, other.low), (self.high, other.high)))
        labels = set(other.categories or ())
        mine = self._others
        theirs = other._others
        return dataclasses.replace(
            self,
            low=max(lows, default=None),
            high=min(highs, default=None),
            categories=self.categories and tuple(label for label in self.categories if label in labels),
            gap_share=self.gap_share * other.gap_share,
            _codes=self._codes & other._codes,
            _others=None if mine is None or theirs is None else tuple(dict.fromkeys(mine + theirs)),
        )

    def _shares(self, cells: Array, rows: Array) -> Array:
        x = np.zeros(len(rows))
        with np.errstate(invalid="ignore", over="ignore"):
            for column, coefficient in self.terms:
                x += coefficient * cells[rows, column].astype(np.float64)
        is_met = np.ones(len(x), bool) if self.categories is None else np.isin(x, list(self._codes))
        is_met &= (self.low is None or x > self.low) & (self.high is None or x <= self.high)
        return np.where(np.isnan(x), self.gap_share, is_met)

    def _bound(self, x: float, digits: int | None) -> str:
        if self._kind == "level":
            return printable(self._detail[int(np.clip(x, 0, len(self._detail) - 1))])
        if self._kind == "date" and self._detail:
            return f"{spell_seconds(on_local_clock(np.array([x]), self._detail).item(), 'date')} {self._detail}"
        return spell_number(x, digits, self._kind)

    def _test(self, digits: int | None, most_labels: int | None) -> str | None:
        """Spell the test, or give None if no known value meets it."""
        name = printable(self.feature)
        if self.categories is not None:
            is_negated = self._others is not None and 0 < len(self._others) < len(self.categories) - 2
            labels = [*map(printable, self._others or () if is_negated else self.categories)]
            if len(labels) <= 1:
                return f"{name} {'!=' if is_negated else '='} {labels[0]}" if labels else None
            if most_labels and len(labels) > most_labels + 1:
                labels[most_labels:] = [f"… {len(labels) - most_labels} more"]
            return f"{name} {'not in' if is_negated else 'in'} {{{', '.join(labels)}}}"
        high = None if self.high == math.inf else self.high
        if self.low is not None and self.low >= (math.inf if high is None else high):
            return None
        if self._kind == "word":
            return f'{name} {"lacks" if self.low is None else "contains"} "{printable(self._detail)}"'
        if self._kind == "weekday" and (self.low is not None or high is not None):
            are_met = self._shares(np.arange(7.0)[:, None].repeat(self.terms[0][0] + 1, 1), np.arange(7)) > 0
            is_negated = are_met.sum() > 4
            return f"{name} is {'not ' * bool(is_negated)}a {_listed(np.array(WEEKDAYS)[are_met != is_negated])}"
        lower, upper = (x is not None and self._bound(x, digits) for x in (self.low, high))
        if lower and upper:
            return f"{lower} < {name} <= {upper}"
        return f"{name} > {lower}" if lower else f"{name} <= {upper}" if upper else f"{name} is not missing"

    def _spell(self, digits: int | None = None, most_labels: int | None = None) -> str:
        test = self._test(digits, most_labels)
        if test is None:
            return f"{printable(self.feature)} is missing"
        return f"{test} or missing" if self._names_missing and self.gap_share == 1 else test

    def __str__(self) -> str:
        return self._spell()
