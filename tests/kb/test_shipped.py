"""The shipped snapshot and meta-models are of today's calibrators. `make knowledge` rebuilds them."""

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import smartcal
from smartcal.calibrators import grid_settings
from smartcal.meta import FEATURE_VERSION, KINDS, read_meta_model
from smartcal.records import setting_key
from smartcal_kb._snapshot import SEEDS
from tests.support.scores import distorted


def test_every_task_has_every_setting_at_its_present_version():
    tasks = pq.read_table(SEEDS[0], columns=["feature_version", "n_calibration"])
    evaluations = pc.list_flatten(pq.read_table(list(SEEDS), columns=["evaluations"])["evaluations"])
    columns = {name: pc.struct_field(evaluations, name) for name in ("calibrator", "version", "params")}
    counted = tasks.from_pydict(columns).group_by(list(columns)).aggregate([([], "count_all")])
    found = {tuple(row.values())[:3]: row["count_all"] for row in counted.to_pylist()}
    assert [one for one in grid_settings() if found.get(tuple(setting_key(one))) != len(tasks)] == []
    assert set(tasks["feature_version"].to_pylist()) == {FEATURE_VERSION}
    assert np.count_nonzero(tasks["n_calibration"].to_numpy() > 2_500) >= 300


@pytest.mark.parametrize("kind", KINDS)
def test_the_shipped_meta_models_know_every_setting(kind):
    model = read_meta_model(kind)
    assert set(model.settings) == set(grid_settings())
    assert "learned" in model.known_calibrators


def test_learned_is_recommended_for_few_rows():
    scores, y, _ = distorted(80, 2, temperature=2)
    assert {item.name: item.score for item in smartcal.recommend(scores, y, top_k=3)}["learned"] > 0.5
