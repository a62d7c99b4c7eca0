"""A level with under 10 independent rows gets no name and no number of its own."""

import json

import numpy as np
import pytest
from scipy.special import expit

from smartcal import ConformalClassifier, DecisionRule, MultiLabelSmartCal, SmartCal, maps
from smartcal.inputs import read_sample

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")


def staff(n=2000, n_rare=500, seed=0):
    """Scores, labels and employers, of which four are large and differ, and the others have one row."""
    rng = np.random.default_rng(seed)
    odds, large = rng.normal(size=n), np.arange(n) % 4
    employer = np.array([f"solo{i}" if i < n_rare else f"large{large[i]}" for i in range(n)], dtype=object)
    return expit(odds), rng.random(n) < expit(odds + large - 1.5), employer


def smart(**options):
    return SmartCal(budget=2, **options)


def levels(model):
    return model.calibration_.schema.segmentation.columns[0].levels


def own_numbers(calibration, level):
    """The slopes and biases of one level of the first column."""
    code = calibration.schema.segmentation.columns[0].levels.index(level)
    parts = [part for part in calibration.map.walk() if isinstance(part, maps.Segmented)]
    return [value for part in parts for value in (part.slopes[0][code], *part.biases[0][code])]


@pytest.mark.parametrize(
    "model",
    [
        smart(),
        DecisionRule(min_recall=0.8, calibrator=smart()),
        ConformalClassifier(alpha=0.5, calibrator=smart()),
        ConformalClassifier(),
        MultiLabelSmartCal(),
    ],
    ids=["map", "rule", "corrected sets", "sets", "labels"],
)
def test_rare_levels_are_named_nowhere_and_treated_as_unseen(model, tmp_path):
    scores, y, employer = staff()
    if isinstance(model, MultiLabelSmartCal):
        scores, y = np.column_stack([scores, scores[::-1]]), np.column_stack([y, y[::-1]])
    model.fit(scores, y, segments={"employer": employer, "id": [f"solo_id{i}" for i in range(2000)]})
    assert levels(model) == ("large0", "large1", "large2", "large3")
    for name in ("c.py", "c.sql"):
        model.export(tmp_path / name)
        assert "solo" not in (tmp_path / name).read_text()
    assert "solo" not in json.dumps(model.to_document())
    np.testing.assert_array_equal(
        model.predict_proba(scores[:9], employer[:9]), model.predict_proba(scores[:9], ["unseen"] * 9)
    )


def test_groups_and_counts_are_counted_and_weights_are_not():
    level, y = np.repeat(["nine", "ten"], [9, 10]), np.arange(19) % 2

    def found(rows=slice(None), **columns):
        return read_sample(np.full(19, 0.5)[rows], y[rows], segments=level[rows], **columns)[1].segmentation

    twice = np.arange(38) // 2
    assert found().columns[0].levels == ("ten",)
    assert found(sample_weight=np.where(level == "nine", 100, 0.1)).columns[0].levels == ("ten",)
    assert found(sample_weight=np.arange(19) < 18).columns[0].levels == ()
    assert found(twice, groups=twice).columns[0].levels == ("ten",)
    assert found(counts=2, groups=np.arange(19)).columns[0].levels == ("ten",)
    assert found(counts=2) == found(twice)
    assert found(counts=2).columns[0].levels == ("nine", "ten")


def test_a_level_needs_ten_of_the_rows_that_fit_the_map():
    scores, y, employer = staff(n_rare=0)
    employer[:12], y[:12] = "small", True
    assert any(own_numbers(smart().fit(scores, y, segments=employer).calibration_, "small"))
    rule = DecisionRule(min_recall=0.8, calibrator=smart()).fit(scores, y, segments=employer).calibration_
    assert any(own_numbers(rule, "large0"))
    assert not any(own_numbers(rule, "small"))
    sets = ConformalClassifier(alpha=0.5).fit(scores, y, segments=employer)
    assert sets.predict_sets([0.01, 0.99], segments=["small"] * 2).all()


