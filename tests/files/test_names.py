"""Names, segments and counts mean in a file what they mean in the library."""

import io
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import expit, logit, softmax

import smartcal
from smartcal import InputError, make_calibrator
from smartcal.errors import DoubtError
from smartcal.files import FileOptions, Predictions, apply_to_file, read_compared_rows, read_rows

N = 600
RNG = np.random.default_rng(0)
P = expit(RNG.normal(-0.5, 1.5, N)).round(4)
Y = (RNG.random(N) < P) * 1
PROBA = RNG.dirichlet([0.6] * 3, N).round(4)
CODES = np.array([RNG.choice(3, p=row / row.sum()) for row in PROBA])
PETS = np.array(["cat", "dog", "fox"])
CHANCES = expit(RNG.normal(-1, 1.5, (N, 3))).round(4)
MARKS = (RNG.random((N, 3)) < CHANCES) * 1
SIDE = np.arange(N) % 2
Y_BY_SIDE = (RNG.random(N) < expit(logit(P) + 3 * SIDE - 1.5)) * 1


@pytest.fixture
def save(tmp_path):
    def save(columns, name="a.csv", **keywords):
        frame, path = pd.DataFrame(columns), tmp_path / name
        if path.suffix == ".jsonl":
            frame.to_json(path, orient="records", lines=True)
        else:
            frame.to_csv(path, index=False, **keywords)
        return path

    return save


def fitted(path, estimator=None, **options):
    rows = read_rows(path, FileOptions(**options))
    estimator = estimator or smartcal.SmartCal(calibrators=["platt"], budget=1, **rows.reading)
    return estimator.fit_sample(*rows.gated(estimator), rows.findings)


def applied(calibrator, path, **options):
    apply_to_file(calibrator, path, stream := io.BytesIO(), FileOptions(**options))
    return pd.read_csv(io.BytesIO(stream.getvalue()), keep_default_na=False)


def by_pet(pattern, matrix):
    return {pattern.format(name): matrix[:, k] for k, name in enumerate(PETS)}


