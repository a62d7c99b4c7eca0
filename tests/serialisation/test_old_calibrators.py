"""Files of versions 1 and 2, of every kind, with the outputs that the release which wrote them gave."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

import smartcal
from smartcal import InputError, SmartCal, SmartCalWarning

CASES = json.loads((Path(__file__).parent / "old_calibrators.json").read_text())


def opened(name, folder):
    (folder / "old.json").write_text(json.dumps(CASES[name]["document"]))
    return smartcal.load(folder / "old.json")


@pytest.mark.parametrize("name", CASES)
def test_an_old_file_predicts_the_same_and_again_once_saved(name, tmp_path):
    case, old = CASES[name], opened(name, tmp_path)
    old.save(tmp_path / "new.json")
    for loaded in (old, smartcal.load(tmp_path / "new.json")):
        for method, expected in case["outputs"].items():
            ids = {"row_ids": [1, 2, 3, 4]} if method == "predict_sets" else {}
            found = getattr(loaded, method)(case["scores"], segments=case["segments"], **ids)
            if method == "predict_proba":
                np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-14)
            else:
                assert found.tolist() == expected


@pytest.mark.parametrize("name", ["segments", "many labels", "error", "sets by class"])
def test_a_changed_old_file_is_refused(name, tmp_path):
    document = CASES[name]["document"]
    changed = {**document, "schema": {**document["schema"], "log_floor": -40}}
    (tmp_path / "old.json").write_text(json.dumps(changed))
    with pytest.raises(InputError, match="is damaged: its content does not match its checksum"):
        smartcal.load(tmp_path / "old.json")


def test_unused_columns_of_an_old_file_are_dropped(tmp_path):
    assert "id17" in json.dumps(CASES["segments"]["document"])
    assert "id17" not in json.dumps(opened("segments", tmp_path).to_document())
    assert opened("idle segments", tmp_path).predict_proba([0.5]).shape == (1, 2)


def test_an_old_file_stops_at_renamed_segments(tmp_path):
    with pytest.raises(InputError, match="They hold 'N', 'S'"):
        opened("rare levels", tmp_path).predict_proba([0.5] * 100, ["N", "S"] * 50)


def later_rows(n):
    rng = np.random.default_rng(5)
    odds, region, income = rng.normal(0, 1.5, n), np.tile(["north", "south"], n // 2), rng.lognormal(10, 1, n)
    truth = expit(odds + np.where(region == "north", 0.9, -0.9) + 0.8 * (np.log(income) - 10))
    return expit(odds), rng.random(n) < truth, {"region": region, "income": income}


def test_an_update_passes_on_only_the_old_levels_that_its_rows_support(tmp_path):
    scores, y, segments = later_rows(100)
    who = np.array(["person3", *segments["region"][1:]])
    opened("rare levels", tmp_path).save(tmp_path / "saved again.json")
    with pytest.warns(SmartCalWarning, match="corrections for 20 levels"):
        updated = SmartCal(budget=2, start_from=tmp_path / "saved again.json").fit(scores, y, segments=who)
    assert "person" not in json.dumps(updated.to_document())
    north, south = updated.predict_proba([0.5, 0.5], ["north", "south"])[:, 1]
    assert north > 0.6 > 0.4 > south


def test_an_update_rounds_old_edges_or_stops_before_it_loses_large_levels(tmp_path):
    old = opened("segments", tmp_path)
    scores, y, segments = later_rows(200)
    updated = SmartCal(budget=2, start_from=old).fit(scores, y, segments=segments)
    before, after = (cal.calibration_.schema.segmentation.columns[1].edges for cal in (old, updated))
    np.testing.assert_allclose(after, before, rtol=0.1)
    assert not any(edge % 100 for edge in after)
    assert np.abs(updated.predict_proba(scores, segments) - old.predict_proba(scores, segments)).mean() < 0.03
    scores, y, segments = later_rows(16)
    with pytest.raises(InputError, match="would lose their correction. Give about 40 rows"):
        SmartCal(budget=2, start_from=old).fit(scores, y, segments=segments)
