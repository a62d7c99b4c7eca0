"""The wheel holds every file that the product needs, and works away from the checkout."""

import ast
import os
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from typer.main import get_command

from smartcal.cli import _app
from smartcal_kb._snapshot import SEEDS
from tests.support.manual import ROOT, blocks

PACKAGES = (
    "platform/smartcal",
    "workers/smartcal_workers",
    "kb/smartcal_kb",
    "migrations/smartcal_migrations",
)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        "--no-build-isolation",
        "-w",
        folder,
        ROOT,
    ]
    subprocess.run(build, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_every_file_of_the_packages_is_in_it(unpacked):
    for package in (ROOT / name for name in PACKAGES):
        files = [path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
        assert package / "py.typed" in files
        assert [path for path in files if not (unpacked / path.relative_to(package.parent)).exists()] == []
    assert sum((unpacked / "smartcal_kb/data" / seed.name).stat().st_size for seed in SEEDS) < 20e6


@pytest.mark.slow
def test_the_seed_loads_and_trains_the_shipped_meta_model(unpacked, tmp_path):
    def run(code, *arguments):
        environment = os.environ | {"PYTHONPATH": str(unpacked), "SMARTCAL_KB": str(tmp_path / "kb.db")}
        check = f"import smartcal; assert smartcal.__file__.startswith({str(unpacked)!r})\n"
        command = [sys.executable, "-c", check + code, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    cli = "from smartcal.cli import main; main()"
    run(cli, "kb", "seed")
    counts = "SELECT count(DISTINCT dataset), count(DISTINCT classifier), min(n_calibration) FROM winners"
    datasets, classifiers, fewest_rows = map(
        int, run(cli, "sql", counts, "--format", "csv").split()[-1].split(",")
    )
    assert (datasets >= 223, classifiers >= 13, fewest_rows <= 50) == (True, True, True)

    run(cli, "train", "--no-validate", "--out", "model.json")
    [(_, example)] = blocks("README.md", "python")
    run(
        example
        + "assert smartcal.recommend(scores, y, meta_model='model.json') == smartcal.recommend(scores, y)"
    )


def requirements(folder):
    listed = tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]["dependencies"]
    return {Requirement(text).name: text for text in listed}


def test_the_light_install_asks_for_what_the_library_imports_and_as_the_full_one_does():
    light, full = requirements("platform"), requirements(".")
    assert light.items() <= full.items()
    files = [
        path for path in (ROOT / "platform").rglob("*.py") if "service" not in path.relative_to(ROOT).parts
    ]
    imported = {
        (getattr(node, "module", None) or name.name).partition(".")[0]
        for path in files
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in node.names
    }
    outside = imported - sys.stdlib_module_names - {"smartcal", "smartcal_kb", "torch"}
    owners = packages_distributions()
    assert [name for name in outside if set(light).isdisjoint(map(canonicalize_name, owners[name]))] == []
    assert (ROOT / "platform/LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_the_light_install_knows_every_command_of_the_full_one(monkeypatch):
    full = set(get_command(_app.build_app()).commands)
    monkeypatch.setattr(_app, "FULL_INSTALL", False)
    assert set(get_command(_app.build_app()).commands) == full
