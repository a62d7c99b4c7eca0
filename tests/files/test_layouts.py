"""Other tools' layouts give the probabilities that the plain one gives, to ``fit`` and later to ``apply``."""

import bz2
import contextlib
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from smartcal import InputError, SmartCalWarning, make_calibrator
from smartcal.files import FileOptions, apply_to_file, read_compared_rows, read_rows

N = 240


class Model:
    """A model's probabilities, and labels drawn from them."""

    def __init__(self, classes):
        rng = np.random.default_rng(len(classes))
        self.classes, self.proba = np.array(classes), rng.dirichlet(np.full(len(classes), 0.6), N).round(4)
        self.codes = np.array([rng.choice(len(classes), p=row / row.sum()) for row in self.proba])
        self.y, self.top = self.classes[self.codes], self.classes[self.proba.argmax(axis=1)]
        self.confidence, self.p = self.proba.max(axis=1), self.proba[:, -1]
        self.pairs = [list(zip(classes, row, strict=True)) for row in self.proba.tolist()]
        self.ranked = [sorted(row, key=lambda pair: -pair[1]) for row in self.pairs]

    def columns(self, pattern):
        return {pattern.format(name): self.proba[:, k] for k, name in enumerate(self.classes)}

    def names(self):
        return [[name for name, _ in row] for row in self.ranked]

    def scores(self):
        return [[score for _, score in row] for row in self.ranked]

    def records(self, name, score, most=None):
        return [[{name: a, score: b} for a, b in row[:most]] for row in self.ranked]


BITS, WORDS, PETS = Model([0, 1]), Model(["no", "yes"]), Model(["cat", "dog", "eel"])
RISKS, DIGITS = Model(["low risk", "high risk"]), Model(sorted(map(str, range(12))))
FEATURE = np.random.default_rng(9).random(N).round(3)
FLAG = (np.random.default_rng(8).random(N) < 0.5).astype(int)


def vectors(matrix):
    return [{"type": 1, "size": None, "indices": None, "values": row} for row in matrix.tolist()]


def ranks(model):
    names, scores = np.array(model.names()), np.array(model.scores())
    pairs = ((f"class_{k + 1}", names[:, k], f"prob_{k + 1}", scores[:, k]) for k in range(names.shape[1]))
    return {name: cells for a, b, c, d in pairs for name, cells in ((a, b), (c, d))}


def long(model, order):
    wide = pd.DataFrame({"id": range(N), "truth": model.y, **model.columns("{}")})
    return order(wide.melt(["id", "truth"], var_name="class", value_name="prob"))


def weka(cells):
    return np.where(cells == "no", "1:no", "2:yes")


