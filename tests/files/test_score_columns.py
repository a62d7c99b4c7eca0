"""Finding the score columns, and the class of each."""

import numpy as np
import pandas as pd
import pytest

from smartcal import InputError, SmartCalWarning
from smartcal.files import FileOptions, read_rows
from smartcal.inputs import read_sample

P = [0.9, 0.2, 0.7, 0.1]
Q = [0.1, 0.8, 0.3, 0.9]
Z = [2.5, -1.5, 0.5, -2.0]
A, B, C = [0.7, 0.1, 0.2, 0.5], [0.2, 0.6, 0.1, 0.25], [0.1, 0.3, 0.7, 0.25]
BITS = [1, 0, 1, 0]
PETS = ["cat", "dog", "eel", "cat"]


@pytest.fixture
def read(tmp_path):
    def read(columns, schema=None, suffix="csv", **options):
        frame, path = pd.DataFrame(columns), tmp_path / f"a.{suffix}"
        writers = {
            "csv": lambda: frame.to_csv(path, index=False),
            "parquet": lambda: frame.to_parquet(path),
            "jsonl": lambda: frame.to_json(path, orient="records", lines=True),
        }
        writers[suffix]()
        return read_rows(path, FileOptions(**options), schema)

    return read


@pytest.mark.parametrize(
    ("table", "options", "columns", "classes"),
    [
        ({"ratio": Q, "riskScore": P, "pred": BITS, "label": BITS}, {}, ["riskScore"], [0, 1]),
        ({"age": [30, 40, 50, 60], "model": P, "label": BITS}, {}, ["model"], [0, 1]),
        ({"x0": A, "x1": B, "score": P, "label": BITS}, {}, ["score"], [0, 1]),
        ({"score": P, "logit": Z, "label": BITS}, {}, ["score"], [0, 1]),
        ({"score": P, "logit": Z, "label": BITS}, {"logits": True}, ["logit"], [0, 1]),
        ({"p_1": P, "p_0": Q, "label": BITS}, {}, ["p_1", "p_0"], [1, 0]),
        ({"p_0": Q, "label": BITS}, {}, ["p_0"], [1, 0]),
        ({"p_1.0": P, "label": BITS}, {}, ["p_1.0"], [0, 1]),
        ({"0": P, "label": BITS}, {}, ["0"], [0, 1]),
        ({"bad_prob": P, "label": ["bad", "good"] * 2}, {}, ["bad_prob"], ["good", "bad"]),
        ({"score": Q, "label": ["[0, 1]", "[2, 5]"] * 2}, {}, ["score"], ["[0, 1]", "[2, 5]"]),
        ({"p_bad": P, "label": ["bad", "good"] * 2}, {}, ["p_bad"], ["good", "bad"]),
        ({"score": P, "label": ["Yes", "no"] * 2}, {}, ["score"], ["no", "Yes"]),
        ({"score": P, "label": ["bad", "good"] * 2}, {"positive": "BAD"}, ["score"], ["good", "bad"]),
        ({"score": P, "label": [1.0, -1.0] * 2}, {}, ["score"], [-1, 1]),
        ({"score": P, "label": [0] * 4}, {}, ["score"], [0, 1]),
        (
            {"P eel": C, "p_CAT": A, "p_dog": B, "label": PETS},
            {},
            ["P eel", "p_CAT", "p_dog"],
            ["eel", "cat", "dog"],
        ),
        (
            {"dog": B, "cat": A, "eel": C, "age": P, "label": PETS},
            {},
            ["dog", "cat", "eel"],
            ["dog", "cat", "eel"],
        ),
        (
            {"cat": A, "dog": B, "Eel": C, "label": PETS[:2] * 2},
            {},
            ["cat", "dog", "Eel"],
            ["cat", "dog", "Eel"],
        ),
        ({"p_a": A, "p_b": B, "p_c": C, "label": list("abab")}, {}, ["p_a", "p_b", "p_c"], ["a", "b", "c"]),
        (
            {"p_a": A, "p_b": B, "p_c": C, "p_max": P, "label": list("abca")},
            {},
            ["p_a", "p_b", "p_c"],
            list("abc"),
        ),
        ({"p_a": A, "p_A": B, "p_b": C, "label": list("aAba")}, {}, ["p_a", "p_A", "p_b"], ["a", "A", "b"]),
        ({"p10": C, "p1": A, "p2": B, "label": PETS}, {}, ["p1", "p2", "p10"], ["cat", "dog", "eel"]),
        ({"0": A, "1": B, "2": C, "label": [0, 1, 1, 0]}, {}, ["0", "1", "2"], [0, 1, 2]),
        ({"u": A, "v": B, "w": C, "label": PETS}, {"classes": "eel,dog,cat"}, ["u", "v", "w"], PETS[2::-1]),
        ({"z0": Z, "z1": P, "p": P, "label": BITS}, {"scores": ["z*"], "logits": True}, ["z0", "z1"], [0, 1]),
        ({"u": P, "v": Q, "label": BITS}, {"scores": ["v, U"]}, ["v", "u"], [0, 1]),
    ],
)
def test_columns_and_their_classes(read, table, options, columns, classes):
    rows = read(table, **options)
    assert (list(rows.columns), rows.classes) == (columns, classes)
    np.testing.assert_array_equal(rows.scores, pd.DataFrame(table)[columns])
    assert rows.y.tolist() == table["label"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            {"score_a": P, "score_b": A, "label": BITS},
            {},
            r"\['score_a'\] or \['score_b'\]. Choose with --scores",
        ),
        ({"score": P, "p_0": Q, "p_1": P, "label": BITS}, {}, r"\['p_0', 'p_1'\] or \['score'\]"),
        (
            {"age": [30, 40, 50, 60], "label": BITS},
            {},
            "no score columns among 'age'. Name them with --scores",
        ),
        ({"score": Z, "ratio": P, "label": BITS}, {}, "line 2 holds 2.5.*logits"),
        ({"score": P, "outcome": BITS}, {}, "--label one of: 'score', 'outcome'"),
        ({"score": P, "label": BITS}, {"weight": "w"}, "no column 'w'. Give --weight one of"),
        ({"score": P, "label": BITS}, {"scores": ["label"]}, "only one role"),
        ({"score": P, "label": BITS}, {"positive": "2"}, "positive must be one of the classes 0, 1"),
        ({"score": P, "label": ["a", "b", "a.", "b"]}, {}, "3 different labels .* 2 classes.*--ignore-label"),
        (
            {"score": [0.5, "high", 0.5, 0.5], "label": BITS},
            {},
            "line 3: 'high' in column 'score' is not a number",
        ),
        ({"score": P, "w": [1, 1, -1, 1], "label": BITS}, {"weight": "w"}, "line 4 holds -1"),
        ({"u": A, "v": B, "w": C, "label": [1, 2, 1, 2]}, {}, "classes="),
        ({"p_ant": A, "p_cat": B, "p_dog": C, "label": PETS}, {}, "classes="),
        (
            {"p_a": A, "p_b": B, "p_c": C, "label": ["a", "b", "c", "a."]},
            {},
            "4 different labels.*3 classes.*line 2",
        ),
        ({"score": P, "label": BITS}, {"classes": "0,"}, "--classes has an empty name"),
    ],
)
def test_what_is_unclear_is_asked_for(read, table, options, message):
    with pytest.raises(InputError, match=message):
        read(table, **options)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_a_column_of_lists(read, suffix):
    matrix = np.array([A, B, C]).T.tolist()
    assert read({"probs": matrix, "label": PETS}, suffix=suffix).scores.tolist() == matrix
    with pytest.raises(InputError, match="should be a list of 3 numbers"):
        read({"probs": [*matrix[:3], [0.5, 0.5]], "label": PETS}, suffix=suffix)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
