"""The real ``openml`` package against a stand-in server."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import arff
import numpy as np
import pyarrow.parquet as pq
import pytest

from smartcal import InputError
from smartcal_workers.sources import _openml, find_sources, load_dataset
from smartcal_workers.sources._arff import read_arff
from tests.support.datasets import mixed_table
from tests.support.openml import OpenML

pytestmark = pytest.mark.slow
HEADER = """@relation dense
@attribute row numeric
@attribute leak numeric
@attribute note string
@attribute size real
@attribute colour {red,green,unused}
@attribute class {no,yes}
@data
40,0,unlabelled,1,red,?
"""
COLOURS, CLASSES = ["red", "green", "?"], ["no", "yes"]
DENSE = HEADER + "".join(
    f"{i},{i % 2},'n {i}',{'?' if i == 3 else i / 2},{COLOURS[i % 3]},{CLASSES[i % 2]}\n" for i in range(40)
)
SPARSE = "@relation sparse\n@attribute a numeric\n@attribute b numeric\n@attribute class {-1,1}\n@data\n" + (
    "{0 2.5}\n{1 4, 2 1}\n" * 20
)
DESCRIPTION, DOWNLOAD, PARQUET = "/api/v1/xml/data/31", "/data/v1/download/31", "/datasets/31/dataset.pq"


@pytest.fixture
def openml(monkeypatch):
    with OpenML() as server:
        monkeypatch.setenv("SMARTCAL_OPENML_SERVER", server.api)
        monkeypatch.setenv("SMARTCAL_OPENML_TIMEOUT", "2")
        server.add_dataset(31, DENSE, row_id_attribute="row", ignore_attribute="leak,note", licence="CC0")
        server.add_dataset(32, SPARSE, format="Sparse_ARFF")
        yield server


def test_a_dense_set_arrives_through_a_502_and_a_stall_and_is_then_cached(openml):
    openml.faults[DESCRIPTION], openml.faults[DOWNLOAD] = ["502"], ["stall"]
    dataset = load_dataset("openml:31")
    assert (dataset.classes, dataset.categorical) == (("no", "yes"), (1,))
    np.testing.assert_array_equal(dataset.y, np.arange(40) % 2)
    np.testing.assert_array_equal(dataset.inputs[:4], [[0, 1], [0.5, 0], [1, np.nan], [np.nan, 1]])
    assert (dataset.source.family, dataset.source.licence) == ("set-31", "CC0")
    assert openml.requests == [DESCRIPTION, DESCRIPTION, PARQUET, DOWNLOAD, DOWNLOAD]
    assert load_dataset("openml:31").content_hash == dataset.content_hash
    assert len(openml.requests) == 5


def test_parquet_is_preferred_and_a_cap_keeps_the_rows_that_a_local_copy_would(openml, tmp_path):
    table = mixed_table().astype({"colour": "category"})
    table.to_parquet(tmp_path / "copy.parquet")
    served = table.assign(row=range(300)).set_axis(np.arange(300) ** 2).to_parquet(row_group_size=70)
    openml.add_dataset(31, "not ARFF", served, default_target_attribute="target", row_id_attribute="row")
    openml.faults[PARQUET] = ["corrupt"]
    (source,) = find_sources(["openml:31"])
    for cap in (60, None):
        remote = load_dataset(source, max_rows=cap)
        local = load_dataset(replace(source, location=str(tmp_path / "copy.parquet")), max_rows=cap)
        assert (remote.content_hash, remote.fingerprint) == (local.content_hash, local.fingerprint)
        assert len(remote.y) == (cap or 300)
    assert openml.requests == [DESCRIPTION, PARQUET, PARQUET]


def test_chosen_rows_are_read_across_row_groups(tmp_path):
    mixed_table().assign(row=range(300)).to_parquet(tmp_path / "t.parquet", row_group_size=70)
    chosen = np.array([0, 69, 70, 215, 299])
    with pq.ParquetFile(tmp_path / "t.parquet") as file:
        assert _openml.read_rows(file, ["row"], chosen)["row"].tolist() == chosen.tolist()


DATED = """@relation dated
@attribute 'seen at' DATE "dd/MM/yyyy 'at' HH:mm"
@attribute day date
@attribute town {Malmö,Malmø}
@attribute class {no,yes}
@data
"""


def test_a_set_with_dates_and_in_another_encoding_loads(openml):
    rows = '"01/02/2020 at 10:00",2020-01-01T00:00:00,Malmö,no\n"02/02/2020 at 10:01",?,Malmø,yes\n'
    openml.add_dataset(33, (DATED + rows * 10).encode("latin-1"))
    dataset = load_dataset("openml:33")
    np.testing.assert_array_equal(dataset.inputs, [[0, 0, 0], [86_460, np.nan, 1]] * 10)
    assert dataset.categorical == (2,)


@pytest.mark.parametrize(
    ("row", "message"), [("soon,?,?,no", "the date 'soon' of 'seen at'"), ("?,?,Lund,no", "Lund.* line 7")]
)
def test_a_bad_cell_is_named(tmp_path, row, message):
    (tmp_path / "a.arff").write_text(DATED + row, encoding="utf-8")
    with pytest.raises((ValueError, arff.ArffException), match=message):
        list(read_arff(tmp_path / "a.arff", False, (), "class"))


def test_two_readers_of_a_sparse_set_share_a_cache_that_was_damaged(openml, tmp_path):
    openml.add_suite(99, [32, 31])
    sources = find_sources(["openml-suite:99"])
    assert [source.location for source in sources] == ["openml:32", "openml:31"]
    (suite,) = tmp_path.rglob("suite-99.parquet")
    suite.with_name("dataset-32.parquet").write_bytes(b"PAR1 half a file")
    with ThreadPoolExecutor() as threads:
        for dataset in threads.map(load_dataset, [sources[0]] * 2):
            np.testing.assert_array_equal(dataset.inputs, [[2.5, 0], [0, 4]] * 20)
            assert [dataset.classes[code] for code in dataset.y] == ["-1", "1"] * 20


def test_a_download_that_is_always_corrupt_is_given_up_and_not_cached(openml, tmp_path):
    openml.faults[DOWNLOAD] = ["corrupt"] * 10
    with pytest.raises(InputError, match="did not deliver dataset 31 in 4 tries: Checksum"):
        load_dataset("openml:31")
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file()] == []


def test_an_unknown_id_is_not_retried(openml):
    with pytest.raises(InputError, match="OpenML refused dataset 7: Unknown dataset"):
        load_dataset("openml:7")
    assert len(openml.requests) == 1


@pytest.mark.parametrize("seconds", ["soon", "0", "-1", "nan", "inf"])
def test_a_bad_time_out_is_named(openml, monkeypatch, seconds):
    monkeypatch.setenv("SMARTCAL_OPENML_TIMEOUT", seconds)
    with pytest.raises(InputError, match=f"SMARTCAL_OPENML_TIMEOUT must be seconds.*'{seconds}'"):
        load_dataset("openml:31")
    assert not openml.requests


def test_being_offline_is_found_out_once(monkeypatch):
    with pytest.raises(InputError, match="cannot be reached at http://127.0.0.1:.*offline"):
        load_dataset("openml:31")
    monkeypatch.setattr("sys.executable", "no-second-client-may-start")
    with pytest.raises(InputError, match="cannot be reached"):
        load_dataset("openml:32")
