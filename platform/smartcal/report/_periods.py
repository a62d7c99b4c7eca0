"""Cuts rows into periods by a column of dates, numbers or names."""

import re
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from smartcal.errors import InputError
from smartcal.inputs import Array, as_array, check_choice
from smartcal.report._verdict import MIN_ROWS

Period = Literal["auto", "day", "week", "month", "quarter", "year"]

MOST_PERIODS = 400
# "auto" takes the shortest period that gives no more than this many.
_MOST_AUTO, _NUMERIC_PERIODS = 31, 12
_FREQUENCIES = {"day": "D", "week": "W", "month": "M", "quarter": "Q", "year": "Y"}
_ISO_DATE = r"\d{4}[-/]\d\d?(?:[-/]\d\d?(?:[T ].*)?)?"
# Whether 01/02/2024 is in January or in February cannot be told.
_OTHER_DATE = re.compile(r"\d\d?([-/.])\d\d?\1\d\d(\d\d)?( .*)?")
_MONTH_FORMATS = ("%b", "%B", "%b %Y", "%B %Y", "%b-%y", "%b-%Y")


def read_periods(time: Any, period: Period, n_rows: int) -> tuple[Array, list[str]]:
    """Each row's period, counted from 0 in order of time, and the periods' names."""
    check_choice("period", period, get_args(Period))
    cells = time if isinstance(time, pd.Series | pd.Index) else as_array(time, "time")
    if np.shape(cells) not in ((n_rows,), (n_rows, 1)):
        raise InputError(f"time has shape {np.shape(cells)}; expected one value for each of {n_rows} rows.")
    codes, distinct = pd.factorize(pd.Series(cells if cells.ndim == 1 else cells[:, 0]))
    values = pd.Index(np.asarray(distinct) if isinstance(distinct.dtype, pd.CategoricalDtype) else distinct)
    blank: list[int] = np.flatnonzero(values == "").tolist() if values.inferred_type == "string" else []
    if (missing := np.isin(codes, [-1, *blank])).any():
        raise InputError(
            f"time is missing in row {missing.argmax()} (counting from 0). Drop or fill such rows."
        )
    if (dates := _as_dates(values)) is not None:
        order, names = _by_date(dates, codes, period)
    elif period != "auto":
        raise InputError(f"period={period!r} needs dates such as 2024-01-31, but time holds {values[0]!r}.")
    elif (numbers := pd.to_numeric(values, errors="coerce")).notna().all():
        order, names = _by_number(np.asarray(numbers, dtype=float), codes)
    else:
        order, names = _by_name(values.astype(str), distinct)
    if len(names) > MOST_PERIODS:
        raise InputError(
            f"time gives {len(names):,} periods, over the limit of {MOST_PERIODS}. Give dates such as "
            "2024-01-31 and a longer period=."
        )
    return order[codes], names


def _as_dates(values: pd.Index) -> pd.DatetimeIndex | None:
    """Times with a zone count by their own clock, as they are written."""
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    if isinstance(values, pd.DatetimeIndex):
        return values.tz_localize(None)
    texts = values.astype(str).str.strip()
    if texts.str.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d").all():
        written, layout = texts, "%Y%m%d"
    elif texts.str.fullmatch(_ISO_DATE).any():
        written, layout = texts.str.replace(r"[T ].*", "", regex=True).str.replace("/", "-"), "ISO8601"
    elif _OTHER_DATE.fullmatch(texts[0]):
        raise InputError(
            f"time holds {values[0]!r}, which may give the day or the month first. Write dates as 2024-01-31."
        )
    else:
        return None
    dates = pd.to_datetime(written, format=layout, errors="coerce")
    if dates.isna().any():
        raise InputError(f"time holds dates, but {values[dates.isna().argmax()]!r} is not one.")
    return dates


def _by_date(dates: pd.DatetimeIndex, codes: Array, period: Period) -> tuple[Array, list[str]]:
    def cut(unit: str) -> tuple[Array, pd.PeriodIndex]:
        return pd.factorize(dates.to_period(_FREQUENCIES[unit]), sort=True)

    unit: str = period
    if period == "auto":
        counts = {name: len(cut(name)[1]) for name in _FREQUENCIES}
        most = min(_MOST_AUTO, max(len(codes) // MIN_ROWS, _NUMERIC_PERIODS))
        unit = next((name for name, count in counts.items() if count <= most), "year")
        # Dates that stand for whole months are named as months.
        unit = (
            [name for name, count in counts.items() if count == counts[unit]][-1]
            if counts[unit] > 1
            else unit
        )
    order, periods = cut(unit)
    return order, list(periods.start_time.strftime("%Y-%m-%d") if unit == "week" else periods.astype(str))


def _by_number(numbers: Array, codes: Array) -> tuple[Array, list[str]]:
    """Numbers that repeat are periods themselves. Others are cut into ranges with equal counts."""
    distinct, order = np.unique(numbers, return_inverse=True)
    if len(distinct) > max(_MOST_AUTO, min(len(codes) // MIN_ROWS, MOST_PERIODS)):
        cuts = np.quantile(numbers[codes], np.arange(1, _NUMERIC_PERIODS) / _NUMERIC_PERIODS)
        order = np.unique(np.searchsorted(cuts, numbers), return_inverse=True)[1]
    ranges = pd.Series(numbers).groupby(order).agg(["min", "max"]).to_numpy()
    return order, [" to ".join(dict.fromkeys(f"{end:.12g}" for end in ends)) for ends in ranges]


def _by_name(names: pd.Index, distinct: pd.Index) -> tuple[Array, list[str]]:
    """An ordered category's own order, the calendar's for months, or else by text with numbers by value."""
    keys: Any = [re.sub(r"\d+", lambda digits: digits[0].zfill(12), name) for name in names]
    if isinstance(distinct, pd.CategoricalIndex) and distinct.ordered:
        keys = distinct.codes
    else:
        parsed = (pd.to_datetime(names, format=layout, errors="coerce") for layout in _MONTH_FORMATS)
        keys = next((dates for dates in parsed if dates.notna().all()), keys)
    ranked = np.argsort(np.asarray(keys), kind="stable")
    return np.argsort(ranked), list(names[ranked])