@pytest.mark.parametrize(
    ("at_fit", "later"),
    [
        (["01", "02"], ["1", "2"]),
        (["1", "2"], ["01", "2.0"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["North", "South"], ["north ", "SOUTH"]),
        (["5%", "(2)"], ["5%", "(2)"]),
        (["NA", "None"], ["NA", "None"]),
        (["false", "true"], ["0", "1"]),
    ],
)
def test_a_segment_is_found_as_the_library_finds_it(save, at_fit, later):
    model = fitted(save({"label": Y_BY_SIDE, "score": P, "seg": np.array(at_fit)[SIDE]}), by=["seg"])
    expected = model.predict_proba([0.3, 0.3], {"seg": at_fit})[:, 1]
    assert expected[1] - expected[0] > 0.3
    for row in (0, 1):  # alone, a cell shows nothing of its column's kind
        found = applied(model, save({"score": [0.3], "seg": [later[row]]}))
        assert found["calibrated_p_1"][0] == pytest.approx(expected[row])


def test_amounts_with_decimal_commas_and_gaps_are_cut_into_bands(save):
    age = np.where(np.arange(N) < 5, np.nan, (20 + 30 * SIDE + 20 * P[::-1]).round(3))
    path = save({"label": Y_BY_SIDE, "score": P, "age": age}, sep=";", decimal=",", na_rep="NA")
    model = fitted(path, by=["age"])
    assert model.calibration_.schema.segmentation.columns[0].edges
    np.testing.assert_allclose(
        applied(model, path)["calibrated_p_1"], model.predict_proba(P, {"age": age})[:, 1]
    )


def test_unmatched_segments_are_judged_over_the_whole_file(save, tmp_path):
    model = fitted(
        save({"label": Y_BY_SIDE, "score": P, "seg": np.array(["North", "South"])[SIDE]}), by=["seg"]
    )
    (parts := tmp_path / "parts").mkdir()

    def write(values):
        for number, value in enumerate(values):
            pd.DataFrame({"score": P[:30], "seg": value}).to_parquet(parts / f"part.{number}.parquet")

    write(["East", *["North"] * 19])
    assert len(applied(model, parts)) == 600
    write(["North", *["N", "S"] * 9, "South"])
    with pytest.raises(InputError, match="90% of the rows find no level.*'N', 'S'"):
        apply_to_file(model, parts, tmp_path / "out.csv", FileOptions())
    assert not list(tmp_path.glob("*out*"))
    with pytest.raises(InputError, match="no column 'seg'.*--without-segments"):
        applied(model, save({"score": P}))
    overall = model.without_segments()
    np.testing.assert_allclose(
        applied(overall, parts)["calibrated_p_1"][:30], overall.predict_proba(P[:30])[:, 1]
    )


@pytest.mark.parametrize(
    "columns", [("p_fraud", "p_legit"), ("p_legit", "p_fraud"), ("p_fraud",), ("score",)]
)
def test_positive_names_a_class_and_never_swaps_columns(save, columns):
    scores = {name: 1 - P if name == "p_legit" else P for name in columns}
    rows = read_rows(save({"label": np.where(Y, "fraud", "legit"), **scores}), FileOptions(positive="fraud"))
    sample, schema = rows.gated()
    assert schema.classes[schema.positive] == "fraud" and not rows.doubts
    np.testing.assert_allclose(sample.scores.proba[:, schema.positive], P)
    np.testing.assert_array_equal(sample.y == schema.positive, Y)


def test_positive_among_three_classes(save):
    rows = read_rows(save({"label": PETS[CODES], **by_pet("p_{}", PROBA)}), FileOptions(positive="Dog"))
    assert rows.gated()[1].positive == 1


@pytest.mark.parametrize("flags", [{}, {"positive": "fraud"}, {"classes": "legit,fraud"}])
@pytest.mark.parametrize("column", ["score", "p_fraud"])
def test_a_column_that_turns_round_stops_an_update(save, column, flags):
    labels = np.where(Y, "fraud", "legit")
    earlier = fitted(save({"label": labels, column: P}), positive="fraud")
    rows = read_rows(
        save({"label": labels, column: 1 - P}), FileOptions(**flags), earlier.calibration_.schema
    )
    update = smartcal.SmartCal(start_from=earlier)
    with pytest.raises(DoubtError, match="lower in that class's own rows"):
        update.fit_sample(*rows.gated(update), rows.findings)


def test_a_predicted_class_and_its_confidence_are_the_layout(save):
    table = {"label": Y, "prediction": (P > 0.5) * 1, "score": np.maximum(P, 1 - P)}
    model = fitted(save(table), label="label")
    layout = model.calibration_.schema.layout
    assert (layout.columns, layout.predicted) == (("score",), "prediction")
    expected = model.predict_proba(np.column_stack([1 - P, P]))[:, 1]
    np.testing.assert_allclose(model.predict_proba(pd.DataFrame(table))[:, 1], expected)
    renamed = {"prediction": table["prediction"], "sureness": table["score"]}
    for columns, flags in ((table, {}), (renamed, {"scores": ["sureness"]}), ({"p": P}, {"scores": ["p"]})):
        np.testing.assert_allclose(applied(model, save(columns), **flags)["calibrated_p_1"], expected)
    with pytest.raises(InputError, match="no column 'prediction'. Give --predicted"):
        applied(model, save({"score": table["score"]}))


def test_a_row_without_its_predicted_class_is_incomplete(save):
    path = save({"label": Y, "prediction": ["", *(P[1:] > 0.5) * 1], "score": np.maximum(P, 1 - P)})
    with pytest.raises(InputError, match="line 2: no value for 'prediction'.*--skip-incomplete"):
        read_rows(path, FileOptions())
    with pytest.warns(smartcal.SmartCalWarning, match="line 2"):
        np.testing.assert_allclose(read_rows(path, FileOptions(skip_incomplete=True)).scores[:, 1], P[1:])


def test_a_layout_that_an_older_calibrator_keeps_in_its_column_s_name(save):
    model = make_calibrator("platt").fit(pd.DataFrame({"P(1) from pred and conf": P}), Y)
    found = applied(model, save({"pred": (P > 0.5) * 1, "conf": np.maximum(P, 1 - P)}))
    np.testing.assert_allclose(found["calibrated_p_1"], model.predict_proba(P)[:, 1])


@pytest.mark.parametrize("pattern", ["{}", "is_{}"])
def test_one_hot_labels_in_a_second_file_keep_their_names(save, pattern):
    ids = [f"img{k}.jpg" for k in range(N)]
    truth = save({"image": ids, **by_pet(pattern, np.eye(3, dtype=int)[CODES])}, "truth.v2.csv")
    options = FileOptions(labels_from=truth, label=",".join(map(pattern.format, PETS)))
    rows = read_rows(save({"image": ids, **by_pet("{}", PROBA)}), options)
    assert rows.classes == PETS.tolist() and rows.y.tolist() == PETS[CODES].tolist()


@pytest.mark.parametrize("labelled_by", ["names", "ids"])
@pytest.mark.parametrize("shape", ["lists", "records"])
def test_scores_are_paired_with_whatever_the_labels_use(save, shape, labelled_by):
    keys, order = {"ids": np.array(["8101", "6710", "4402"]), "names": PETS}, np.argsort(-PROBA, axis=1)
    cells = [
        {
            "ids": keys["ids"][row].tolist(),
            "displayNames": PETS[row].tolist(),
            "confidences": own[row].tolist(),
        }
        for row, own in zip(order, PROBA, strict=True)
    ]
    if shape == "records":
        cells = [
            [dict(zip(cell, item, strict=True)) for item in zip(*cell.values(), strict=True)]
            for cell in cells
        ]
    path = save({"label": keys[labelled_by][CODES], "prediction": cells}, "a.jsonl")
    sample, schema = read_rows(path, FileOptions()).gated()
    np.testing.assert_allclose(
        sample.scores.proba[np.arange(N), sample.y], PROBA[np.arange(N), CODES], atol=2e-4
    )
    found = applied(make_calibrator("identity").fit_sample(sample, schema), path)
    np.testing.assert_allclose(found[f"calibrated_p_{keys[labelled_by][0]}"], PROBA[:, 0], atol=2e-4)


def test_a_misspelt_class_in_one_row_is_not_a_class(save):
    cells = [dict(zip(PETS, row, strict=True)) for row in PROBA.tolist()]
    cells[3] = {"cat": 0.2, "dog": 0.2, "fox.": 0.6}
    with pytest.raises(InputError, match="line 4"):
        read_rows(save({"label": PETS[CODES], "probs": cells}, "a.jsonl"), FileOptions())


@pytest.mark.parametrize("name", ["part.{}.parquet", "part-{}.csv", "{}.part"])
def test_twelve_parts_are_read_in_the_order_of_their_numbers(save, tmp_path, name):
    (folder := tmp_path / "scores").mkdir()
    for number, part in enumerate(np.split(P, 12)):
        frame, path = pd.DataFrame({"score": part}), folder / name.format(number)
        frame.to_parquet(path) if "parquet" in name else frame.to_csv(path, index=False)
    rows = read_rows(folder, FileOptions(labels_from=save({"label": Y})))
    assert (np.ravel(rows.scores).tolist(), rows.y.tolist()) == (P.tolist(), Y.tolist())


def test_a_partitioned_folder_is_not_paired_by_order(save, tmp_path):
    pd.DataFrame({"score": P, "side": SIDE}).to_parquet(tmp_path / "scores", partition_cols=["side"])
    with pytest.raises(InputError, match="lost the order.*--id"):
        read_rows(tmp_path / "scores", FileOptions(labels_from=save({"label": Y})))


@pytest.mark.parametrize("mark", ["1", "x", "TRUE"])
def test_a_sheet_of_marks_and_blanks_gets_the_question(save, mark):
    path = save({**by_pet("y_{}", np.where(MARKS, mark, "")), **by_pet("p_{}", CHANCES)})
    with pytest.raises(InputError, match="Does an empty cell mean no.*--blank no"):
        read_rows(path, FileOptions(multi_label=True, label="y_*"))
    np.testing.assert_array_equal(
        read_rows(path, FileOptions(multi_label=True, label="y_*", blank="no")).y, MARKS
    )


@pytest.mark.parametrize("shape", ["columns", "lists"])
def test_a_mark_for_unknown(save, shape):
    unknown = np.arange(3 * N).reshape(N, 3) % 7 == 0
    marks = np.where(unknown, -1, MARKS)
    truth = by_pet("y_{}", marks * 1.0) if shape == "columns" else {"y_all": marks.tolist()}
    path = save({**truth, **by_pet("p_{}", CHANCES)})
    with pytest.raises(InputError, match="--ignore-label"):
        read_rows(path, FileOptions(multi_label=True, label="y_*"))
    rows = read_rows(path, FileOptions(multi_label=True, label="y_*", ignore_label=["-1"]))
    np.testing.assert_array_equal(rows.y, np.where(unknown, np.nan, MARKS))


def test_a_word_for_no_label(save):
    tags = ["|".join(PETS[row == 1]) or "No Finding" for row in MARKS]
    path = save({"label": tags, **by_pet("p_{}", CHANCES)})
    with pytest.raises(InputError, match="'No Finding'.*--ignore-label"):
        read_rows(path, FileOptions(multi_label=True))
    rows = read_rows(path, FileOptions(multi_label=True, ignore_label=["no finding"]))
    assert rows.classes == PETS.tolist() and rows.y.tolist() == MARKS.tolist()


def test_many_labels_with_segments_and_a_rule_are_applied_as_in_the_library(save):
    shifted = np.where(SIDE[:, None], MARKS, np.maximum(MARKS, MARKS[::-1]))
    path = save({**by_pet("y_{}", shifted), **by_pet("p_{}", CHANCES), "side": SIDE})
    rule = smartcal.DecisionRule(costs=[[0, 1], [4, 0]], calibrator=smartcal.MultiLabelSmartCal(labels=PETS))
    model = fitted(path, rule, multi_label=True, label="y_*", by=["side"])
    found, expected = applied(model, path), model.predict_proba(CHANCES, {"side": SIDE})
    np.testing.assert_allclose(found.filter(like="calibrated_p_"), expected)
    assert [json.loads(cell) for cell in found["calibrated_decision"]] == [
        PETS[r > 0.2].tolist() for r in expected
    ]
    later = read_rows(path, FileOptions(), model.calibration_.schema)
    assert later.y.tolist() == shifted.tolist() and later.segments["side"].tolist() == [*map(str, SIDE)]


def test_sets_are_written_beside_a_rule(save):
    rule = smartcal.DecisionRule(costs=[[0, 1], [4, 0]], calibrator="platt")
    model = smartcal.ConformalClassifier(calibrator=rule, alpha=0.2).fit(P, Y)
    found = applied(model, save({"score": P}))
    assert found["calibrated_decision"].tolist() == (found["calibrated_p_1"] > 0.2).tolist()
    covered = [label in json.loads(cell) for label, cell in zip(Y, found["calibrated_set"], strict=True)]
    assert 0.75 < np.mean(covered) < 0.92


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_columns_of_one_name_matter_only_if_they_are_used(tmp_path, suffix):
    def read(*names):
        data, path = pa.table([Y, P, SIDE, SIDE], names), tmp_path / f"a.{suffix}"
        pq.write_table(data, path) if suffix == "parquet" else data.to_pandas().to_csv(path, index=False)
        return read_rows(path, FileOptions())

    assert np.ravel(read("label", "score", "priors", "priors").scores).tolist() == P.tolist()
    for name in ("label", "score"):
        with pytest.raises(InputError, match=f"2 columns named '{name}'"):
            read("label", "score", "priors", name)


def test_a_pattern_names_a_model_in_each_column(save):
    path = save({"label": Y, "prob_a": P, "prob_b": P**2, "prob_c": P**0.5})
    models = read_compared_rows(path, FileOptions(), ["prob_*"])
    assert {name: rows.columns for name, rows in models.items()} == {
        f"prob_{k}": (f"prob_{k}",) for k in "abc"
    }
    with pytest.raises(InputError, match="two or more different models"):
        read_compared_rows(path, FileOptions(), ["prob_a"])


@pytest.mark.parametrize(
    "flags",
    [{"scores": ["judge_*"]}, {"scores": ["judge_1,judge_2"], "logits": True}],
    ids=["three", "logits"],
)
def test_several_judges_are_not_one_model_s_classes(save, flags):
    with pytest.raises(InputError, match="all rise with the same label.*--compare"):
        read_rows(save({"label": Y, "judge_1": P, "judge_2": P**2, "judge_3": P**0.5}), FileOptions(**flags))


TOKENS = [[{"token": "Yes", "logprob": np.log(p)}, {"token": f"t{p}", "logprob": -9.0}] for p in P]


@pytest.mark.parametrize(
    ("columns", "flags"),
    [
        ({"label": Y, "score": np.log(P)}, {}),
        ({"label": np.where(Y, "Yes", "No"), "top_logprobs": TOKENS}, {}),
        ({"label": np.where(Y, "Yes", "No"), "top_logprobs": TOKENS}, {"logits": True}),
        ({"label": PETS[CODES], **by_pet("{}", 0.8 * PROBA)}, {"scores": ["cat,dog,fox"]}),
        ({"label": PETS[CODES], **by_pet("{}", np.where(PROBA < 0.1, np.nan, PROBA))}, {}),
        ({"label": Y, "score": (1 + 9 * P).round()}, {}),
        ({"label": Y, "stars": (1 + 9 * P).round()}, {}),
    ],
)
def test_no_flag_is_advised_that_would_misread_the_file(save, columns, flags):
    with pytest.raises(InputError) as stop:
        read_rows(save(columns, "a.jsonl"), FileOptions(**flags))
    assert not any(advice in str(stop.value) for advice in ("--logits", '"logits"', "--skip-incomplete"))


def test_a_predicted_label_alone_is_not_a_score(save):
    with pytest.raises(InputError, match="no score columns"):
        read_rows(save({"label": Y, "predicted_label": (P > 0.5) * 1}), FileOptions())


@pytest.mark.parametrize("absent", [[0, 1, 2], [3, 8, 15], [13, 14, 15]])
@pytest.mark.parametrize("pattern", ["{}", "p_{}"])
def test_columns_for_classes_that_have_no_rows(save, pattern, absent):
    rng = np.random.default_rng(0)
    names = np.array([f"{a}{b}t" for a in "bchr" for b in "aeou"])
    logits = rng.normal(0, 2, (N, 16))
    proba = softmax(logits, axis=1).round(4)
    logits[:, absent] = -np.inf
    labels = names[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    scores = {pattern.format(name): proba[:, k] for k, name in enumerate(names)}
    table = {
        "id": range(N),
        "ratio": P,
        **scores,
        "age": 30 + SIDE,
        "p_top": proba.max(axis=1),
        "label": labels,
    }
    assert read_rows(save(table), FileOptions()).classes == names.tolist()


GRADES = {"pd": [0.01, 0.05, 0.2], "loans": [400, 200, 50], "defaults": [0, 20, 50]}


def test_a_table_of_grades_is_its_rows(save):
    rows = read_rows(save(GRADES), FileOptions(count="loans", events="defaults"))
    sample, _ = rows.gated()
    found = pd.Series(sample.y).groupby(sample.scores.proba[:, 1]).agg(["size", "sum"])
    assert found.reset_index().to_numpy().T.tolist() == list(GRADES.values())
    assert "Read 650 rows" in rows.description
    schema = read_rows(
        save({"label": np.where(Y, "bad", "good"), "pd": P}), FileOptions(positive="bad")
    ).gated()[1]
    later = read_rows(save(GRADES), FileOptions(count="loans", events="defaults"), schema)
    assert later.counts[later.y == "bad"].sum() == 70


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({}, {}, "--count and --events"),
        ({}, {"label": "defaults"}, "--count and --events"),
        ({}, {"events": "defaults"}, "needs --count"),
        ({}, {"events": "loans", "count": "defaults"}, "lines 2, 3: 'loans' must be a whole number from 0"),
        ({"defaults": [0, 0.1, 1]}, {"events": "defaults", "count": "loans"}, "line 3"),
        ({"defaults": [0, None, 1]}, {"events": "defaults", "count": "loans"}, "line.* 3.*no value"),
    ],
)
def test_what_a_table_of_grades_needs(save, change, flags, message):
    with pytest.raises(InputError, match=message):
        read_rows(save(GRADES | change), FileOptions(**flags))


