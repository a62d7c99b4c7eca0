"""A segment value finds the same level in every outlet, however it is spelt and whatever its type."""

from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from smartcal import InputError, SmartCal, make_calibrator, maps
from smartcal.inputs import Segmentation, SegmentColumn
from tests.support.exports import DATABASES, TARGETS
from tests.support.scores import distorted
from tests.support.service import Server

SPACES = [" ", "  ", "\t", "\xa0", "\u2003 ", "\u3000", "\r\n"]
WORDS = [
    "North",
    "North East",
    "Ærø",
    "ΣΟΦΌΣ",
    "İzmir",
    "Straße",
    "Москва k",
    "北",
    "o'clock\\",
    "a.b*(c",
    "{0}%s",
]
NUMBERS = ["01", "0", "-12", "1.5", "0.001", "12345678", "100", "12345678901234567890", "18014398509481984"]
MOMENTS = ["2024-03-01", "2023-12-31T23:30:00", "2024-07-01T10:00:07+02:00", "1999-01-01"]
LEVELS = {
    "words": WORDS,
    "numbers": NUMBERS,
    "versions": ["1.1", "1.10", "2", "02", "True"],
    "releases": ["1.1", "1.2", "1.12", "2.10"],
    "truths": ["False", "True"],
    "moments": MOMENTS,
    "mixed": [*WORDS[:3], *NUMBERS[:4], *MOMENTS[:2]],
    "older fit": ["North", "north", "a b", "a  b", "South", "7", "07"],
}
STRANGERS = (
    "| |nort|northeast|NORTH|ab|AB|izmir|STRASSE|axb*(c|nan|inf|-|.|1e|1e999|0e999|1_0|0x1|1,5|١|1 .5|1.20|"
    "σοφο\u0301ς|1.10|1.100| 2.1|2.100|1.120|"
    f"3.00|{1:017}|{1:.31f}|12345678901234567891|2024-02-30|2024-99-99|2024-03-01T|2024-03-01 00:00+1|"
    "2024-3-1|2024-03-01 00:00:0|2024-03-01z|2024-03-01 00:00:01|2024-03-01 00:00 cet|TRUE|false"
).split("|")


def by_level(levels):
    """A calibration whose probability tells each level from every other, and from no level."""
    plain = make_calibrator("identity").fit(*distorted(50, 2)[:2]).calibration_
    column = SegmentColumn("seg", tuple(levels), unmatched=1.0)
    shifts = maps.Segmented(plain.map, [np.zeros(len(levels))], [np.linspace(0.2, 3, len(levels))[:, None]])
    return replace(
        plain, map=shifts, schema=replace(plain.schema, segmentation=Segmentation((column,), (False,)))
    )


def instant(level):
    moment = datetime.fromisoformat(level)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def respelt(level, rng):
    """Another text for the same level, where no other level is like it."""
    if level in MOMENTS:
        moment = instant(level).astimezone(timezone(timedelta(minutes=15 * int(rng.integers(-48, 56)))))
        utc = f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}"
        forms = [
            moment.isoformat(),
            f"{moment:%Y-%m-%d %H:%M:%S.%f %z}",
            utc,
            f"{utc}Z",
            f"{utc} UTC",
            f"{utc}-00",
        ]
        level = rng.choice(forms)
    elif level in NUMBERS[:-2]:
        number = float(level)
        level = rng.choice(
            [level, f"{number:.3f}", f"{number:+010.3f}", f"{number:.7E}", f"{Decimal(level):E}"]
        )
    elif level in ("True", "False") and rng.random() < 0.5:
        level = str(int(level == "True"))
    letters = [
        c.upper() if rng.random() < 0.5 and len(c.upper()) == 1 else c.lower() if c != "İ" else c
        for c in level
    ]
    before, after = rng.choice(["", *SPACES], 2)
    return before + "".join(rng.choice(SPACES) if c == " " else c for c in letters) + after


def library(calibration, values):
    rows = calibration.read_scores(np.full(len(values), 0.5), {"seg": values})
    return calibration.map.transform(rows), rows.segments[:, 0].tolist()


