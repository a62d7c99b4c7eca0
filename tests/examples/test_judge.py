"""The walk-through of a language-model judge runs, and what its prose claims is true."""

import json

import pandas as pd
import pytest

from tests.support.manual import run_page

SIGNALS = ["--combine", "judge,stars=ratings"]


@pytest.mark.slow
def test_the_walk_through(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, printed = run_page("examples/judge.md", command)
    truth, said = (
        pd.Series(values).groupby(names["system"]).mean()
        for values in (names["correct"], names["leaning"] > 0)
    )
    assert (truth.idxmax(), said.idxmax()) == ("concise", "wordy")
    assert names["sheet"]["system"].value_counts().between(199, 201).all()
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")

    capsys.readouterr()  # what the page printed last
    given = "answers.jsonl", "--labels-from", "labelled.csv", *SIGNALS, "--by", "system", "--json"
    found = json.loads(command("rate", *given).out)
    rates = pd.DataFrame(found["segments"]).set_index("segment")
    assert truth.between(rates["low"], rates["high"]).all()
    assert rates["value"].rank().equals(truth.rank()) and found["worth"] > 600

    assert "Helps." in printed and "the guarantee rests on" in printed
    decision = names["decided"]["calibrated_decision"]
    answered = decision.notna()
    assert 0.5 < answered.mean() < 1 and not answered[:8].all()
    assert ((decision == "Yes") != names["correct"])[answered].mean() < 0.1
