"""A file that is streamed must say what the same file says when all its rows are loaded."""

import logging
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from scipy.special import expit, logit, softmax

from smartcal import InputError, SmartCalWarning
from smartcal.doubts import _overlap
from smartcal.files import FileOptions, _drawing, _limits, _rows, _tally, read_compared_rows, read_rows
from smartcal.inputs import read_time
from tests.support.manual import run_page

N = 20_000


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(_limits, "HELD_ROWS", 4_000)
    monkeypatch.setattr(_limits, "_BATCH_ROWS", 3_000)
    monkeypatch.setattr(_drawing, "_DRAWN_ROWS", 1_500)


@pytest.fixture
def saved(tmp_path):
    def save(frame, suffix="parquet"):
        path = tmp_path / f"rows.{suffix}"
        if suffix == "folder":
            path.mkdir()
            for k, start in enumerate(range(0, len(frame), 7_000)):
                frame[start : start + 7_000].to_parquet(path / f"part.{k}.parquet", index=False)
        elif suffix == "jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            getattr(frame, f"to_{suffix}")(path, index=False)
        return path

    return save


def binary(n=N, mean=-1.0):
    rng = np.random.default_rng(0)
    z = rng.normal(mean, 1.5, n)
    return pd.DataFrame({"score": expit(2 * z).round(9), "label": (rng.random(n) < expit(z)).astype("int8")})


def three_classes(n=N):
    rng = np.random.default_rng(0)
    proba = softmax(rng.normal([0, 0, -7], 1.5, (n, 3)), axis=1)
    y = (rng.random((n, 1)) > proba.cumsum(axis=1)[:, :-1]).sum(axis=1)
    return pd.DataFrame(proba, columns=["p_a", "p_b", "p_c"]).assign(label=np.array([*"abc"])[y])


def both(path, **flags):
    return (read_rows(path, FileOptions(**flags), large=large) for large in ("count", "load"))


def mass(rows):
    return np.ones(len(rows.y)) * np.prod([x for x in (rows.weight, rows.counts) if x is not None], axis=0)


def totals(rows, *keys):
    """The weight, the events and the expected events of each combination of the keys."""
    sample, _ = rows.gated()
    weight = mass(rows)[sample.positions] / np.bincount(sample.positions)[sample.positions]
    frame = pd.DataFrame({"weight": 1.0, "events": sample.y, "expected": sample.scores.proba[:, 1]})
    keys = [np.asarray(key, dtype=str)[sample.positions] for key in keys] or [np.zeros(len(frame))]
    return frame.mul(weight, axis=0).groupby(keys).sum()


@pytest.mark.parametrize(
    ("suffix", "order"), [("parquet", "label"), ("csv", "score"), ("jsonl", "label"), ("folder", "score")]
)
def test_counts_hold_every_row_in_any_order(saved, suffix, order):
    frame = binary().sort_values(order)
    counted, loaded = both(saved(frame, suffix))
    assert len(counted.y) < 3_000
    assert counted.description == f"{loaded.description} They were gathered into counts."
    pd.testing.assert_frame_equal(totals(counted), totals(loaded))
    for label, scores in frame.groupby("label").score:
        own = counted.y == label
        low, high = counted.bounds[own].T
        inside = np.searchsorted(np.sort(scores), high, "right") - np.searchsorted(np.sort(scores), low)
        np.testing.assert_array_equal(counted.counts[own], inside)


@pytest.mark.parametrize("cells", [300_000, 300])
def test_ties_and_certain_scores_stay_exact(saved, monkeypatch, cells):
    monkeypatch.setattr(_tally, "_CELLS", cells)
    frame = binary()
    frame.loc[:1999, "score"], frame.loc[N - 2, "score"], frame.loc[N - 1, "score"] = 0.3, 0.0, 1.0
    rows = read_rows(saved(frame), FileOptions())
    for score, count in ((0.3, 2_000), (0.0, 1), (1.0, 1)):
        own = rows.scores["score"].to_numpy() == score
        assert rows.counts[own].sum() == count
        assert (rows.bounds[own] == score).all()


def test_a_narrow_range_of_scores_keeps_its_ranking(saved):
    frame = binary()
    frame["score"] = 0.4 + 1e-7 * logit(frame.score)
    rows = read_rows(saved(frame), FileOptions())
    assert rows.scores["score"].nunique() > 400
    assert rows.counts.max() < N / 100


