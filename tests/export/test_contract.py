"""Every registered calibrator and every kind of map gives the library's answers under every target."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from smartcal import SmartCal, make_calibrator, maps
from smartcal.calibration import Calibration
from smartcal.calibrators import grid_settings
from smartcal.estimator import LoadedCalibrator
from smartcal.inputs import read_sample
from smartcal.maps import FittedMap
from tests.support.exports import TARGETS
from tests.support.scores import distorted, votes

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")
every_target = pytest.mark.parametrize("target", TARGETS)


def holding(fitted, schema):
    return LoadedCalibrator().holding(Calibration(schema, fitted))


def shape_of(fitted):
    """All that chooses among the branches of the maps' formulas."""
    return {
        (
            part.kind,
            *(getattr(v, "ndim", v) for v in vars(part).values() if isinstance(v, str | bool | np.ndarray)),
        )
        for part in fitted.walk()
    }


def awkward_rows(k, kind):
    """Ordinary rows, ties, certainties, and numbers so small that PostgreSQL would report an underflow."""
    logits = np.random.default_rng(1).normal(size=(40, k)) * np.geomspace(0.01, 900, 40)[:, None]
    if kind == "logits":
        return np.vstack([logits, np.zeros(k), np.where(np.eye(k), 3.0, -np.inf), 1e300 * logits[:2]])
    denormal = np.where(np.eye(k), 1.0, 5e-324)
    rounded = softmax(logits[15:22], axis=1).round(2)
    return np.vstack(
        [softmax(logits, axis=1), votes(20, k)[0], np.eye(k), denormal, rounded, np.full(k, 1 / k)]
    )


@cache
def cases():
    """Enough fitted settings to reach every branch, with their rows and segments."""
    found = []
    for k, kind in ((2, "probabilities"), (2, "logits"), (4, "probabilities"), (3, "logits")):
        scores, y, _ = distorted(120, k)
        scores = 12 * np.log(scores) if kind == "logits" else np.vstack([scores[:80], votes(120, k)[0][80:]])
        rows, seen = np.vstack([awkward_rows(k, kind), scores[70:90]]), set()
        sample, schema = read_sample(scores, y, input_kind=kind)
        for setting in grid_settings():
            fitted = setting.make().fit_map(sample)
            if not shape_of(fitted) <= seen:
                seen |= shape_of(fitted)
                found.append((holding(fitted, schema), rows, None))
        scrambled = maps.Affine(np.random.default_rng(0).normal(size=(k, k)), np.arange(k) / k)
        found.append((holding(maps.KeepTop(scrambled), schema), rows, None))
        found.append((SmartCal(budget=4, input_kind=kind).fit(scores, y), rows, None))
        found.append(segmented_case(scores, y, kind, rows))
        if k == 2:
            curve = maps.LogitCurve(np.array([-2.0, 0, 5]), np.array([-4.0, 1, 2]))
            found.append((holding(curve, schema), rows, None))
    return found


def segmented_case(scores, y, kind, rows):
    rng, k = np.random.default_rng(0), scores.shape[1]
    fitted_on = pd.DataFrame(
        {"region": rng.choice(["north", "it's"], len(y)), "age": rng.normal(size=len(y))}
    )
    _, schema = read_sample(scores, y, input_kind=kind, segments=fitted_on)
    sizes = [column.n_levels for column in schema.segmentation.columns]
    slopes, biases = (
        [rng.normal(size=n) for n in sizes],
        [rng.normal(size=(n, k if k > 2 else 1)) for n in sizes],
    )
    segments = pd.DataFrame(
        {
            "region": np.resize(np.array(["north", "it's"] * 6 + ["unseen", None], dtype=object), len(rows)),
            "age": np.resize([*schema.segmentation.columns[1].edges, *[-9.0, 9.0] * 4, np.nan], len(rows)),
        }
    )
    return holding(maps.Segmented(maps.Temperature(0.4), slopes, biases), schema), rows, segments


def test_the_cases_hold_every_kind_of_map():
    ours = {cls.kind for cls in FittedMap.__subclasses__() if cls.__module__.startswith("smartcal.")}
    found = {part.kind for calibrator, *_ in cases() for part in calibrator.calibration_.map.walk()}
    # Many labels and several scores have tests of their own.
    assert found == ours - {"per_label", "pool"}


@every_target
def test_exports_give_the_librarys_probabilities(targets, target):
    for calibrator, rows, segments in cases():
        found = targets.run(target, calibrator, rows, segments)["probabilities"]
        expected = calibrator.predict_proba(rows, segments)
        np.testing.assert_allclose(
            found, expected, rtol=0, atol=1e-9, err_msg=str(shape_of(calibrator.calibration_.map))
        )
        if isinstance(calibrator.calibration_.map, maps.KeepTop):
            np.testing.assert_array_equal(found.argmax(axis=1), expected.argmax(axis=1))


def test_one_row_alone_gets_its_answer_among_others():
    for calibrator, rows, segments in cases():
        if rows.shape[1] == 2 and segments is None:
            for given in (rows, rows[:, 1])[: 1 if calibrator.calibration_.schema.kind.width else 2]:
                alone = [calibrator.predict_proba(given[[row]])[0] for row in range(len(rows))]
                np.testing.assert_allclose(alone, calibrator.predict_proba(given), rtol=0, atol=1e-11)


@every_target
def test_a_row_that_the_library_refuses_gets_no_probabilities(targets, target):
    nan, inf = np.nan, np.inf
    bad = {
        "probabilities": [[nan, 0.5, 0.5], [1.5, -0.5, 0], [0.2, 0.2, 0.2], [0, 0, 0],
                          [0.3333, 0.3333, 0.3201], [inf, 1e308, 0]],
        "logits": [[nan, 0, 0], [0, 0, nan], [inf, 0, 0], [-inf, -inf, -inf]],
    }  # fmt: skip
    scores, y, _ = distorted(100, 3)
    for kind, rows in bad.items():
        scores = np.log(scores) if kind == "logits" else scores
        calibrator = make_calibrator("link", input_kind=kind).fit(scores, y)
        for row in rows:
            with pytest.raises(ValueError, match="[Rr]ow 0"):
                calibrator.predict_proba([row])
        found = targets.run(target, calibrator, [*rows, scores[0]])["probabilities"]
        assert np.isnan(found[:-1]).all()
        np.testing.assert_allclose(found[-1:], calibrator.predict_proba(scores[:1]))