def test_whole_weights_on_tallied_rows_get_the_question(save):
    tally = pd.DataFrame({"score": P.round(1).clip(0.05, 0.95), "label": Y}).value_counts().reset_index()
    path = save(tally)
    assert [doubt.kind for doubt in read_rows(path, FileOptions(weight="count")).doubts] == [
        "tallied weights"
    ]
    relative, counted = (
        read_rows(path, FileOptions(**f)) for f in ({"weight": "count", "count": "1"}, {"count": "count"})
    )
    assert not any(doubt.stops for doubt in (*relative.doubts, *counted.doubts))
    assert (len(relative.gated()[0]), len(counted.gated()[0])) == (len(tally), N)


@pytest.mark.parametrize("gap", ["", "NA"])
@pytest.mark.parametrize("column", ["label", "w", "day"])
@pytest.mark.parametrize("scores", [{"score": P}, {"pred": (P > 0.5) * 1, "conf": np.maximum(P, 1 - P)}])
def test_rows_that_were_left_out_do_not_make_a_file_new(save, scores, column, gap):
    table = {"label": Y, **scores, "w": 1.5 + SIDE, "day": 2020 + SIDE}
    path = save(table | {column: ["" if column == "day" else gap, *table[column][1:]]})
    with pytest.warns(smartcal.SmartCalWarning, match="line 2"):
        rows = read_rows(path, FileOptions(skip_incomplete=True, weight="w", time="day"))
    assert rows.y.tolist() == Y[1:].tolist()
    assert read_rows(path, FileOptions(), rows.gated()[1], unlabelled=True).digest == rows.digest


