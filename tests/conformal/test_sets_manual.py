"""The examples on the manual's page run as written, in order."""

import re
from pathlib import Path

import pytest
from matplotlib import pyplot

from smartcal.conformal import coverage

PAGE = Path(__file__).parents[2] / "docs" / "prediction-sets.md"


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    names = {}
    for code in re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL):
        exec(code, names)
    pyplot.close("all")
    assert coverage(names["new_y"], names["sets"]) == pytest.approx(0.93, abs=0.03)
    assert (tmp_path / "sizes.png").exists()