def test_a_class_that_appears_only_at_the_end(saved):
    frame = binary(mean=-9).assign(label="legit")
    frame.loc[N - 3 :, ["score", "label"]] = 0.9, "fraud"
    rows = read_rows(saved(frame, "csv"), FileOptions(positive="fraud"))
    assert rows.classes == ["legit", "fraud"]
    assert rows.counts[rows.y == "fraud"].sum() == 3


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        (lambda p: {"logit": 9 * logit(p)}, {"logits": True}),
        (lambda p: {"logit_0": 0 * p + 3, "logit_1": logit(p) + 3}, {"logits": True}),
        (lambda p: {"p_0": 1 - p, "p_1": p}, {}),
        (lambda p: {"p_0": (1 - p) * (0.5 + p / 3), "p_1": p * (0.5 + p / 3)}, {"normalise": True}),
        (lambda p: {"score": 100 * p}, {"kind": "percentages"}),
        (lambda p: {"score": np.log(p)}, {"kind": "log-probabilities"}),
        (lambda p: {"pred": (p > 0.5) * 1, "confidence": np.maximum(p, 1 - p)}, {"predicted": "pred"}),
    ],
)
def test_each_kind_of_score_keeps_its_expected_events(saved, columns, flags):
    frame = binary()
    counted, loaded = both(saved(pd.DataFrame(columns(frame.score)).assign(label=frame.label)), **flags)
    pd.testing.assert_frame_equal(totals(counted), totals(loaded), rtol=1e-7)
    sample, schema = counted.gated()
    low, high = (end.proba[:, 1] for end in sample.bounds)
    assert ((low - 1e-12 <= sample.scores.proba[:, 1]) & (sample.scores.proba[:, 1] <= high + 1e-12)).all()
    assert schema.layout == loaded.gated()[1].layout


