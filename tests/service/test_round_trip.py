"""The service gives the library's answers."""

import io
import json
import subprocess
import sys
import warnings

import numpy as np
import optuna
import pandas as pd
import pytest

import smartcal
from smartcal import InputError, SmartCal, SmartCalWarning
from smartcal.doubts import DoubtWarning
from smartcal.service import Client, ServiceError
from tests.support.service import TOKEN, is_running, overconfident, until

SCORES, Y = overconfident(300, 3)
NAMES = np.array(["cat", "dog", "émeu"])
FRAME = pd.DataFrame(SCORES, columns=[f"p_{name}" for name in NAMES])


@pytest.fixture(params=[True, False], ids=["npz", "json"])
def client(request, server):
    with Client(server.url, TOKEN, binary=request.param) as opened:
        yield opened


def test_recommendations_equal_the_librarys(client):
    logits = np.log(SCORES)
    logits[0, 1] = -np.inf
    for scores, y, options in [
        (SCORES.astype(np.float32), Y, {}),
        (
            FRAME.iloc[:, ::-1],
            pd.Categorical(NAMES[Y]),
            {"metric": "ece", "top_k": 3, "classifier": "random_forest"},
        ),
        (logits.tolist(), np.eye(3)[Y], {"input_kind": "logits", "threshold": 0.4}),
        (SCORES[:, 0], Y == 0, {"calibrators": ("beta", "platt"), "sample_weight": 1.5 + Y}),
    ]:
        with warnings.catch_warnings(record=True):
            remote, local = (call(scores, y, **options) for call in (client.recommend, smartcal.recommend))
        assert remote == local
        assert [found.reason for found in remote] == [found.reason for found in local] != [""] * len(local)


