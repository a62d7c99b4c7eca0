"""Whatever the library can fit, apply, check or export, the service does with the same result."""

import json
import runpy
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import smartcal
from smartcal import DoubtError, InputError, MultiLabelSmartCal, SmartCal, SmartCalWarning, report
from smartcal.assessment import assess, compare
from smartcal.calibration import ShiftError
from smartcal.conformal import ConformalClassifier
from smartcal.decisions import DecisionRule
from smartcal.doubts import DoubtWarning
from smartcal.service import Client, ServiceError
from smartcal_kb import Store
from tests.support.service import TOKEN, overconfident

N = 600
RANDOM = np.random.default_rng(0)
SCORES = RANDOM.uniform(0.02, 0.98, N)
SEGMENTS = pd.DataFrame(
    {
        "region": RANDOM.choice(np.array(["north", "süd", None]), N),
        "age": np.where(RANDOM.random(N) < 0.1, np.nan, RANDOM.uniform(20, 80, N)),
        "tier": pd.Categorical(RANDOM.choice([0.5, 1.5], N)),
        "joined": pd.to_datetime(RANDOM.choice(["2024-01-01", "2025-01-01"], N)),
    }
)
Y = (RANDOM.random(N) < SCORES ** np.where(SEGMENTS["region"] == "north", 4, 0.5)).astype(int)
PLATT = smartcal.make_calibrator("platt").fit(SCORES, Y)
THREE, CLASS = overconfident(N, 3)
ANIMALS = np.array(["cat", "dog", "émeu"])


@pytest.fixture(params=[True, False], ids=["npz", "json"])
def client(request, sqlite_server):
    with Client(sqlite_server.url, TOKEN, binary=request.param) as opened, warnings.catch_warnings():
        warnings.simplefilter("ignore", SmartCalWarning)
        yield opened


@pytest.fixture(scope="module")
def platt(sqlite_server):
    sqlite_server.client.publish("platt", PLATT)
    return "platt"


def assert_equal(remote, local):
    np.testing.assert_allclose(remote, local, rtol=0, atol=1e-9)


def as_json(found):
    return json.loads(json.dumps(found.to_dict()))