# Each is a model, the format, and the columns beside its true labels.
LAYOUTS = {
    "confidence": (
        BITS,
        "csv",
        {"sex": FLAG, "prediction_label": BITS.top, "prediction_score": BITS.confidence},
    ),
    "confidence beside `label`": (WORDS, "jsonl", {"label": WORDS.top, "score": WORDS.confidence}),
    "confidence in LABEL_1": (
        BITS,
        "csv",
        {"label": [f"LABEL_{k}" for k in BITS.top], "score": BITS.confidence},
    ),
    "confidence in an unnamed class": (
        WORDS,
        "csv",
        {"model_says": WORDS.top, "certainty": WORDS.confidence},
    ),
    "confidence in a record": (WORDS, "jsonl", {"out": [row[0] for row in WORDS.records("label", "score")]}),
    "confidence in a list of one": (WORDS, "csv", {"out": WORDS.records("label", "score", most=1)}),
    "confidence in two lists of one": (
        WORDS,
        "jsonl",
        {"label": [[f"__label__{name}"] for name in WORDS.top], "prob": WORDS.confidence[:, None].tolist()},
    ),
    "confidence in tuples": (
        WORDS,
        "csv",
        {"pred": [(f"__label__{name}",) for name in WORDS.top], "prob": WORDS.confidence},
    ),
    "a probability beside its class": (BITS, "csv", {"predicted_label": BITS.top, "score": BITS.p}),
    "a hard prediction beside an unnamed score": (BITS, "csv", {"pred": (BITS.p > 0.3) * 1, "oof": BITS.p}),
    "numbered columns": (WORDS, "csv", {"predict": WORDS.top, "p0": 1 - WORDS.p, "p1": WORDS.p}),
    "dotted names": (PETS, "csv", {".pred_class": PETS.top, **PETS.columns(".pred_{}")}),
    "names in brackets": (
        PETS,
        "csv",
        {
            **PETS.columns("P (pet={})"),
            "Prediction (pet)": PETS.top,
            "Prediction (Confidence)": PETS.confidence,
        },
    ),
    "names made into identifiers": (RISKS, "csv", {"high.risk": RISKS.p, "low.risk": 1 - RISKS.p}),
    "true and false for 1 and 0": (BITS, "csv", {"p_True": BITS.p, "p_False": 1 - BITS.p}),
    "the class after the label's name": (BITS, "csv", {"I_truth": BITS.top, "P_truth0": 1 - BITS.p}),
    "the class glued on": (WORDS, "csv", {"probNo": 1 - WORDS.p}),
    "a heading over starred columns": (
        WORDS,
        "csv",
        {
            "predicted": weka(WORDS.top),
            "distribution": [f"{'*' * int(p > 0.5)}{p}" for p in WORDS.proba[:, 0]],
            "": [f"{'*' * int(p > 0.5)}{p}" for p in WORDS.p],
        },
    ),
    **{
        f"vectors in {kind}": (
            BITS,
            kind,
            {
                "rawPrediction": vectors(50 * BITS.proba),
                "probability": vectors(BITS.proba),
                "prediction": BITS.top,
            },
        )
        for kind in ("parquet", "jsonl")
    },
    "printed vectors": (BITS, "csv", {"probability": [f"DenseVector({row})" for row in BITS.proba.tolist()]}),
    **{
        f"{name} in {kind}": (PETS, kind, columns)
        for name, columns in {
            "a dict": {"ratio": FEATURE, "probs": [dict(row) for row in PETS.ranked]},
            "records": {"predicted_pet": PETS.top, "predicted_pet_probs": PETS.records("label", "prob")},
            "ranked lists": {"labels": PETS.names(), "scores": PETS.scores()},
            "lists in a record": {
                "prediction": [
                    {"displayNames": a, "confidences": b}
                    for a, b in zip(PETS.names(), PETS.scores(), strict=True)
                ]
            },
        }.items()
        for kind in ("jsonl", "parquet", "csv")
    },
    "ranked lists beside the top one": (
        PETS,
        "csv",
        {
            "predicted_label": PETS.top,
            "probability": PETS.confidence,
            "labels": PETS.names(),
            "probabilities": PETS.scores(),
        },
    ),
    "tuples": (PETS, "csv", {"top": PETS.ranked}),
    "labels and numbers in a line": (
        PETS,
        "csv",
        {"output": [" ".join(f"__label__{a} {b}" for a, b in row) for row in PETS.ranked]},
    ),
    "ranked columns": (PETS, "csv", ranks(PETS)),
    "an order that the predicted class shows": (
        PETS,
        "parquet",
        {"probability": vectors(PETS.proba[:, [1, 2, 0]]), "predictedLabel": PETS.top},
    ),
    "the first class's score beside the predicted one": (
        WORDS,
        "csv",
        {"score": 1 - WORDS.p, "pred": WORDS.top},
    ),
    "text digits": (DIGITS, "parquet", {"probs": DIGITS.proba.tolist()}),
    "answers that differ by row": (
        Model([0, 1, 2]),
        "jsonl",
        {"choices": [[f"{k}{c}" for c in "abc"] for k in range(N)], "probs": PETS.proba.tolist()},
    ),
}


def save(path, columns):
    frame = pd.DataFrame(columns)
    if path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


def assert_read(rows, model, in_order=True):
    """Each row's own label has the probability that the model gave it."""
    scores = np.asarray(rows.scores)
    proba = np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores
    found = proba[np.arange(len(proba)), [rows.classes.index(label) for label in rows.y]]
    expected = model.proba[np.arange(N), model.codes]
    if not in_order:
        found, expected = np.sort(found), np.sort(expected)
    np.testing.assert_allclose(found, expected, atol=2e-4)
    assert not rows.doubts


def applied(calibrator, path, **options):
    apply_to_file(calibrator, path, stream := io.BytesIO(), FileOptions(**options))
    return pd.read_csv(io.BytesIO(stream.getvalue())).filter(like="calibrated_p_").to_numpy()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_read_for_fitting_and_for_applying(tmp_path, layout):
    model, kind, columns = LAYOUTS[layout]
    path = save(tmp_path / f"a.{kind}", {"truth": model.y, **columns})
    rows = read_rows(path, FileOptions(label="truth"))
    assert_read(rows, model)
    assert "the labels from 'truth'" in rows.description

    fitted = make_calibrator("identity", **rows.reading).fit_sample(*rows.gated())
    assert_read(read_rows(path, FileOptions(label="truth"), fitted.calibration_.schema), model)
    # One row shows nothing of its layout, so the calibrator has to remember that.
    row = int(model.proba[:, 0].argmax())
    single = save(tmp_path / f"b.{kind}", pd.DataFrame(columns).iloc[[row]])
    np.testing.assert_allclose(applied(fitted, single), fitted.predict_proba(rows.scores)[[row]], atol=1e-9)


