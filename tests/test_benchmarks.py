"""The runner of the benchmarks knows every table, carries on after a failure, and resumes."""

import re

import pytest

from benchmarks import run
from tests.support.manual import ROOT


def test_every_table_has_a_command_and_every_command_a_script():
    pages = {str(path.relative_to(run.RESULTS).with_suffix("")) for path in run.RESULTS.rglob("*.md")}
    assert pages - {"README"} == set(run.TABLES)
    assert all((ROOT / f"benchmarks/{command.split()[0]}.py").exists() for command in run.TABLES.values())
    linked = re.findall(r"benchmarks/results/([\w/-]+)\.md", (ROOT / "docs/benchmarks.md").read_text())
    assert set(linked) >= set(run.TABLES)


def test_it_goes_on_after_a_failure_and_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(run, "RESULTS", tmp_path)
    monkeypatch.setitem(run.TABLES, "gain", "_real_data --no-such-flag")
    monkeypatch.setitem(run.TABLES, "solvers", "_real_data --help")
    arguments = ["gain", "solvers", f"--data={tmp_path}", f"--work={tmp_path}"]
    for expected in ("Measuring 2 tables", "Measuring 1 tables; 1 have finished"):
        with pytest.raises(SystemExit, match="^Failed: gain$"):
            run.main(arguments)
        assert expected in capsys.readouterr().out
    assert re.findall(r"^\| \[(\w+)\]", (tmp_path / "README.md").read_text(), re.M) == ["solvers"]
    assert "usage:" in (tmp_path / "logs/gain.log").read_text()
