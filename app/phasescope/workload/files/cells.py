"""Counts and times, as programs and spreadsheets spell them. What could mean two things is refused.

A time that is a plain number is in its format's unit, unless the user names one or its size shows it to be a Unix time.
"""

import math
import re
from datetime import datetime
from typing import Any

from phasescope.profile.model import MAX_TOKENS
from phasescope.workload.files.record import BadRow, Record, is_blank, listed, shown

UNITS_PER_SECOND = {"ns": 10**9, "us": 10**6, "ms": 10**3, "s": 1}

_UNIX_TIME_S = (1e9, 4e9)  # the years 2001 to 2096
_DATE_SIGNS = re.compile("[:/a-df-zA-DF-Z]|[^eE]-")  # e may be an exponent
_GROUPING = re.compile(r"(?<=\d)[ '’\u00a0\u202f](?=\d{3}\b)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DATE_TIME = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>\d{1,4}|[a-z]+)(?P<mark>[-/. ]+)(?P<b>\d{1,2}|[a-z]+)[-/., ]+(?P<c>\d{1,4})[t, ]+"
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d):(?P<second>\d\d)(?P<fraction>[.,]\d+)?"
    r"\s*(?P<half>[ap]m)?\s*(?:utc|gmt)?(?P<zone>z|[-+]\d\d(?::?\d\d)?)?"
)
_ISO_TO_THE_SECOND = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d")
_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_DAYS = (36_526, 54_789)  # the years 2000 to 2049
_DATE_FIX = "Write times like 2023-11-16 18:17:03.979"


class Cells:
    """Reads one file's cells. Earlier ones settle how a later one is meant."""

    def __init__(self) -> None:
        self.time_unit: str | None = None  # the user's word on it, or else set by the first plain number of time
        self.unit_is_assumed = False  # neither the user nor the size of the number gave it
        self._has_plain_times = False
        self._decimal_mark = ""
        self._has_bare_integers = False
        self._origins: dict[bool, float] | None = None  # the first time, by whether a date begins with its day

    def tokens(self, record: Record, name: str, blank: int | None = None) -> int:
        cell = record.take(name)
        if blank is not None and is_blank(cell):
            return blank
        value = self.number(record, name, whole=True)
        if not 0 <= value <= MAX_TOKENS or value % 1:
            raise BadRow(f"{name} is {shown(cell)}. It must be a whole number from 0 to {MAX_TOKENS:,}")
        return int(value)

    def seconds(self, record: Record, name: str, usual_unit: str | None) -> float:
        """Seconds from some fixed moment. `usual_unit` is the format's own, or None if it usually has dates."""
        cell = _filled(record, name)
        if self._origins is not None or self._starts_dates(str(cell), usual_unit):
            self.time_unit = None
            return self._date_seconds(cell, name)
        self._has_plain_times = True
        value = self.number(record, name)
        if not self.time_unit:
            if usual_unit is None and _SPREADSHEET_DAYS[0] <= value < _SPREADSHEET_DAYS[1]:
                raise BadRow(f"{name} is {shown(cell)}, which may be a spreadsheet's count of days. {_DATE_FIX}")
            unix_unit = _unix_time_unit(value)
            self.unit_is_assumed = unix_unit is None
            self.time_unit = unix_unit or usual_unit or "s"
        return value / UNITS_PER_SECOND[self.time_unit]

    def _starts_dates(self, text: str, usual_unit: str | None) -> bool:
        if self._has_plain_times:
            return False
        if usual_unit:  # so that a stray word is reported as no number
            return ":" in text
        return bool(_DATE_SIGNS.search(text))

    def _date_seconds(self, cell: Any, name: str) -> float:
        readings = _readings(str(cell).strip())
        origins = self._origins or readings
        # Only differences matter, so 01/02/2024 is in doubt only beside another day.
        offsets = {order: readings[order] - origin for order, origin in origins.items() if order in readings}
        if not offsets:
            raise BadRow(f"{name} is {shown(cell)}, which is not a date with a time to the second. {_DATE_FIX}")
        if max(offsets.values()) - min(offsets.values()) > 1:
            raise BadRow(f"{name} is {shown(cell)}, in which either the day or the month may come first. {_DATE_FIX}")
        self._origins = {order: origins[order] for order in offsets}
        return next(iter(offsets.values()))

    def number(self, record: Record, name: str, whole: bool = False) -> float:
        cell = _filled(record, name)
        try:
            if type(cell) is str and cell.isdecimal():
                self._has_bare_integers = True
                value = float(cell)
            elif isinstance(cell, str):
                value = float(self._respelled(cell, name, whole, record.separator))
            elif isinstance(cell, bool):
                value = math.nan
            else:
                value = float(cell)
        except (ValueError, TypeError, OverflowError):
            value = math.nan
        if not math.isfinite(value):
            raise BadRow(f"{name} is {shown(cell)}, which is not a number. Fix or remove the row")
        return value

    def _respelled(self, cell: str, name: str, whole: bool, separator: str) -> str:
        """The number with no thousands separators, and a point for its decimal mark."""
        text = _GROUPING.sub("", cell.strip())
        grouped = _GROUPED.fullmatch(text)
        if grouped:
            mark = grouped[1]
            if grouped[2] or (whole and (self._has_bare_integers or not text.endswith("000"))):
                return text.replace(mark, "")
            # A table with semicolons may come from where the point groups thousands.
            decimal = self._decimal_mark
            if not decimal and mark == "." and separator != ";" and not whole:
                decimal = "."
            if not decimal:
                raise BadRow(
                    f"{name} is {shown(cell)}, where {mark} may mark decimals or thousands. Save plain numbers"
                )
            return text.replace(mark, "." if mark == decimal else "")
        mark = max(".,", key=text.rfind)
        if mark not in text:
            return text
        integer, _, fraction = text.rpartition(mark)
        if _GROUPED.fullmatch(integer) and mark not in integer:
            integer = re.sub("[.,]", "", integer)
        self._decimal_mark = mark
        return f"{integer}.{fraction}"


