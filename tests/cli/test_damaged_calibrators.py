"""However a calibrator file is damaged, it is refused or gives exactly what it gave before."""

import copy
import functools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

import smartcal
from smartcal import ConformalClassifier, DecisionRule, InputError
from smartcal.calibration._checksum import digest
from smartcal.report import check_drift, measure_gain, write_report
from tests.support.scores import distorted

SCORES, Y, _ = distorted(300, 3)
SEGMENTS = {"idle": np.zeros(300), "kind": np.minimum(Y, 1), "amount": Y + np.linspace(0, 2, 300)}
SMART = smartcal.SmartCal(budget=2)
SPECIAL = {
    "blend": smartcal.SmartCal(budget=4),
    "sets": ConformalClassifier(),
    "rule": DecisionRule(max_error=0.6, calibrator="temperature"),
    "costs": DecisionRule(costs=1 - np.eye(3), calibrator="temperature"),
    "segments": SMART,
    "sets by segment": ConformalClassifier(calibrator=SMART),
    "labels": smartcal.MultiLabelSmartCal(),
}
# The special kinds hold the most to damage, so they are drawn as often as all the others.
KINDS = st.sampled_from(smartcal.list_calibrators()) | st.sampled_from(list(SPECIAL))
CHECKED = ("schema", "map", "labels", "decision", "conformal", "summary", "population")
REMOVED = object()
ODD = st.sampled_from(
    [REMOVED, None, True, -1, 0, 0.5, 10**400, 1e308, "", "x", [], [[]], [1, "a"], {}, {"a": 1}]
)


@functools.cache
def original(kind):
    model = clone(SPECIAL[kind]) if kind in SPECIAL else smartcal.make_calibrator(kind)
    segments = SEGMENTS if "segment" in kind else None
    model.fit(SCORES, np.eye(3)[Y] if kind == "labels" else Y, segments=segments)
    return json.loads(json.dumps(model.to_document())), segments, outputs(model, segments)


def outputs(model, segments):
    sets = model.predict_sets(SCORES, np.arange(300), segments) if hasattr(model, "predict_sets") else []
    found = model.predict_proba(SCORES, segments), model.predict(SCORES, segments), sets
    return [np.asarray(each).tolist() for each in found]


def with_one_change(document, data, sections):
    changed = parent = copy.deepcopy(document)
    key = data.draw(st.sampled_from([name for name in sections if name in document]))
    while isinstance(parent[key], dict | list) and parent[key] and data.draw(st.integers(0, 4)) < 4:
        parent = parent[key]
        key = data.draw(st.sampled_from(list(parent) if isinstance(parent, dict) else range(len(parent))))
    parent[key] = data.draw(ODD)
    if parent[key] is REMOVED:
        del parent[key]
    return changed


def load_or_none(folder, content):
    (folder / "damaged.json").write_bytes(content)
    try:
        return smartcal.load(folder / "damaged.json")
    except InputError as error:
        assert "damaged.json" in str(error)
        return None


@pytest.mark.slow
@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    KINDS,
    st.floats(0, 1),
    st.sampled_from([0, 1, 9, 10**6]),
    st.text('0189-.,e"[]{}\0é', max_size=2),
)
def test_damaged_bytes(tmp_path_factory, kind, where, cut, inserted):
    document, segments, expected = original(kind)
    content = json.dumps(document).encode()
    start = int(where * len(content))
    loaded = load_or_none(
        tmp_path_factory.getbasetemp(), content[:start] + inserted.encode() + content[start + cut :]
    )
    assert loaded is None or outputs(loaded, segments) == expected


@pytest.mark.slow
@settings(max_examples=300, deadline=None, derandomize=True)
@given(KINDS, st.data())
def test_a_changed_entry(tmp_path_factory, kind, data):
    document, segments, expected = original(kind)
    loaded = load_or_none(
        tmp_path_factory.getbasetemp(), json.dumps(with_one_change(document, data, document)).encode()
    )
    assert loaded is None or outputs(loaded, segments) == expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.slow
@settings(max_examples=400, deadline=None, derandomize=True)
@given(KINDS, st.data())
def test_a_wrong_entry_under_a_right_checksum_is_refused_or_still_gives_probabilities(
    tmp_path_factory, kind, data
):
    document, segments, _ = original(kind)
    changed = with_one_change(document, data, CHECKED)
    if str(10**400) not in json.dumps(changed):
        changed["sha256"] = digest({key: changed[key] for key in CHECKED if key in changed})
    loaded = load_or_none(tmp_path_factory.getbasetemp(), json.dumps(changed).encode())
    if loaded is not None and (segments is None or changed["schema"] == document["schema"]):
        proba = np.array(outputs(loaded, segments)[0])
        assert proba.min() > 0 and (kind == "labels" or np.allclose(proba.sum(axis=1), 1))
        loaded.to_document()


@pytest.mark.parametrize("about", [{}, {"rows": "x", "metric": [], "leaderboard": [1, {"calibrator": None}]}])
def test_odd_notes_do_not_stop_a_report(tmp_path, about):
    loaded = load_or_none(tmp_path, json.dumps({**original("blend")[0], "about": about}).encode())
    later = distorted(300, 3, seed=1)[:2]
    write_report(tmp_path / "r.html", loaded, measure_gain(loaded, *later), drift=check_drift(loaded, *later))
    assert 'id="drift"' in (tmp_path / "r.html").read_text(encoding="utf-8")
