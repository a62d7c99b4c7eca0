"""What the page on the calibrator file says is true."""

import json

import numpy as np
from scipy.special import softmax

import smartcal
from tests.support.manual import ROOT, run_page


def test_the_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    document = run_page("docs/calibrator-file.md")[0]["document"]
    page = (ROOT / "docs/calibrator-file.md").read_text(encoding="utf-8")
    assert [key for key in document if f"`{key}`" not in page] == []
    assert [key for key in document["schema"] if f"``{key}" not in smartcal.serialisation.__doc__] == []

    logs = np.log(np.maximum(document["check"]["scores"], 1e-15))
    found = softmax(document["map"]["inverse"] * logs, axis=1)
    np.testing.assert_allclose(found, document["check"]["probabilities"], atol=1e-7)

    (tmp_path / "tidied.json").write_text(json.dumps(document, indent=7, sort_keys=True))
    assert smartcal.load("tidied.json").to_document() == document