@pytest.mark.parametrize("word", ["NA", "nan", "NULL", "None", "#N/A"])
@pytest.mark.parametrize("classes", [[0, 1], ["no", "yes"]])
def test_a_label_that_has_not_arrived(save, classes, word):
    labels = np.array(classes, dtype=object)[Y]
    schema = read_rows(save({"label": labels, "score": P}), FileOptions()).gated()[1]
    path = save({"label": np.where(SIDE, word, labels), "score": P})
    rows = read_rows(path, FileOptions(), schema, unlabelled=True)
    assert rows.y.tolist() == np.where(SIDE, None, labels).tolist()
    for fitted_to in (None, schema):
        with pytest.raises(InputError, match="lines 3, 5.*no value for 'label'"):
            read_rows(path, FileOptions(), fitted_to)


@pytest.mark.parametrize("names", [["EU", "NA", "US"], ["mild", "none", "severe"], ["1", "2", "None"]])
@pytest.mark.parametrize("confidence", [False, True])
def test_a_class_that_is_really_called_na(save, names, confidence):
    labels, top = np.array(names)[CODES], np.array(names)[PROBA.argmax(axis=1)]
    scores = {"pred": top, "conf": PROBA.max(axis=1)} if confidence else {"probs": PROBA.tolist()}
    path = save({"label": labels, **scores})
    rows = read_rows(path, FileOptions(predicted="pred" if confidence else None))
    later = read_rows(path, FileOptions(), rows.gated()[1], unlabelled=True)
    assert rows.y.tolist() == later.y.tolist() == labels.tolist()


