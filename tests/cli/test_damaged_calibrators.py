"""However a calibrator file is damaged, it is refused or gives exactly what it gave before."""

import copy
import functools
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import smartcal
from benchmarks.gain import World
from smartcal import InputError
from smartcal.calibration._file import _digest
from smartcal.conformal import ConformalClassifier
from smartcal.report import check_drift, measure_gain, write_report

SCORES, Y = World(3, 2, 300).draw(np.random.default_rng(0))
KINDS = [*smartcal.list_calibrators(), "blend", "sets"]
REMOVED = object()
ODD = st.sampled_from(
    [REMOVED, None, True, -1, 0, 0.5, 10**400, 1e308, "", "x", [], [[]], [1, "a"], {}, {"a": 1}]
)


@functools.cache
def original(kind):
    special = {"blend": smartcal.SmartCal(budget=4), "sets": ConformalClassifier()}
    model = special[kind] if kind in special else smartcal.make_calibrator(kind)
    model.fit(SCORES, Y)
    return json.loads(json.dumps(model.to_document())), SCORES, outputs(model, SCORES)


def outputs(model, scores):
    sets = (
        model.predict_sets(scores, row_ids=np.arange(len(scores))) if hasattr(model, "predict_sets") else []
    )
    return model.predict_proba(scores).tolist(), model.classes_.tolist(), np.asarray(sets).tolist()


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


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.sampled_from(KINDS),
    st.floats(0, 1),
    st.sampled_from([0, 1, 9, 10**6]),
    st.text('0189-.,e"[]{}\0é', max_size=2),
)
def test_damaged_bytes(tmp_path_factory, kind, where, cut, inserted):
    document, scores, expected = original(kind)
    content = json.dumps(document).encode()
    start = int(where * len(content))
    loaded = load_or_none(
        tmp_path_factory.getbasetemp(), content[:start] + inserted.encode() + content[start + cut :]
    )
    assert loaded is None or outputs(loaded, scores) == expected


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.sampled_from(KINDS), st.data())
def test_a_changed_entry(tmp_path_factory, kind, data):
    document, scores, expected = original(kind)
    loaded = load_or_none(
        tmp_path_factory.getbasetemp(), json.dumps(with_one_change(document, data, document)).encode()
    )
    assert loaded is None or outputs(loaded, scores) == expected


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.sampled_from(KINDS), st.data())
def test_a_wrong_entry_under_a_right_checksum_is_refused_or_still_gives_probabilities(
    tmp_path_factory, kind, data
):
    document, scores, _ = original(kind)
    changed = {"schema": None, "map": None, **with_one_change(document, data, ["schema", "map", "conformal"])}
    if str(10**400) not in json.dumps(changed):
        changed["sha256"] = _digest(changed)
    loaded = load_or_none(tmp_path_factory.getbasetemp(), json.dumps(changed).encode())
    if loaded is not None:
        proba = np.array(outputs(loaded, scores)[0])
        assert proba.min() > 0 and np.allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("about", [{}, {"rows": "x", "metric": [], "leaderboard": [1, {"calibrator": None}]}])
def test_odd_notes_do_not_stop_a_report(tmp_path, about):
    loaded = load_or_none(tmp_path, json.dumps({**original("blend")[0], "about": about}).encode())
    write_report(
        tmp_path / "r.html", loaded, measure_gain(loaded, SCORES, Y), drift=check_drift(loaded, SCORES, Y)
    )
    assert "No sign of drift" in (tmp_path / "r.html").read_text(encoding="utf-8")
