"""Retraining and rolling back."""

import pytest

import smartcal
from smartcal import InputError
from smartcal.calibrators import Setting
from smartcal.inputs import read_sample
from smartcal.meta import meta_features, meta_model_from_document
from smartcal.service import ServiceError
from smartcal.service._meta_models import retrain
from smartcal_kb import SettingKey, Store
from tests.support.records import scored, task_key, task_records
from tests.support.service import Server, overconfident, until

DATA = overconfident(300, 3)
FEATURES = meta_features(read_sample(*DATA)[0])
NAMES = ["meta_cal", "histogram", "empirical_binning", "isotonic", "temperature", "beta", "dirichlet", "link"]


def teach(store, datasets, best, tasks=1, lead=0.2):
    """Tasks that all look like DATA, on which the calibrators in ``best`` beat the others."""
    for dataset in datasets:
        for seed in range(tasks):
            key = task_key(dataset, seed=seed)
            records = task_records(key, features=FEATURES)
            for name in NAMES:
                setting = SettingKey(name, 1, Setting.of(name).params_json)
                records.append(scored(setting, key, log_loss=0.5 - lead * (name in best)))
            store.write(records)


def test_a_better_model_goes_live_on_every_replica_and_can_be_rolled_back(postgres_url):
    shipped = smartcal.recommend(*DATA)
    with (
        Server(postgres_url) as server,
        Server(postgres_url, workers=0) as other,
        Store(postgres_url) as store,
    ):
        client = server.client
        with pytest.raises(InputError, match="no results to learn from"):
            client.wait(client.retrain())
        teach(store, [f"team {number}" for number in range(8)], best=["meta_cal"])
        job = client.wait(other.client.retrain())
        assert (job.meta_model, job.activated) == (1, True)
        assert job.validation["regret"] == 0 < job.validation["compared_with"]["regret"]

        taught = smartcal.recommend(*DATA, meta_model=meta_model_from_document(store.meta_models.document(1)))
        assert taught[0].name == "meta_cal" != shipped[0].name
        assert client.recommend(*DATA) == taught
        until(lambda: other.client.recommend(*DATA) == taught)
        tuned = client.wait(client.submit(*DATA, budget=1))
        assert {row["calibrator"] for row in tuned.leaderboard} == {"meta_cal", "identity"}

        assert [(info.version, info.active) for info in client.meta_models()] == [(0, False), (1, True)]
        store.meta_models.add({"format": "smartcal.meta-model", "version": 99}, {}, activate=False)
        with pytest.raises(InputError, match="newer"):
            client.activate(2)
        with pytest.raises(ServiceError, match="no meta-model of version 3"):
            client.activate(3)
        assert other.client.activate(0).active
        assert other.client.recommend(*DATA) == shipped
        until(lambda: client.recommend(*DATA) == shipped)


def test_a_worse_model_is_kept_but_does_not_go_live(tmp_path):
    with Store(tmp_path / "kb.db") as store:
        teach(store, ["only"], best=["meta_cal"])
        result = retrain(store)
        assert not result["activated"]
        assert "cannot be validated" in result["warnings"][0]

        teach(store, [f"team {number}" for number in range(8)], best=["meta_cal"])
        assert [retrain(store)["activated"] for _ in range(2)] == [True, True]  # a tie is no worse

        # Each newcomer floods the base with a favourite of its own, which is of no use on any other.
        for name in NAMES[1:]:
            teach(store, [f"flood of {name}"], best=[name], tasks=12)
        result = retrain(store)
        assert result["validation"]["regret"] > result["validation"]["compared_with"]["regret"]
        assert not result["activated"]
        assert [version.active for version in store.meta_models.versions()] == [False, False, True, False]