@pytest.mark.parametrize("classes", [["-1", "+1"], ["0.00", "1.00"], ["0,0", "1,0"]])
def test_labels_find_the_classes_of_a_fit_in_python(save, classes):
    labels = np.array(classes)[Y]
    schema = make_calibrator("platt", classes=classes).fit(P, labels).calibration_.schema
    assert read_rows(save({"label": labels, "score": P}), FileOptions(), schema).y.tolist() == labels.tolist()


def test_a_decimal_column_s_padding_is_no_part_of_a_segment(tmp_path):
    cells = pa.array(np.array(["1.1", "20"])[SIDE]).cast(pa.decimal128(5, 2))
    pq.write_table(pa.table({"label": Y, "score": P, "seg": cells}), tmp_path / "a.parquet")
    assert set(read_rows(tmp_path / "a.parquet", FileOptions(by=["seg"])).segments["seg"]) == {"1.1", "20"}


def test_times_are_handed_over_as_they_were_written(save):
    days = np.array(["31-Jan-25", "28-Feb-25"])[SIDE]
    rows = read_rows(save({"label": Y, "score": P, "day": days}), FileOptions(time="day"))
    assert rows.arguments["time"].tolist() == days.tolist()
    assert "time" not in read_rows(save({"label": Y, "score": P}), FileOptions()).arguments
    with pytest.raises(InputError, match="line 3"):
        read_rows(save({"label": Y, "score": P, "day": [1, "soon", *range(N - 2)]}), FileOptions(time="day"))


