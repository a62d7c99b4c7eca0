"""The flags of ``fit``, ``apply`` and ``report`` for doubts, populations, decisions and monitoring."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import smartcal
from smartcal.calibration import order_breaks

QUICK = ("--budget", 2, "--folds", 2)


def month(seed=0, n_rows=1200, shift=0.0, moved=0.0):
    """An overconfident model that is also too low in the north and too high in the south."""
    rng = np.random.default_rng(seed)
    logit, north = rng.normal(moved, 1.5, n_rows), rng.random(n_rows) < 0.5
    y = rng.logistic(size=n_rows) < logit + shift + np.where(north, 1, -1)
    columns = {
        "score": expit(2 * logit).round(5),
        "region": np.where(north, "north", "south"),
        "label": y * 1,
    }
    return pd.DataFrame(columns)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    month().to_csv("a.csv", index=False)


@pytest.fixture
def fit(command):
    return lambda *flags, code=0: command("fit", "a.csv", "--out", "c.json", *flags, *QUICK, code=code)


@pytest.fixture
def apply(command):
    return lambda *flags: pd.read_csv(io.StringIO(command("apply", "c.json", "a.csv", *flags).out))


def save_platt(frame):
    smartcal.make_calibrator("platt").fit(frame[["score"]], frame["label"]).save("c.json")


def test_a_doubt_stops_the_fit_and_nothing_is_written(fit):
    save_platt(month(seed=1))
    good = Path("c.json").read_bytes()
    month(seed=2).assign(score=lambda frame: 1 - frame["score"]).to_csv("a.csv", index=False)
    stopped = fit("--report", "r.html", code=2)
    assert stopped.err.count("--positive 0") == 1 and "positive=" not in stopped.err and not stopped.out
    assert Path("c.json").read_bytes() == good and len(list(Path().iterdir())) == 2

    found = json.loads(fit("--on-doubt", "warn", "--json", "--report", "r.html").out)
    assert (found["verdict"], found["doubts"][0]["flag"]) == ("check the input", "--positive 0")
    assert "Check the input" in Path("r.html").read_text(encoding="utf-8")
    assert smartcal.load("c.json").doubts_[0].kind == "reversed"
    assert fit("--positive", 0).out.startswith("Helps.")


def test_a_doubt_in_the_test_file_stops_it_too(fit):
    month(seed=1).assign(score=lambda frame: 1 - frame["score"]).to_csv("b.csv", index=False)
    fit("--test", "b.csv", "--report", "r.html", code=2)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv"]
    assert fit("--test", "b.csv", "--on-doubt", "warn").out.startswith("Check the input.")


def test_a_report_that_cannot_be_written_leaves_the_calibrator_as_it_was(fit):
    save_platt(month(seed=1))
    before = Path("c.json").read_bytes()
    assert "device" in fit("--report", os.devnull, code=2).err
    assert Path("c.json").read_bytes() == before and len(list(Path().iterdir())) == 2


def test_an_update_keeps_and_prints_the_rule_and_the_sets(fit, apply):
    fit("--min-recall", 0.9, "--sets", "lac", "--alpha", 0.2)
    month(seed=1, n_rows=2000, shift=-1).to_csv("a.csv", index=False)
    printed, updated = fit("--start-from", "c.json").out, smartcal.load("c.json")
    assert updated.explanation_ in printed and "LAC prediction sets" in printed and "80% of rows" in printed
    month(seed=2, n_rows=5000, shift=-1).to_csv("a.csv", index=False)
    found = apply()
    assert found.query("label == 1")["calibrated_decision"].mean() > 0.88
    covered = [y in json.loads(each) for y, each in zip(found["label"], found["calibrated_set"], strict=True)]
    # One fit's coverage has a standard error of 0.012.
    assert np.mean(covered) == pytest.approx(0.8, abs=0.04)


def test_an_update_changes_only_the_part_of_a_goal_that_is_given(fit):
    fit("--min-recall", 0.9, "--confidence", 0.95, "--sets", "lac")
    month(seed=1).to_csv("a.csv", index=False)
    found = json.loads(fit("--start-from", "c.json", "--min-recall", 0.8, "--alpha", 0.2, "--json").out)
    assert found["sets"] == {"method": "lac", "alpha": 0.2}
    assert [found["decision"]["guarantee"][name] for name in ("level", "confidence")] == [0.8, 0.95]


def test_counts_give_the_calibrator_of_the_repeated_rows(fit, apply):
    frame = month().assign(score=lambda frame: frame["score"].round(1).clip(0.05, 0.95))
    table = frame.groupby("score")["label"].agg(n="size", hits="sum").reset_index()
    table.to_csv("a.csv", index=False)
    fit("--count", "n", "--events", "hits", "--calibrators", "platt", "--no-blend")
    expected = smartcal.SmartCal(budget=2, calibrators=["platt"], blend=False).fit(
        frame["score"], frame["label"]
    )
    found = smartcal.load("c.json").predict_proba(table["score"])
    np.testing.assert_allclose(found, expected.predict_proba(table["score"]), atol=0.01)


def test_many_labels_with_segments_base_rates_rules_and_an_update(command, apply):
    def write(seed):
        first, second = month(seed, 2000), month(seed + 10, 2000)
        columns = {"p_rock": first["score"], "p_jazz": second["score"], "region": first["region"]}
        pd.DataFrame(columns | {"y_rock": first["label"], "y_jazz": second["label"]}).to_csv(
            "a.csv", index=False
        )

    fit = "fit", "a.csv", "--label", "y_*", "--out", "c.json", "--folds", 2
    write(0)
    command(*fit, "--multi-label", "--base-rate", "jazz=0.1")
    assert smartcal.load("c.json").base_rate_[1] == 0.1
    printed = command(*fit, "--multi-label", "--by", "region", "--min-recall", 0.8).out
    assert "\nrock: " in printed and "\njazz: " in printed
    write(1)
    found = json.loads(command(*fit, "--start-from", "c.json", "--json").out)
    assert {label: rule["guarantee"]["level"] for label, rule in found["decision"].items()} == {
        "rock": 0.8,
        "jazz": 0.8,
    }
    write(2)
    found = apply()
    assert (found["calibrated_p_rock"] - found["y_rock"]).groupby(found["region"]).mean().abs().max() < 0.06
    assert found.query("y_jazz == 1")["calibrated_decision"].str.contains("jazz").mean() > 0.78


def test_preserve_and_no_blend_reach_the_search(fit):
    frame = month().assign(score=lambda frame: (frame["score"] + 0.7) % 1)
    frame.to_csv("a.csv", index=False)
    fit("--preserve", "ranking", "--on-doubt", "warn")
    assert not order_breaks(smartcal.load("c.json"))
    fit("--preserve", "none", "--no-blend", "--calibrators", "histogram", "--on-doubt", "warn")
    expected = smartcal.SmartCal(
        budget=2, preserve=None, blend=False, calibrators=["histogram"], on_doubt="warn"
    )
    with pytest.warns(smartcal.SmartCalWarning):
        expected.fit(frame["score"], frame["label"])
    assert smartcal.load("c.json").calibration_.map.to_dict() == expected.calibration_.map.to_dict()
    assert order_breaks(expected)


def test_base_rates_at_fit_and_at_apply(fit, apply, command):
    frame = month()
    weights = np.where(frame["label"], 0.05 / frame["label"].mean(), 0.95 / (1 - frame["label"].mean()))
    fit("--base-rate", "5%")
    assert np.average(apply()["calibrated_p_1"], weights=weights) == pytest.approx(0.05, rel=0.1)
    assert apply("--base-rate", f"1={frame['label'].mean()}")["calibrated_p_1"].mean() == pytest.approx(
        0.5, abs=0.04
    )


def test_a_file_of_the_first_release_takes_its_fitted_shares(command, apply):
    old = Path(__file__).parents[1] / "promises" / "format-1" / "calibrator-binary.json"
    Path("c.json").write_bytes(old.read_bytes())
    flags = "--scores", "score", "--base-rate", 0.1
    assert "--fitted-base-rate" in command("apply", "c.json", "a.csv", *flags, code=2).err
    before, after = (
        apply(*more).filter(like="calibrated_p_").to_numpy()
        for more in (flags[:2], (*flags, "--fitted-base-rate", 0.5))
    )
    np.testing.assert_allclose(9 * after[:, 1] * before[:, 0], before[:, 1] * after[:, 0], atol=1e-9)


def test_segments_are_found_again_by_their_name(fit, apply, command):
    fit("--by", "region")
    frame = month(seed=1)
    frame.assign(region=frame["region"].str.upper()).to_csv("a.csv", index=False)
    expected = smartcal.load("c.json").predict_proba(frame["score"], frame[["region"]])[:, 1]
    np.testing.assert_allclose(apply()["calibrated_p_1"], expected)
    assert (pd.Series(expected) - frame["label"]).groupby(frame["region"]).mean().abs().max() < 0.06
    assert command("report", "c.json", "a.csv").out.startswith("No sign of drift.")
    frame.rename(columns={"region": "area"}).to_csv("a.csv", index=False)
    assert "no column 'region'. Give --without-segments" in command("apply", "c.json", "a.csv", code=2).err
    np.testing.assert_allclose(apply("--by", "area")["calibrated_p_1"], expected)


def test_an_update_may_replace_the_file_that_it_starts_from(fit, apply):
    save_platt(month(seed=1, n_rows=5000))
    month(n_rows=40).to_csv("a.csv", index=False)
    before = apply()["calibrated_p_1"]
    fit("--start-from", "c.json")
    assert (apply()["calibrated_p_1"] - before).abs().max() < 0.05
    assert "very rows" in fit("--start-from", "c.json", code=2).err


def test_a_confidence_alone_becomes_the_chance_of_being_right(fit, apply, command):
    def answers(seed):
        rng = np.random.default_rng(seed)
        said, confidence = rng.integers(3, size=900), rng.uniform(0.5, 1, 900).round(2)
        right = rng.random(900) < confidence * np.where(said == 0, 0.5, 1)
        names = np.array(list("ABC"))
        return pd.DataFrame(
            {"answer": names[said], "confidence": confidence, "gold": names[np.where(right, said, said - 1)]}
        )

    answers(0).to_csv("a.csv", index=False)
    assert "the predicted class in 'answer'" in fit().err
    assert fit("--predicted", "answer").out.startswith("Helps.")
    answers(1).to_csv("a.csv", index=False)
    by_answer = apply().groupby("answer")["calibrated_p_right"].mean()
    np.testing.assert_allclose(by_answer, [0.375, 0.75, 0.75], atol=0.08)
    assert command("report", "c.json", "a.csv").out.startswith("No sign of drift.")


@pytest.mark.parametrize("layout", ["columns", "tags", "lists"])
def test_many_labels(command, apply, layout):
    def tagged(seed):
        rng, names = np.random.default_rng(seed), np.array(["rock", "jazz", "live"])
        logits = rng.normal(-1, 1.5, (400, 3))
        scores, y = expit(2 * logits).round(4), (rng.logistic(size=logits.shape) < logits) * 1
        named = {f"p_{name}": scores[:, k] for k, name in enumerate(names)}
        columns = {
            "columns": {**named, **{f"y_{names[k]}": y[:, k] for k in (2, 0, 1)}},
            "tags": {**named, "labels": [";".join(names[row == 1]) for row in y]},
            "lists": {"probs": scores.tolist(), "labels": y.tolist()},
        }
        pd.DataFrame(columns[layout]).to_csv("a.csv", index=False)
        return scores, y

    scores, y = tagged(0)
    flags = ["--out", "c.json", "--folds", 2, *(["--label", "y_*"] if layout == "columns" else [])]
    assert "--multi-label" in command("fit", "a.csv", *flags, code=2).err
    assert command("fit", "a.csv", *flags, "--multi-label").out.startswith("Helps.")
    expected = smartcal.MultiLabelSmartCal().fit(scores, y).predict_proba(tagged(1)[0])
    found = apply()
    np.testing.assert_allclose(found.filter(like="calibrated_p_"), expected)
    assert (
        found["calibrated_labels"].map(json.loads).map(len).tolist() == (expected > 0.5).sum(axis=1).tolist()
    )
    assert json.loads(command("report", "c.json", "a.csv", "--json").out)["verdict"] == "helps"


@pytest.mark.parametrize("costs", ["fp=1,fn=4", "0,1;4,0", "[[0, 1], [4, 0]]"])
def test_apply_writes_the_decision_of_least_cost(fit, apply, costs):
    assert json.loads(fit("--costs", costs, "--json").out)["decision"]["rule"]["costs"] == [[0, 1], [4, 0]]
    found = apply()
    assert found["calibrated_decision"].tolist() == (found["calibrated_p_1"] > 0.2).tolist()


def test_guarantees_hold_on_new_rows(fit, apply):
    def on_new_rows(*flags):
        month(n_rows=3000).to_csv("a.csv", index=False)
        fit(*flags)
        month(seed=1, n_rows=5000).to_csv("a.csv", index=False)
        return apply()

    found = on_new_rows("--max-error", 0.15)
    accepted = found[found["calibrated_accepted"]]
    assert len(accepted) > 500 and (accepted["calibrated_decision"] != accepted["label"]).mean() < 0.165
    assert found["calibrated_decision"].isna().tolist() == (~found["calibrated_accepted"]).tolist()
    # Each bound allows two standard errors for the new rows.
    assert 0.775 < on_new_rows("--min-precision", 0.8).query("calibrated_decision == 1")["label"].mean() < 0.9
    assert 0.885 < on_new_rows("--min-recall", 0.9).query("label == 1")["calibrated_decision"].mean() < 0.96


def test_the_positive_class_is_asked_for_and_believed(fit, apply, command):
    frame = month()
    columns = {"p_fraud": frame["score"], "p_legit": 1 - frame["score"]}
    pd.DataFrame(columns | {"label": np.where(frame["label"], "fraud", "legit")}).to_csv("a.csv", index=False)
    for flags in (("--base-rate", 0.02), ("--min-recall", 0.9), ("--costs", "fp=1,fn=4")):
        assert "with --positive" in fit(*flags, code=2).err
    fit()
    assert "'fraud=0.02'" in command("apply", "c.json", "a.csv", "--base-rate", 0.02, code=2).err

    fit("--positive", "fraud", "--base-rate", 0.02)
    assert smartcal.load("c.json").base_rate_.tolist() == [0.02, 0.98]
    fit("--positive", "fraud", "--costs", "fp=1,fn=4")
    found = apply()
    assert (found["calibrated_decision"] == "fraud").tolist() == (found["calibrated_p_fraud"] > 0.2).tolist()
    fit("--positive", "fraud", "--min-recall", 0.95)
    assert (apply().query("label == 'fraud'")["calibrated_decision"] == "fraud").mean() > 0.95


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--min-recall 0.9 --max-error 0.1", "got --max-error and --min-recall"),
        ("--confidence 0.95", "--confidence is the level of"),
        ("--multi-label --no-blend", "Leave out --budget, --no-blend"),
        ("--preserve order", "'ranking'"),
        ("--base-rate 5", "divide by 100"),
        ("--base-rate much", "'much', which is not a number"),
        ("--costs tp=1", "fp=1,fn=20"),
        ("--costs 0,1,2;1,0,2", "costs"),
        ("--time-limit 0", "--time-limit must be above 0"),
        ("--by town", "no column 'town'"),
        ("--by label", "only one role"),
    ],
)
def test_flags_that_cannot_be_met_are_refused(fit, flags, message):
    assert message in fit(*flags.split(), code=2).err and not Path("c.json").exists()


def test_a_time_limit_that_has_passed_still_gives_a_calibrator_and_a_verdict(fit):
    assert "time limit" in fit("--time-limit", 1e-6).err
    assert smartcal.load("c.json").predict_proba([0.95])[0, 1] < 0.9


def test_apply_counts_scores_outside_the_fitted_range(command):
    save_platt(month().query("0.2 < score < 0.8"))
    Path("a.csv").write_text("score\n0.01\n0.5\n0.99\n0.6\n")
    assert "2 of 4 rows (50%) have a score outside" in command("apply", "c.json", "a.csv").err


def test_report_without_labels_and_with_some(command):
    save_platt(month(seed=1, n_rows=3000))
    month().drop(columns="label").to_csv("a.csv", index=False)
    calm = command("report", "c.json", "a.csv", "--fail-on-drift", "--out", "r.html")
    assert "no labels" in calm.err and calm.out.startswith("No sign of drift.")
    month(moved=1).drop(columns="label").to_csv("a.csv", index=False)
    assert command("report", "c.json", "a.csv").out.startswith("Scores have moved.")
    command("report", "c.json", "a.csv", "--fail-on-drift", code=3)
    month(shift=1.5).assign(label=lambda frame: frame["label"].where(frame.index < 500)).to_csv("a.csv")
    late = command("report", "c.json", "a.csv", "--json", "--fail-on-drift", code=3)
    assert "which 700 rows lack" in late.err and json.loads(late.out)["drift"]["verdict"] == "drifted"


def test_report_by_period_names_the_month_that_moved(command):
    save_platt(month(seed=9, n_rows=3000))
    months = [month(seed, 600, shift=1.5 * (seed == 3)).assign(day=f"2025-0{seed}-15") for seed in (1, 2, 3)]
    pd.concat(months).to_csv("a.csv", index=False)
    found = json.loads(
        command("report", "c.json", "a.csv", "--time", "day", "--period", "month", "--json").out
    )
    assert [period["verdict"] == "drifted" for period in found["drift"]["periods"]] == [False, False, True]


def test_later_files_are_read_with_the_label_column_of_the_fit(fit, command):
    month().rename(columns={"label": "loan_status"}).to_csv("a.csv", index=False)
    fit("--label", "loan_status", "--calibrators", "platt")
    later = month(seed=1)[["score", "label"]].rename(columns={"label": "loan_status"})
    later.loc[::3, "loan_status"] = 1
    later.to_csv("b.csv", index=False)
    assert command("report", "c.json", "b.csv", "--fail-on-drift", code=3).out.startswith("Drifted")
    assert "from 'loan_status'" in command("fit", "b.csv", "--start-from", "c.json", "--out", "d.json").err
    for unlabelled in (later.assign(loan_status=None), later[["score"]]):
        unlabelled.to_csv("b.csv", index=False)
        assert "Only labels can confirm" in command("report", "c.json", "b.csv").out
