"""``kb list``, ``kb report`` and ``models publish``."""

import json
import re
from html import unescape

import numpy as np

import smartcal
from smartcal_kb import DatasetRecord, EvaluationRecord, Store, TaskRecord
from tests.support.postgres import PASSWORD
from tests.support.records import scored, setting, task_key, task_records

ODD = "<script>alert(1)</script>\u202e"
SHOWN = r"<script>alert(1)</script>\u202e"


def fill(store):
    """Three small shipped tasks that beta wins, and a large one of the team's that platt wins."""
    for number in range(3):
        key = task_key("adult", "forest", seed=number)
        losses = {"identity": 0.5, "beta": 0.4, "platt": 0.6}
        store.write(
            [*task_records(key, shipped=True), *(scored(c, key, log_loss=v) for c, v in losses.items())]
        )
    build, key = store.start_build({"sources": [ODD]}, {}), task_key(ODD, ODD, n_calibration=3000)
    losses = {"identity": 0.2, "beta": 0.19, "platt": 0.1}
    store.write([*task_records(key), *(scored(c, key, log_loss=v) for c, v in losses.items())], build)
    store.write([EvaluationRecord(key, setting("spline"), error=ODD)], build)
    store.write(
        [
            TaskRecord(
                task_key("lost", "")._replace(content_hash="", n_calibration=0),
                error="/tmp/ray/runtime_resources/working_dir_files/_ray_pkg_1/no file",
            )
        ]
    )
    store.finish_build(build, "failed")
    return build


def table(page, id):
    [rows] = re.findall(f'<table id="{id}".*?</thead>(.*?)</table>', page, re.DOTALL)
    return [
        [unescape(re.sub("<.*?>", "", cell)) for cell in re.findall("<t[hd].*?>(.*?)</t[hd]>", row)]
        for row in rows.split("<tr>")[1:]
    ]


def test_list_counts_every_version_of_a_data_set_and_puts_the_teams_first(command, store, kb_url):
    assert "none yet" in command("kb", "list", "--kb", kb_url).out
    fill(store)
    later = task_key("adult", "svm")._replace(content_hash="later")
    store.write(
        [DatasetRecord("adult", "later", "adult", n_rows=1200), TaskRecord(later, 2, 9, shipped=True)]
    )
    listed = json.loads(command("kb", "list", "--json", "--kb", kb_url).out)
    assert [[row[k] for k in ("name", "n_rows", "classifiers", "tasks", "own_tasks")] for row in listed] == [
        [ODD, None, 1, 1, 1],
        ["lost", None, 0, 0, 0],
        ["adult", 1200, 2, 4, 0],
    ]
    lines = command("kb", "list", "--own", "--kb", kb_url).out.splitlines()
    assert [line.split()[0] for line in lines[1:]] == [SHOWN, "lost"]


def test_the_report_shows_who_wins_where_and_keeps_text_as_text(command, store, kb_url, tmp_path):
    def report(*flags):
        command("kb", "report", "--out", tmp_path / "kb.html", "--kb", kb_url, *flags)
        return (tmp_path / "kb.html").read_text()

    assert "No task has results on log loss" in report()
    build = fill(store)
    assert "No task has results on Brier score" in report("--metric=brier")
    page = report()
    assert "“beta” ranks best on log loss" in page
    assert "rest on only 2 data sets" in page and PASSWORD not in page
    assert "<script" not in page and "\u202e" not in page
    assert table(page, "leaderboard") == [
        ["beta", "1.2", "4", "3", "-20.0%", "0%"],
        ["identity", "2.2", "4", "0", "0.0%", "0%"],
        ["platt", "2.5", "4", "1", "+20.0%", "75%"],
    ]
    own, shipped = "platt 1.0, beta 2.0, identity 3.0", "beta 1.0, identity 2.0, platt 3.0"
    assert f"your own 1 data set alone: {own}" in page
    assert table(page, "by-classifier") == [[SHOWN, "1", own, "-50.0%"], ["forest", "3", shipped, "-20.0%"]]
    assert [row[::2] for row in table(page, "by-size")] == [["Up to 100", shipped], ["Over 2,500", own]]
    assert table(page, "own-tasks") == [[SHOWN, SHOWN, "3,000", "0.2000", "0.1000", "-50.0%", "platt"]]
    [row] = table(page, "builds")
    assert (row[0], row[2], *row[4:]) == (build, "failed", "1", SHOWN)
    assert table(page, "failures") == [
        ["Reading the data", "lost", "1", "no file"],
        ["spline", SHOWN, "1", SHOWN],
    ]


def test_a_group_is_ranked_as_the_view_ranks_it(command, tmp_path):
    generator = np.random.default_rng(0)
    with Store(tmp_path / "k.db") as store:
        for seed in range(12):
            key, names = task_key(seed=seed), ["identity", "beta", "platt", "lucky"][: 4 - (seed > 1)]
            losses = {name: generator.random() * (name != "lucky") for name in names}
            store.write([*task_records(key), *(scored(c, key, log_loss=v) for c, v in losses.items())])
    command("kb", "report", "--out", tmp_path / "kb.html", "--kb", tmp_path / "k.db")
    page = (tmp_path / "kb.html").read_text()
    assert table(page, "by-size")[0][2] == ", ".join(
        " ".join(row[:2]) for row in table(page, "leaderboard")[:3]
    )


def test_the_report_refuses_a_wrong_metric_and_destroys_no_knowledge_base(command, tmp_path):
    Store(kb := tmp_path / "k.db").close()
    report = "kb", "report", "--kb", kb, "--out"
    assert "itself" in command(*report, kb, code=2).err
    assert "itself" in command("train", "--kb", kb, "--out", kb, code=2).err
    assert "one of log_loss" in command(*report, tmp_path / "a.html", "--metric=x'--", code=2).err


def test_a_published_file_comes_back_and_a_bad_one_stays_out(command, kb_url, tmp_path):
    fitted = smartcal.make_calibrator("platt").fit([0.2, 0.4, 0.6, 0.7] * 5, [0, 1, 0, 1] * 5)
    fitted.save(file := tmp_path / "c.json")
    publish = "models", "publish", file, "--kb", kb_url, "--name"
    assert all(f"churn@{version}" in command(*publish, "churn").out for version in (1, 2))
    command("models", "download", 2, "--name=churn", "--out", tmp_path / "back.json", "--kb", kb_url)
    np.testing.assert_array_equal(
        smartcal.load(tmp_path / "back.json").predict_proba([0.3]), fitted.predict_proba([0.3])
    )
    assert "A name has" in command(*publish, "churn@3", code=2).err
    file.write_text(file.read_text()[:-50])
    command(*publish, "churn", code=2)
    with Store(kb_url) as store:
        assert [(each.version, each.active) for each in store.published.versions("churn")] == [
            (1, False),
            (2, True),
        ]
