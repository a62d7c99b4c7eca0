"""``smartcal sample`` and ``smartcal rate``, round after round."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import smartcal


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """The truth about each row of answers.csv."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    logits = rng.normal(np.resize([-5, -1], 3000), 4)
    table = {"text": [f"=answer {i}" for i in range(3000)], "system": np.resize(["a", "b"], 3000)}
    stars = np.digitize(logits + rng.normal(size=3000), [-4, -1, 1, 4]) + 1
    pd.DataFrame(table | {"score": expit(logits - 3), "stars": stars}).to_csv("answers.csv", index=False)
    return np.where(rng.random(3000) < expit(logits), "pass", "fail")


def label(name, truth):
    table = pd.read_csv(name)
    table["label"] = table["label"].astype(object).fillna(pd.Series(truth[table["sampled_row"] - 2]))
    table.sample(frac=1, random_state=0).to_csv(name, index=False)
    return table


@pytest.mark.parametrize("scores", [("--scores", "score"), ("--combine", "score,stars=ratings")])
def test_two_rounds_give_the_librarys_rate(command, answers, scores):
    given = ("answers.csv", *scores, "--by", "system")
    command("sample", *given, "--rows", 60, "--out", "first.csv")
    before = label("first.csv", answers)
    assert (before["text"] == "'=answer " + (before["sampled_row"] - 2).astype(str)).all()
    command("sample", *given, "--labels-from", "first.csv", "--rows", 90, "--out", "second.csv")
    assert pd.read_csv("second.csv")["label"].isna().tolist() == [False] * 60 + [True] * 90
    both, table = label("second.csv", answers), pd.read_csv("answers.csv")
    assert both["sampling_weight"][:60].sum() == pytest.approx(before["sampling_weight"].sum())

    found = json.loads(command("rate", *given, "--labels-from", "second.csv", "--json").out)
    picked = pd.DataFrame({"row": both["sampled_row"] - 2, "weight": both["sampling_weight"]})
    y = np.where(table.index.isin(picked["row"]), answers, None)
    reading = {"scores": table["score"]}
    if "--combine" in scores:
        reading = {"scores": table[["score", "stars"]], "input_kind": {"stars": "ratings"}}
    expected = smartcal.estimate_rate(**reading, y=y, segments=table["system"], sample_weight=picked)
    assert found["value"] == pytest.approx(expected.value) and found["positive"] == "pass"
    # A 95% interval misses one draw in twenty, so this allows three standard errors.
    assert abs(found["value"] - np.mean(answers == "pass")) < 0.75 * (found["high"] - found["low"])
    assert "a minus b" in command("rate", *given, "--labels-from", "second.csv", "--width", 0.05).out


def test_a_fit_on_a_sample_uses_its_weights_unasked(command, answers):
    command("sample", "answers.csv", "--scores", "score", "--rows", 400, "--out", "chosen.csv")
    chosen = label("chosen.csv", answers)
    command("fit", "chosen.csv", "--scores", "score", "--out", "c.json")
    weighted = np.average(chosen["label"] == "pass", weights=chosen["sampling_weight"])
    assert abs(weighted - np.mean(chosen["label"] == "pass")) > 0.05
    assert smartcal.load("c.json").fitted_base_rate_[1] == pytest.approx(weighted, abs=1e-3)


def test_a_fit_takes_a_samples_labels_beside_the_file_that_it_came_from(command, answers):
    command("sample", "answers.csv", "--scores", "score", "--rows", 200, "--out", "a.csv")
    table, fit = label("a.csv", answers), ("--scores", "score", "--budget", 1, "--folds", 2)
    table.drop(columns=["score", "text"]).to_csv("b.csv", index=False)
    command("fit", "answers.csv", "--labels-from", "b.csv", *fit, "--out", "c.json")
    share = np.average(table["label"] == "pass", weights=table["sampling_weight"])
    assert smartcal.load("c.json").fitted_base_rate_[1] == pytest.approx(share)
    flags = "--labels-from", "b.csv", "--scores", "score", "--confidence", 0.8, "--plot", "r.svg"
    assert "80% confidence" in command("rate", "answers.csv", *flags).out
    assert "80% interval" in Path("r.svg").read_text()


