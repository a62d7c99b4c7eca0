"""What is particular to each target: names, refusals, and the forms that scores may take."""

import copy
import json
import pickle
import runpy
from dataclasses import dataclass, replace

import numpy as np
import onnx
import pandas as pd
import pytest
import sqlglot
import torch
from sklearn.exceptions import NotFittedError
from sqlglot import exp

import smartcal
from smartcal import InputError, make_calibrator, maps
from smartcal.calibration import write_calibration
from smartcal.estimator import LoadedCalibrator
from smartcal.export import COUNT_COLUMNS, DIALECTS, MEAN_WEIGHT, counts_query, write_export
from smartcal.inputs import Scores
from smartcal.maps import FittedMap
from tests.support.exports import DATABASES
from tests.support.scores import distorted
from tests.support.warehouse import ADDED, assert_filters_agree, with_everything

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
P, Y, _ = distorted(150, 3)
P2, Y2, _ = distorted(150, 2)
ODD = ['it\'s "odd"; -- %s', "back\\slash\n*/ {x}", "'''\"\"\" ünï 类"]


def holding(calibrator, fitted_map):
    return LoadedCalibrator().holding(replace(calibrator.calibration_, map=fitted_map))


def fitted(names, method="link"):
    """A calibrator whose classes are the names, and the frame of its scores."""
    scores, y = (P, Y) if len(names) == 3 else (P2, Y2)
    frame = pd.DataFrame(scores, columns=[f"s {name}" for name in names])
    return make_calibrator(method, classes=names).fit(frame, np.array(names, dtype=object)[y]), frame


@pytest.mark.parametrize("dialect", DATABASES)
def test_a_query_keeps_the_table_and_adds_a_column_for_each_class(targets, tmp_path, dialect):
    calibrator, frame = fitted(ODD)
    table = pd.concat([frame.iloc[:, ::-1], frame.iloc[:1]]).reset_index(names="value").assign(t="text")
    table.iloc[3, 1] = None
    calibrator.export(tmp_path / "c.sql", dialect=dialect, table=ODD[0])
    (tmp_path / "inside.sql").write_text(f"SELECT * FROM ({(tmp_path / 'c.sql').read_text()}) AS q")
    found = targets.query(dialect, tmp_path / "inside.sql", table, ODD[0])
    assert list(found) == [*table, *(f"calibrated_p_{name}" for name in ODD)]
    assert found["value"].tolist() == table["value"].tolist()
    assert found.iloc[3, -3:].tolist() == [None] * 3
    expected = calibrator.predict_proba(table[list(frame)].drop(3))
    np.testing.assert_allclose(found.iloc[:, -3:].drop(3).to_numpy(float), expected, atol=1e-12)


@pytest.mark.parametrize("dialect", DATABASES)
def test_a_lone_column_of_whole_numbers_or_text(targets, tmp_path, dialect):
    calibrator = make_calibrator("platt").fit(pd.Series(P2[:, 1], name="risk"), Y2)
    calibrator.export(tmp_path / "c.sql", dialect=dialect)
    # The other databases stop at text that is no number.
    missing = [None, "", "n/a"] if dialect == "sqlite" else [None]
    for cells, n_missing in (([0, 1], 0), (["0", "1", *missing], len(missing))):
        found = targets.query(dialect, tmp_path / "c.sql", pd.DataFrame({"risk": cells}))["calibrated_p_1"]
        np.testing.assert_allclose(found[:2].to_numpy(float), calibrator.predict_proba([0, 1])[:, 1])
        assert found[2:].tolist() == [None] * n_missing


def test_sqlite_does_not_take_a_missing_column_for_text(targets, tmp_path):
    fitted(["no", "yes"])[0].export(tmp_path / "c.sql", dialect="sqlite")
    with pytest.raises(Exception, match="no such column: t.s no"):
        targets.query("sqlite", tmp_path / "c.sql", pd.DataFrame({"other": [0.5]}))


def test_the_untested_dialects_say_so_and_quote_in_their_own_way(tmp_path):
    calibrator, _ = fitted(["no", "it's"])
    for name, dialect in DIALECTS.items():
        calibrator.export(tmp_path / "c.sql", dialect=name, table="sales.scored")
        text, quote = (tmp_path / "c.sql").read_text(), "`" if name in ("bigquery", "spark") else '"'
        assert ("untested" in text) == (name in ("bigquery", "snowflake"))
        assert '"sales"."scored"'.replace('"', quote) in text
        assert f"AS {quote}calibrated_p_it's{quote}" in text
        assert dialect.string("a'b") == ("'a''b'" if name in DATABASES else r"'a\'b'")