def test_columns_of_arrays_with_one_hot_labels(read, suffix):
    matrix = np.array([A, B, C]).T
    rows = read({"probs": list(matrix), "label": list(np.eye(3)[[0, 1, 2, 0]])}, suffix=suffix)
    assert (rows.scores.tolist(), rows.y.tolist(), rows.classes) == (matrix.tolist(), [0, 1, 2, 0], [0, 1, 2])


def test_an_array_named_logits_is_logits(tmp_path):
    np.savez(tmp_path / "a.npz", labels=BITS, logits=np.array([Z, P], dtype=np.float16).T)
    rows = read_rows(tmp_path / "a.npz", FileOptions())
    assert (rows.input_kind, rows.scores[:, 0].tolist()) == ("logits", Z)


def test_incomplete_rows(read):
    table = {
        "score": [0.9, None, 0.7, 0.1, 0.3],
        "label": [1, 0, None, 0, 1],
        "w": [1, 2, 3, 4, 5],
        "g": list("aabbc"),
    }
    with pytest.raises(InputError, match="lines 3, 4: no value for 'label' or 'score'"):
        read(table)
    with pytest.warns(SmartCalWarning, match="lines 3, 4"):
        rows = read(table, skip_incomplete=True, weight="w", group="g")
    assert (rows.y.tolist(), rows.weight.tolist(), rows.groups.tolist()) == (
        [1, 0, 1],
        [1, 4, 5],
        list("abc"),
    )


