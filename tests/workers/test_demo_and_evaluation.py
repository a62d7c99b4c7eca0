"""The demo in a process of its own, and the evaluation on what it built."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smartcal
from smartcal_workers.evaluation._statistics import mean_interval, rank_methods


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    done = subprocess.run(
        [Path(sys.executable).with_name("smartcal"), "demo"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return folder / "smartcal-demo", done.stdout


@pytest.mark.slow
def test_the_demo_calibrates_data_that_it_left_out(demo, command):
    folder, printed = demo
    before, after = map(float, re.search(r"\nlog_loss +(\S+) +(\S+)", printed).groups())
    assert after < 0.6 * before
    assert list(folder.parent.iterdir()) == [folder]
    assert len(smartcal.load(folder / "calibrator.json").classes_) == 2
    names = command(
        "sql", "SELECT DISTINCT dataset FROM results", "--kb", folder / "knowledge.sqlite", "--format", "csv"
    )
    assert sorted(names.out.split()[1:]) == ["digits", "iris", "wine"]


@pytest.mark.slow
def test_evaluate_writes_every_table_and_picture_and_resumes(demo, command, tmp_path):
    arguments = "evaluate", "--kb", demo[0] / "knowledge.sqlite", "--out", tmp_path, "--cpus", 1
    printed = command(*arguments).out
    for heading in ("Figure 1", "T = 0.4", "cross-validated by family", "first K", "Table 4", "Friedman"):
        assert heading in printed
    for picture in re.findall(r"\]\((.+\.png)\)", printed):
        assert (tmp_path / picture).read_bytes().startswith(b"\x89PNG")
    journal = [json.loads(line) for line in (tmp_path / "end-to-end.jsonl").read_text().splitlines()]
    assert len(journal) >= 10
    assert all(np.isfinite(list(entry["losses"]["ece"].values())).all() for entry in journal)
    again = command(*arguments)
    assert "End to end:" not in again.err
    assert again.out == printed


def test_nemenyis_critical_difference_matches_demsars_table():
    losses = pd.DataFrame(np.random.default_rng(0).random((14, 4)) + np.arange(4), columns=list("abcd"))
    ranking = rank_methods(losses)
    assert ranking.critical_difference == pytest.approx(2.569 * np.sqrt(4 * 5 / (6 * 14)), abs=1e-3)
    assert ranking.mean_ranks.to_dict() == {"a": 1, "b": 2, "c": 3, "d": 4}
    assert ranking.friedman_p < 1e-6


def test_the_interval_of_a_mean_is_about_two_standard_errors_wide_each_way():
    values = np.random.default_rng(0).normal(size=400)
    _, low, high = mean_interval(values)
    assert (high - low) / 2 == pytest.approx(1.96 * values.std() / 20, rel=0.05)