@pytest.mark.parametrize("dialect", ["bigquery", "snowflake"])
def test_the_untested_dialects_parse_and_shield_their_results_from_filters(tmp_path, dialect):
    write_export(with_everything()[0], tmp_path / "c.sql", dialect=dialect)
    query = sqlglot.parse_one((tmp_path / "c.sql").read_text(), dialect)
    assert query.named_selects[1:] == ADDED
    # No added column may reach past the table function.
    assert {c.table for added in query.selects[1:] for c in added.find_all(exp.Column)} == {"_sc"}
    assert query.args["joins"][0].find(exp.Unnest, exp.Explode)
    counts = counts_query(DIALECTS[dialect], "a.b", "s", "y", by=["r"], time="d", weight="w")
    counts = sqlglot.parse_one(counts, dialect)
    assert counts.named_selects == ["r", "d", "y", "s", *COUNT_COLUMNS, MEAN_WEIGHT]
    bare = [n for each in (query, counts) for n in each.find_all(exp.Literal) if n.is_number and not n.is_int]
    assert bool(bare) == (dialect == "bigquery"), "Snowflake would read these as decimals"


@pytest.mark.parametrize("dialect", DATABASES)
def test_filters_on_the_added_columns(targets, dialect):
    assert_filters_agree(targets, dialect)


def test_segment_columns_may_have_other_names_in_the_table(targets, command, tmp_path):
    calibration, table, expected = with_everything()
    write_calibration(tmp_path / "c.json", calibration)
    export = [
        "export",
        tmp_path / "c.json",
        "--out",
        tmp_path / "c.sql",
        "--dialect",
        "duckdb",
        "--draw",
        "u",
    ]
    command(*export, "--by", 'site=the "site"=')
    table = table.rename(columns={"site": 'the "site"='})
    found = targets.query("duckdb", tmp_path / "c.sql", table, types={"price": "NUMERIC(5,2)"})
    np.testing.assert_allclose(found[ADDED[:5]].to_numpy(float), expected[ADDED[:5]], atol=1e-9)
    assert "fitted names ('site', 'price')" in command(*export, "--by", "sight=SITE", code=2).err
    assert "as region=REGION" in command(*export, "--by", "SITE", code=2).err


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["a", "x" * 60], {}, "PostgreSQL takes at most 63 bytes.*Rename"),
        (["yes", "Yes"], {"dialect": "duckdb"}, "cannot tell the columns.*apart"),
        (["a", "b\0c"], {"dialect": "sqlite"}, "cannot hold the text"),
        (["a", "b`c"], {"dialect": "bigquery"}, "BigQuery cannot hold the name"),
        (["a", "${env:HOME}"], {"dialect": "spark"}, "cannot hold the text"),
        (["no", "yes"], {"dialect": "oracle"}, "dialect.*'sqlite'.*'oracle'"),
        (["no", "yes"], {"table": ""}, "cannot hold the name ''"),
        (["no", "yes"], {"columns": ["p_yes", "p_no"]}, "in that order"),
        (["a", "b", "c"], {"columns": ["x"]}, "each of 'a', 'b', 'c'"),
    ],
)
def test_what_sql_cannot_hold_is_refused_and_the_old_file_stays(tmp_path, names, options, message):
    (tmp_path / "c.sql").write_text("old")
    with pytest.raises(InputError, match=message):
        fitted(names, "temperature")[0].export(tmp_path / "c.sql", **options)
    assert (tmp_path / "c.sql").read_text() == "old"


def test_a_calibrator_too_large_for_text_is_sent_to_onnx(targets, tmp_path):
    scores, y, _ = distorted(2100, 700)
    calibrator = make_calibrator("identity").fit(scores, np.arange(len(y)) % 700)
    calibrator = holding(calibrator, maps.KeepTop(maps.Affine(np.eye(700)[::-1] / 2, np.zeros(700))))
    for name in ("c.sql", "c.py"):
        with pytest.raises(InputError, match=r"operations for each row.*Export it to \.onnx"):
            calibrator.export(tmp_path / name)
    found = targets.run("onnx", calibrator, scores[:5])["probabilities"]
    np.testing.assert_allclose(found, calibrator.predict_proba(scores[:5]), atol=1e-12)


@pytest.mark.parametrize("target", ["python", "sqlite"])
def test_more_classes_than_a_function_takes_arguments(targets, target):
    scores, y, _ = distorted(390, 130)
    calibrator = make_calibrator("temperature").fit(scores, np.arange(len(y)) % 130)
    calibrator = holding(calibrator, maps.Temperature(0.5))
    found = targets.run(target, calibrator, scores[:3])["probabilities"]
    np.testing.assert_allclose(found, calibrator.predict_proba(scores[:3]), atol=1e-12)


def test_python_and_onnx_keep_names_as_text(tmp_path):
    calibrator, frame = fitted(ODD)
    calibrator.export(tmp_path / "c.py")
    calibrator.export(tmp_path / "c.onnx")
    module = runpy.run_path(tmp_path / "c.py")
    about = {item.key: json.loads(item.value) for item in onnx.load(tmp_path / "c.onnx").metadata_props}
    assert module["CLASSES"] == about["classes"] == ODD
    assert module["COLUMNS"] == about["columns"] == list(frame)
    with pytest.raises(ValueError, match="needs 3 scores; got 2"):
        module["predict_proba"]([0.5, 0.5])


