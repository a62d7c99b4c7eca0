"""Every export gives the library's prediction sets."""

import runpy
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from smartcal import InputError, SmartCal
from smartcal.conformal import ConformalClassifier
from smartcal.decisions import DecisionRule
from smartcal.guarantees import SizeMatch, fresh_keys, uniforms
from tests.support.exports import DATABASES, TARGETS
from tests.support.scores import distorted

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
P, Y, _ = distorted(1500, 5)
RNG = np.random.default_rng(0)
SEGMENTS = pd.DataFrame({"site": RNG.choice(["a", "B"], len(Y)), "shift": RNG.choice([1, 2, 3], len(Y))})
SHOWN = 150


def fitted(segments=None, calibrator="temperature", **options):
    return ConformalClassifier(calibrator=calibrator, random_state=0, **options).fit(P, Y, segments=segments)


def size_matched():
    calibration = fitted().calibration_
    rule = replace(calibration.sets.rule, match=SizeMatch(0.1, 0.9, 0.2, 0.7))
    return replace(calibration, sets=replace(calibration.sets, rule=rule))


CASES = {
    "aps": lambda: fitted().calibration_,
    "raps": lambda: fitted(method="raps", raps_free=1, raps_penalty=0.1).calibration_,
    "lac": lambda: fitted(method="lac", alpha=0.6).calibration_,
    "lac, empty": lambda: fitted(method="lac", alpha=0.6, allow_empty=True).calibration_,
    "aps, empty": lambda: fitted(alpha=0.5, allow_empty=True).calibration_,
    "per class": lambda: fitted(per_class=True, alpha=0.3).calibration_,
    "by segment": lambda: fitted(SEGMENTS, SmartCal(budget=2)).calibration_,
    "by class and segment": lambda: (
        fitted(SEGMENTS, SmartCal(budget=2), per_class=True, alpha=0.3).calibration_
    ),
    "another base rate": lambda: fitted().with_base_rate([0.6, 0.1, 0.1, 0.1, 0.1]).calibration_,
    "size matched": size_matched,
    "beside a rule": lambda: (
        fitted(calibrator=DecisionRule(max_error=0.4, calibrator="temperature")).calibration_
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_same_draws_give_the_librarys_sets(targets, case):
    calibration, segments = CASES[case](), None
    scores = distorted(SHOWN, 5, seed=1)[0]
    if calibration.schema.segmentation is not None:
        segments = SEGMENTS[:SHOWN].copy()
        segments.iloc[:3, 0] = "unseen"
    keys, rows = fresh_keys(np.random.default_rng(1), SHOWN), calibration.read_scores(scores, segments)
    expected, proba = (
        calibration.sets.predict(calibration.map, rows, keys)[0],
        calibration.map.transform(rows),
    )
    assert len(set(expected.sum(axis=1))) > 1 or case == "lac"
    scores[-1], expected[-1] = np.nan, False
    for target in TARGETS:
        found = targets.run(target, calibration, scores, segments, uniforms(keys))
        np.testing.assert_array_equal(found["sets"], expected, err_msg=target)
        np.testing.assert_allclose(found["probabilities"][:-1], proba[:-1], atol=1e-9, err_msg=target)
        if calibration.has_rule:
            assert list(map(bool, found["accepted"][:-1])) == calibration.accepts(proba)[:-1].tolist()


@pytest.mark.parametrize("method", ["aps", "raps", "lac"])
@pytest.mark.parametrize("row", [[0.25] * 4, [0.0, 0.0, 0.0, 1.0]], ids=["equal", "impossible"])
def test_ties_keep_the_coverage_of_every_label_with_and_without_draws(targets, method, row):
    """Every row is the same, so only the breaking of ties decides whether the true label is in its set."""
    n, tied = 1500, 4 if row[0] else 3
    scores, y = np.tile(row, (n, 1)), np.arange(n) % tied
    sets = ConformalClassifier(
        method=method, alpha=0.3, calibrator="identity", allow_empty=True, on_doubt="warn"
    )
    sets.fit(np.tile(row, (20 * n, 1)), np.tile(y, 20))
    for target in TARGETS:
        for draws in (None, (np.arange(n) + 0.5) / n):
            covered = targets.run(target, sets, scores, draws=draws)["sets"][:, :tied].mean(axis=0)
            # Five standard errors, since a target's own draws take no seed.
            np.testing.assert_allclose(covered, 1 if method == "lac" else 0.7, atol=0.06, err_msg=target)


def test_a_model_opened_anew_for_each_row_still_draws_anew(tmp_path):
    fitted(alpha=0.5, allow_empty=True).export(tmp_path / "s.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, onnxruntime.GraphOptimizationLevel(0)
    sure = [[1 - 4 * rest, rest, rest, rest, rest] for rest in np.linspace(1e-7, 1e-3, 60)]
    covered = [
        onnxruntime.InferenceSession(tmp_path / "s.onnx", options).run(["sets"], {"scores": [row]})[0][0, 0]
        for row in sure
    ]
    assert 0.15 < np.mean(covered) < 0.85


def test_a_bad_draw_is_refused(targets, tmp_path):
    sets = fitted()
    for target in ("onnx", "torch", *DATABASES):
        found = targets.run(target, sets, P[:5], draws=[np.nan, -0.5, 7, 1e-320, 1])["sets"]
        assert found.any(axis=1).tolist() == [False] * 3 + [True] * 2, target
    sets.export(tmp_path / "s.py")
    with pytest.raises(ValueError, match="draw must be from 0 to 1"):
        runpy.run_path(tmp_path / "s.py")["predict_set"](P[0], 7)
    with pytest.raises(InputError, match="Only sets by APS or RAPS take a draw"):
        fitted(method="lac").export(tmp_path / "s.sql", draw="u")
