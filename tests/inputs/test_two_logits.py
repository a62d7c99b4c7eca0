"""Of two logits only the difference counts, so one of them never stands for both."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import smartcal
from smartcal import DecisionRule, InputError, SmartCal

RNG = np.random.default_rng(0)
Z = RNG.normal(-1.5, 1.5, 2000)
Y = RNG.random(2000) < expit(0.7 * Z - 0.3)
PAIR = np.column_stack([1 - Z / 2, 1 + Z / 2])


def classic_rule(scores, kind):
    calibrator = SmartCal(calibrators="platt", input_kind=kind)
    return DecisionRule(calibrator=calibrator, costs={"fp": 1, "fn": 4}).fit(scores, Y)


def test_one_of_two_fitted_logits_is_refused_everywhere(tmp_path):
    SmartCal(input_kind="logits").fit(PAIR, Y).save(tmp_path / "c.json")
    fitted = smartcal.load(tmp_path / "c.json")
    with pytest.raises(InputError, match="Give both"):
        fitted.predict_proba(PAIR[:, 1])
    with pytest.raises(InputError, match="shape"):
        fitted.to_torch()(torch.as_tensor(PAIR[:, 1]))
    with pytest.raises(InputError, match="each of"):
        fitted.export(tmp_path / "c.sql", columns=["z"])
    fitted.export(tmp_path / "c.py")
    exported = runpy.run_path(str(tmp_path / "c.py"))["predict_proba"]
    assert exported(PAIR[0].tolist()) == pytest.approx(fitted.predict_proba(PAIR[:1])[0])
    with pytest.raises(ValueError, match="2"):
        exported([0.3])


def test_a_logit_beside_zeros_may_come_alone():
    fitted = SmartCal(input_kind="logits").fit(beside := np.column_stack([0 * Z, Z]), Y)
    np.testing.assert_allclose(fitted.predict_proba(Z), fitted.predict_proba(beside))


def test_the_report_says_that_its_table_is_of_their_difference(command, tmp_path):
    pd.DataFrame(PAIR, columns=["logit_0", "logit_1"]).assign(label=1 * Y).to_csv(tmp_path / "s.csv")
    outputs = ("--out", tmp_path / "c.json", "--report", tmp_path / "r.html")
    command("fit", tmp_path / "s.csv", "--kind", "logits", "--calibrators", "platt", *outputs)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "the score for “1” minus that for “0”" in page and "Raw logit" not in page


def test_the_classic_map_of_two_logits_names_their_difference_and_no_cut_off():
    text = str(classic_rule(PAIR, "logits"))
    assert "minus the other class's" in text and "raw score is above" not in text


@pytest.mark.parametrize(("scores", "kind"), [(Z, "logits"), (expit(2 * Z + 17), "probabilities")])
def test_the_printed_cut_off_on_one_score_is_the_rule(scores, kind):
    rule = classic_rule(scores, kind)
    cut_off = float(re.search(r"raw score is above (\S+)\.", str(rule))[1])
    np.testing.assert_array_equal(scores > cut_off, rule.predict(scores))
