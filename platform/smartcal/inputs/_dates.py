"""Reads dates as people write them. A spelling counts only if it has one reading over the whole column."""

import calendar
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.inputs._arrays import Array

_MONTH = "|".join(name.lower() for name in (*calendar.month_name[1:], "sept", *calendar.month_abbr[1:]))
_CLOCK = (
    r"[t _:](?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d(?:\.\d+)?))?(?:,\d+)?\s*(?P<half>[ap]m)?"
    r"(?:\s*(?:z|utc|gmt|[a-z]{1,3}[sd]t|[cew]et)\b)?"
    r"(?:\s*(?:utc|gmt)?(?P<sign>[-+])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?\b)?(?:\s*[\[(].*)?"
)
_FILLER = r"\b(?:(?:mon|tues?|wed(?:nes)?|thu(?:rs?)?|fri|sat(?:ur)?|sun)(?:day)?|of|at|st|nd|rd|th)\b"
_LOOKS_LIKE_A_DATE = (
    r"\d{4}[-/]\d\d?(?:$|[-/]\d)|\d\d?[-/.]\d\d?[-/.]\d\d|\d\d?[-. ]+[^\W\d]{3,}[-. ]+\d\d"
    rf"|(?:{_MONTH})\W*\d|\d+\W*(?:{_MONTH})(?![a-z])|\d{{8}}t\d"
)
# Formats of a date's words, joined by spaces. Of the readings with a month's name, the first is taken.
_DAY_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%Y%m%d", "%d%m%Y", "%m%d%Y"),
    *("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%y %b %d"),
)
_MONTH_FORMATS = ("%Y %m", "%m %Y", "%b %Y", "%Y %b", "%b %y")
_EARLIEST, _LATEST = pd.Timestamp("1980"), pd.Timestamp("2100")
# Where spreadsheets count days from, and where Unix counts seconds and their fractions from.
_COUNTS = (("1899-12-30", 1 / 86400), *(("1970", 1000.0**power) for power in range(4)))


class Dates(NamedTuple):
    #: By the clock of their own zone, as they are written.
    clock: pd.DatetimeIndex
    #: How many seconds each clock is ahead of UTC.
    ahead: Array | float = 0.0
    #: Whether each stands for a whole month or quarter.
    whole: bool = False

    @property
    def days(self) -> Array:
        seconds = (self.clock - pd.Timestamp(0, unit="s")).total_seconds()
        return np.asarray((seconds - self.ahead) / 86400)


def dates_of_texts(values: pd.Index) -> Dates | None:
    """None if these are no dates."""
    texts = values.astype(str).str.strip().str.lower()
    texts = texts.str.replace(r"^(\d{8}t\d\d)(\d\d)(\d\d)", r"\1:\2:\3", regex=True)
    # Whatever follows a date that starts with its year is the time of day.
    days = texts.str.replace(r"^(\d{4}[-/]\d\d?[-/]\d\d?)[t +].*", r"\1", regex=True)
    codes, days = pd.factorize(days.str.replace(_CLOCK, " ", regex=True))
    words = pd.Index([_words(day) for day in days])
    parsed = {layout: _parse(words, layout) for layout in (*_DAY_FORMATS, *_MONTH_FORMATS)}
    # "Jan 25" is a day without a year. So is "Jan-25", where it would give few months in many years.
    n_years, n_months = (part.nunique() for part in (parsed["%b %y"].year, parsed["%b %y"].month))
    if days.str.fullmatch(r"[a-z]{3,} \d\d?").any() or n_years > 2 * n_months > 2:
        del parsed["%b %y"]
    readings = {layout: dates for layout, dates in parsed.items() if dates.notna().all()}
    if not readings:
        best = max(parsed.values(), key=lambda dates: dates.notna().sum())
        if best.notna().mean() > 0.5 or days.str.match(_LOOKS_LIKE_A_DATE).any():
            raise InputError(
                f"time holds dates, but {values[best.isna()[codes].argmax()]!r} cannot be read as one. Write "
                "them all in one way, such as 2024-01-31."
            )
        return None
    layout = _only_reading(readings, values, codes)
    seconds, ahead = _clock_times(texts)
    return Dates(readings[layout][codes] + pd.to_timedelta(seconds, "s"), ahead, layout in _MONTH_FORMATS)


