"""Each message on the page of common errors is the product's own, and its remedy works."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from smartcal import ConformalClassifier, DecisionRule, InputError, SmartCal, SmartCalWarning
from smartcal.cli import _app
from tests.support.manual import ROOT

QUOTED = dict(re.findall(r"## (.*)\n\n> (.*)", (ROOT / "docs/errors.md").read_text(encoding="utf-8")))
rng = np.random.default_rng(0)
SCORES = rng.random(1000)
Y = 1 * (rng.random(1000) < SCORES**2)
TWO = np.c_[1 - SCORES, SCORES]
THREE = np.c_[0.99 * TWO, np.full(1000, 0.01)]
COPIES = np.arange(100).repeat(10)


def fit(scores, y, groups=None, **options):
    return SmartCal(budget=1, **options).fit(scores, y, groups=groups)


# The arguments that fail, and what the page says to add.
STOPS = {
    "The scores are not probabilities": ((logit(SCORES), Y), {"input_kind": "logits"}),
    "The rows do not sum to 1": ((0.7 * TWO, Y), {"normalise": True}),
    "The scores belong to the other class": ((1 - SCORES, Y), {"positive": 0}),
    "A class is missing from the labels": ((THREE, np.array(["a", "b"])[Y]), {"classes": ["a", "b", "c"]}),
    "Rows are repeated": ((SCORES[COPIES], Y[COPIES]), {"groups": COPIES}),
}
WARNINGS = {
    "A guarantee cannot be met": (DecisionRule(min_precision=0.999), 1000),
    "Every prediction set is full": (ConformalClassifier(alpha=0.01), 40),
}
OTHERS = ("The arguments are swapped", "The command cannot find a column", "A command needs the full install")


def test_every_message_has_a_case():
    assert set(QUOTED) == {*STOPS, *WARNINGS, *OTHERS}


@pytest.mark.parametrize("heading", STOPS)
def test_a_stop_and_its_remedy(heading):
    arguments, remedy = STOPS[heading]
    with pytest.raises(InputError, match=re.escape(QUOTED[heading])):
        fit(*arguments)
    with warnings.catch_warnings(action="ignore", category=SmartCalWarning):
        fit(*arguments, **remedy)


@pytest.mark.parametrize("heading", WARNINGS)
def test_a_warning(heading):
    estimator, n_rows = WARNINGS[heading]
    with pytest.warns(SmartCalWarning) as caught:
        estimator.fit(SCORES[:n_rows], Y[:n_rows])
    assert QUOTED[heading] in " ".join(str(each.message) for each in caught)


def test_swapped_arguments():
    with pytest.raises(InputError, match=re.escape(QUOTED[OTHERS[0]])):
        fit(Y, SCORES)


def test_the_commands(command, tmp_path, monkeypatch):
    pd.DataFrame({"score": SCORES, "churned": Y}).to_csv(file := tmp_path / "scores.csv", index=False)
    assert QUOTED[OTHERS[1]] in command("check", file, code=2).err
    assert "Read " in command("check", file, "--label", "churned").err
    monkeypatch.setattr(_app, "FULL_INSTALL", False)
    assert QUOTED[OTHERS[2]] in command("serve", code=2).err