def test_tuning_equals_the_librarys(client, server, store, tmp_path):
    data = (FRAME, NAMES[Y], 1.5 + Y % 2, [f"patient {row // 3}" for row in range(len(Y))])
    options = {"metric": "brier", "budget": 4, "random_state": 7}
    local = SmartCal(**options).fit(*data)
    job = client.wait(client.submit(*data, **options))
    assert (job.status, job.attempts, job.meta_model) == ("done", 1, 0)
    assert [row["calibrator"] for row in job.leaderboard] == list(local.leaderboard_["calibrator"])

    new = FRAME.iloc[:20, ::-1]
    (tmp_path / "calibrator.json").write_bytes(server.http.get(f"/v1/calibrators/{job.id}").content)
    fetched = client.calibrator(job)
    assert list(fetched.classes_) == list(NAMES)
    for remote in (
        client.predict_proba(job.id, new),
        fetched.predict_proba(new),
        smartcal.load(tmp_path / "calibrator.json").predict_proba(new),
    ):
        np.testing.assert_allclose(remote, local.predict_proba(new), rtol=0, atol=1e-12)

    study = optuna.load_study(study_name=job.id, storage=server.kb)
    assert [trial.params for trial in study.trials] == [trial.params for trial in local.study_.trials]
    assert study.best_value == pytest.approx(local.study_.best_value)
    assert store.query("SELECT COUNT(upload) FROM jobs").rows == [(0,)]
    with pytest.raises(InputError, match=r"fitted on 3 classes"):
        client.predict_proba(job, [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("scores", "y", "options"),
    [
        (SCORES * 3, Y, {}),
        (SCORES, Y[:-1], {}),
        (SCORES, Y % 2 + 1, {}),
        (SCORES, Y, {"metric": "accuracy"}),
        (SCORES, Y, {"calibrators": ["bta"]}),
        (SCORES, Y, {"calibrators": []}),
        (SCORES, Y, {"budget": -1}),
    ],
)
def test_errors_equal_the_librarys(sqlite_server, scores, y, options):
    with pytest.raises(InputError) as local:
        SmartCal(**options).fit(scores, y)
    with pytest.raises(InputError) as remote:
        sqlite_server.client.submit(scores, y, **options)
    direct = sqlite_server.http.post("/v1/jobs", json={"scores": scores.tolist(), "y": y.tolist(), **options})
    assert (direct.status_code, direct.json()["detail"], str(remote.value)) == (422, *[str(local.value)] * 2)


def test_warnings_reach_the_caller_every_time(sqlite_server):
    client = sqlite_server.client
    for _ in range(2):
        with pytest.warns(DoubtWarning) as caught:
            client.recommend(1 - SCORES[:, 0], Y == 0, on_doubt="warn")
        assert len(caught) == 1
        with pytest.warns(SmartCalWarning) as caught:
            client.fit(SCORES[Y < 2], Y[Y < 2], budget=1)
        assert sum("no rows of class 2" in str(warning.message) for warning in caught) == 1


def test_plain_json_and_numpys_own_archives_work_without_the_client(sqlite_server):
    fields = {"scores": SCORES, "y": NAMES[Y], "metric": "brier", "top_k": 2}
    np.savez_compressed(archive := io.BytesIO(), **fields)
    bodies = {
        "application/x-npz": archive.getvalue(),
        "application/json; charset=utf-8": json.dumps(fields, default=np.ndarray.tolist),
    }
    expected = [(found.name, found.score) for found in smartcal.recommend(**fields)]
    for media_type, body in bodies.items():
        answer = sqlite_server.http.post(
            "/v1/recommend", content=body, headers={"Content-Type": media_type}
        ).json()
        assert [(found["name"], found["score"]) for found in answer["recommendations"]] == expected
        assert list(answer["recommendations"][0]) == ["name", "score", "params", "reason"]


def test_scores_are_kept_only_when_contributed(server, store):
    scores, y = overconfident(80, 2, seed=1)
    server.client.fit(scores, y, budget=1)
    assert store.status()["tasks"] == 0
    for _ in range(2):
        server.client.fit(scores, y, budget=1, classifier="knn", contribute_as="churn '24")
    winners = store.query("SELECT dataset, classifier, n_calibration FROM winners WHERE metric = 'log_loss'")
    assert winners.rows == [("churn '24", "knn", 40)]
    assert (store.status()["tasks_with_predictions"], store.status()["failures"]) == (1, 0)
    with pytest.raises(InputError, match="no weights"):
        server.client.submit(scores, y, 1.5 + y, contribute_as="weighted")
    with pytest.raises(InputError, match="no weights or counts"):
        server.client.submit(scores, y, counts=2, contribute_as="counted")
    with pytest.raises(InputError, match="at least 20 rows"):
        server.client.submit(scores[:30], y[:30], contribute_as="tiny")


def test_cancelling_stops_the_work_and_deletes_the_upload(server, store, submit_long):
    running, queued = submit_long(server), submit_long(server)
    worker = server.worker_of(running)
    with pytest.raises(TimeoutError):
        server.client.wait(running, timeout=0)
    assert [server.client.cancel(job).status for job in (queued, running)] == ["cancelled"] * 2
    until(lambda: not is_running(worker))
    assert store.query("SELECT COUNT(upload) FROM jobs").rows == [(0,)]
    with pytest.raises(ServiceError, match="was cancelled"):
        server.client.wait(running)
    with pytest.raises(ServiceError, match="is cancelled, and has no calibrator") as caught:
        server.client.calibrator(running)
    assert caught.value.status == 404


def test_health_and_metrics(sqlite_server):
    sqlite_server.client.recommend(SCORES, Y)
    sqlite_server.http.get("/v1/jobs/unheard-of")
    assert sqlite_server.http.get("/healthz").json()["status"] == "ok"
    metrics = sqlite_server.http.get("/metrics").text
    for line in ('smartcal_requests_total{route="recommend",status="200"}', "smartcal_database_up 1.0"):
        assert line in metrics
    assert "unheard-of" not in metrics


def test_the_client_imports_nothing_of_the_server():
    code = "import sys, smartcal.service; print({'fastapi', 'sqlalchemy', 'optuna'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
