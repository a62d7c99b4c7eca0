"""The examples on the manual's page run as written, in order."""

import re
import shlex
from pathlib import Path

from matplotlib import pyplot

PAGE = Path(__file__).parents[2] / "docs" / "files-and-reports.md"


def test_the_examples_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    names, printed = {}, ""
    for language, code in re.findall(
        r"```(python|sh)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL
    ):
        if language == "python":
            exec(code, names)
        else:
            printed += "".join(command(*shlex.split(line)[1:]).out for line in code.splitlines())
    pyplot.close("all")
    assert "Helps." in printed and "Drifted." in printed
    assert {"report.html", "drift.html", "june.html", "calibrated.xlsx"} <= {
        path.name for path in tmp_path.iterdir()
    }
