"""What a caller passes reaches the library's readers with the same meaning, in JSON and in binary."""

import inspect
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest

import smartcal
from smartcal import InputError
from smartcal.description import FitDescription
from smartcal.inputs import read_sample, read_time
from smartcal.service import _request_messages as requests
from smartcal.service._requests import Settings, parse
from smartcal.service._rows import as_arguments, as_fields
from smartcal.service._wire import JSON, NPZ, from_npz, to_json, to_npz

N = 900
RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random(N)
Y = RANDOM.random(N) < SCORES
SETTINGS = Settings(None, *[10_000] * 9)
CODES = pd.Series(RANDOM.integers(0, 45, N) * 1.5, name="store")
DAYS = pd.Series(pd.Timestamp("2024-11-01 23:30") + pd.to_timedelta(RANDOM.integers(0, 300, N), "D"))
SEASONS = ["winter", "spring", "summer"]


@pytest.fixture(params=[(JSON, to_json), (NPZ, to_npz)], ids=["json", "npz"])
def received(request):
    media_type, encode = request.param

    def send(**arguments):
        body = encode(as_fields(scores=SCORES, y=Y, **arguments))
        return as_arguments(parse(requests.AssessRequest, SETTINGS, media_type, body))

    return send


@pytest.mark.parametrize(
    "segments",
    [
        CODES,
        CODES.astype("category"),
        CODES.astype("category").mask(SCORES < 0.1),
        CODES.astype("category").array,
        CODES.astype("category").to_frame(),
        {"amount": CODES, "code": CODES.astype("category")},
        pd.DataFrame({0: CODES.astype("category"), 1: CODES}).set_axis(pd.RangeIndex(2), axis=1),
        pl.Series("store", CODES.astype(str)).cast(pl.Categorical),
        (CODES.astype(int) + 2**60).astype("Int64").mask(SCORES < 0.1).astype("category"),
    ],
)
def test_segments_are_banded_only_where_the_library_would(received, segments):
    (remote, found), (local, expected) = (
        read_sample(**received(segments=segments)),
        read_sample(SCORES, Y, segments=segments),
    )
    assert found.segmentation == expected.segmentation
    assert (remote.scores.segments == local.scores.segments).all()


def test_a_lone_column_is_matched_by_position_whatever_its_name(received):
    schema = read_sample(SCORES, Y, segments=CODES)[1]
    renamed = received(segments=CODES.rename("shop"))["segments"]
    assert (schema.segmentation.codes(renamed, N) == schema.segmentation.codes(CODES, N)).all()


@pytest.mark.parametrize("period", ["auto", "month"])
@pytest.mark.parametrize(
    "time",
    [
        DAYS,
        DAYS.to_numpy(),
        DAYS.to_frame("day"),
        DAYS.dt.tz_localize("America/New_York"),
        DAYS.dt.date,
        DAYS.dt.strftime("%d-%b-%y"),
        DAYS.dt.strftime("%d/%m/%Y").tolist(),
        DAYS.dt.strftime("%Y%m%d").astype(int),
        DAYS.dt.to_period("Q"),
        DAYS.dt.to_period("Q-MAR"),
        DAYS.dt.to_period("Q").astype(str),
        DAYS.dt.to_period("M").astype(pd.CategoricalDtype(ordered=True)),
        DAYS - DAYS.min(),
        DAYS.mask(SCORES < 0.1),
        pd.qcut(DAYS, 3, SEASONS),
        pd.qcut(DAYS, 3, SEASONS).to_frame(),
        pd.qcut(DAYS, 3, SEASONS).mask(SCORES < 0.1),
        pd.qcut(pd.Series(SCORES), 3),
        pl.Series(pd.qcut(DAYS, 3, SEASONS).tolist(), dtype=pl.Enum(SEASONS)),
        pl.Series(DAYS.dt.date.tolist()),
        ["01/02/2025", "02/03/2025"] * (N // 2),
    ],
)
def test_times_are_read_as_the_library_reads_them(received, time, period):
    def read(column):
        try:
            order, codes, names = read_time(column, N, period)
        except InputError as error:
            return str(error).partition(" holds")[0]
        return order.round(6).tolist(), codes.tolist(), names

    assert read(received(time=time)["time"]) == read(time)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (requests.RecommendRequest, smartcal.recommend),
        (requests.AssessRequest, smartcal.assess),
        (requests.RateRequest, smartcal.estimate_rate),
        (requests.SampleRequest, smartcal.choose_rows),
        (requests.DriftRequest, smartcal.check_drift),
        (requests.BaseRateRequest, smartcal.SmartCal.estimate_base_rate),
        (requests.ExportQuery, smartcal.SmartCal.export),
        (requests.TuneRequest, smartcal.SmartCal.fit),
        (requests.TuneRequest, FitDescription),
    ],
)
def test_a_request_takes_every_argument_of_the_library(message, call):
    the_servers_own = {"bounds", "notes", "self", "calibrator", "path", "meta_model", "doubts"}
    the_servers_own |= {"after"}  # a file, which no request may name
    assert inspect.signature(call).parameters.keys() - the_servers_own <= message.model_fields.keys()


@pytest.mark.parametrize("name", ["AssessRequest", "DriftRequest"])
def test_a_report_is_optional_and_described_as_one(name):
    field = getattr(requests, name).model_json_schema()["properties"]["report"]
    assert field["default"] is False
    assert "HTML page" in field["description"]


def test_arrays_in_any_layout_are_written_as_numpy_reads_them():
    matrix = SCORES.reshape(-1, 9)
    arrays = {"c": matrix, "f": matrix.T, "gaps": matrix[::2, ::-3], "big": matrix.astype(">f4"), "y": Y}
    arrays |= {"text": np.array(SEASONS), "one": np.array(3)}
    body = to_npz(arrays)
    for found in (np.load(io.BytesIO(body)), from_npz(body)[1], from_npz(body)[1]):
        for name, array in arrays.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


@pytest.mark.parametrize("grades", [[0.2, 0.6], {"A": 0.2, "B": 1}, np.where(SCORES < 0.3, "A", "B"), CODES])
def test_grades_give_the_librarys_table(received, grades):
    found = smartcal.assess(**received(grades=grades, confidence=0.8)).grades
    pd.testing.assert_frame_equal(found, smartcal.assess(SCORES, Y, grades=grades, confidence=0.8).grades)
