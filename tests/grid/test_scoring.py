import numpy as np
import pytest

from smartcal import list_calibrators, make_calibrator, metrics
from smartcal.calibrators import REGISTRY
from smartcal.grid import Setting, TaskScores, grid_settings, score_grid
from smartcal.records import settings_to_score
from tests.support.scores import distorted


def task(n=200, k=3):
    scores, y, _ = distorted(2 * n, k)
    return TaskScores(scores[:n], y[:n], scores[n:], y[n:])


def test_the_grid_has_every_calibrator_and_over_sixty_settings():
    settings = grid_settings()
    assert {setting.calibrator for setting in settings} == set(list_calibrators())
    assert len(set(settings)) == len(settings) >= 60


def test_test_scores_are_those_of_a_plain_fit_and_cv_scores_are_held_out():
    one = task()
    (result,) = score_grid(one, [Setting.of("isotonic")])
    fitted = make_calibrator("isotonic").fit(one.calibration_scores, one.calibration_labels)
    assert result.scores["test", "ece"] == pytest.approx(
        metrics.ece(one.test_labels, fitted.predict_proba(one.test_scores))
    )
    in_sample = metrics.brier(one.calibration_labels, fitted.predict_proba(one.calibration_scores))
    assert result.scores["cv", "brier"] > in_sample + 0.02
    assert 0.8 < result.scores["test", "coverage"] <= 1


def test_a_settings_scores_do_not_depend_on_the_others():
    settings = grid_settings()
    forwards = {result.setting: result.scores for result in score_grid(task(), settings)}
    for result in score_grid(task(), settings[::-1]):
        assert result.error is None
        assert result.scores == pytest.approx(forwards[result.setting], abs=1e-9), result.setting


def test_failures_and_hopeless_settings_are_values(monkeypatch):
    def fail(self, sample):
        raise np.linalg.LinAlgError("singular")

    monkeypatch.setattr(REGISTRY["beta"], "_fit", fail)
    failed, skipped, fine = score_grid(task(60, 30), map(Setting.of, ["beta", "dirichlet", "temperature"]))
    assert (failed.error, failed.scores) == ("LinAlgError: singular", {})
    assert (skipped.skipped, skipped.error) == (True, None)
    assert fine.scores["test", "log_loss"] < np.log(30)


def test_no_doubt_stops_the_blend_of_a_task():
    rng = np.random.default_rng(0)
    scores = rng.random(60).repeat(10)
    y = (rng.random(60).repeat(10) > scores).astype(int)
    (done,) = score_grid(TaskScores(scores, y, scores, y), settings_to_score(blend=True)[-1:])
    assert done.error is None and done.scores["test", "log_loss"] < 0.7
