import subprocess
import sys
from pathlib import Path

import pytest

import smartcal


def test_version(command):
    assert command("--version").out == f"smartcal {smartcal.__version__}\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_output_to_a_full_disk_ends_in_one_line():
    command = [sys.executable, "-c", "from smartcal.cli import main; main()", "--help"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (2, "error: Cannot write the output: No space left on device.\n")
