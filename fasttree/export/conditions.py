"""What a branch asks of a row, in the user's own names."""

from __future__ import annotations

import dataclasses
import datetime
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels.jit import Array
from ..pickling import upgraded_condition


def printable(text: Any) -> str:
    """Line breaks and other control characters are spelled out, so that a name stays on its line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def spell_number(x: float, digits: int | None, kind: str = "number") -> str:
    """Spell a number with so many significant digits, or more if the whole part needs them. None spells it exactly."""
    if kind == "date" and -6e10 < x < 2e11:
        moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=x)
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    if kind == "duration" and abs(x) < 1e13:
        return str(datetime.timedelta(seconds=x))
    if digits is None:
        return repr(float(x)).removesuffix(".0")
    return f"{x:.{max(digits, int(math.log10(abs(x))) + 2) if 1 <= abs(x) < 1e15 else digits}g}"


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
        lower, upper = (x is not None and spell_number(x, digits, self._kind) for x in (self.low, high))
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