def test_a_sample_of_a_file_that_has_changed_is_refused(command, answers):
    command("sample", "answers.csv", "--scores", "score", "--rows", 30, "--out", "chosen.csv")
    label("chosen.csv", answers)
    pd.read_csv("answers.csv").sort_values("score").to_csv("answers.csv", index=False)
    result = command("rate", "answers.csv", "--scores", "score", "--labels-from", "chosen.csv", code=2)
    assert "has changed since" in result.err


def test_labels_in_the_file_itself_are_kept_and_used(command, answers):
    table = pd.read_csv("answers.csv").assign(label=np.where(np.arange(3000) < 50, answers, None))
    table.to_parquet("some.parquet")
    assert "50 labels" in command("rate", "some.parquet", "--scores", "score").out
    command("sample", "some.parquet", "--scores", "score", "--rows", 20, "--out", "more.csv")
    more = pd.read_csv("more.csv")
    assert more["label"].notna().sum() == 50 and len(more) == 70 and (more["sampling_weight"][:50] == 1).all()


def test_a_file_without_labels_is_pointed_to_sample(command, answers):
    assert "smartcal sample" in command("rate", "answers.csv", "--scores", "score", code=2).err


def rate(command, *arguments):
    return json.loads(command("rate", *arguments, "--json").out)


def test_a_judges_words_with_gaps_and_labels_that_are_all_alike(command, answers):
    rng, rows = np.random.default_rng(1), np.arange(3000)
    verdict = np.where(rng.random(3000) < 0.9, answers, "fail")
    table = pd.DataFrame({"verdict": np.where((answers == "fail") & (rows % 3 == 0), "", verdict)})
    table.assign(label=np.where(rows < 300, answers, "NA")).to_csv("words.csv", index=False)
    found = rate(command, "words.csv", "--scores", "verdict")
    assert found["n_rows"] == 3000 and found["low"] < np.mean(answers == "pass") < found["high"]
    assert found["worth"] > 450
    table.assign(label=np.where(rows < 50, "fail", "")).to_csv("alike.csv", index=False)
    found = rate(command, "alike.csv", "--scores", "verdict", "--positive", "pass")
    assert (found["positive"], found["n_labels"]) == ("pass", 50) and found["value"] < 0.05


@pytest.mark.parametrize(
    ("letters", "scores"),
    [
        ("AB", "--scores=confidence"),
        ("ABCD", "--scores=confidence"),
        ("ABCD", "--combine=confidence,stars=ratings"),
    ],
)
def test_an_answer_beside_its_key_gives_each_systems_share_of_right_ones(command, answers, letters, scores):
    table, rng = pd.read_csv("answers.csv"), np.random.default_rng(1)
    said, names = rng.integers(len(letters), size=3000), np.array(list(letters))
    key = names[(said + (answers == "fail")) % len(letters)]
    table = table.rename(columns={"score": "confidence"}).assign(answer=names[said])
    table.assign(key=np.where(table.index < 100, key, "")).to_csv("quiz.csv", index=False)
    given = ("quiz.csv", scores, "--by", "system", "--positive", "right")
    command("sample", *given, "--rows", 100, "--out", "chosen.csv")
    chosen = pd.read_csv("chosen.csv")
    assert chosen["key"].isna().sum() == 100 and "label" not in chosen
    chosen.assign(key=key[chosen["sampled_row"] - 2]).to_csv("chosen.csv", index=False)
    found = rate(command, *given, "--labels-from", "chosen.csv")
    assert [part["segment"] for part in found["segments"]] == ["a", "b"] and found["n_labels"] == 200
    # A 95% interval misses one draw in twenty, so this allows three standard errors.
    assert abs(found["value"] - np.mean(answers == "pass")) < 0.75 * (found["high"] - found["low"])


def test_rows_of_several_classes_are_chosen_before_any_label(command, answers):
    proba = np.random.default_rng(0).dirichlet([0.3] * 3, 500)
    pd.DataFrame(proba, columns=["p_ant", "p_bee", "p_cat"]).to_csv("three.csv", index=False)
    command("sample", "three.csv", "--positive", "bee", "--rows", 50, "--out", "chosen.csv")
    expected = smartcal.choose_rows(proba, 50, positive=1)["row"]
    assert (pd.read_csv("chosen.csv")["sampled_row"] - 2).tolist() == expected.tolist()


SAMPLE, QUICK = ("sample", "answers.csv", "--scores", "score"), ("--budget", 1, "--folds", 2)


