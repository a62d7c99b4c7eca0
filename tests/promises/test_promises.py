"""Programs keep working, and stored data keeps opening. Nothing recorded here may be changed or removed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import smartcal
from smartcal.calibrators import FitContext
from smartcal.calibrators.learned import Learned
from smartcal.inputs import read_sample
from smartcal.meta import read_meta_model
from smartcal_kb import Store
from tests.promises import stored
from tests.promises.surface import shown, surface
from tests.support.manual import ROOT

HERE = Path(__file__).parent
every_format = pytest.mark.parametrize("folder", sorted(HERE.glob("format-*")), ids=lambda path: path.name)


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for one, other in zip(found, expected, strict=True):
            assert_same(one, other)
    else:
        assert found == (pytest.approx(expected, abs=1e-9) if isinstance(expected, float) else expected)


def expected(folder, name):
    return json.loads((folder / "expected.json").read_text())[name]


@pytest.mark.slow
def test_what_the_manual_has_shown_is_there_and_is_recorded():
    recorded, now = set((HERE / "surface.txt").read_text().splitlines()), surface()
    assert sorted(recorded - now.keys()) == [], "Programs may rely on these"
    assert sorted(shown(now, ROOT) - recorded) == [], "To promise these, run python -m tests.promises.record"


def test_every_calibrator_has_a_stored_example():
    names = {path.stem.removeprefix("calibrator-") for path in HERE.glob("format-*/calibrator-*")}
    assert names >= {*smartcal.list_calibrators(), "blend", "conformal"}


@every_format
def test_calibrator_and_meta_model_files(folder):
    for pattern, output in stored.OUTPUTS.items():
        for path in folder.glob(pattern):
            assert_same(output(path), expected(folder, path.name))


@every_format
def test_a_knowledge_base(folder, tmp_path, command):
    copy = shutil.copy(folder / "knowledge.sqlite", tmp_path)
    command("kb", "upgrade", "--kb", copy)
    with Store(copy) as store:
        assert_same(stored.store_output(store), expected(folder, "knowledge"))


@every_format
def test_a_snapshot(folder, kb_url):
    with Store(kb_url) as store:
        store.import_snapshot(folder / "snapshot.parquet")
        assert_same(stored.store_output(store), expected(folder, "knowledge"))


def test_an_older_prior_leads_to_the_fit_that_it_led_to_when_it_was_written():
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(80, 4))
    rows, _ = read_sample(softmax(logits, 1), (logits / 2 + rng.gumbel(size=logits.shape)).argmax(1))
    context = FitContext(rows, prior=read_meta_model(HERE / "format-2/prior.json").prior)
    written = [[0.20297, 0.12922, 0.47349, 0.19432], [0.02349, 0.11534, 0.54963, 0.31154]]
    np.testing.assert_allclose(Learned().fit_map(context).transform(rows.scores)[:2], written, atol=1e-5)