def _unix_time_unit(value: float) -> str | None:
    """A Unix time shows its unit by its size."""
    for unit, per_second in UNITS_PER_SECOND.items():
        if _UNIX_TIME_S[0] < value / per_second < _UNIX_TIME_S[1]:
            return unit
    return None


def _filled(record: Record, name: str) -> Any:
    cell = record.take(name)
    if is_blank(cell):
        raise BadRow(f"{name} has no value (keys found: {listed(record.names)}). Fix or remove the row")
    return cell


def _readings(text: str) -> dict[bool, float]:
    """The Unix times that the text can mean, by whether its date begins with the day."""
    if _ISO_TO_THE_SECOND.match(text):
        seconds = _unix_time(text)
        if seconds is not None:
            return {True: seconds, False: seconds}
    match = _DATE_TIME.fullmatch(text.lower())
    if not match:
        return {}
    hour = int(match["hour"])
    if match["half"]:
        hour %= 12
    if match["half"] == "pm":
        hour += 12
    clock = f"{hour:02}:{match['minute']}:{match['second']}{match['fraction'] or ''}{(match['zone'] or '').upper()}"
    readings = {}
    for day_first in (True, False):
        year, month, day = _date_parts(match, day_first)
        if month[:3] in _MONTHS:
            month = str(_MONTHS.index(month[:3]) + 1)
        full_year = year.rjust(3, "0").rjust(4, "2")
        seconds = _unix_time(f"{full_year}-{month:0>2}-{day:0>2} {clock}")
        if seconds is not None:
            readings[day_first] = seconds
    return readings


def _date_parts(match: re.Match[str], day_first: bool) -> tuple[str, str, str]:
    """The year, the month and the day."""
    a, b, c = match.group("a", "b", "c")
    if a.isdecimal() and len(a) == 4:
        return a, b, c
    if a.isalpha() or not (b.isalpha() or day_first or match["mark"] == "."):
        return c, a, b
    return c, b, a


def _unix_time(iso: str) -> float | None:
    try:
        moment = datetime.fromisoformat(iso)
    except ValueError:
        return None
    if moment.tzinfo:
        return moment.timestamp()
    return (moment - _EPOCH).total_seconds()
