"""The rule by which a segment value finds its level."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from smartcal.inputs._levels import distinct_levels, find_levels, moment, plain_value

INDIA = timezone(timedelta(hours=5, minutes=30))


def found(values, levels):
    return find_levels([plain_value(value) for value in values], levels)


@pytest.mark.parametrize(
    ("level", "same", "other"),
    [
        ("North East", ["NORTH EAST", " north\teast\n", "north\xa0 east"], ["northeast", "north-east"]),
        ("Ærø σοφός", ["ÆRØ ΣΟΦΌΣ"], ["Aero σοφός"]),
        ("Zürich", ["Zu\u0308rich", "ZU\u0308RICH"], ["Zurich"]),
        ("Straße", ["STRAẞE", "straße"], ["strasse"]),
        ("01", [1, 1.0, "1", "1.00", Decimal("1.00"), True, "TRUE", np.int8(1)], ["10", "1 0", "1_0"]),
        ("False", [0, "0", False, np.False_, "false"], [1, "no", None]),
        ("12345678", [12345678.0, "1.2345678E7"], ["1.2345679E7"]),
        ("12345678901234567890", [12345678901234567890, Decimal("12345678901234567890")], [2**63, 1.2e19]),
        ("18014398509481984", [2.0**54, "1.8014398509481984e+16"], [2**54 + 1]),
        (
            "2024-03-01",
            [
                date(2024, 3, 1),
                datetime(2024, 3, 1, 5, 30, tzinfo=INDIA),
                np.datetime64("2024-03-01", "ns"),
                pd.Timestamp("2024-02-29 19:00", tz="America/New_York"),
                "2024-03-01 00:00:00.000 Z",
                "2024-02-29T23:00-01",
            ],
            [datetime(2024, 3, 1, tzinfo=INDIA), "2024-03-01 00:00:01", "01/03/2024", pd.NaT],
        ),
    ],
)
def test_spellings_of_a_level(level, same, other):
    assert found(same, ["x", level]) == [1] * len(same)
    assert found(other, ["x", level]) == [-1] * len(other)


def test_a_fit_joins_spellings_but_not_versions():
    values = ["North", "NORTH", "1.1", "1.10", "1.2", "2024-03-01", "2024-03-01 01:00+01", True, 1, "a \t b"]
    levels = distinct_levels(values)
    assert levels == ("North", "1.1", "1.10", "1.2", "2024-03-01", "True", "a b")
    assert found([*values, "1.20"], levels) == [0, 0, 1, 2, 3, 4, 4, 5, 5, 6, -1]


@pytest.mark.parametrize(
    ("levels", "values", "codes"),
    [
        (["1.1", "1.2"], ["1.10", " 1.10 ", 1.1, Decimal("1.10"), "1.1"], [-1, -1, 0, 0, 0]),
        (["1.2", "1.19"], ["1.20"], [-1]),
        (["1.9", "1.10"], ["1.1", 1.1, "1.10"], [-1, -1, 1]),
        (["0.5", "1.5", "1.75"], ["0.50", "1.50", "1.750"], [0, 1, 2]),
        (["1.10", "1.25"], [1.1, "1.1"], [0, 0]),
    ],
    ids=["next version", "later version", "earlier version", "prices", "padded prices"],
)
def test_a_version_does_not_find_another_but_a_padded_amount_finds_its_own(levels, values, codes):
    assert found(values, levels) == codes


def test_an_update_adds_only_what_finds_no_level():
    assert distinct_levels([1, 3, "NORTH"], ["01", "North"]) == ("01", "North", "3")
    assert distinct_levels(["1.10"], ["1.1"]) == ("1.1", "1.10")
    assert distinct_levels(["Zürich", "Zu\u0308rich"]) == ("Zürich",)
    assert distinct_levels(["NORTH"], ["North", "north"]) == ("North", "north")


def test_levels_of_an_older_fit_that_differ_only_in_case_stay_apart():
    levels = ["North", "north", "South", "7", "07", "True", "1"]
    values = [" North", "north", "NORTH", "south", 7.0, "07", "TRUE", 1]
    assert found(values, levels) == [0, 1, -1, 2, 3, 4, 5, 6]


def test_moments_count_seconds_as_the_calendar_does():
    seconds = np.random.default_rng(0).integers(-2 * 10**9, 4 * 10**9, 500).tolist()
    texts = [str(datetime.fromtimestamp(second, UTC).astimezone(INDIA)) for second in seconds]
    assert [moment(text) - moment("1970-01-01") for text in texts] == seconds