@pytest.mark.parametrize(
    "options",
    [
        {"preserve": None, "blend": False, "calibrators": ["histogram"]},
        {"preserve": "prediction"},
        {"base_rate": pd.Series({0: 0.9, 1: 0.1})},
        {"start_from": PLATT},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_reach_the_fit(client, options):
    data, grid = (SCORES[:200], Y[:200]), np.linspace(0, 1, 50)
    local = SmartCal(budget=2, **options).fit(*data).predict_proba(grid)
    assert_equal(client.fit(*data, budget=2, **options).predict_proba(grid), local)
    assert not np.allclose(SmartCal(budget=2).fit(*data).predict_proba(grid), local)


def test_a_job_gives_the_classic_maps_coefficients_and_an_update_keeps_the_metric(client):
    data = SCORES[:200], Y[:200]
    local = SmartCal("brier", calibrators="platt").fit(*data)
    job = client.wait(client.submit(*data, calibrators=["platt"], gain=True))
    assert job.coefficients["b"] == pytest.approx(local.coefficients_["b"]._asdict())
    assert "against_default" in job.gain
    updated = client.fit(SCORES[200:], Y[200:], start_from=local)
    assert updated.calibration_.record.about["metric"] == "brier"


def test_a_job_starts_from_a_published_name_and_never_from_a_file(sqlite_server, platt, tmp_path):
    client, data = sqlite_server.client, (SCORES[:60], Y[:60])
    local = SmartCal(budget=2, start_from=PLATT).fit(*data)
    assert_equal(
        client.fit(*data, budget=2, start_from=platt).predict_proba(SCORES), local.predict_proba(SCORES)
    )
    PLATT.save(path := tmp_path / "calibrator.json")
    with pytest.raises(ServiceError, match="No calibrator is published"):
        client.submit(*data, start_from=str(path))
    with pytest.raises(InputError, match="2 classes"):
        client.submit(THREE, CLASS, start_from=platt)


def test_segments_of_every_type(client):
    local = SmartCal(budget=2).fit(SCORES, Y, segments=SEGMENTS)
    job = client.wait(client.submit(SCORES, Y, segments=SEGMENTS, budget=2))
    assert client.calibrator(job).calibration_.schema.segmentation == local.calibration_.schema.segmentation
    new = SEGMENTS.iloc[:, ::-1].assign(region=SEGMENTS["region"].replace("süd", "unseen"))
    assert_equal(client.predict_proba(job, SCORES, new), local.predict_proba(SCORES, new))
    overall = client.predict_proba(job, SCORES, without_segments=True)
    assert_equal(overall, local.without_segments().predict_proba(SCORES))
    assert not np.allclose(overall, local.predict_proba(SCORES, new))
    with pytest.raises(InputError, match="segments"):
        client.predict_proba(job, SCORES)


def test_segment_values_survive_the_wire(client):
    north = (SEGMENTS["region"] == "north").to_numpy()
    day, other = pd.Timestamp("2024-01-01", tz="UTC"), pd.Timestamp("2025-06-01 12:00", tz="UTC")
    for fitted, spellings in [
        (("North", "süd"), [(" NORTH\u00a0", "Süd")]),
        (("01", "02"), [(1, 2), (1.0, 2.0), (Decimal("1.00"), Decimal("2.00"))]),
        ((1, 0), [(True, False), ("true", "FALSE")]),
        (("0.1", "x"), [(np.float32(0.1), np.float32(0.1))]),
        (
            (day, other),
            [
                ("2024-01-01", "2025-06-01 12:00"),
                (day.tz_convert("Asia/Tokyo"), other.tz_convert("Asia/Tokyo")),
            ],
        ),
    ]:
        local = SmartCal(budget=1).fit(SCORES, Y, segments=pd.Series(fitted, name="g")[(~north) * 1])
        client.publish("spelt", local)
        for spelling in spellings:
            column = pd.Series(spelling, name="g")[(~north) * 1].reset_index(drop=True)
            expected = local.predict_proba(SCORES, column)
            assert not np.allclose(expected, local.without_segments().predict_proba(SCORES))
            for form in (
                column,
                column.to_frame(),
                pl.DataFrame({"g": pa.array(column)}),
                pa.table({"g": column}),
            ):
                assert_equal(client.predict_proba("spelt", SCORES, form), expected)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_of_every_kind_and_whole_tables(client, kind):
    scores = {f"p_{name}": THREE[:, k] for k, name in reversed(list(enumerate(ANIMALS)))}
    local = SmartCal(budget=1).fit(pd.DataFrame(scores), ANIMALS[CLASS])
    job = client.wait(client.submit(kind(scores), kind({"y": ANIMALS[CLASS]})["y"], budget=1))
    spare = {
        "note": ["x" * 2000] * N,
        "age": SEGMENTS["age"].to_numpy(),
        "day": SEGMENTS["joined"].to_numpy(),
    }
    for table in (dict(sorted(scores.items())), spare | scores):
        assert_equal(client.predict_proba(job, kind(table)), local.predict_proba(pd.DataFrame(scores)))


def test_counts_and_the_positive_class(client):
    scores = pd.DataFrame({"p_fraud": SCORES, "p_legit": 1 - SCORES})
    y, counts = np.where(Y, "fraud", "legit"), 1 + np.arange(N) % 3
    with pytest.raises(InputError, match="positive="):
        client.submit(scores, y, min_recall=0.9)
    local = DecisionRule(min_recall=0.9, positive="fraud", calibrator=SmartCal(budget=1))
    job = client.wait(client.submit(scores, y, counts=counts, min_recall=0.9, positive="fraud", budget=1))
    decisions = client.apply(job, scores)["decisions"]
    assert list(decisions) == list(local.fit(scores, y, counts=counts).predict(scores))
    assert (decisions[Y == 1] == "fraud").mean() > 0.88
    assert client.fit(scores, y, counts=2, budget=1).calibration_.record.about["rows"] == 2 * N


def test_confidence_alone(client):
    confidence, predicted, truth = THREE.max(axis=1), ANIMALS[THREE.argmax(axis=1)], ANIMALS[CLASS]
    options = {"input_kind": "confidence", "budget": 2}
    local = SmartCal(**options).fit(confidence, truth, segments=predicted)
    job = client.wait(client.submit(confidence, truth, segments=predicted, **options))
    found = client.apply(job, confidence, predicted)
    assert list(found["classes"]) == ["wrong", "right"]
    assert_equal(found["probabilities"], local.predict_proba(confidence, predicted))


def test_many_labels_of_which_some_are_missing(client):
    scores = pd.DataFrame({"rock": SCORES, "jazz": SCORES[::-1]})
    labels = pd.DataFrame({"jazz": Y[::-1], "rock": Y}, dtype="Int64").mask(SCORES[:, None] > [0.9, 2])
    local = MultiLabelSmartCal().fit(scores, labels)
    job = client.wait(client.submit(scores, labels, multi_label=True))
    found = client.apply(job, scores.iloc[:, ::-1])
    assert list(found["classes"]) == list(local.labels_)
    assert_equal(found["probabilities"], local.predict_proba(scores))
    later = scores**2, labels
    assert client.check_drift(job, *later).verdict == report.check_drift(local, *later).verdict
    assert client.assess(scores, labels, multi_label=True).result == as_json(
        assess(scores, labels, multi_label=True)
    )
    assert_equal(client.estimate_base_rate(job, scores), local.estimate_base_rate(scores))
    for call, reason in [
        (lambda: client.submit(scores, labels, multi_label=True, budget=3), "Leave out budget="),
        (lambda: client.submit(scores, labels, multi_label=True, sets="lac"), "one true label"),
        (lambda: client.submit(scores, labels[1:], multi_label=True), "shape"),
    ]:
        with pytest.raises(InputError, match=reason):
            call()


def test_many_labels_with_segments_base_rates_rules_and_an_update(client):
    scores, labels = np.column_stack([SCORES, SCORES[::-1]]), np.column_stack([Y, Y[::-1]])
    region, rates = SEGMENTS["region"].to_numpy(), {"jazz": 0.3}
    first, later = (
        (scores[part], labels[part], None, None, region[part]) for part in (slice(400), slice(400, N))
    )
    inner = MultiLabelSmartCal(labels=["rock", "jazz"], base_rate=rates)
    local = DecisionRule(min_recall=0.7, calibrator=inner).fit(*first)
    options = {"classes": ["rock", "jazz"], "base_rate": rates, "min_recall": 0.7}
    job = client.wait(client.submit(*first, multi_label=True, **options))
    update = client.wait(client.submit(*later, start_from=job))
    for remote, twin in [(job, local), (update, MultiLabelSmartCal(start_from=local).fit(*later))]:
        found = client.apply(remote, scores, region)
        assert_equal(found["probabilities"], twin.predict_proba(scores, region))
        assert (found["decisions"] == twin.predict(scores, region)).all()
        assert remote.decision["jazz"]["explanation"] == twin.explanation_["jazz"]


def test_base_rates_are_stated_and_estimated(client, platt):
    for rate in (0.02, np.array([0.98, 0.02]), {1: 0.02}):
        assert_equal(
            client.predict_proba(platt, SCORES, base_rate=rate),
            PLATT.with_base_rate(0.02).predict_proba(SCORES),
        )
    assert_equal(client.predict_proba(platt, SCORES), PLATT.predict_proba(SCORES))
    new, options = SCORES[(Y == 1) | (np.arange(N) % 3 == 0)], {"return_interval": True, "confidence": 0.8}
    remote, local = client.estimate_base_rate(platt, new, **options), PLATT.estimate_base_rate(new, **options)
    assert_equal([remote.shares, remote.low, remote.high], [local.shares, local.low, local.high])
    assert_equal(remote.mean_probability, PLATT.predict_proba(new).mean(axis=0))
    assert remote.notes == local.notes
    assert_equal(
        client.estimate_base_rate(platt, SCORES).mean_probability, PLATT.predict_proba(SCORES).mean(0)
    )
    with pytest.raises(ShiftError) as caught:
        client.estimate_base_rate(platt, moved := 0.4 + SCORES / 10)
    assert_equal(caught.value.mean_probability, PLATT.predict_proba(moved).mean(axis=0))


@pytest.mark.parametrize(
    "rule",
    [
        {"costs": pd.DataFrame([[0, 9, 9], [1, 0, 1], [1, 1, 0]], ANIMALS[::-1], ANIMALS[::-1])},
        {"max_error": 0.2, "confidence": 0.8},
    ],
)
def test_decision_rules(client, rule):
    local = DecisionRule(**rule, calibrator=SmartCal(budget=2)).fit(THREE, ANIMALS[CLASS])
    job = client.wait(client.submit(THREE, ANIMALS[CLASS], budget=2, **rule))
    found = client.apply(job, THREE)
    assert job.decision["explanation"] == local.explanation_
    assert list(found["decisions"]) == list(local.predict(THREE))
    assert list(found["accepted"]) == list(local.accepts(THREE))
    assert found["accepted"].any() and found["accepted"].all() == ("costs" in rule)
    with pytest.raises(InputError, match="one of"):
        client.submit(THREE, CLASS, min_recall=0.9, **rule)


def test_sets_beside_a_rule_and_through_an_update(client):
    ids, new = [f"row {k}" for k in range(N)], overconfident(N, 3, seed=1)
    rule = DecisionRule(max_error=0.3, calibrator=SmartCal(budget=1))
    local = ConformalClassifier(method="raps", alpha=0.2, calibrator=rule).fit(THREE, CLASS)
    job = client.wait(client.submit(THREE, CLASS, budget=1, sets="raps", alpha=0.2, max_error=0.3))
    update = client.wait(client.submit(*new, budget=1, start_from=job))
    for remote, twin in [(job, local), (update, SmartCal(budget=1, start_from=local).fit(*new))]:
        found = client.apply(remote, THREE, row_ids=ids)
        assert remote.sets == {"method": "raps", "alpha": 0.2}
        assert (found["sets"] == twin.predict_sets(THREE, ids)).all()
        assert (found["sets"][5:9] == client.apply(remote, THREE[5:9], row_ids=ids[5:9])["sets"]).all()
        assert (found["accepted"] == twin.accepts(THREE)).all()
    assert 0.75 < client.apply(job, new[0])["sets"][np.arange(N), new[1]].mean() < 0.95


def test_misread_rows_are_refused_at_submission_and_kept_out_of_the_knowledge_base(sqlite_server):
    client, before = sqlite_server.client, sqlite_server.client.jobs()
    with pytest.raises(DoubtError) as local:
        SmartCal(budget=1).fit(1 - SCORES, Y)
    with pytest.raises(DoubtError) as remote:
        client.submit(1 - SCORES, Y)
    assert remote.value.doubts == local.value.doubts and client.jobs() == before
    answer = sqlite_server.http.post("/v1/jobs", json={"scores": (1 - SCORES).tolist(), "y": Y.tolist()})
    assert (answer.status_code, answer.json()["detail"]) == (422, str(local.value))

    with pytest.warns(SmartCalWarning) as caught:
        job = client.wait(client.submit(1 - SCORES, Y, budget=1, gain=True, on_doubt="warn"))
    assert job.doubts == list(map(str, local.value.doubts)) and job.gain["verdict"] == "check the input"
    assert caught.pop(DoubtWarning) and job.notes == client.calibrator(job).notes_
    for stated in (None, [0, 1]):
        with pytest.raises(InputError, match="cannot be contributed"):
            client.submit(1 - SCORES, Y, classes=stated, contribute_as="flipped")
    with Store(sqlite_server.kb) as store:
        assert store.query("SELECT * FROM datasets WHERE name = 'flipped'").rows == []


def test_assessments(client):
    options = {"segments": SEGMENTS["region"], "groups": np.arange(N) // 2, "sample_weight": 1.5 + Y}
    remote, local = client.assess(SCORES, Y, **options), assess(SCORES, Y, **options)
    assert (remote.result, str(remote), remote.report) == (as_json(local), str(local), None)
    assert client.assess(1 - SCORES, Y).verdict == "check the input"
    options = {"base_rate": 0.02, "counts": 1 + Y, "positive": 1}
    assert client.assess(SCORES, Y, **options).result == as_json(assess(SCORES, Y, **options))
    models = {
        "raw": SCORES,
        "calibrated": pd.DataFrame(PLATT.predict_proba(SCORES), columns=["p_0", "p_1"]),
    }
    assert client.assess(models, Y).result == as_json(compare(models, Y))


def test_monitoring_with_some_labels_or_none(client, platt):
    months = pd.Series(pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(N) // 7, "D"))
    arrived = pd.Series(1 - Y, dtype="Int64").mask(np.arange(N) > 400)
    for arguments, options, verdict in [
        ((SCORES**3, None), {}, "scores have moved"),
        ((SCORES**0.2, arrived), {"time": months, "period": "month"}, None),
        ((SCORES**3, None), {"time": pd.qcut(months, 3, ["spring", "summer", "autumn"])}, None),
        ((SCORES**3, None), {"time": months.dt.to_period("M")}, None),
    ]:
        remote, local = (
            client.check_drift(platt, *arguments, **options),
            report.check_drift(client.calibrator(platt), *arguments, **options),
        )
        assert remote.result == as_json(local) | {"gain": local.gain and as_json(local.gain)}
        assert (remote.verdict, remote.result["alarm"], remote.version) == (verdict or local.verdict, True, 1)


def test_time_reaches_fits_assessments_and_the_monitor(client):
    random = np.random.default_rng(1)
    days = pd.Series(pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(0, 360, 3000), "D"))
    scores, late = random.uniform(0.02, 0.98, 3000), days >= "2025-07-01"
    y, spelt = (random.random(3000) < scores ** np.where(late, 3, 1)) * 1, days.dt.strftime("%d-%b-%y")

    local = SmartCal(budget=1).fit(scores, y, time=spelt)
    job = client.wait(client.submit(scores, y, time=spelt, budget=1, gain=True))
    assert_equal(client.predict_proba(job, SCORES), local.predict_proba(SCORES))
    assert not np.allclose(
        local.predict_proba(SCORES), SmartCal(budget=1).fit(scores, y).predict_proba(SCORES)
    )
    gain = report.estimate_gain(local, scores, y, time=spelt)
    assert (job.gain["verdict"], job.gain["explanation"]) == (gain.verdict, gain.explanation)
    with pytest.raises(InputError, match="no other row settles it"):
        client.submit(scores, y, time=["01/02/2025", "02/03/2025"] * 1500)

    options = {"time": spelt, "period": "quarter"}
    assessed = client.assess(scores, y, **options)
    assert assessed.result == as_json(assess(scores, y, **options)) and "2025Q3" in assessed.text
    models = {"raw": scores, "squared": scores**2}
    assert client.assess(models, y, **options).result == as_json(compare(models, y, **options))

    before = random.uniform(0.02, 0.98, 3000)
    rule = DecisionRule(min_precision=0.8, calibrator=SmartCal(budget=1))
    client.publish("watched", rule.fit(before, random.random(3000) < before))
    options["segments"] = np.where(np.arange(3000) % 2, "north", "south")
    remote, drift = (
        client.check_drift("watched", scores, y, **options),
        report.check_drift(rule, scores, y, **options),
    )
    assert (remote.alarm, remote.findings, remote.text) == (True, drift.findings, str(drift))
    assert all(any(word in finding for finding in remote.findings) for word in ("2025Q3", "precision"))


def test_codes_of_the_category_type_are_not_cut_into_bands(client):
    shop = pd.Series(np.arange(N) % 200, name="shop").astype("category")
    y = np.random.default_rng(1).random(N) < SCORES ** (0.2 + shop.astype(int) / 40)
    local, banded = (
        SmartCal(budget=1).fit(SCORES, y, segments=column) for column in (shop, shop.astype(int))
    )
    remote = client.fit(SCORES, y, segments=shop, budget=1).predict_proba(SCORES, shop)
    assert_equal(remote, local.predict_proba(SCORES, shop))
    assert not np.allclose(remote, banded.predict_proba(SCORES, shop))


def test_reports_come_as_pages(sqlite_server, platt):
    client = sqlite_server.client
    assessed = client.assess(SCORES, Y, segments=np.where(Y, "<b>", "plain"), report=True)
    for found in (assessed, client.check_drift(platt, SCORES**3, report=True)):
        assert found.report.lower().startswith("<!doctype html>")
        assert found.verdict in found.report.lower()


def test_exports_equal_the_librarys(sqlite_server, platt, tmp_path):
    client, fetched = sqlite_server.client, sqlite_server.client.calibrator(platt)
    sql = {"dialect": "sqlite", "table": "my 'rows' & é", "columns": ["risk"]}
    for name, options in [("c.onnx", {}), ("c.sql", sql), ("c.py", {})]:
        fetched.export(tmp_path / f"local {name}", **options)
        client.export(platt, tmp_path / name, **options)
        assert (tmp_path / name).read_bytes() == (tmp_path / f"local {name}").read_bytes()
    assert_equal(runpy.run_path(tmp_path / "c.py")["predict_proba"]([0.3]), PLATT.predict_proba([0.3])[0])
    for name, options, reason in [
        ("d.txt", {}, "must end in"),
        ("d.sql", {"dialekt": "sqlite"}, "dialekt"),
        ("d.sql", {"dialect": "oracle"}, "dialect must be"),
        ("d.py", {"table": "t"}, "leave them out for calibrator.py"),
    ]:
        with pytest.raises(InputError, match=reason):
            client.export(platt, tmp_path / name, **options)
        assert not (tmp_path / name).exists()


def test_several_scores_with_named_columns_and_gaps(client):
    late = pd.DataFrame(np.log(overconfident(N, 3, 1)[0]), columns=ANIMALS).iloc[:, ::-1]
    late.iloc[::7] = np.nan
    scores, reading = {"early": THREE / 2, "late": late}, {"normalise": True}
    reading["input_kind"] = {"late": "log_probabilities"}
    local = smartcal.StackedSmartCal(**reading).fit(scores, ANIMALS[CLASS])
    job = client.wait(client.submit(scores, ANIMALS[CLASS], combine=True, **reading))
    assert client.calibrator(job).weights_ == local.weights_
    np.testing.assert_allclose(client.predict_proba(job, scores), local.predict_proba(scores), atol=1e-9)
    rows = {"early": THREE[:2].tolist(), "late": [None, late.iloc[1].tolist()]}
    answer = client._connection.compute(f"calibrators/{job.id}/apply", {"scores": rows})
    np.testing.assert_allclose(answer["probabilities"], local.predict_proba(scores)[:2], atol=1e-6)
    with pytest.raises(InputError, match="no search. Leave out budget="):
        client.submit(scores, CLASS, combine=True, budget=3)


def test_an_export_takes_the_tables_names_for_segments(client, tmp_path):
    job = client.wait(client.submit(SCORES, Y, segments=SEGMENTS[["region"]], budget=1))
    client.export(job, tmp_path / "c.sql", segments={"region": "sales area"})
    assert 't."sales area"' in (tmp_path / "c.sql").read_text()


def test_counts_may_stand_for_more_rows_than_the_limit(client):
    grades, y, counts = [0.1, 0.1, 0.4, 0.4, 0.8, 0.8], [0, 1] * 3, np.array([98, 2, 80, 20, 50, 50]) * 10**7
    assert client.assess(grades, y, counts=counts).verdict == "miscalibrated"
    assert client.recommend(grades, y, counts=counts)
    found = client.fit(grades, y, counts=counts).predict_proba([0.1, 0.4, 0.8])[:, 1]
    np.testing.assert_allclose(found, [0.02, 0.2, 0.5], atol=0.002)


@pytest.mark.parametrize("several", [False, True])
def test_chosen_rows_and_the_rate_from_their_labels(client, several):
    scores = {"model": SCORES, "stars": np.where(np.arange(N) % 9, Y + SCORES, np.nan)} if several else SCORES
    options = {"segments": SEGMENTS["tier"], "input_kind": {"stars": "ratings"} if several else "ratings"}
    chosen = client.choose_rows(scores, 120, **options)
    pd.testing.assert_frame_equal(chosen, smartcal.choose_rows(scores, 120, **options))
    y = np.where(np.isin(np.arange(N), chosen["row"]), Y, np.nan)
    local = smartcal.estimate_rate(scores, y, sample_weight=chosen, **options)
    found = client.estimate_rate(scores, y, sample_weight=chosen, **options)
    assert (found.text, found.result["value"]) == (str(local), pytest.approx(local.value))
    if several:
        y = np.where(np.arange(N) < 120, Y, np.nan)
        columns = {name: [None if np.isnan(x) else x for x in values] for name, values in scores.items()}
        sent = {"scores": columns, "y": [None if np.isnan(x) else x for x in y], "combine": True}
        answer = client._connection.compute("rate", sent | {"input_kind": options["input_kind"]})
        assert answer["text"] == str(smartcal.estimate_rate(scores, y, input_kind=options["input_kind"]))