def test_a_level_needs_ten_rows_in_which_the_label_is_known():
    scores, y, employer = staff(n_rare=0)
    employer[:40], y[:40] = "small", True
    outcomes = np.column_stack([y, y]).astype(float)
    outcomes[3:40, 1] = np.nan
    model = MultiLabelSmartCal().fit(np.column_stack([scores, scores]), outcomes, segments=employer)
    assert [any(own_numbers(part, "small")) for part in model.calibration_.labels] == [True, False]


def test_a_few_new_rows_do_not_move_their_level():
    earlier = smart().fit(*staff(n_rare=0)[:2], segments=staff(n_rare=0)[2])
    scores, y, employer = staff(600, 0, seed=1)
    y = np.where(employer == "large1", np.random.default_rng(2).random(600) < 0.9, y)
    kept = (employer != "large0") | (np.arange(600) < 12)
    employer[2] = "solo"

    def gap(label):
        """The log-odds of the level with three rows against those of a large one."""
        labels = np.where(employer == "large0", label, y)
        updated = smart(start_from=earlier).fit(scores[kept], labels[kept], segments=employer[kept])
        assert levels(updated) == levels(earlier)
        return own_numbers(updated.calibration_, "large0")

    np.testing.assert_allclose(gap(True), gap(False), atol=0.02)


@pytest.mark.parametrize("n", [25, 60, 700, 3000])
@pytest.mark.parametrize("kind", ["skewed", "mostly zero", "whole", "grouped"])
def test_bands_hold_ten_rows_and_their_edges_are_no_rows_values(n, kind):
    rng = np.random.default_rng(n)
    amount = rng.lognormal(10, 1, n)
    if kind == "mostly zero":
        amount[22:] = 0
    amount = amount.round() if kind == "whole" else amount
    groups = np.arange(n) // 2 if kind == "grouped" else np.arange(n)
    sample, schema = read_sample(np.full(n, 0.5), np.arange(n) % 2, groups=groups, segments=amount)
    (column,), codes = schema.segmentation.columns, sample.scores.segments[:, 0]
    assert column.n_levels > 1 or n == 25
    assert all(len(set(groups[codes == code])) >= 10 for code in range(column.n_levels))
    ranked = np.sort(amount)
    for edge in column.edges or ():
        assert edge not in ranked
        assert float(f"{edge:.4g}") == edge


@pytest.mark.parametrize(("ordered", "most_error"), [(True, 0.045), (False, 0.11)])
def test_small_levels_of_whole_numbers_keep_their_effect(ordered, most_error):
    rng = np.random.default_rng(0)
    value, odds = rng.integers(18, 90, 900), rng.normal(size=900)
    shift = (value - 54) / 25 if ordered else rng.normal(0, 1.2, 90)[value]
    truth = expit(odds + shift)
    cal = smart().fit(expit(odds), rng.random(900) < truth, segments=value)
    assert (levels(cal) is None) == ordered
    assert np.abs(cal.predict_proba(expit(odds), value)[:, 1] - truth).mean() < most_error


def test_one_off_answers_are_not_stored():
    confidence, right, answer = staff()
    truth = np.where(right, answer, "something else")
    cal = smart(input_kind="confidence").fit(confidence, truth, segments=answer)
    assert len(levels(cal)) == 4
    assert "solo" not in json.dumps(cal.to_document())


@pytest.mark.parametrize(
    ("name", "banded"),
    [("hosp_id", False), ("SiteID", False), ("Centre", False), ("days_in_hospital", True), ("paid", True)],
)
def test_numbers_named_as_ids_are_never_cut_into_bands(name, banded):
    rng = np.random.default_rng(0)
    odds, number = rng.normal(size=3000), np.arange(3000) % 30
    y = rng.random(3000) < expit(odds + number / 10)
    _, schema = read_sample(expit(odds), y, segments={name: number})
    assert schema.segmentation.banded == (banded,)
