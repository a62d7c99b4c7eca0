"""Calibrators under a name, through the service and ``smartcal models``."""

import numpy as np
import pytest

import smartcal
from smartcal import InputError
from smartcal.meta import read_meta_model
from smartcal.service import ServiceError
from smartcal_kb import Store
from tests.support.service import overconfident

SCORES, Y = overconfident(200, 3)
TEMPERATURE = smartcal.make_calibrator("temperature").fit(SCORES, Y)


def test_versions_are_applied_by_name_and_rolled_back(server, command, tmp_path):
    client = server.client
    job = client.wait(client.submit(SCORES, Y, budget=1, calibrators=["isotonic"]))
    first, second = client.publish("churn.v2", TEMPERATURE), client.publish("churn.v2", job)
    assert [(info.version, info.job) for info in (first, second)] == [(1, None), (2, job.id)]
    expected = {1: TEMPERATURE.predict_proba(SCORES), 2: client.predict_proba(job, SCORES)}
    assert not np.allclose(expected[1], expected[2])

    def answers_as(reference, version):
        for found in (
            client.predict_proba(reference, SCORES),
            client.calibrator(reference).predict_proba(SCORES),
        ):
            np.testing.assert_allclose(found, expected[version], rtol=0, atol=1e-12)

    answers_as("churn.v2", 2)
    answers_as("churn.v2@1", 1)
    assert client.activate(1, "churn.v2").active
    answers_as("churn.v2", 1)
    assert [info.active for info in client.published("churn.v2")] == [True, False]
    assert ("churn.v2", 1) in [(info.name, info.version) for info in client.published()]
    answer = server.http.post("/v1/calibrators/churn.v2/apply", json={"scores": SCORES[:1].tolist()})
    assert answer.json()["version"] == 1

    named = ("--name", "churn.v2", "--kb", server.kb)
    command("models", "activate", 2, *named)
    answers_as("churn.v2", 2)
    rows = [line.split() for line in command("models", "list", *named).out.splitlines()[1:]]
    assert [(row[0], "yes" in row, row[-1]) for row in rows] == [("1", False, "-"), ("2", True, job.id)]
    command("models", "download", 1, "--out", tmp_path / "first.json", *named)
    assert (smartcal.load(tmp_path / "first.json").predict_proba(SCORES) == expected[1]).all()


def test_what_cannot_be_published_or_found_is_explained(sqlite_server):
    client = sqlite_server.client
    for name in ["a b", "..", "a@1", "é", "a" * 101, "0" * 32, "a/b", ""]:
        with pytest.raises(InputError, match="A name has up to 100"):
            client.publish(name, TEMPERATURE)
    damaged = TEMPERATURE.to_document() | {"format": "something else"}
    for body in [{}, {"calibrator": damaged}, {"job": "0" * 32, "calibrator": TEMPERATURE.to_document()}]:
        assert sqlite_server.http.post("/v1/calibrators/new", json=body).status_code == 422
    client.publish("once", TEMPERATURE)
    for call, reason in [
        (lambda: client.publish("new", "0" * 32), "no job"),
        (lambda: client.predict_proba("new", SCORES), "No calibrator is published under the name 'new'"),
        (lambda: client.calibrator("once@2"), "No version 2"),
        (lambda: client.activate(2**70, "once"), "No version"),
    ]:
        with pytest.raises(ServiceError, match=reason) as caught:
            call()
        assert caught.value.status == 404


def test_the_models_command_looks_after_meta_models(command, tmp_path):
    kb = ("--kb", tmp_path / "kb.db")
    assert "no knowledge base" in command("models", "list", *kb, code=2).err
    with Store(tmp_path / "kb.db") as store:
        store.meta_models.add(read_meta_model("paper").to_document(), {"regret": 0.125}, activate=False)
        store.meta_models.add({"format": "smartcal.meta-model", "version": 99}, {}, activate=False)
        command("models", "activate", 1, *kb)
        assert "newer" in command("models", "activate", 2, *kb, code=2).err
        assert "no meta-model of version 3" in command("models", "activate", 3, *kb, code=2).err
        assert store.meta_models.active_version() == 1
        _, *lines, legend = command("models", "list", *kb).out.splitlines()
        rows = [line.split() for line in lines]
        assert legend.startswith("Regret is")
        assert [(row[0], "yes" in row) for row in rows] == [("0", False), ("1", True), ("2", False)]
        assert rows[1][-1] == "0.125"
        command("models", "download", 1, "--out", tmp_path / "model.json", *kb)
        downloaded = smartcal.recommend(SCORES, Y, meta_model=tmp_path / "model.json")
        assert downloaded == smartcal.recommend(SCORES, Y, meta_model="paper")
        command("models", "activate", 0, *kb)
        assert store.meta_models.active_version() is None


def fitted(scores, y, **options):
    return smartcal.SmartCal(calibrators=["temperature"], budget=1, **options).fit(scores, y)


def test_a_caller_can_state_and_see_the_kind_of_its_scores(sqlite_server):
    client, (scores, y) = sqlite_server.client, overconfident(200, 2)
    local = fitted(np.log(scores[:, 1] / scores[:, 0]), y, input_kind="logits")
    client.publish("on-logits", local)
    for call in (client.predict_proba, client.estimate_base_rate, client.check_drift):
        with pytest.raises(InputError, match="fitted on logits, so it cannot take 'probabilities'"):
            call("on-logits", [0.2, 0.9], input_kind="probabilities")
    found = client.predict_proba("on-logits", [0.2, 0.9], input_kind="logits")
    np.testing.assert_allclose(found, local.predict_proba([0.2, 0.9]))
    answer = sqlite_server.http.post("/v1/calibrators/on-logits/apply", json={"scores": [0.2]})
    assert answer.json()["input_kind"] == "logits"


def test_a_new_version_cannot_change_what_the_callers_scores_mean(sqlite_server, command, tmp_path):
    client, (scores, y) = sqlite_server.client, overconfident(200, 2)
    labels = np.array(["kept", "lost"])[y]
    client.publish("steady", fitted(scores[:, 1], labels, positive="lost"))
    on_logits = fitted(np.log(scores), labels, input_kind="logits")
    for other, reason in [
        (on_logits, "send probabilities, but this calibrator takes logits"),
        (fitted(scores[:, 0], labels, positive="kept"), "'lost'.* but this calibrator takes .*'kept'"),
        (fitted(scores[:, ::-1], labels, classes=["lost", "kept"]), "would misread"),
    ]:
        with pytest.raises(InputError, match=reason):
            client.publish("steady", other)
    on_logits.save(tmp_path / "logits.json")
    publish = ("models", "publish", tmp_path / "logits.json", "--kb", sqlite_server.kb, "--name")
    assert "Nothing was published" in command(*publish, "steady", code=2).err
    assert "Callers must send it logits" in command(*publish, "steady-logits").out
    assert client.publish("steady", fitted(scores, labels)).version == 2


def test_mixed_up_arguments_are_explained(sqlite_server):
    with pytest.raises(InputError, match="version must be a whole number"):
        sqlite_server.client.activate("churn", 1)
    with pytest.raises(InputError, match=r"smartcal\.load"):
        sqlite_server.client.publish("churn", "calibrator.json")
