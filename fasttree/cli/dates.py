"""Dates in text. Those that are not ISO 8601 are rewritten as such, and Arrow reads them all."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
from typing import Any

from .source import arrow, compute

ISO = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = rf"(?i:(?:{'|'.join(month[:3] for month in _MONTHS)})[a-z]*)\.?"
_DAY = rf"\d{{1,4}}[/.-]\d\d?[/.-]\d{{1,4}}|\d\d?[ /-]{_MONTH}[ /-]\d{{2,4}}|{_MONTH} \d\d?,? \d{{2,4}}"
LOCAL = rf"^({_DAY})(?:,?[ T](\d\d?:\d\d.*))?$"
_LOCAL = re.compile(LOCAL)
_TIME = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?) ?((?i:[ap]m))? ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?")
DAY_FIRST = "day first"
MONTH_FIRST = "month first"


@functools.lru_cache(1 << 16)
def _day_as_iso(text: str, order: str) -> str | None:
    """None if there is no such day. `order` settles only what the spelling leaves open; a year needs four digits."""
    first, second, third = re.findall(r"\w+", text)
    if len(first) == 4 and first.isdigit():
        year = first
        month = second
        day = third
    elif first.isalpha() or (order == MONTH_FIRST and second.isdigit()):
        month = first
        day = second
        year = third
    else:
        day = first
        month = second
        year = third
    numbers = [k for k, name in enumerate(_MONTHS, 1) if name.startswith(month.lower())]
    try:
        return datetime.date(int(year), (numbers or [int(month)])[0], int(day)).isoformat() if len(year) == 4 else None
    except ValueError:
        return None


@functools.lru_cache(1 << 17)
def _time_as_iso(text: str) -> str | None:
    if not (found := _TIME.fullmatch(text)):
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
    """By the first of the user's `strptime` formats that fits."""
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