def assert_one_answer(targets, calibration, values, kind=None, among=TARGETS):
    expected, scores = library(calibration, values)[0], np.full((len(values), 2), 0.5)
    for target in among:
        found = targets.run(target, calibration, scores, {"seg": values}, types=kind and {"seg": kind})
        differs = ~np.isclose(found["probabilities"], expected, atol=1e-9).all(axis=1)
        assert not differs.any(), (target, values[differs].tolist())


@pytest.mark.parametrize("name", LEVELS)
def test_odd_spellings(targets, name):
    rng, levels = np.random.default_rng(0), LEVELS[name]
    calibration, codes = by_level(levels), rng.integers(len(levels), size=200)
    same = [respelt(levels[code], rng) for code in codes]
    if name != "older fit":
        assert library(calibration, pd.Series(same))[1] == codes.tolist()
    others = [respelt(level, rng) for some in LEVELS.values() for level in some]
    padded = [f"\xa0{level}\t" for level in levels]
    assert_one_answer(
        targets, calibration, pd.Series([*same, *levels, *padded, *others, *STRANGERS, None], dtype=object)
    )


INDIA = timezone(timedelta(hours=5, minutes=30))
TYPED = [
    ("NUMERIC(5,2)", "numbers", list(map(Decimal, ["1.00", "1.50", "-12.00", "7.25"])), [0, 3, 2, -1]),
    ("DOUBLE PRECISION", "numbers", [12345678.0, 0.001, -0.0, 2.0**54, np.nan], [5, 4, 1, 8, -1]),
    ("NUMERIC(5,2)", "versions", list(map(Decimal, ["1.10", "2.00", "20.00"])), [0, 2, -1]),
    ("NUMERIC(5,2)", "releases", list(map(Decimal, ["1.10", "1.20", "2.10"])), [0, 1, -1]),
    ("REAL", "numbers", np.float32([0.001, 12345678, 1.25]), [4, 5, -1]),
    ("BIGINT", "numbers", [1, -12, 2**54, 2**54 + 1], [0, 2, 8, -1]),
    ("SMALLINT", "truths", [1, 0, 2], [1, 0, -1]),
    ("BOOLEAN", "numbers", [True, False], [0, 1]),
    ("BOOLEAN", "truths", [True, False, None], [1, 0, -1]),
    ("BOOLEAN", "versions", [True, False], [4, -1]),
    ("CHAR(12)", "words", ["north", "ÆRØ", "west"], [0, 2, -1]),
    ("DATE", "moments", [date(2024, 3, 1), date(1999, 1, 1), date(2024, 1, 3)], [0, 3, -1]),
    ("TIMESTAMP", "moments", [datetime(2024, 3, 1), datetime(2024, 7, 1, 8, 0, 7, 500), None], [0, 2, -1]),
    (
        "TIMESTAMPTZ",
        "moments",
        [*(instant(m).astimezone(INDIA) for m in MOMENTS), datetime(2024, 3, 1, tzinfo=INDIA)],
        [0, 1, 2, 3, -1],
    ),
]


@pytest.mark.parametrize(("kind", "name", "values", "codes"), TYPED, ids=[f"{t[0]} {t[1]}" for t in TYPED])
def test_column_types(targets, kind, name, values, codes):
    calibration, values = by_level(LEVELS[name]), pd.Series(values)
    assert library(calibration, values)[1] == codes
    assert_one_answer(targets, calibration, values, kind)


def test_onnx_refuses_the_notations_that_it_cannot_read(targets):
    calibration, values = by_level(NUMBERS), pd.Series(["15e-1", "1.5000000000000000001", "70e-1"])
    assert library(calibration, values)[1] == [3, 3, -1]
    assert np.isnan(
        targets.run("onnx", calibration, np.full((3, 2), 0.5), {"seg": values})["probabilities"]
    ).all()
    assert_one_answer(targets, calibration, values, among=("python", *DATABASES))


def test_thousands_of_levels(targets):
    levels = [f"Store {k}" if k % 2 else str(k) for k in range(2000)]
    assert_one_answer(
        targets, by_level(levels), pd.Series([level.upper() for level in levels[::37]] + ["0998.0"])
    )


