"""Real MLflow loads, registers and runs the exported model, and it agrees with the library."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import smartcal
from smartcal import InputError, SmartCal
from smartcal.decisions import DecisionRule

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
N = 1500
P = RNG.beta(0.5, 0.5, N)
REGION = RNG.choice(["north", 'it\'s "south"', None], N)
Y = RNG.random(N) < np.where(REGION == "north", P**0.3, P**2)
ROWS = pd.DataFrame({"p": P, "q": P**2, "stars": np.ceil(5 * P).astype(int), "region": REGION, "spare": 1})
ROWS.index += 7


@pytest.fixture
def mlflow(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("DO_NOT_TRACK", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    import mlflow

    return mlflow


@pytest.fixture
def run(mlflow):
    def exported(fitted, rows=ROWS):
        fitted.export("m.mlflow")
        model = mlflow.pyfunc.load_model("m.mlflow")
        found = model.predict(rows)
        assert list(found) == model.metadata.get_output_schema().input_names()
        assert found.index.equals(rows.index)
        return found

    return exported


def test_a_rule_that_abstains_with_segments(run):
    rule = DecisionRule(max_error=0.1).fit(ROWS["p"], np.where(Y, "yes", "no"), segments=ROWS[["region"]])
    found, arguments = run(rule), (ROWS["p"], ROWS[["region"]])
    assert rule.calibration_.schema.segmentation.names == ("region",)
    np.testing.assert_allclose(found[["calibrated_p_no", "calibrated_p_yes"]], rule.predict_proba(*arguments))
    accepted = rule.accepts(*arguments)
    assert 0 < accepted.mean() < 1 and (found["calibrated_accepted"] == accepted).all()
    assert (found["calibrated_decision"] == rule.predict(*arguments))[accepted].all()
    assert found["calibrated_decision"][~accepted].isna().all()


def test_sets_of_three_classes(run):
    scores = pd.DataFrame(RNG.dirichlet([0.5] * 3, N), columns=list("abc"))
    y = np.array(list("abc"))[(scores.cumsum(axis=1).to_numpy() < RNG.random((N, 1))).sum(axis=1)]
    sets = smartcal.ConformalClassifier(method="lac", calibrator="temperature").fit(scores, y)
    found = run(sets, scores[list("cab")])
    np.testing.assert_array_equal(found.filter(like="in_set"), sets.predict_sets(scores))


@pytest.mark.parametrize("task", ["unnamed", "two logits", "ratings", "labels", "stack"])
def test_other_tasks(run, task):
    two, logits = ROWS[["p", "q"]], pd.DataFrame({"logit_False": 3 - 4 * P, "logit_True": 4 * P - 1})
    fitted, scores = {
        "unnamed": lambda: (SmartCal().fit(P, Y), ROWS["p"].to_frame("score")),
        "two logits": lambda: (
            SmartCal(input_kind="logits").fit(logits.to_numpy(), Y),
            logits,
        ),
        "ratings": lambda: (SmartCal(input_kind="ratings").fit(ROWS["stars"], Y), ROWS),
        "labels": lambda: (smartcal.MultiLabelSmartCal().fit(two, np.column_stack([Y, Y & (P > 0.5)])), two),
        "stack": lambda: (smartcal.StackedSmartCal().fit(dict(two), Y), two),
    }[task]()
    np.testing.assert_allclose(run(fitted, scores), fitted.predict_proba(scores), rtol=1e-9)


def test_bad_rows_are_refused(run, mlflow):
    with pytest.raises(ValueError, match="must hold probabilities"):
        run(SmartCal().fit(ROWS["p"], Y), ROWS.assign(p=2.0))
    with pytest.raises(mlflow.MlflowException, match="missing inputs"):
        mlflow.pyfunc.load_model("m.mlflow").predict(ROWS[["q"]])


def test_two_registered_versions_each_keep_their_own_map(mlflow):
    fits = [SmartCal(base_rate=rate).fit(ROWS["p"], Y) for rate in (0.02, 0.2)]
    for number, fitted in enumerate(fits):
        fitted.export(f"{number}.mlflow")
        with mlflow.start_run():
            mlflow.log_artifacts(f"{number}.mlflow", "model")
            mlflow.register_model(mlflow.get_artifact_uri("model"), "pd")
    models = [mlflow.pyfunc.load_model(f"models:/pd/{version}") for version in (1, 2)]
    for fitted, model in zip(fits, models, strict=True):
        np.testing.assert_allclose(model.predict(ROWS), fitted.predict_proba(ROWS["p"]))


def test_the_commands_model_runs_without_smartcal_and_holds_no_pickle(mlflow, command, tmp_path):
    fitted = SmartCal().fit(ROWS["p"], Y)
    fitted.save("c.json")
    command("export", "c.json", "--out", "m.mlflow")
    assert "new folder" in command("export", "c.json", "--out", "m.mlflow", code=2).err
    with pytest.raises(InputError, match="Cannot write"):
        fitted.export("nowhere/m.mlflow")
    files = [path for path in (tmp_path / "m.mlflow").rglob("*") if path.is_file()]
    assert all(path.read_text(encoding="utf-8") for path in files)
    assert smartcal.load("m.mlflow/calibrator.json").to_document() == fitted.to_document()
    script = (
        "import sys; sys.modules['smartcal'] = None; import mlflow, pandas; "
        "print(mlflow.pyfunc.load_model('m.mlflow').predict(pandas.DataFrame({'p': [0.3]})).values.tolist())"
    )
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    np.testing.assert_allclose(json.loads(printed), fitted.predict_proba([0.3]))