TIMES = {
    "dates": lambda k: (pd.Timestamp("2024-01-01") + pd.to_timedelta(k // 70, "D")).date,
    "zoned": lambda k: pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(k * 7, "min"),
    "day first": lambda k: (pd.Timestamp("2024-01-01") + pd.to_timedelta(k // 400, "D")).strftime("%d/%m/%Y"),
    "one day": lambda k: pd.Timestamp("2024-01-01") + pd.to_timedelta(k, "s"),
    "names": lambda k: [f"wave {each // 1_500}" for each in k],
    "weeks": lambda k: k // 1_000,
}


@pytest.mark.parametrize(("time", "cells"), [*((name, 300_000) for name in TIMES), ("dates", 8_000)])
def test_counts_by_segment_and_period_with_weights(saved, monkeypatch, time, cells):
    monkeypatch.setattr(_tally, "_CELLS", cells)
    rng = np.random.default_rng(1)
    frame = binary().assign(when=TIMES[time](np.arange(N)), region=rng.choice(["north", None], N))
    frame["w"] = rng.choice([0, 1.0, 1.1, 7.5], N)
    frame.loc[N - 1, ["region", "w"]] = "late", 1.0
    counted, loaded = both(saved(frame), time="when", by=["region"], weight="w")
    assert counted.bounds is not None

    def table(rows):
        times = read_time(rows.time, len(rows.y), counts=rows.counts)
        return totals(rows, np.array(times.names)[times.codes], rows.segments["region"].astype(str))

    pd.testing.assert_frame_equal(*(table(rows).iloc[:, :2] for rows in (counted, loaded)))
    np.testing.assert_allclose(table(counted).expected, table(loaded).expected, rtol=1e-6)
    assert len(set(counted.time)) >= 7


def test_rows_without_a_label_are_counted_or_left_out(saved):
    frame = binary().astype({"label": object})
    frame.loc[5_000:8_999, "label"], frame.loc[:99, "label"], frame.loc[N - 50 :, "label"] = None, -100, "NA"
    path = saved(frame, "csv")
    rows = read_rows(path, FileOptions(ignore_label=["-100"]), unlabelled=True)
    assert rows.counts[pd.isna(rows.y)].sum() == 4_050
    assert "19,900 rows" in rows.description
    assert "which 4,050 rows lack. Left out 100 rows labelled" in rows.description
    with pytest.warns(SmartCalWarning, match="lines 5002, .* and 4,040 more: no value for 'label'") as caught:
        rows = read_rows(path, FileOptions(ignore_label=["-100"], skip_incomplete=True))
    assert (len(caught), rows.counts.sum()) == (1, N - 4_150)


@pytest.mark.parametrize("large", ["count", "sample"])
@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("score", "oops", "line 17779: 'oops' in column 'score' is not a number"),
        ("score", 1.5, "line 17779 holds 1.5"),
        ("score", None, "line 17779: no value for 'score'"),
        ("w", -1, "line 17779 holds -1"),
        ("step", "soon", "line 17779 holds 'soon'"),
        ("label", "maybe", "'maybe'"),
    ],
)
def test_a_bad_cell_anywhere_is_named(saved, large, column, cell, message):
    frame = binary().assign(w=1, step=np.arange(N) // 1_000).astype(object)
    frame.loc[17_777, column] = cell
    with pytest.raises(InputError, match=message):
        read_rows(saved(frame, "csv"), FileOptions(weight="w", time="step"), large=large)


@pytest.mark.parametrize("most_sorted", [100, 500_000])
def test_the_digest_knows_the_rows_however_they_are_read(saved, monkeypatch, most_sorted):
    monkeypatch.setattr(_rows, "_MOST_SORTED", most_sorted)
    frame = binary().assign(w=[None, *[1.0] * (N - 1)])
    counted, loaded = both(saved(frame))
    with warnings.catch_warnings(action="ignore"):
        options = FileOptions(weight="w", skip_incomplete=True)
        again = read_rows(saved(frame[::-1], "csv"), options, loaded.gated()[1], large="sample")
    assert counted.digest == loaded.digest == again.digest
    swapped = frame.label.to_numpy().copy()
    swapped[[swapped.argmin(), swapped.argmax()]] = 1, 0
    assert read_rows(saved(frame.assign(label=swapped)), FileOptions()).digest != counted.digest


def test_a_sample_keeps_rare_classes_and_the_population(saved):
    frame = three_classes().sort_values("label")
    rows = read_rows(saved(frame), FileOptions())
    assert 3_500 < len(rows.y) < 5_000
    assert f"a sample of {len(rows.y):,} rows, drawn from the file's 20,000" in rows.notes[0]
    assert rows.notes[0] in rows.description
    assert (rows.y == "c").sum() == (frame.label == "c").sum() < 100
    shares = pd.Series(rows.weight).groupby(rows.y).sum()
    np.testing.assert_allclose(shares, frame.label.value_counts().sort_index(), rtol=0.07)
    np.testing.assert_array_equal(rows.scores, frame.iloc[rows.positions - 1, :3])


def test_a_sample_keeps_heavy_rows(saved):
    frame = three_classes().assign(n=1)
    frame.loc[[7, 19_000], "n"] = 50_000
    rows = read_rows(saved(frame), FileOptions(count="n"))
    assert sorted(rows.counts)[-3:] == [1, 50_000, 50_000]
    assert mass(rows).sum() == pytest.approx(frame.n.sum(), rel=0.02)


@pytest.mark.parametrize(("size", "least_groups"), [(2, 1_500), (2_000, 10)])
def test_groups_are_drawn_whole_unless_few_would_be_left(saved, size, least_groups):
    frame = binary().assign(user=np.random.default_rng(2).permutation(N) // size)
    rows = read_rows(saved(frame), FileOptions(group="user"))
    sizes = pd.Series(rows.groups).value_counts()
    assert len(sizes) >= least_groups
    assert len(rows.y) < 5_000
    assert (sizes == size).all() == ("as whole groups" in rows.description) == (size == 2)


def test_a_sample_of_many_labels_keeps_a_rare_one(saved):
    rng = np.random.default_rng(0)
    proba = expit(rng.normal([0, -7], 1, (N, 2)))
    marks = (rng.random((N, 2)) < proba).astype(int)
    frame = pd.DataFrame(np.hstack([proba, marks]), columns=["p_a", "p_b", "y_a", "y_b"])
    options = FileOptions(multi_label=True, label="y_*")
    rows = read_rows(saved(frame), options)
    np.testing.assert_array_equal(rows.y, marks[rows.positions - 1])
    assert rows.weight @ rows.y[:, 1] == marks[:, 1].sum()
    frame.loc[17_777, "y_b"] = 2
    with pytest.raises(InputError, match="row 17778: '2' in column 'y_b'"):
        read_rows(saved(frame), options)


def test_segments_too_many_to_count_are_sampled(saved, monkeypatch):
    monkeypatch.setattr(_tally, "_CELLS", 20_000)
    frame = binary().assign(income=np.random.default_rng(3).normal(size=N))
    rows = read_rows(saved(frame), FileOptions(by=["income"]))
    np.testing.assert_array_equal(rows.segments["income"], frame.income[rows.positions - 1])


def test_compared_models_get_the_same_rows(saved):
    frame = binary()
    found = read_compared_rows(saved(frame.assign(new=frame.score**2)), FileOptions(), ["score", "new"])
    assert len(found["new"].y) > 3_500
    np.testing.assert_array_equal(found["score"].scores.to_numpy() ** 2, found["new"].scores)


def test_a_row_for_each_case_and_class_is_still_joined(saved):
    frame = binary(5_000).reset_index(names="id")
    long = pd.concat([frame.assign(option=0, score=1 - frame.score), frame.assign(option=1)])
    rows = read_rows(saved(long), FileOptions())
    np.testing.assert_array_equal(rows.scores.iloc[:, 1], frame.score)


@pytest.mark.parametrize(("ids", "flag"), [(True, "--group case_id"), (False, "--group")])
def test_copies_are_noticed_though_the_draw_parts_them(saved, ids, flag):
    frame = binary().reset_index(names="case_id")
    assert not read_rows(saved(frame.assign(case_id=frame.case_id // 5).round(3)), FileOptions()).findings
    copies = pd.concat([frame[: N // 5]] * 5)
    copies = (
        copies.assign(score=copies.score ** np.linspace(1, 1.1, N)) if ids else copies.drop(columns="case_id")
    )
    (doubt,) = read_rows(saved(copies), FileOptions()).findings
    assert doubt.flag == flag
    assert any(f"about {n} rows" in doubt.finding for n in (4, 5, 6))


def test_text_as_polars_stores_it_and_ids_of_an_extension_type(tmp_path):
    frame = binary()
    words = pa.array(np.array(["north", "south"])[np.arange(N) % 2], pa.string_view())
    tags = pa.LargeListArray.from_arrays(np.arange(N + 1), words)
    coded = pa.DictionaryArray.from_arrays(np.arange(N) % 2, words[:2])
    ids = pa.array([k.to_bytes(16) for k in range(N)], pa.uuid())
    table = pa.table({**frame, "region": words, "site": coded, "key": tags, "id": ids})
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    rows = read_rows(tmp_path / "a.arrow", FileOptions(by=["region", "site"]))
    assert rows.counts[(rows.segments == "south").all(axis=1)].sum() == N / 2


def test_progress_is_logged(saved, caplog):
    with caplog.at_level(logging.INFO, "smartcal.progress"):
        read_rows(saved(binary()), FileOptions())
    assert "Reading: 3,000 of 20,000 rows" in caplog.messages


@pytest.mark.slow
def test_the_manual(command, tmp_path, monkeypatch):
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    _, printed = run_page("docs/large-data.md", command)
    assert "Miscalibrated" in printed
    assert (tmp_path / "calibrate.sql").exists()


@pytest.mark.slow
def test_fitted_rows_are_recognised_in_a_log_that_has_grown(command, tmp_path, monkeypatch):
    monkeypatch.setattr(_overlap, "_MOST_BITS", 256)  # so that only a part of the rows is looked at
    log, saved = binary(140_000), tmp_path / "cal.json"
    for name, rows in {
        "old": log[:100_000],
        "grown": log,
        "part": log[:60_000],
        "new": log[100_000:],
    }.items():
        rows.to_parquet(tmp_path / f"{name}.parquet")
    command("fit", tmp_path / "old.parquet", "--out", saved, "--calibrators", "platt", "--folds", "2")
    assert "No sign of drift" in command("report", saved, tmp_path / "new.parquet").out
    said = command("report", saved, tmp_path / "grown.parquet", code=2).err
    assert float(re.search(r"About ([\d.]+)% of these scores", said)[1]) == pytest.approx(71, abs=20)
    monkeypatch.setattr(_limits, "HELD_ROWS", len(log))
    assert "was fitted on" in command("report", saved, tmp_path / "part.parquet", code=2).err


def test_ranges_of_a_numbered_time_hold_the_rows_that_their_names_say(saved, monkeypatch):
    monkeypatch.setattr(_tally, "_CELLS", 8_000)
    frame = binary().assign(when=np.random.default_rng(1).permutation(N))
    rows = read_rows(saved(frame), FileOptions(time="when"))
    times = read_time(rows.time, len(rows.y), counts=rows.counts)
    ends = [int(name.split()[-1]) for name in times.names[:-1]]
    assert times.names[:2] == [f"up to {ends[0]}", f"{ends[0]} to {ends[1]}"] and len(ends) == 11
    np.testing.assert_array_equal(np.bincount(times.codes, rows.counts), np.diff([-1, *ends, N - 1]))


def test_labels_may_be_positions_among_named_classes(saved, tmp_path):
    named = three_classes().sort_values("label")  # so that the last batches have no 0
    numbered = named.assign(label=named.label.map({"a": 0, "b": 1, "c": 2}))
    flags = {"scores": ["p_a", "p_b", "p_c"], "classes": "a,b,c"}
    for expected, found in zip([*both(saved(named), **flags)], both(saved(numbered), **flags), strict=True):
        assert found.classes == ["a", "b", "c"]
        pd.testing.assert_frame_equal(totals(found), totals(expected))

    path, few = tmp_path / "rows.npz", numbered[::10]
    np.savez(path, probabilities=few.iloc[:, :3], labels=few.label, classes=["owl", "cat", "yak"])
    sample, schema = read_rows(path, FileOptions()).gated()
    assert schema.classes.tolist() == ["owl", "cat", "yak"]
    np.testing.assert_array_equal(sample.y, few.label)