@pytest.mark.parametrize(
    "order",
    [
        lambda frame: frame.drop(columns="id"),
        lambda frame: frame.sort_values(["id", "class"]),
        lambda frame: frame.sample(frac=1, random_state=0),
    ],
)
def test_a_row_for_each_case_and_class(tmp_path, order):
    path = save(tmp_path / "a.csv", long(PETS, order))
    rows = read_rows(path, FileOptions(label="truth"))
    assert_read(rows, PETS, in_order=False)
    assert "joined into one" in rows.description
    fitted = make_calibrator("identity", **rows.reading).fit_sample(*rows.gated())
    np.testing.assert_allclose(applied(fitted, path), fitted.predict_proba(rows.scores))


def test_a_predicted_class_in_other_words_is_named(tmp_path):
    words = np.where(BITS.top, "POSITIVE", "NEGATIVE")
    path = save(tmp_path / "a.csv", {"gold": BITS.y, "label": words, "score": BITS.confidence})
    with pytest.raises(InputError, match="confidence in the predicted class 'label'.*Spell both alike"):
        read_rows(path, FileOptions(label="gold", positive="1"))
    save(path, {"gold": BITS.y, "label": words, "score": BITS.p})
    assert_read(read_rows(path, FileOptions(label="gold")), BITS)


def test_a_map_column(tmp_path):
    probs = pa.array(PETS.ranked, pa.map_(pa.string(), pa.float64()))
    pq.write_table(pa.table({"label": PETS.y, "output_probability": probs}), tmp_path / "a.parquet")
    assert_read(read_rows(tmp_path / "a.parquet", FileOptions()), PETS)


@pytest.mark.parametrize(
    "columns", [{"guess": PETS.top, "conf": PETS.confidence}, {"out": PETS.records("label", "score", 2)}]
)
def test_a_confidence_among_three_classes_asks_for_its_flag(tmp_path, columns):
    path = save(tmp_path / "a.jsonl", {"label": PETS.y, **columns})
    with pytest.raises(InputError, match="only the confidence .* Add --predicted") as stop:
        read_rows(path, FileOptions())
    predicted = str(stop.value).split("--predicted ")[1].split()[0]
    rows = read_rows(path, FileOptions(predicted=predicted))
    assert (rows.input_kind, rows.segments[predicted].tolist()) == ("confidence", PETS.top.tolist())
    np.testing.assert_array_equal(np.ravel(rows.scores), PETS.confidence)


@pytest.mark.parametrize(
    "columns", [BITS.columns("Score_{}"), {"Score": BITS.confidence}], ids=["probabilities", "confidence"]
)
def test_predictions_under_the_name_label_are_not_taken_for_the_truth(tmp_path, columns):
    path = save(tmp_path / "a.csv", {"sex": FLAG, "Survived": BITS.y, "Label": BITS.top, **columns})
    with pytest.raises(InputError, match="'Survived'.*") as stop:
        read_rows(path, FileOptions())
    assert "--label" in str(stop.value) and "'sex'" not in str(stop.value)
    assert_read(read_rows(path, FileOptions(label="Survived")), BITS)


@pytest.mark.parametrize(
    ("columns", "kind", "settling"),
    [
        ({"label": BITS.y, "score": 1 - BITS.p}, "reversed", {"positive": "0"}),
        ({"label": BITS.y, "a": BITS.p, "b": 1 - BITS.p}, "reversed", {"classes": "1,0"}),
        (
            {"label": PETS.y, "probs": PETS.proba[:, ::-1].tolist()},
            "other class order",
            {"classes": "eel,dog,cat"},
        ),
        ({"label": BITS.top, "score": BITS.p}, "labels equal the top class", {"label": "label"}),
        ({"label": BITS.y, "pred": FLAG | BITS.y, "ratio": FEATURE}, "only 0 and 1", {"scores": ["pred"]}),
        (
            {"case": np.tile(range(N), 5), "label": np.tile(BITS.y, 5), "score": np.tile(BITS.p, 5)},
            "repeated rows",
            {"group": "case"},
        ),
    ],
)
def test_a_doubt_stays_open_until_its_flag_settles_it(tmp_path, columns, kind, settling):
    path = save(tmp_path / "a.csv", columns)
    (doubt,) = read_rows(path, FileOptions()).doubts
    assert doubt.kind == kind and f"--{next(iter(settling))}" in doubt.flag
    assert not read_rows(path, FileOptions(**settling)).doubts


