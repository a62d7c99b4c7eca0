"""Queries on a real Spark. They are all in this file, so that one session serves them."""

import re
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from smartcal import StackedSmartCal, make_calibrator, maps
from smartcal.export import write_export
from tests.export.test_contract import cases
from tests.export.test_counts import KINDS
from tests.export.test_spellings import LEVELS, STRANGERS, TYPED, by_level, library, respelt
from tests.support import warehouse
from tests.support.exports import Targets
from tests.support.postgres import skip_or_fail
from tests.support.scores import distorted
from tests.support.spark import Spark, why_no_spark

pytestmark = pytest.mark.filterwarnings("ignore::smartcal.SmartCalWarning")


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    if reason := why_no_spark():
        skip_or_fail(reason)
    with Spark() as spark, closing(Targets(tmp_path_factory.mktemp("spark"), spark=spark)) as opened:
        yield opened


def test_filters_on_five_classes_with_segments_a_rule_and_sets(targets):
    warehouse.assert_filters_agree(targets, "spark")


def test_a_deep_query_names_the_setting_that_lets_spark_resolve_it(targets):
    scores, y, _ = distorted(200, 3)
    fitted = make_calibrator("temperature").fit(scores, y).calibration_
    deep = replace(fitted, map=maps.Chain([maps.Temperature(1.02)] * 14))
    write_export(deep, path := targets.folder / "deep.sql", dialect="spark")
    targets.create("spark", pd.DataFrame(scores[:5], columns=["p_0", "p_1", "p_2"]).assign(id=range(5)))
    targets.sql("spark", re.findall(r"first run: (SET \S+ = \d+)", query := path.read_text())[0])
    found = targets.sql("spark", f"SELECT * FROM ({query}) ORDER BY id").filter(like="calibrated_p")
    targets.sql("spark", "RESET spark.sql.analyzer.maxIterations")
    assert query.count("SELECT") > 50
    np.testing.assert_allclose(found.to_numpy(float), softmax(1.02**14 * np.log(scores[:5]), 1), atol=1e-9)


def test_counts_lose_no_row(targets):
    warehouse.assert_no_row_is_lost(targets, "spark")


def test_counts_resolve_a_narrow_range(targets):
    warehouse.assert_a_narrow_range_is_resolved(targets, "spark")


def test_every_kind_of_map(targets):
    seen = set()
    for calibrator, rows, segments in cases():
        if not (kinds := {part.kind for part in calibrator.calibration_.map.walk()}) <= seen:
            seen |= kinds
            with_bad_row = np.vstack([rows[:-1], np.full(rows.shape[1], np.inf)])
            found = targets.run("spark", calibrator, with_bad_row, segments)["probabilities"]
            expected = calibrator.predict_proba(rows, segments)
            expected[-1] = np.nan
            np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9, err_msg=str(kinds))


def test_several_scores_of_every_kind_with_gaps(targets):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(len(KINDS), 600))
    scores = pd.DataFrame({kind: convert(own) for (kind, convert), own in zip(KINDS.items(), z, strict=True)})
    scores = scores.mask(rng.random(scores.shape) < 0.1).dropna(how="all")
    y = (z.sum(axis=0) + rng.logistic(size=600) > 0)[scores.index]
    stack = StackedSmartCal(input_kind={kind: kind.replace("-", "_") for kind in KINDS}).fit(scores, y)
    stack.export(path := targets.folder / "c.sql", dialect="spark")
    table = scores.reset_index(drop=True)
    table.loc[0, "percentages"] = 250
    targets.create("spark", table.assign(id=table.index))
    found = targets.sql(
        "spark", f"SELECT * FROM ({path.read_text()}) WHERE calibrated_p_True > 0.3 ORDER BY id"
    )
    expected = pd.Series(stack.predict_proba(scores)[:, 1])[1:].loc[lambda p: p > 0.3]
    assert found["id"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(found["calibrated_p_True"].to_numpy(float), expected, atol=1e-9)


def test_segment_values_of_any_spelling_and_type(targets):
    rng, levels = np.random.default_rng(0), LEVELS["mixed"]
    calibration = by_level(levels)
    texts = [*(respelt(level, rng) for level in levels * 10), *STRANGERS, None]
    wanted = ("NUMERIC(5,2)", "DOUBLE PRECISION", "BOOLEAN", "DATE", "TIMESTAMPTZ")
    typed = [next(values for kind, _, values, _ in TYPED if kind == name) for name in wanted]
    for values in map(pd.Series, [texts, *typed]):
        found = targets.run("spark", calibration, np.full((len(values), 2), 0.5), {"seg": values})
        np.testing.assert_allclose(found["probabilities"], library(calibration, values)[0], atol=1e-9)
