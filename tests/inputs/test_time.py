"""Dates as people write them."""

import numpy as np
import pandas as pd
import pytest

from smartcal.errors import InputError
from smartcal.inputs import read_sample, read_time

DAYS = pd.date_range("2024-11-01 13:05", "2025-02-28 13:05")[np.random.default_rng(0).permutation(120)]
MONTHS = ["2024-11", "2024-12", "2025-01", "2025-02"]
SECONDS = (DAYS - pd.Timestamp("1970")).total_seconds().to_numpy()
SPELLINGS = [
    *("%d%b%Y:%H:%M:%S", "%Y%m%dT%H%M%SZ", "%Y-%m-%d %H:%M:%S,123 Europe/Paris", "%Y-%m-%d %H"),
    *("%Y-%m-%d", "%Y/%m/%d %H:%M", "%Y-%m-%dT%H:%M:%S.%fZ", "%Y-%m-%d %H:%M:%S+05:30", "%Y%m%d", "%d%m%Y"),
    *("%d-%b-%y", "%d%b%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%y", "%m/%d/%y", "%y-%m-%d"),
    *("%B %d, %Y", "%A, %dth of %B %Y", "%a %b %d %H:%M:%S %Y", "%a, %d %b %Y %H:%M:%S GMT", "%Y年%m月%d日"),
    *(
        "%d/%b/%Y %H:%M:%S -0800",
        "%Y-%m-%d %H:%M:%S EST",
        "%y-%b-%d",
        "%Y-%m-%dT%H:%M:%S+01:00[Europe/Paris]",
    ),
]


@pytest.mark.parametrize(
    "values",
    [
        *(pytest.param(DAYS.strftime(spelling), id=spelling) for spelling in SPELLINGS),
        *(DAYS, DAYS.to_numpy(), DAYS.date, list(DAYS), DAYS.tz_localize("Asia/Tokyo"), DAYS.to_period("D")),
        *(pd.DataFrame({"day": DAYS}), pd.Categorical(DAYS), SECONDS, SECONDS * 1e3, SECONDS * 1e9),
        *(SECONDS // 86400 + 25569, (SECONDS / 86400 + 25569).astype(str)),
    ],
)
def test_every_spelling_gives_the_same_months_and_order(values):
    times = read_time(values, len(DAYS), "month")
    assert [times.names[code] for code in times.codes] == list(DAYS.strftime("%Y-%m"))
    assert times.names == MONTHS
    assert (np.argsort(times.order) == np.argsort(DAYS)).all()


@pytest.mark.parametrize(
    "names",
    [
        ["Q3 2024", "Q4 2024", "Q1 2025"],
        ["4Q24", "1Q25", "2Q25"],
        ["2024-Q4", "2025-Q1", "2025-Q2"],
        ["Q4 FY24", "Q1 FY25", "Q2 FY25"],
        ["Sept 2024", "Dec 2024", "Jan 2025"],
        ["Nov-24", "Dec-24", "Jan-25"],
        ["2024.9", "2024.10", "2024.11"],
        ["11/2024", "12/2024", "01/2025"],
        ["W52 2024", "W1 2025", "W10 2025"],
        ["week 2", "week 9", "week 10"],
        ["March", "April", "May"],
    ],
)
def test_whole_periods_keep_their_names_in_order_of_time(names):
    assert read_time(names[::-1], 3).names == names
    sample, _ = read_sample([0.2, 0.5, 0.7], [0, 1, 1], time=names[::-1])
    assert (np.diff(sample.time) < 0).all()


def test_a_period_goes_by_the_local_clock_and_the_order_by_the_instant():
    times = read_time(["2025-02-01T01:00+09:00", "2025-01-31T23:00-05:00"], 2, "month")
    assert [times.names[code] for code in times.codes] == ["2025-02", "2025-01"]
    assert np.diff(times.order) == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2025", "01/03/2025"], "may be 1 February 2025 or 2 January 2025"),
        (["13/02/2025", "02/13/2025"], "cannot be read"),
        (["2025-01-31", "2025-02-30"], "'2025-02-30' cannot be read"),
        (["2025-01-31", "soon"], "'soon' cannot be read"),
        (["31-Okt-25", "30-Dez-25"], "cannot be read"),
        (["Jan 25", "Jan 26"], "cannot be read"),
        ([f"{month}-{day:02}" for month in ("Jan", "Feb") for day in range(1, 29)], "cannot be read"),
        (["25-Jan", "26-Jan"], "cannot be read"),
        (["Q1 2025", "Q2 2025", "Q5 2025"], "'Q5 2025' cannot be read"),
        (["1", "2", "n/a"], "row 2 .* holds 'n/a'"),
        (["2025-01-31", " "], "missing in row 1"),
        ([1.0, np.nan], "missing in row 1"),
    ],
)
def test_a_column_without_one_reading_stops(values, message):
    with pytest.raises(InputError, match=message):
        read_time(values, len(values))


def test_numbers_are_dates_only_when_a_period_is_asked_for():
    assert read_time([45658, 45689], 2).names == ["45658", "45689"]
    assert read_time([45658, 45689], 2, "month").names == ["2025-01", "2025-02"]
    assert read_time([202412, 202501], 2, "quarter").names == ["2024Q4", "2025Q1"]
    with pytest.raises(InputError, match="needs dates"):
        read_time([1, 2], 2, "month")


@pytest.mark.parametrize("names", [["spring", "autumn"], ["Dec", "Jan"]])
def test_a_fit_refuses_names_that_do_not_tell_which_is_later(names):
    assert len(read_time(names, 2).names) == 2
    with pytest.raises(InputError, match="which is later"):
        read_sample([0.2, 0.7], [0, 1], time=names)
    sample, _ = read_sample(
        [0.2, 0.7], [0, 1], time=pd.Categorical(names, names, ordered=True), counts=[1, 2]
    )
    assert sample.time.tolist() == [0, 1, 1]
