"""Installs the light package into a new environment outside the checkout, and uses it as a user would.

It downloads packages, so ``make test-light`` runs it and pytest does not. The optional argument is what to
install in place of ./platform, such as a git URL.
"""

import csv
import json
import os
import random
import runpy
import sqlite3
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LEFT_OUT = ("ray", "xgboost", "openml", "fastapi", "uvicorn", "psycopg", "torch")


def run(*command, code=0):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == code, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout if code == 0 else done.stderr


def install(source):
    venv.create("env")
    pip = [sys.executable, "-m", "pip", "--python", "env/bin/python", "--disable-pip-version-check"]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source)
    names = [package["name"].lower() for package in json.loads(run(*pip, "list", "--format", "json"))]
    assert [name for name in names if name.startswith(LEFT_OUT)] == []
    return len(names)


def use():
    smartcal, python, rng = "env/bin/smartcal", "env/bin/python", random.Random(0)
    rows = [(score, "yes" if rng.random() < score**2 else "no") for score in (n / 600 for n in range(600))]
    rng.shuffle(rows)
    with Path("scores.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("score", "churned"), *rows])

    run(smartcal, "fit", "scores.csv", "--label", "churned", "--out", "c.json", "--report", "report.html")
    assert "<img" in Path("report.html").read_text(encoding="utf-8")
    applied = csv.DictReader(run(smartcal, "apply", "c.json", "scores.csv").splitlines())
    expected = [float(row["calibrated_p_yes"]) for row in applied]
    assert max(abs(p - score**2) for p, (score, _) in zip(expected, rows, strict=True)) < 0.15

    run(smartcal, "export", "c.json", "--out", "c.sql", "--dialect", "sqlite")
    run(python, "-c", "import smartcal; c = smartcal.load('c.json'); c.export('c.py'); c.export('c.onnx')")
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE scored (score REAL, churned TEXT)")
    database.executemany("INSERT INTO scored VALUES (?, ?)", rows)
    predict_proba = runpy.run_path("c.py")["predict_proba"]
    for p, row in zip(expected, database.execute(Path("c.sql").read_text()), strict=True):
        assert max(abs(row[-1] - p), abs(predict_proba([row[0]])[1] - p)) < 1e-6
    assert Path("c.onnx").stat().st_size > 0

    for command in ([smartcal, "serve", "--port", "0"], [smartcal, "kb", "status"], [smartcal, "demo"]):
        assert "pip install ." in run(*command, code=2)
    assert "pip install ." in run(python, "-c", "import smartcal.service", code=1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        count = install(sys.argv[1] if len(sys.argv) > 1 else ROOT / "platform")
        use()
        os.chdir(ROOT)
    print(f"The light install has {count} packages. It fits, reports, applies and exports.")
