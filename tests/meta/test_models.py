"""Meta-models learn a planted rule from a real knowledge base, and the shipped ones advise sensibly."""

import json

import pytest

import smartcal
from smartcal import InputError, SmartCal, SmartCalWarning, metrics
from smartcal.doubts import DoubtWarning
from smartcal.grid import Setting, TaskScores, score_grid, task_features
from smartcal.meta import OBJECTIVES, MetaDataset, read_meta_model, train_meta_model
from smartcal.records import setting_key
from smartcal_kb import DatasetRecord, EvaluationRecord, Store, TaskKey, TaskRecord
from tests.support.scores import distorted, votes

SETTINGS = [Setting.of(name) for name in ("identity", "temperature", "centered_isotonic", "meta_cal")]


def simulated(kind, seed):
    """Temperature scaling suits the "smooth" scores, and centred isotonic regression the "votes"."""
    scores, y = votes(1200, neighbours=3, seed=seed) if kind == "votes" else distorted(1200, 3, 3, seed)[:2]
    return TaskScores(scores[:600], y[:600], scores[600:], y[600:])


def add(store, name, kind, seed, family=None, role="knowledge"):
    task, key = simulated(kind, seed), TaskKey(name, name, kind, 0, "clean", 600)
    store.write(
        [
            DatasetRecord(name, name, family=family or name, role=role),
            TaskRecord(key, 3, 600, task_features(task)),
            *(EvaluationRecord(key, setting_key(e.setting), e.scores) for e in score_grid(task, SETTINGS)),
        ]
    )


@pytest.fixture(scope="module")
def kb(tmp_path_factory):
    path = tmp_path_factory.mktemp("kb") / "kb.sqlite"
    with Store(path) as store:
        for seed in range(40):
            add(store, f"set{seed:02}", ("smooth", "votes")[seed % 2], seed)
        add(store, "sibling", "votes", 50, family="secret")
        add(store, "exam", "votes", 51, family="secret", role="benchmark")
    return path


@pytest.mark.parametrize("kind", ["regret", "paper"])
@pytest.mark.slow
def test_train_writes_a_model_that_has_learnt_the_rule(kb, kind, command, tmp_path):
    path = tmp_path / "model.json"
    printed = command("train", "--kb", kb, "--kind", kind, "--out", path).out
    assert "40 tasks of 40 data sets" in printed
    for scores, best in (("smooth", "temperature"), ("votes", "centered_isotonic")):
        task = simulated(scores, 99)
        first = smartcal.recommend(
            task.calibration_scores, task.calibration_labels, top_k=1, meta_model=path
        )[0]
        assert first.name == best
        assert first.score > 0.6
    with Store(kb) as store:
        newest = max(store.meta_models.versions(), key=lambda version: version.version)
        assert store.meta_models.document(newest.version) == json.loads(path.read_text())
    assert newest.validation["log_loss"]["top3_near"] > 0.9


def test_winners_agree_with_the_sql_view(kb):
    with Store(kb) as store:
        results = MetaDataset.from_tables(store.training_tables(without_benchmarks=False))
        rows = store.query("SELECT task_id, metric, calibrator FROM winners").rows
    ours = {
        (results.tasks.index[task], objective, results.settings[winner].calibrator)
        for objective, outcomes in results.outcomes.items()
        for task, winner in zip(outcomes.tasks, outcomes.winner, strict=True)
    }
    assert ours == {tuple(row) for row in rows}


@pytest.mark.slow
def test_new_tasks_change_the_next_model(tmp_path):
    task = simulated("votes", 99)

    def ask(store):
        model = train_meta_model(store.training_tables(), validate=False).model
        arguments = task.calibration_scores, task.calibration_labels
        return smartcal.recommend(*arguments, top_k=1, meta_model=model)[0].name, smartcal.similar_tasks(
            *arguments, meta_model=model
        )

    with Store(tmp_path / "kb.sqlite") as store:
        for seed in range(8):
            add(store, f"old{seed}", "smooth", seed)
        with pytest.warns(SmartCalWarning, match="unlike any in the knowledge base.*fixed portfolio"):
            assert ask(store) == ("temperature", [])
        for seed in range(8):
            add(store, f"ours{seed}", "votes", seed)
        name, similar = ask(store)
    assert name == "centered_isotonic"
    assert {(one.dataset[:4], one.classifier, one.winner) for one in similar} == {("ours", "votes", name)}


def test_an_empty_knowledge_base_says_what_to_run(command, tmp_path):
    assert "smartcal kb seed" in command("train", "--kb", tmp_path / "empty.sqlite", code=2).err
    assert not (tmp_path / "empty.sqlite").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=2), "newer"),
        (lambda d: d.update(kind="oracle"), "'oracle' is missing or unknown"),
        (lambda d: d["objectives"]["ece"]["cv"].update(data="AAAA"), "damaged"),
        (lambda d: d["objectives"]["ece"]["forest"].pop("leaf"), "damaged"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(kb, change, message, tmp_path):
    with Store(kb) as store:
        document = train_meta_model(store.training_tables(), validate=False).model.to_document()
    change(document)
    (tmp_path / "model.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        read_meta_model(tmp_path / "model.json")


@pytest.mark.parametrize("name", [None, "paper", "portfolio"])
def test_shipped_models_recommend_settings_that_work(name):
    scores, y = votes(1000, 4)
    for objective in OBJECTIVES:
        found = smartcal.recommend(scores[:500], y[:500], objective, meta_model=name)
        assert len(found) == 5
        assert [item.score for item in found] == sorted((item.score for item in found), reverse=True)
        assert all(0 <= item.score <= 1 for item in found)
    first = smartcal.recommend(scores[:500], y[:500], meta_model=name)[0]
    for calibrator in (smartcal.make_calibrator(first.name, **first.params), SmartCal(meta_model=name)):
        proba = calibrator.fit(scores[:500], y[:500]).predict_proba(scores[500:])
        assert metrics.log_loss(y[500:], proba) < 0.5 * metrics.log_loss(y[500:], scores[500:])


def test_a_threshold_keeps_those_that_reach_it_and_at_least_one():
    scores, y, _ = distorted()
    everything = smartcal.recommend(scores, y, threshold=0)
    assert smartcal.recommend(scores, y, threshold=0.4) == [item for item in everything if item.score >= 0.4]
    assert smartcal.recommend(scores, y, threshold=1, meta_model="paper") == smartcal.recommend(
        scores, y, top_k=1, meta_model="paper"
    )


def test_an_unknown_classifier_hint_is_reported():
    scores, y, _ = distorted()
    with pytest.warns(SmartCalWarning, match="'forest' was ignored.*random_forest"):
        assert smartcal.recommend(scores, y, classifier="forest") == smartcal.recommend(scores, y)


def test_recommend_doubts_reversed_scores():
    scores, y, _ = distorted(600, 2)
    with pytest.raises(smartcal.DoubtError):
        smartcal.recommend(scores[:, ::-1], y)
    with pytest.warns(DoubtWarning):
        smartcal.recommend(scores[:, ::-1], y, on_doubt="warn")