def _words(day: str) -> str:
    """Numbers and three-letter months between single spaces. A quarter is its first month."""
    if quarter := re.fullmatch(r"(\d{4}|\d\d)?\W*(?:q([1-4])|([1-4])q)\W*(\d{4}|\d\d)?", day.strip()):
        day = (
            f"{calendar.month_abbr[3 * int(quarter[2] or quarter[3]) - 2]} {quarter[1] or quarter[4]}".lower()
        )
    spaced = " ".join(re.findall(r"[a-z]+|\d+", day))
    return " ".join(re.sub(rf"\b({_MONTH})\b", lambda name: name[0][:3], re.sub(_FILLER, "", spaced)).split())


def _parse(words: pd.Index, layout: str) -> pd.DatetimeIndex:
    # Without separators only the full number of digits tells where each field ends.
    fitting = (
        words if " " in layout else words.where(words.str.len() == (8 if "%d" in layout else len(layout) + 2))
    )
    dates = pd.to_datetime(fitting, format=layout, errors="coerce")
    return dates.where((dates.year >= 1800) & (dates.year < 2200))


def _only_reading(readings: dict[str, pd.DatetimeIndex], values: pd.Index, codes: Array) -> str:
    # Days taken for two-digit years would scatter a few months over decades.
    spans = {layout: (dates.max() - dates.min()).days for layout, dates in readings.items()}
    first, *others = (layout for layout, span in spans.items() if span <= 3 * min(spans.values()) + 730)
    for other in () if "%b" in first else others:
        if (differs := (readings[first] != readings[other])[codes]).any():
            at = differs.argmax()
            one, two = (f"{readings[layout][codes[at]]:%d %B %Y}".lstrip("0") for layout in (first, other))
            raise InputError(
                f"time holds {values[at]!r}, which may be {one} or {two}, and no other row settles it. Write "
                "dates as 2024-01-31."
            )
    return first


def _clock_times(texts: pd.Index) -> tuple[Array, Array]:
    """The seconds since midnight, and by how many the zone is ahead of UTC."""
    parts = texts.str.extract(_CLOCK)
    half, sign = parts.pop("half"), parts.pop("sign")
    hours, minutes, seconds, zone_hours, zone_minutes = parts.astype(float).fillna(0).to_numpy().T
    hours = np.where(half.isna(), hours, hours % 12 + 12 * half.isin(["pm"]))
    ahead = np.where(sign.isin(["-"]), -60, 60) * (60 * zone_hours + zone_minutes)
    return 3600 * hours + 60 * minutes + seconds, ahead


def dates_of_numbers(numbers: Array, *, asked: bool) -> Dates | None:
    """Digits such as 20240131; and if dates are ``asked`` for, 202401, 2024, and serial or epoch numbers."""
    if not (numbers % 1).any() and numbers.min() > 0 and numbers.max() < 1e8:
        digits = pd.Index(numbers.astype(np.int64)).astype(str)
        if numbers.min() > 1e6 and len(numbers) < 1e5:
            parsed = {name: _parse(digits.str.zfill(8), name) for name in _DAY_FORMATS if " " not in name}
            if readings := {name: dates for name, dates in parsed.items() if dates.notna().all()}:
                return Dates(readings[_only_reading(readings, digits, np.arange(len(digits)))])
        for layout in ("%Y%m", "%Y") if asked else ():
            if (dates := _parse(digits, layout)).notna().all():
                return Dates(dates)
    for origin, in_a_second in _COUNTS if asked else ():
        low, high = ((end - pd.Timestamp(origin)).total_seconds() for end in (_EARLIEST, _LATEST))
        if ((low <= (seconds := numbers / in_a_second)) & (seconds < high)).all():
            return Dates(pd.Timestamp(origin) + pd.to_timedelta(seconds.round(3), "s"))
    return None
