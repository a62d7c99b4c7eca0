"""Applying a calibrator to a file: what passes through, what is added, and what is never half written."""

import csv
import datetime
import io
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smartcal import InputError, SmartCalWarning, make_calibrator
from smartcal.conformal import ConformalClassifier
from smartcal.files import FileOptions, _limits, apply_to_file, read_table

RNG = np.random.default_rng(0)
SCORES = RNG.random(200).round(3)
LABELS = np.where(RNG.random(200) < SCORES**2, "yes", "no")
FITTED = make_calibrator("platt").fit(pd.DataFrame({"score": SCORES}), LABELS)
ADDED = ["calibrated_p_no", "calibrated_p_yes", "calibrated_class"]
SUFFIXES = ["csv", "tsv", "csv.gz", "jsonl", "parquet", "xlsx"]


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(_limits, "_BATCH_CELLS", 20)


def applied(path, calibrator=FITTED, options=None, **keywords):
    stream = io.BytesIO()
    apply_to_file(calibrator, path, stream, options or FileOptions(), **keywords)
    return list(csv.reader(io.StringIO(stream.getvalue().decode(), newline="")))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_out_and_back_in(tmp_path, small_batches, suffix):
    frame = pd.DataFrame({"id": [f"{i:04d}" for i in range(50)], "score": SCORES[:50], "note": 'Zoë, "Z"\n'})
    frame.to_csv(tmp_path / "in.csv", index=False)
    out = tmp_path / f"out.{suffix}"
    apply_to_file(FITTED, tmp_path / "in.csv", out, FileOptions())
    found = read_table(out)
    assert list(found) == [*frame, *ADDED]
    np.testing.assert_allclose(found[ADDED[:2]], FITTED.predict_proba(SCORES[:50]), rtol=1e-12)
    assert found["calibrated_class"].tolist() == FITTED.predict(SCORES[:50]).tolist()
    again = applied(out, prefix="again_")
    assert [row[:3] for row in again[1:]] == frame.astype(str).to_numpy().tolist()


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff\x1a")), min_size=1, max_size=5)
)
def test_any_text_passes_through(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    rows = [["score", "text"], *(["0.50", text] for text in texts)]
    with path.open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)
    assert [row[:2] for row in applied(path, verbatim=True)] == rows


def test_typed_columns_keep_their_types(tmp_path, small_batches):
    columns = {
        "id": pa.array([2**62 + 1, None] * 5),
        "score": pa.array([0.25] * 10, pa.float32()),
        "day": pa.array([datetime.date(2024, 3, 1)] * 10),
        "at": pa.array([datetime.datetime(2024, 3, 1, tzinfo=datetime.UTC)] * 10),
        "tags": pa.array([["a"], []] * 5),
        "blob": pa.array([b"\xff"] * 10),
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    for suffix in SUFFIXES:
        apply_to_file(FITTED, tmp_path / "in.parquet", tmp_path / f"out.{suffix}", FileOptions())
    assert pq.read_table(tmp_path / "out.parquet").select(list(columns)) == pq.read_table(
        tmp_path / "in.parquet"
    )
    texts = [str(2**62 + 1), "0.25", "2024-03-01", "2024-03-01 00:00:00+00:00", '["a"]', "ff"]
    assert (
        applied(tmp_path / "in.parquet")[1][:6] == applied(tmp_path / "out.xlsx", prefix="_")[1][:6] == texts
    )


def test_json_lines_keep_nested_and_mixed_values(tmp_path):
    records = [{"id": 10**30, "score": 0.5, "more": {"a": [1]}}, {"id": "b", "score": 0.25, "more": None}]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    apply_to_file(FITTED, tmp_path / "in.jsonl", tmp_path / "out.jsonl", FileOptions())
    found = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [{key: record[key] for key in records[0]} for record in found] == records


def test_sets_repeat_on_a_rerun_whatever_the_batches(tmp_path, monkeypatch):
    sets = ConformalClassifier(alpha=0.2).fit(SCORES, LABELS)
    (tmp_path / "in.csv").write_text("Title\n\nscore\n" + "\n".join(map(str, SCORES)))
    header, *rows = applied(tmp_path / "in.csv", sets)
    assert header[-2:] == ["calibrated_set", "calibrated_set_size"]
    assert all(len(json.loads(row[-2])) == int(row[-1]) for row in rows)
    covered = [label in json.loads(row[-2]) for label, row in zip(LABELS, rows, strict=True)]
    assert np.mean(covered) == pytest.approx(0.8, abs=0.08)
    monkeypatch.setattr(_limits, "_BATCH_CELLS", 20)
    assert applied(tmp_path / "in.csv", sets)[1:] == rows


def test_the_first_rows_of_different_files_get_their_own_draws(tmp_path):
    sets = ConformalClassifier(alpha=0.4, allow_empty=True).fit(SCORES, LABELS)
    expected = sets.predict_sets(np.full(5000, 0.95), row_ids=np.arange(5000)).sum(axis=1).mean()
    sizes = []
    for number in range(60):
        (tmp_path / "in.csv").write_text(f"id,score\n{number},0.95\n")
        sizes.append(int(applied(tmp_path / "in.csv", sets)[1][-1]))
    assert len(set(sizes)) > 1 and np.mean(sizes) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("suffix", [*SUFFIXES, None])
@pytest.mark.parametrize(("last", "message"), [("", "no value"), ("7", "holds 7"), ("high", "not a number")])
def test_a_late_fault_leaves_no_output(tmp_path, small_batches, suffix, last, message):
    (tmp_path / "in.csv").write_text("id,score\n" + "a,0.5\n" * 30 + f"z,{last}\n")
    (earlier := tmp_path / f"out.{suffix}").write_text("earlier")
    stream = io.BytesIO()
    with pytest.raises(InputError, match=f"line 32.*{message}"):
        apply_to_file(FITTED, tmp_path / "in.csv", earlier if suffix else stream, FileOptions())
    assert (earlier.read_text(), stream.getvalue(), len(list(tmp_path.iterdir()))) == ("earlier", b"", 2)


class FullDisk(io.BytesIO):
    def write(self, data):
        raise OSError(28, "No space left on device")


def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "in.csv").write_text("score\n0.5\n")
    with pytest.raises(InputError, match="the output: No space left"):
        apply_to_file(FITTED, tmp_path / "in.csv", FullDisk(), FileOptions())


