import json
from pathlib import Path

import numpy as np
import pytest

import smartcal
from smartcal import InputError, make_calibrator
from smartcal.serialisation import atomic_write, stable_seed
from tests.support.scores import distorted

P, Y, _ = distorted()


@pytest.fixture
def saved(tmp_path):
    make_calibrator("isotonic").fit(P, Y).save(tmp_path / "c.json")
    return tmp_path / "c.json"


def test_a_failed_write_leaves_the_old_file_and_no_other(saved):
    before = saved.read_bytes()
    with pytest.raises(ZeroDivisionError), atomic_write(saved) as temporary:
        temporary.write_text("half")
        _ = 1 / 0
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(version=99), "version 99, newer.*Upgrade"),
        (lambda d: d.update(format="smartcal.meta-model"), "not a SmartCal calibrator file"),
        (lambda d: d["map"]["y"][0].__setitem__(1, 0.123), "checksum"),
        (lambda d: d["check"]["probabilities"][0].__setitem__(0, 0.999), "check rows"),
        (lambda d: d.pop("schema"), "checksum"),
    ],
)
def test_a_changed_file_is_refused(saved, change, message):
    document = json.loads(saved.read_text())
    change(document)
    saved.write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        smartcal.load(saved)


def test_a_file_rewritten_by_another_json_tool_still_loads(saved):
    expected = smartcal.load(saved).predict_proba(P)
    rewritten = json.dumps(json.loads(saved.read_text()), indent=2, sort_keys=True).replace(".0,\n", ",\n")
    saved.write_text(rewritten, encoding="utf-16")
    np.testing.assert_array_equal(smartcal.load(saved).predict_proba(P), expected)


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(InputError, match="Cannot read .*absent.json"):
        smartcal.load(tmp_path / "absent.json")
    with pytest.raises(InputError, match="Cannot write .*nowhere"):
        make_calibrator("identity").fit(P, Y).save(tmp_path / "nowhere" / "c.json")


def test_seeds_depend_on_the_key_alone():
    assert stable_seed("wine", np.int64(1)) == stable_seed("wine", 1) != stable_seed("wine", 2)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_is_named_and_the_old_file_stays(saved):
    before = saved.read_bytes()
    with pytest.raises(InputError, match="c.json: No space left") as caught, atomic_write(saved):
        Path("/dev/full").write_text("x")
    assert isinstance(caught.value, OSError)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_another_files_error_is_not_blamed_on_the_one_being_written(saved):
    with pytest.raises(FileNotFoundError), atomic_write(saved):
        saved.with_name("absent").read_text()
