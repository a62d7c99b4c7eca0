"""The walk-through of a torch network runs, and what its prose says is true."""

import numpy as np
import pytest
import torch

import smartcal
from smartcal import InputError, conformal, metrics
from tests.support.manual import run_page


@pytest.mark.slow
def test_the_walk_through(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = run_page("examples/network.md", command)
    model, logits, y = names["model"], names["test_logits"], names["test_y"].numpy()
    raw, proba = logits.softmax(1).detach().numpy(), model.predict_proba(logits)
    right = raw.argmax(axis=1) == y

    assert logits.requires_grad
    assert raw.max(axis=1).mean() > right.mean() + 0.1
    assert metrics.log_loss(y, names["calibrator"].predict_proba(logits)) < 0.7 * metrics.log_loss(y, raw)
    assert names["gain"].recommended == "calibrated"

    sizes = names["sets"].sum(axis=1)
    assert conformal.coverage(y, names["sets"]) == pytest.approx(0.95, abs=0.03)
    assert right[sizes == 1].mean() > 0.9 and right[sizes > 2].mean() < 0.7

    assert "Wrote digits.onnx" in printed
    np.testing.assert_allclose(names["proba"], proba, atol=1e-4)
    np.testing.assert_allclose(names["one"], proba[:1], atol=1e-4)
    # Rounding in float32 may move a label that lies on the threshold.
    assert (names["served_sets"] != names["sets"]).sum() <= 1
    session = names["session"]
    assert [output.name for output in session.get_outputs()] == ["probabilities", "sets", "raw_logits"]
    assert not list(tmp_path.glob("digits.onnx.*"))

    np.testing.assert_allclose(names["torch_proba"].detach(), proba[:3], atol=1e-4)
    np.testing.assert_array_equal(names["torch_sets"], names["sets"][:3])
    assert names["torch_proba"].requires_grad

    assert names["named"].classes_.tolist() == names["names"]
    assert smartcal.load("named.json").classes_.tolist() == names["names"]
    assert (names["named"].predict(logits) == np.array(names["names"])[y]).mean() > 0.7
    assert "Prediction sets" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="a softmax"):
        torch.nn.Sequential(names["network"], torch.nn.Softmax(1), model.to_torch())(names["test_images"])

    for last, message in ((torch.nn.Softmax(1), "a softmax"), (torch.nn.Linear(10, 9), "gives 9 scores")):
        other = torch.nn.Sequential(names["network"], last).eval()
        torch.onnx.export(other, (names["test_images"],), "other.onnx", verbose=False)
        with pytest.raises(InputError, match=message):
            model.export("wrong.onnx", after="other.onnx")
