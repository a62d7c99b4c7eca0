"""The queue of jobs, and stored studies."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import optuna
import pytest
from sqlalchemy import Engine, NullPool, create_engine, event

from smartcal_kb import Store
from smartcal_kb.errors import NotFoundError, QueueFullError

LAPSED = -1


def uploads(store):
    return store.query("SELECT COUNT(upload) FROM jobs").rows[0][0]


def test_the_queue_is_bounded_and_served_in_order(store):
    jobs = store.jobs
    first, second = (jobs.submit("tune", upload, limit=2) for upload in (b"one", b"two"))
    claim = jobs.claim(60)
    assert (claim.id, jobs.upload(claim.id)) == (first.id, b"one")
    assert jobs.counts("queued", "running") == {"queued": 1, "running": 1}
    with pytest.raises(QueueFullError, match="limit of 2"):
        jobs.submit("tune", b"", limit=2)
    with pytest.raises(NotFoundError, match="is running, and has no calibrator"):
        jobs.calibrator(first.id)
    assert jobs.finish(claim, {"loss": 0.5}, "{}")
    assert (jobs.cancel(first.id).result, jobs.calibrator(first.id)) == ({"loss": 0.5}, "{}")
    assert jobs.cancel(second.id).status == "cancelled"
    assert (jobs.claim(60), uploads(store)) == (None, 0)


def test_a_lapsed_claim_can_do_nothing_and_the_third_loss_is_a_failure(store):
    jobs = store.jobs
    job = jobs.submit("tune", b"scores", limit=1)
    first, second = jobs.claim(LAPSED), jobs.claim(60)
    assert jobs.claim(60) is None
    assert not jobs.renew(first, 60)
    assert not jobs.finish(first, {})
    jobs.release(second)
    assert [jobs.claim(LAPSED).attempt for _ in range(2)] == [2, 3]
    assert jobs.claim(60) is None
    ended = jobs.get(job.id)
    assert (ended.status, uploads(store)) == ("failed", 0)
    assert "lost 3 times" in ended.result["error"]


def test_a_cancelled_job_stays_cancelled(store):
    job = store.jobs.submit("tune", b"scores", limit=1)
    claim = store.jobs.claim(60)
    store.jobs.cancel(job.id)
    assert not store.jobs.renew(claim, 60)
    assert not store.jobs.finish(claim, {}, "{}")
    assert store.jobs.get(job.id).status == "cancelled"


def test_rival_runners_share_out_the_jobs_and_train_one_at_a_time(store, kb_url):
    submitted = [store.jobs.submit(kind, b"", limit=99).id for kind in ["tune"] * 12 + ["train"] * 2]

    def drain(_):
        with Store(kb_url) as own:
            return [claim.id for claim in iter(lambda: own.jobs.claim(60), None)]

    with ThreadPoolExecutor(3) as pool:
        claimed = [job for share in pool.map(drain, range(3)) for job in share]
    assert sorted(claimed) == sorted(submitted[:-1])


def test_a_study_saved_twice_is_there_once(store, kb_url):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    for _ in range(2):
        store.save_study("job", study)
    stored = optuna.load_study(study_name="job", storage=kb_url)
    assert [(t.params, t.value) for t in stored.trials] == [(t.params, t.value) for t in study.trials]


def test_a_deleted_upload_is_not_left_in_sqlites_free_pages(tmp_path):
    path, upload = tmp_path / "kb.db", b"private scores " * 5000
    with Store(path) as store:
        job = store.jobs.submit("tune", upload, limit=1)
    assert upload[:100] in path.read_bytes()
    with Store(path) as store:
        store.jobs.cancel(job.id)
    assert upload[:100] not in path.read_bytes()


def test_a_study_whose_connection_is_cut_is_saved_whole(postgres_url):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    cuts = [2]

    def cut_at_the_second_trial(connection, cursor, statement, *_):
        if statement.startswith("INSERT INTO trials"):
            cuts[0] -= 1
            if cuts[0] == 0:
                cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    event.listen(Engine, "before_cursor_execute", cut_at_the_second_trial)
    try:
        with Store(postgres_url, patience=60) as store:
            store.save_study("job", study)
            assert store.query("SELECT COUNT(*) FROM trials").rows == [(2,)]
    finally:
        event.remove(Engine, "before_cursor_execute", cut_at_the_second_trial)
    assert cuts[0] < 0


def test_a_long_upload_comes_back_whole_and_goes_with_its_job(store):
    upload = os.urandom(9 * 2**20)
    job = store.jobs.submit("tune", upload, limit=1)
    store.jobs.try_writing(5 * 2**20)
    assert store.jobs.upload(job.id) == upload
    assert [found.id for found in store.jobs.newest(9)] == [job.id]
    store.jobs.cancel(job.id)
    assert store.query("SELECT COUNT(*) FROM upload_parts").rows == [(0,)]


def test_training_takes_neither_a_place_nor_a_runner_from_tuning(store):
    training, tuning = (store.jobs.submit(kind, b"", limit=1) for kind in ("train", "tune"))
    assert [store.jobs.claim(60, kind).id for kind in ("tune", "train")] == [tuning.id, training.id]


def test_pruning_deletes_old_jobs_and_their_studies_and_nothing_else(store):
    old, waiting, recent = (store.jobs.submit("tune", b"", limit=9) for _ in range(3))
    store.jobs.finish(store.jobs.claim(60), {}, "{}")
    store.published.add("kept", "{}", old.id)
    moment = datetime.now(UTC)
    store.jobs.cancel(recent.id)
    for name in (old.id, recent.id, "a study of the user's own"):
        store.save_study(name, optuna.create_study())
    assert store.jobs.prune(moment) == 1
    assert {job.id for job in store.jobs.newest(9)} == {waiting.id, recent.id}
    assert set(store.query("SELECT study_name FROM studies").rows) == {
        (recent.id,),
        ("a study of the user's own",),
    }
    assert store.published.document("kept") == "{}"


@pytest.mark.parametrize("rows", [[], [("theirs",)]])
def test_another_applications_alembic_version_is_neither_read_nor_changed(store, kb_url, rows):
    url = kb_url
    with create_engine(url, poolclass=NullPool).begin() as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
        for (version,) in rows:
            connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{version}')")
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    store.save_study("job", study)
    assert store.query("SELECT * FROM alembic_version").rows == rows
    storage = optuna.storages.RDBStorage(url, skip_compatibility_check=True)
    assert optuna.load_study(study_name="job", storage=storage).best_value == study.best_value