@pytest.mark.parametrize("column", ["label", "my own"])
def test_a_sample_never_replaces_labels(command, answers, column):
    for _ in range(2):
        command(*SAMPLE, "--rows", 30, "--out", "a.csv")
    pd.read_csv("a.csv").assign(**{column: ["pass", "fail"] * 5 + [None] * 20}).to_csv("a.csv", index=False)
    before = Path("a.csv").read_bytes()
    assert "labels on 10 rows" in command(*SAMPLE, "--rows", 30, "--out", "a.csv", code=2).err
    assert Path("a.csv").read_bytes() == before
    again = (*SAMPLE, "--labels-from", "a.csv", "--label", column, "--rows", 5, "--out", "b.xlsx")
    for _ in range(2):
        command(*again)
    pd.read_excel("b.xlsx").fillna({column: "pass"}).to_excel("b.xlsx", index=False)
    assert "labels on 5 rows" in command(*again, code=2).err


def test_the_column_for_the_labels_can_be_named(command, answers):
    command(*SAMPLE, "--label", "human", "--rows", 30, "--out", "a.csv")
    table = pd.read_csv("a.csv")
    assert "label" not in table and table["human"].isna().all()
    table.assign(human=answers[table["sampled_row"] - 2]).to_csv("a.csv", index=False)
    assert rate(command, *SAMPLE[1:], "--labels-from", "a.csv")["n_labels"] == 30


@pytest.mark.parametrize("files", [("a.csv",), ("answers.csv", "--labels-from", "a.csv")])
def test_a_fit_takes_a_sample_that_is_labelled_in_part(command, answers, files):
    command(*SAMPLE, "--rows", 200, "--out", "a.csv")
    table = label("a.csv", answers)
    table.assign(label=table["label"][:150]).to_csv("a.csv", index=False)
    assert "Left out 50 chosen" in command("fit", *files, "--scores", "score", *QUICK, "--out", "c.json").err
    share = np.average(table["label"][:150] == "pass", weights=table["sampling_weight"][:150])
    assert smartcal.load("c.json").fitted_base_rate_[1] == pytest.approx(share)


def test_apply_says_how_often_the_rule_abstained(command, answers):
    scores = pd.read_csv("answers.csv")["score"]
    rule = smartcal.DecisionRule(max_error=0.05, calibrator=smartcal.make_calibrator("platt"))
    rule.fit(scores, answers).save("c.json")
    said = command("apply", "c.json", "answers.csv", "--out", "d.csv").err
    assert f"abstains on {np.sum(~rule.accepts(scores)):,} of 3,000 rows" in said


def test_mistakes_in_the_labels_are_found_in_their_own_file(command, answers):
    command(*SAMPLE, "--rows", 30, "--out", "a.csv")
    table, given = label("a.csv", answers), ("rate", *SAMPLE[1:], "--labels-from")
    table.assign(label=table["label"].mask(table.index == 5, "fial")).to_csv("typo.csv", index=False)
    said = command(*given, "typo.csv", code=2).err
    assert "'fial', is in typo.csv, line 7." in said and "answers.csv" not in said
    pd.concat([table, table[:1]]).to_csv("both.csv", index=False)
    assert "both.csv, line 32: an earlier row" in command(*given, "both.csv", code=2).err
    assert "takes one file" in command(*given, "typo.csv", "--labels-from", "a.csv", code=2).err


@pytest.mark.parametrize("scores", [("--scores", "score"), ("--combine", "score,stars", "--kind", "ratings")])
def test_a_rate_says_when_the_scores_are_for_the_other_class(command, answers, scores):
    words = np.where(answers == "pass", "faithful", "made up")
    table = pd.read_csv("answers.csv")
    table.assign(label=np.where(table.index < 200, words, None)).to_csv("a.csv", index=False)
    said = command("rate", "a.csv", *scores).err
    assert "high scores mean the other class" in said and said.count("the ratings in") <= 1
    assert "other class" not in command("rate", "a.csv", *scores, "--positive", "faithful").err


