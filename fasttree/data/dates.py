"""Time zones, and the parts of a date on the local clock."""

from __future__ import annotations

import datetime
import functools
import math
import re
import zoneinfo
from typing import Any

import numpy as np

from ..kernels.jit import Array

DAY = 86_400
# Monday is 0, days and months count from 1, and the time is in seconds.
PARTS = ("weekday", "day", "yearday", "month", "time")
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
NAIVE = ""  # the zone of times without one
EARLIEST, LATEST = -6e10, 2.5e11  # in seconds; Python's dates reach a little further
MOST_CHANGES = 100  # of the offset, at which a zone is tested
_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")
_OFFSET = re.compile(r"([+-])(\d\d):?(\d\d)")


def zone_name(zone: Any) -> str:
    """A `tzinfo` or Arrow's text as a name that `find_zone` takes."""
    if zone is None or isinstance(zone, str):
        return zone or NAIVE
    path = getattr(zone, "_filename", "").partition("zoneinfo/")[2]  # dateutil
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None) or path:
        return name
    return datetime.datetime(2000, 1, 1, tzinfo=zone).strftime("%z")[:5].replace("+0000", "UTC")


@functools.cache
def find_zone(name: str) -> datetime.tzinfo:
    if found := _OFFSET.fullmatch(name):
        return datetime.timezone(int(found[1] + "1") * datetime.timedelta(hours=int(found[2]), minutes=int(found[3])))
    try:
        return datetime.UTC if name in (NAIVE, "UTC") else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError):
        raise ValueError(f"this machine does not know the time zone {name!r}; install the package tzdata") from None


def _offsets(seconds: Array, zone: datetime.tzinfo) -> Array:
    moments = (datetime.datetime.fromtimestamp(x, zone) for x in seconds.tolist())
    return np.array([(moment.utcoffset() or datetime.timedelta()).total_seconds() for moment in moments])


def zone_of_offsets(seconds: Array, offsets: Array) -> str:
    """A zone in which these instants have these offsets from UTC. Times from several zones get UTC."""
    if not np.ptp(offsets):
        return zone_name(datetime.timezone(datetime.timedelta(seconds=float(offsets[0]))))
    order = seconds.argsort()
    changes = np.flatnonzero(np.diff(offsets[order]))[:MOST_CHANGES]
    rows = order[np.concatenate([changes, changes + 1])]
    seconds, offsets = seconds[rows].clip(EARLIEST, LATEST), offsets[rows]
    zones = (x for x in _zone_names() if _offsets(seconds[:1], find_zone(x)) == offsets[0])
    return next((x for x in zones if (_offsets(seconds, find_zone(x)) == offsets).all()), "UTC")


@functools.cache
def _zone_names() -> list[str]:
    return sorted(name for name in zoneinfo.available_timezones() if "/" in name)


def as_seconds(dates: Array) -> Array:
    """Since 1970. The last nanoseconds of a second are not rounded up, for that could change the day."""
    seconds = (dates - _EPOCH) / _SECOND
    if dates.dtype != "M8[ns]":
        return seconds
    is_late = np.floor(seconds) > dates.view(np.int64) // 10**9
    return np.nextafter(seconds, -np.inf, out=seconds, where=is_late)


def on_local_clock(seconds: Array, name: str) -> Array:
    """Seconds since 1970 as the zone's clocks show them. Only days on which those change are looked up by row."""
    if name in (NAIVE, "UTC"):
        return seconds
    zone, known = find_zone(name), np.fmin(np.fmax(seconds, EARLIEST), LATEST)
    if len(seconds) == 1:
        return seconds + _offsets(known, zone)
    days, places = np.unique(known // DAY * DAY, return_inverse=True)
    offsets = _offsets(days, zone)[places]
    rows = np.flatnonzero(offsets != _offsets(days + DAY, zone)[places])
    offsets[rows] = _offsets(known[rows], zone)
    return seconds + offsets


def has_times(seconds: Array, zone: str) -> bool:
    return bool((on_local_clock(seconds, zone) % DAY > 0).any())


def date_parts(seconds: Array, zone: str) -> dict[str, Array]:
    """Each of `PARTS`, with NaN where the date is missing."""
    local = on_local_clock(seconds.astype(np.float64, copy=False), zone)
    days = np.floor(local / DAY)
    dates, blank = np.fmin(np.fmax(days, -1e9), 1e9).astype(np.int64).view("M8[D]"), 1 + (days - days)
    months, years = dates.astype("M8[M]"), dates.astype("M8[Y]")
    day, yearday, month = (x.view(np.int64) + blank for x in (dates - months, dates - years, months - years))
    return {"weekday": (days + 3) % 7, "day": day, "yearday": yearday, "month": month, "time": local - days * DAY}


def parts_of_date(seconds: float, zone: str) -> dict[str, float]:
    """`date_parts` of one date between `EARLIEST` and `LATEST`, without NumPy's cost for a call."""
    whole = math.floor(seconds)
    moment = datetime.datetime.fromtimestamp(whole, find_zone(zone))
    local = seconds + (moment.utcoffset() or datetime.timedelta()).total_seconds()
    *_, weekday, yearday, _ = moment.timetuple()
    return {"weekday": weekday, "day": moment.day, "yearday": yearday, "month": moment.month, "time": local % DAY}


def spell_seconds(seconds: float, kind: str, names_weekday: bool = False) -> str:
    """A "date", a "duration" or a "time" of day. One beyond Python's range stays a number."""
    if not (EARLIEST < seconds < LATEST if kind == "date" else abs(seconds) < 1e13):
        return f"{seconds:g}"
    if kind == "duration":
        return str(datetime.timedelta(seconds=seconds))
    moment = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds % DAY if kind == "time" else seconds)
    if kind == "time":
        return moment.time().isoformat()
    return moment.isoformat(" ").removesuffix(" 00:00:00") + f", a {WEEKDAYS[moment.weekday()]}" * names_weekday


def check_zones(title: str, before: str | None, now: str | None, when: str) -> None:
    """Times with a zone are instants, and those without are readings of a clock. None is an unknown zone."""
    if before is not None and now is not None and bool(before) != bool(now):
        first, second = (f"the time zone {zone}" if zone else "no time zone" for zone in (before, now))
        raise ValueError(f"{title} has {first} {when}, but {second} after; localise the times, or remove the zone")