@pytest.mark.parametrize("kind", ["probabilities", "logits"])
def test_two_classes_take_one_column_in_python_and_torch(tmp_path, kind):
    lone = np.log(P2[:, 1] / P2[:, 0]) if kind == "logits" else P2[:, 1]
    calibrator, second = make_calibrator("beta", input_kind=kind).fit(lone, Y2), lone[:5]
    calibrator.export(tmp_path / "c.py")
    predict_proba, expected = (
        runpy.run_path(tmp_path / "c.py")["predict_proba"],
        calibrator.predict_proba(second),
    )
    np.testing.assert_allclose([predict_proba([score]) for score in second], expected)
    for scores in (second, second[:, None]):
        np.testing.assert_allclose(calibrator.to_torch()(torch.tensor(scores)), expected)


@pytest.mark.slow
def test_a_torch_module_moves_copies_and_keeps_its_precision():
    calibrator = make_calibrator("mix_n_match").fit(P, Y)
    module, scores = calibrator.to_torch(), torch.tensor(P, dtype=torch.float32)
    for same in (pickle.loads(pickle.dumps(module)), torch.nn.Sequential(copy.deepcopy(module)).half()):
        np.testing.assert_allclose(same(scores), calibrator.predict_proba(scores), atol=1e-12)
    assert module(scores[:0]).shape == (0, 3)
    with pytest.raises(InputError, match=r"\(n, 3\); got \(150, 2\)"):
        module(scores[:, :2])
    # The meta device holds no data, so any tensor left on the processor would be an error.
    moved = module.to("meta", torch.float16)
    assert {buffer.device.type for buffer in moved.buffers()} == {"meta"}
    assert moved(scores.to("meta")).dtype == torch.float64


def test_a_torch_module_passes_gradients():
    module = make_calibrator("dirichlet", input_kind="logits").fit(np.log(P), Y).to_torch()
    assert torch.autograd.gradcheck(module, torch.tensor(np.log(P[:2]), requires_grad=True))


def test_a_map_that_cannot_be_followed_is_refused_but_still_predicts(tmp_path):
    @dataclass(frozen=True, eq=False)
    class Branching(FittedMap):
        kind = "branching"

        def apply(self, scores):
            return Scores(scores.proba[:, ::-1]) if scores.proba[0, 0] > 0.5 else scores

    calibrator = holding(fitted(["no", "yes"])[0], Branching())
    with pytest.raises(InputError, match="cannot be exported: it branches on the scores' values"):
        calibrator.export(tmp_path / "c.py")
    np.testing.assert_allclose(calibrator.predict_proba([[0.8, 0.2]]), [[0.2, 0.8]])


def test_one_row_follows_a_refit_and_keeps_the_gates_messages():
    calibrator = make_calibrator("platt")
    for y in (Y2, Y2 * (P2[:, 1] > 0.9)):
        expected = calibrator.fit(P2, y).predict_proba([0.25, 0.25])[:1]
        for row in ([0.25], [[0.25]], [[0.75, 0.25]], np.float32([[0.75, 0.25]]), [np.float64(0.25)]):
            np.testing.assert_allclose(calibrator.predict_proba(row), expected, rtol=1e-12)
    pickle.dumps(calibrator)
    for row, message in (([np.nan], "NaN"), ([[0.2, 0.2]], "sums to 0.4"), ([1.5], r"in \[0, 1\]")):
        with pytest.raises(InputError, match=message):
            calibrator.predict_proba(row)


def test_wrong_calls_are_explained(tmp_path):
    with pytest.raises(NotFittedError):
        smartcal.SmartCal().export(tmp_path / "c.py")
    with pytest.raises(InputError, match=r"must end in \.onnx, \.sql, \.py or \.mlflow"):
        fitted(ODD)[0].export(tmp_path / "c.json")
    with pytest.raises(InputError, match=r"are for a \.sql file"):
        fitted(ODD)[0].export(tmp_path / "c.py", dialect="sqlite")


def test_the_command_writes_what_the_library_does(command, tmp_path):
    calibrator, _ = fitted(["no", "yes"])
    calibrator.save(tmp_path / "c.json")
    flags = ["--dialect", "sqlite", "--table", "t", "--column", "risk"]
    for name, arguments, options in (
        ("c.onnx", [], {}),
        ("c.py", [], {}),
        ("c.sql", flags, {"dialect": "sqlite", "table": "t", "columns": ["risk"]}),
    ):
        command("export", tmp_path / "c.json", "--out", tmp_path / name, *arguments)
        calibrator.export(tmp_path / f"direct-{name}", **options)
        assert (tmp_path / name).read_bytes() == (tmp_path / f"direct-{name}").read_bytes()
    assert "must end in" in command("export", tmp_path / "c.json", "--out", tmp_path / "c.txt", code=2).err