def test_floats_that_need_every_digit(targets):
    rng = np.random.default_rng(0)
    values = pd.Series(rng.normal(size=400) * 10.0 ** rng.integers(-12, 12, 400))
    assert_one_answer(targets, by_level([repr(value) for value in values]), values)


def test_amounts(targets):
    calibration = by_level("abc")
    column = SegmentColumn("seg", edges=(1.0, 2.0), unmatched=1.0)
    banded = replace(
        calibration, schema=replace(calibration.schema, segmentation=Segmentation((column,), (True,)))
    )
    assert_one_answer(targets, banded, pd.Series([-np.inf, 0, 1, 1.5, 2, 1e308, np.inf, np.nan]))
    assert_one_answer(targets, banded, pd.Series([Decimal("1.00"), Decimal("1.01"), None]), "NUMERIC(5,2)")
    assert_one_answer(targets, banded, pd.Series([" 1.50", "3e0", None]))
    # The library and the other databases stop at text that is no number.
    junk = pd.Series(["n/a", "1,5"])
    with pytest.raises(InputError):
        library(banded, junk)
    assert np.isnan(targets.run("sqlite", banded, np.full((2, 2), 0.5), {"seg": junk})["probabilities"]).all()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(f"sqlite:///{tmp_path_factory.mktemp('service') / 'kb.db'}") as running:
        yield running


@pytest.mark.parametrize("name", [name for name in LEVELS if name != "older fit"])
def test_a_fit_gives_one_answer_in_every_outlet(targets, server, command, tmp_path, name):
    rng, levels = np.random.default_rng(1), LEVELS[name]
    codes, risk = rng.integers(len(levels), size=3000), rng.uniform(0.1, 0.9, 3000)
    y = rng.random(3000) < expit(logit(risk) + np.linspace(-2, 2, len(levels))[codes])
    fitted_on = pd.DataFrame({"risk": risk, "seg": pd.Categorical.from_codes(codes, levels)})
    calibrator = SmartCal(budget=1).fit(fitted_on["risk"], y.astype(int), segments=fitted_on[["seg"]])
    calibrator.save(tmp_path / "c.json")
    server.client.publish("spelt", calibrator)
    risk, plain = fitted_on[["risk"]][:100], fitted_on[["seg"]][:100]
    expected = calibrator.predict_proba(risk, plain)
    assert len(calibrator.calibration_.schema.segmentation.columns[0].levels) == len(levels)

    columns = [(pd.Series([respelt(level, rng) for level in plain["seg"]]), None, expected)]
    for kind, _, values, found in (case for case in TYPED if case[1] == name):
        # Few rows, so that the unmatched ones do not stop the batch.
        as_text = {"seg": [[*levels, "unseen"][code] for code in found]}
        columns.append((pd.Series(values), kind, calibrator.predict_proba(risk[: len(values)], as_text)))
    for column, kind, expected in columns:
        scores, segments = risk[: len(column)], pd.DataFrame({"seg": column})
        answers = {
            "library": calibrator.predict_proba(scores, segments),
            "service": server.client.predict_proba("spelt", scores, segments),
        }
        for ending in ("csv", "parquet"):
            # A CSV holds the decimal 1.10 as that text, which is a version.
            if kind == "NUMERIC(5,2)" and name != "numbers" and ending == "csv":
                continue
            getattr(scores.join(segments), f"to_{ending}")(tmp_path / f"new.{ending}", index=False)
            command(
                "apply", tmp_path / "c.json", tmp_path / f"new.{ending}", "--out", tmp_path / "out.parquet"
            )
            answers[ending] = pd.read_parquet(tmp_path / "out.parquet").filter(like="calibrated_p_")
        both = np.column_stack([1 - scores, scores])
        for target in TARGETS:
            found = targets.run(target, calibrator, both, segments, types=kind and {"seg": kind})
            answers[target] = found["probabilities"]
        for outlet, found in answers.items():
            np.testing.assert_allclose(found, expected, atol=1e-9, err_msg=f"{outlet}, {kind}")
