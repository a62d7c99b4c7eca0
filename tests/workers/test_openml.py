"""The real ``openml`` package against a stand-in server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from smartcal import InputError
from smartcal_workers.sources import find_sources, load_dataset
from tests.support.openml import OpenML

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
DESCRIPTION, DOWNLOAD = "/api/v1/xml/data/31", "/data/v1/download/31"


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
    assert openml.requests == [DESCRIPTION, DESCRIPTION, DOWNLOAD, DESCRIPTION, DOWNLOAD]
    assert load_dataset("openml:31").content_hash == dataset.content_hash
    assert len(openml.requests) == 5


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