def test_a_disk_that_fills_under_a_file_is_named_once(tmp_path, monkeypatch):
    def fsync(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    (tmp_path / "in.csv").write_text("score\n0.5\n")
    with pytest.raises(InputError, match="No space left") as stop:
        apply_to_file(FITTED, tmp_path / "in.csv", tmp_path / "out.csv", FileOptions())
    assert str(stop.value).count("Cannot write") == 1 and not (tmp_path / "out.csv").exists()


def test_rows_are_left_out_on_request(tmp_path):
    (tmp_path / "in.csv").write_text("id,score\na,0.5\nb,\nc,NA\nd,0.25\n")
    with pytest.warns(SmartCalWarning, match="lines 3, 4"):
        rows = applied(tmp_path / "in.csv", options=FileOptions(skip_incomplete=True))
    assert [row[0] for row in rows] == ["id", "a", "d"]


def test_existing_columns_and_unknown_formats_are_refused(tmp_path):
    (tmp_path / "in.csv").write_text("score,calibrated_class\n0.5,a\n")
    with pytest.raises(InputError, match="already has the columns 'calibrated_class'.*--prefix"):
        applied(tmp_path / "in.csv")
    with pytest.raises(InputError, match="which format"):
        apply_to_file(FITTED, tmp_path / "in.csv", tmp_path / "out.doc", FileOptions())


def test_formulas_stay_text_in_spreadsheets(tmp_path):
    fitted = make_calibrator("platt", classes=["-ve", "=1+1"]).fit(
        SCORES, np.where(LABELS == "no", "-ve", "=1+1")
    )
    notes = ["=1+1", "@SUM(A1)", "-aB3", "+44 (20) 7", "-1.5"]
    pd.DataFrame({"=note": notes, "score": [0.99, 0.01, 0.5, 0.5, 0.5]}).to_parquet(tmp_path / "in.parquet")
    with pytest.warns(SmartCalWarning, match="apostrophe"):
        rows = applied(tmp_path / "in.parquet", fitted)
    assert [row[0] for row in rows] == ["'=note", "'=1+1", "'@SUM(A1)", *notes[2:]]
    assert [row[-1] for row in rows[1:3]] == ["'=1+1", "'-ve"]
    apply_to_file(fitted, tmp_path / "in.parquet", tmp_path / "out.xlsx", FileOptions())
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert [cell.value for cell in sheet["A"]] == ["=note", *notes]
    assert {cell.data_type for cell in sheet["A"] + sheet["E"]} == {"s"}


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", FullDisk)
    (tmp_path / "in.csv").write_text("score\n0.5\n")
    with pytest.raises(InputError, match="temporary folder .*TMPDIR.*No space left"):
        applied(tmp_path / "in.csv")


@pytest.mark.slow
def test_a_command_that_is_terminated_leaves_no_copy_of_the_rows(tmp_path):
    FITTED.save(tmp_path / "c.json")
    (tmp_path / "in.csv").write_text("score\n" + "0.5\n" * 3_000_000)
    command = [sys.executable, "-c", "from smartcal.cli import main; main()", "apply", "c.json", "in.csv"]
    with subprocess.Popen([*command, "--out", "out.jsonl"], cwd=tmp_path) as process:
        while process.poll() is None and not any(path.stat().st_size for path in tmp_path.glob(".out*")):
            time.sleep(0.05)
        process.terminate()
    assert process.returncode == 143
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.json", "in.csv"]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx", "parquet"])
def test_infinite_dates_pass_through(tmp_path, suffix):
    data = pa.table(
        {
            "score": [0.5, 0.25, 0.5],
            "until": pa.array([2**63 - 1, 1 - 2**63, 0], pa.timestamp("us")),
            "day": pa.array([2**31 - 1, 1 - 2**31, 0], pa.int32()).cast(pa.date32()),
        }
    )
    pq.write_table(data, tmp_path / "in.parquet")
    out = tmp_path / f"out.{suffix}"
    apply_to_file(
        make_calibrator("platt").fit([0.2, 0.4, 0.6, 0.8] * 10, [0, 1, 0, 1] * 10),
        tmp_path / "in.parquet",
        out,
        FileOptions(),
    )
    if suffix == "parquet":
        assert pq.read_table(out).select(data.column_names) == data
    else:
        found = read_table(out, text=True)
        assert found["day"].tolist() == ["infinity", "-infinity", str(datetime.date(1970, 1, 1))]
        assert found["until"].tolist()[:2] == ["infinity", "-infinity"]