def test_labels_that_are_only_a_sign_are_written_as_they_are(save):
    path = save({"label": np.where(Y, "+", "-"), "score": P})
    found = applied(fitted(path, positive="+"), path)
    assert set(found["label"]) == set(found["calibrated_class"]) == {"+", "-"}


def test_python_and_the_commands_give_many_labels_the_same_names(save):
    marks, chances = by_pet("y_{}", MARKS * 1), by_pet("p_{}", CHANCES)
    rows = read_rows(save({**marks, **chances}), FileOptions(multi_label=True, label="y_*"))
    tagger = smartcal.MultiLabelSmartCal().fit(pd.DataFrame(chances), pd.DataFrame(marks))
    assert tagger.labels_.tolist() == rows.classes == [name.removeprefix("y_") for name in marks]


def test_what_was_read_shows_itself_and_names_stay_text(save):
    names = ["<script>", "plain"]
    rows = read_rows(
        save({"label": np.resize(names, 10), "score": np.linspace(0.1, 0.9, 10)}),
        FileOptions(positive=names[0]),
    )
    for result in (rows, Predictions(np.asarray(rows.scores), rows.y, "probabilities", names)):
        assert "<script>" in str(result) and "&lt;script&gt;" in result._repr_html_()
        assert "<script" not in result._repr_html_()