def test_later_files_are_read_in_the_fitted_order(read):
    matrix = np.array([A, B, C]).T
    later = {"label": [pet.upper() for pet in PETS], "P_EEL": C, "P_CAT": A, "P_DOG": B}
    for fitted in (matrix, pd.DataFrame(matrix, columns=["p_cat", "p_dog", "p_eel"])):
        rows = read(later, read_sample(fitted, PETS)[1])
        assert (rows.scores.tolist(), rows.y.tolist()) == (matrix.tolist(), PETS)


def test_later_columns_of_other_classes_are_refused(read):
    schema = read_sample(np.array([A, B, C]).T, PETS)[1]
    with pytest.raises(InputError, match="do not match the calibrator's classes"):
        read({"p_ant": A, "p_cat": B, "p_dog": C, "label": PETS}, schema)


def test_later_binary_files(read):
    schema = read_sample(pd.DataFrame({"score": P}), [True, False] * 2)[1]
    assert read({"Score": P, "label": BITS}, schema).y.tolist() == [True, False] * 2
    with pytest.raises(InputError, match="'p_false' is named after the class False"):
        read({"p_false": Q, "label": BITS}, schema, scores=["p_false"])
    with pytest.raises(InputError, match="no column 'score'. Give --scores one of"):
        read({"risk": P, "label": BITS}, schema)
    with pytest.raises(InputError, match="label 2 in line 4 is not among the classes.*--ignore-label"):
        read({"score": P, "label": [1, 0, 2, 0]}, schema)


@pytest.mark.parametrize(("column", "scores", "scored"), [("P0", Q, 0), ("p1", P, 1), ("score_v2.0", P, 1)])
def test_one_column_for_a_calibrator_fitted_on_two(read, column, scores, scored):
    schema = read_sample(pd.DataFrame({"p0": Q, "p1": P}), BITS)[1]
    rows = read({column: scores, "label": BITS}, schema, scores=[column])
    np.testing.assert_allclose(schema.read_scores(rows.scores).proba[:, 1], P)
    assert f"of {scored} from {column!r}" in rows.description


def test_probabilities_taken_for_logits_are_pointed_out(read):
    rows = read({"score": np.linspace(0.01, 0.99, 40), "label": [0, 0, 1] * 10 + [1] * 10}, logits=True)
    assert [doubt.kind for doubt in rows.doubts] == ["probabilities as logits"]
