"""Made the two dumps in this folder. Run it from the repository's root, with release 0.1.0 installed."""

import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import optuna

import smartcal
from smartcal_kb import EvaluationRecord, Store, pack_arrays
from tests.support.postgres import Postgres
from tests.support.records import KEY, scored, setting, task_key, task_records

HERE = Path(__file__).parent


def fill(url):
    seeded = task_key("iris")
    with Store(url) as store:
        store.write([*task_records(seeded, role="benchmark"), scored("beta", seeded, brier=(0.3, 0.4))])
        build = store.start_build({"seeds": [0]}, {"python": "3.11"})
        scores = {("cv", "brier"): 0.1, ("test", "brier"): 0.2}
        records = [
            *task_records(features={"entropy": 0.5}, predictions=pack_arrays({"y": [1, 0]}), node="a"),
            *task_records(task_key(classifier="svm"), error="out of memory"),
            EvaluationRecord(KEY, setting("beta", 2), scores, seconds=1.5, node="a"),
            scored("beta", brier=0.01),
            scored("identity", brier=(0.2, 0.3), log_loss=(0.6, float("nan"))),
            EvaluationRecord(KEY, setting("platt"), error="diverged"),
        ]
        store.write(records, build)
        store.finish_build(build)
        store.start_build({"seeds": [1]}, {})  # and was killed
        for number in (1, 2):
            store.meta_models.add({"weights": [number]}, {"regret": number}, activate=number == 1)
        done = store.jobs.submit("tune", b"first upload", limit=9)
        store.jobs.finish(store.jobs.claim(60), {"best": "beta"}, '{"a": "calibrator"}')
        study = optuna.create_study()
        study.add_trial(optuna.trial.create_trial(value=0.25))
        store.save_study(done.id, study)
        store.jobs.submit("tune", b"second upload", limit=9)


assert smartcal.__version__ == "0.1.0"
with tempfile.TemporaryDirectory() as folder:
    fill(f"{folder}/k.db")
    with closing(sqlite3.connect(f"{folder}/k.db")) as database:
        (HERE / "sqlite.sql").write_text("\n".join(database.iterdump()) + "\n")
with Postgres() as server:
    fill(url := server.create_database())
    dump = subprocess.check_output([server.binaries / "pg_dump", "--inserts", "--no-owner", url], text=True)
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\"))]
    (HERE / "postgresql.sql").write_text("\n".join(lines) + "\n")