@pytest.mark.parametrize("kept", [[], ["sampling_weight"]])
def test_a_sample_that_lost_its_added_columns_is_refused(command, answers, kept):
    command(*SAMPLE, "--rows", 100, "--out", "a.csv")
    sheet = label("a.csv", answers)
    sheet[["sampled_row", "label", *kept]][:60].to_csv("bare.csv", index=False)
    pd.read_csv("answers.csv").assign(id=np.arange(3000) + 2).to_csv("ids.csv", index=False)
    bare = ("ids.csv", "--scores", "score", "--labels-from", "bare.csv", "--id", "id=sampled_row")
    pasted = sheet.set_index(sheet["sampled_row"] - 2)["label"]
    pd.read_csv("answers.csv").assign(label=pasted).to_csv("pasted.csv", index=False)
    for name, *more in [
        ("rate",),
        ("check", "--skip-incomplete"),
        ("fit", "--skip-incomplete", "--out", "c.json"),
        ("sample", "--rows", 10, "--out", "b.csv"),
    ]:
        for file, given in (("bare.csv", bare), ("pasted.csv", ("pasted.csv", "--scores", "score"))):
            assert f"chose the labelled rows of {file}" in command(name, *given, *more, code=2).err
    if kept:
        assert "Read 60 rows" in command("check", *bare, "--weight", *kept, "--skip-incomplete").err


def test_weights_of_your_own_draw_are_needed_only_beside_the_labels(command, answers):
    table = pd.read_csv("answers.csv").rename_axis("id")
    chance = 0.03 + 0.3 * table["score"]
    drawn = np.random.default_rng(0).random(len(table)) < chance
    labels = pd.DataFrame({"label": answers, "w": 1 / chance})[drawn]
    table.to_csv("all.csv")
    labels.to_csv("labels.csv", index_label="id")
    given = ("all.csv", "--scores", "score", "--labels-from", "labels.csv", "--id", "id", "--weight", "w")

    found, both = json.loads(command("rate", *given, "--json").out), table.join(labels)
    expected = smartcal.estimate_rate(both["score"], both["label"], sample_weight=both["w"])
    assert [found[name] for name in ("value", "low", "high")] == pytest.approx(
        [expected.value, expected.low, expected.high]
    )
    assert expected.low < np.mean(answers == "pass") < expected.high

    labels.assign(w=labels["w"].iloc[1:]).to_csv("labels.csv", index_label="id")
    assert f"line {labels.index[0] + 2}: no value for" in command("rate", *given, code=2).err


def test_other_labels_without_weights_are_said_to_count_as_a_random_draw(command, answers):
    command(*SAMPLE, "--rows", 100, "--seed", 1, "--out", "a.csv")
    label("a.csv", answers)[["sampled_row", "label"]].to_csv("bare.csv", index=False)
    pd.read_csv("answers.csv").assign(id=np.arange(3000) + 2).to_csv("ids.csv", index=False)
    bare = ("ids.csv", "--scores", "score", "--labels-from", "bare.csv", "--id", "id=sampled_row")
    fit, assumed = ("fit", *bare, "--calibrators", "platt", "--out", "c.json"), "taken for a random draw"
    assert assumed not in command("rate", *SAMPLE[1:], "--labels-from", "a.csv").err
    assert assumed in command(*fit, code=2).err
    assert assumed in command(*fit, "--skip-incomplete").err
    pd.DataFrame({"sampled_row": np.arange(2, 202), "label": answers[:200]}).to_csv("bare.csv", index=False)
    assert command("rate", *bare).err.count(assumed) == 1


def test_a_rule_that_falls_short_names_its_flag(command, answers):
    pd.read_csv("answers.csv").assign(label=answers)[:300].to_csv("few.csv", index=False)
    given = ("few.csv", "--scores", "score", "--calibrators", "platt", "--max-error", 0.001)
    printed = command("fit", *given, "--out", "c.json", "--report", "r.html").out
    for text in (printed, Path("r.html").read_text("utf-8")):
        assert "they meet is --max-error 0." in text and "max_error" not in text
    assert "max_error=0." in smartcal.load("c.json").calibration_.rule.explanation


def test_a_checks_report_has_the_plan_of_rows(command, answers):
    pd.read_csv("answers.csv").assign(label=answers).to_csv("all.csv", index=False)
    printed = command(
        "check", "all.csv", "--scores", "score", "--width", "auc=0.02", "--report", "r.html"
    ).out
    needs = printed[printed.index("The validation needs") :].split(" with")[0]
    assert needs in Path("r.html").read_text("utf-8")