def test_what_only_looks_odd_is_read_as_it_stands(tmp_path):
    rng = np.random.default_rng(0)
    high = rng.uniform(0.5, 1, N).round(4)
    y = (rng.random(N) < high) * 1
    for columns in (
        {"label": y, "score": high, "sex": FLAG, "pred": (high > 0.8) * 1},
        {"label": BITS.y, "score": BITS.top},
        {"label": BITS.y, "prediction": BITS.top, "score": BITS.top},
        {"label": BITS.y, "prediction": BITS.y, "score": BITS.y},
        {"label": y + 1, "score": high, "class": 1 + np.arange(N) % 3},
        {"label": [0, 1, 1, 0], "score": [0.1, 0.9, 0.8, 0.3], "sex": [0, 1, 0, 1]},
    ):
        rows = read_rows(save(tmp_path / "a.csv", columns), FileOptions())
        assert np.ravel(rows.scores).tolist() == list(columns["score"]) and not rows.doubts


PLAIN = pd.DataFrame({"label": BITS.y, "score": BITS.p})


def zipped(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__MACOSX/._a.csv", "junk")
        archive.writestr("a.csv", PLAIN.to_csv())


def streamed(path):
    data = pa.table(PLAIN)
    with pa.ipc.new_stream(str(path), data.schema) as writer:
        writer.write_table(data, 100)


def in_parts(write):
    def save_parts(path):
        path.mkdir()
        (path / "_SUCCESS").touch()
        for number, start in enumerate((0, 100, 200)):
            write(PLAIN[start : start + 100], path / f"part-{number:05d}")

    return save_parts


def with_row_names(separator):
    return lambda path: path.write_text(PLAIN.to_csv(sep=separator, quoting=2).removeprefix(f'""{separator}'))


FORMATS = {
    **{
        f"JSON by {orient}": lambda path, orient=orient: PLAIN.to_json(
            path, orient=orient, indent=len(orient) % 2
        )
        for orient in ("records", "columns", "index", "split", "table")
    },
    "JSON lists": lambda path: path.write_text(json.dumps({"model": "v2", **PLAIN.to_dict("list")})),
    "JSON in a wrapper": lambda path: path.write_text(json.dumps({"n": N, "rows": PLAIN.to_dict("records")})),
    "Feather": lambda path: pyarrow.feather.write_feather(PLAIN, path),
    "an Arrow stream": streamed,
    "zip": zipped,
    "bzip2": lambda path: path.write_bytes(bz2.compress(PLAIN.to_csv().encode())),
    "Parquet parts": in_parts(lambda frame, path: frame.to_parquet(path)),
    "CSV parts": in_parts(lambda frame, path: frame.to_csv(path, index=False)),
    "partitions": lambda path: PLAIN.to_parquet(path, partition_cols=["label"]),
    **{f"row names and {separator!r}": with_row_names(separator) for separator in " \t,"},
    "savetxt": lambda path: np.savetxt(path, PLAIN, header="label score"),
    "savetxt with commas": lambda path: np.savetxt(path, PLAIN, "%g", ",", header="label,score"),
    "aligned by spaces": lambda path: path.write_text(PLAIN.to_string(index=False)),
}


@pytest.mark.parametrize("name", FORMATS)
def test_formats(tmp_path, name):
    FORMATS[name](tmp_path / "saved")
    rows = read_rows(tmp_path / "saved", FileOptions())
    assert_read(rows, BITS, in_order=False)
    assert rows.classes == [0, 1]


def test_a_list_of_the_classes_beside_the_rows(tmp_path):
    arrays = {"probs": PETS.proba[:, [2, 0, 1]], "labels": PETS.y, "classes": PETS.classes[[2, 0, 1]]}
    np.savez(tmp_path / "a.npz", **arrays)
    (tmp_path / "a.json").write_text(json.dumps({name: array.tolist() for name, array in arrays.items()}))
    for name in ("a.npz", "a.json"):
        assert_read(read_rows(tmp_path / name, FileOptions()), PETS)


def test_labels_from_a_second_file(tmp_path):
    scores = save(tmp_path / "scores.csv", {"id": range(N), "target": BITS.p})
    labels = pd.DataFrame({"id": range(N), "target": BITS.y, "w": 1 + np.arange(N)})[::-1]
    options = FileOptions(labels_from=save(tmp_path / "labels.csv", labels), weight="w")
    rows = read_rows(scores, options)
    assert_read(rows, BITS)
    assert rows.weight.tolist() == list(range(1, N + 1)) and "paired by 'id'" in rows.description
    for changed, message in (
        (labels[1:], "line 241: no value for 'labels.csv:target'"),
        (pd.concat([labels, labels[:1]]), "lines 2, 242: the id 239 stands more than once"),
        (labels.rename(columns={"id": "case_id"}), "--id id=case_id"),
        (labels.drop(columns="id")[1:], "has 240 rows and .* has 239"),
    ):
        save(tmp_path / "labels.csv", changed)
        with pytest.raises(InputError, match=message):
            read_rows(scores, options)


def test_two_arrays_are_paired_in_order(tmp_path):
    np.save(tmp_path / "p.npy", PETS.proba)
    np.save(tmp_path / "y.npy", PETS.y)
    assert_read(read_rows(tmp_path / "p.npy", FileOptions(labels_from=tmp_path / "y.npy")), PETS)


@pytest.mark.parametrize(("pattern", "flag"), [("{}", "eel,cat,dog"), ("is_{}", "is_*")])
def test_one_hot_label_columns(tmp_path, pattern, flag):
    marks = {pattern.format(name): (name == PETS.y) * 1 for name in PETS.classes}
    path = save(tmp_path / "a.csv", {**marks, **PETS.columns("pred_{}")})
    assert_read(read_rows(path, FileOptions(label=flag)), PETS)
    save(path, {**marks, pattern.format("cat"): 1, **PETS.columns("pred_{}")})
    with pytest.raises(InputError, match="exactly one .* --multi-label"):
        read_rows(path, FileOptions(label=flag))


@pytest.mark.parametrize("marker", ["-100", "."])
def test_rows_with_a_given_label_are_left_out(tmp_path, marker):
    path = save(tmp_path / "a.csv", {"label": [marker, *BITS.y], "score": [None, *BITS.p]})
    rows = read_rows(path, FileOptions(ignore_label=[marker]))
    assert_read(rows, BITS)
    assert rows.classes == [0, 1] and "Left out 1 " in rows.description
    with pytest.raises(InputError, match="--ignore-label"):
        read_rows(save(path, {"label": [marker, *BITS.y], "score": [0.5, *BITS.p]}), FileOptions())


def test_an_item_that_is_no_number_is_quoted(tmp_path):
    path = save(tmp_path / "a.csv", {"label": PETS.y, "probs": [list(row) for row in PETS.proba]})
    with pytest.raises(InputError, match=r"line 2: .* holds 'np.float64\(0.\d+\)'.*tolist"):
        read_rows(path, FileOptions())


def test_compared_models_share_their_rows_and_classes(tmp_path):
    path = save(tmp_path / "a.csv", {"label": BITS.y, "old": [None, *BITS.p[1:]], "p_0": 1 - BITS.p})
    with pytest.warns(SmartCalWarning, match="line 2"):
        old, new = read_compared_rows(path, FileOptions(skip_incomplete=True), ["old", "p_0"]).values()
    assert old.classes == new.classes and old.y.tolist() == new.y.tolist() == BITS.y[1:].tolist()
    np.testing.assert_allclose(old.scores, new.scores)


KEYS = st.sampled_from(["label", "labels", "score", "scores", "type", "values", "size", "indices", "a", ""])
CELLS = st.recursive(
    st.sampled_from(
        [None, True, 0, 1, 0.25, 0.75, 10**30, float("nan"), "", "a", "b", "0.5", "1,234", "[1", "(1,)"]
    ),
    lambda cells: st.lists(cells, max_size=3) | st.dictionaries(KEYS, cells, max_size=3),
    max_leaves=6,
)


@pytest.mark.slow
@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.sampled_from(list(LAYOUTS)),
    st.integers(0, 5),
    st.integers(0, 5),
    CELLS,
    st.sampled_from(["csv", "jsonl"]),
)
def test_any_cell_gives_valid_rows_or_an_input_error(tmp_path_factory, layout, row, column, cell, kind):
    model, _, columns = LAYOUTS[layout]
    records = json.loads(pd.DataFrame({"label_": model.y, **columns})[:6].to_json(orient="records"))
    records[row][list(records[row])[column % len(records[row])]] = cell
    path = tmp_path_factory.getbasetemp() / f"odd.{kind}"
    path.write_text("\n".join(map(json.dumps, records))) if kind == "jsonl" else save(path, records)
    with contextlib.suppress(InputError):
        rows = read_rows(path, FileOptions(label="label_"))
        assert np.shape(rows.scores)[0] == 6 and np.all(np.abs(np.asarray(rows.scores) - 0.5) <= 0.5)
