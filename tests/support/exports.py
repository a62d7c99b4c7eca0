"""Runs a calibrator's exports where they are meant to run."""

import json
import math
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import psycopg2
import torch

DATABASES = ("postgresql", "sqlite", "duckdb")
TARGETS = ("onnx", "torch", "python", *DATABASES)

_PYTHON_DRIVER = """
import json, sys
module = {}
exec(open(sys.argv[1], encoding="ascii").read(), module)
functions = {"probabilities": "predict_proba", "decision": "predict", "accepted": "accepts"}
def answer(function, arguments):
    try:
        return module[function](*arguments)
    except ValueError as error:
        if not str(error).startswith("A row must hold"):
            raise
rows = json.load(sys.stdin)
json.dump({key: [answer(f, row) for row in rows] for key, f in functions.items() if f in module}, sys.stdout)
"""


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _cells(frame):
    """Rows of plain values. A NaN among floats stays one, and any other missing value is None."""
    columns = [
        c.tolist() if c.dtype.kind == "f" else [None if pd.isna(v) else v for v in c.tolist()]
        for _, c in frame.items()
    ]
    return list(zip(*columns, strict=True))


class Targets:
    """`run` gives a dict of "probabilities" and, for a rule, "decision" (labels) and "accepted"."""

    def __init__(self, folder, postgres_url):
        self.folder = Path(folder)
        self.connections = {
            "postgresql": psycopg2.connect(postgres_url),
            "sqlite": sqlite3.connect(":memory:"),
            "duckdb": duckdb.connect(config={"threads": 1}),
        }
        self.connections["postgresql"].autocommit = True

    def close(self):
        for connection in self.connections.values():
            connection.close()

    def run(self, target, calibrator, scores, segments=None):
        scores = np.asarray(scores, dtype=np.float64)
        self.last_file = self.folder / {"onnx": "c.onnx", "python": "c.py"}.get(target, "c.sql")
        if target in DATABASES:
            return self._database(target, calibrator, scores, segments)
        return getattr(self, f"_{target}")(calibrator, scores, segments)

    def _onnx(self, calibrator, scores, segments):
        calibrator.export(self.folder / "c.onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.folder / "c.onnx", options, ["CPUExecutionProvider"])
        feed = {"scores": scores}
        for position, declared in enumerate(session.get_inputs()[1:]):
            column = segments.iloc[:, position]
            as_text = declared.type == "tensor(string)"
            texts = ["" if pd.isna(value) else str(value) for value in column]
            feed[declared.name] = np.array(texts, dtype=object) if as_text else column.to_numpy(float)
        found = dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))
        return self._with_labels(found, calibrator)

    def _torch(self, calibrator, scores, segments):
        module, arguments = calibrator.to_torch(), (torch.tensor(scores), segments)
        found = {"probabilities": module(*arguments).numpy()}
        if hasattr(calibrator, "decision_"):
            found |= {
                "decision": module.predict(*arguments).numpy(),
                "accepted": module.accepts(*arguments).numpy(),
            }
        return self._with_labels(found, calibrator)

    @staticmethod
    def _with_labels(found, calibrator):
        if "decision" in found:
            found["decision"] = [[*calibrator.classes_.tolist(), None][k] for k in found["decision"]]
        return found

    def _python(self, calibrator, scores, segments):
        calibrator.export(self.folder / "c.py")
        parts = [scores.tolist()] if segments is None else [scores.tolist(), _cells(segments)]
        command = [sys.executable, "-S", "-I", "-c", _PYTHON_DRIVER, self.folder / "c.py"]
        rows = json.dumps(list(zip(*parts, strict=True)), default=str)
        done = subprocess.run(command, input=rows, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        found = json.loads(done.stdout)
        refused = [math.nan] * max(len(row or ()) for row in found["probabilities"])
        return found | {"probabilities": np.array([row or refused for row in found["probabilities"]])}

    def _database(self, dialect, calibrator, scores, segments):
        table = pd.DataFrame(scores).add_prefix("s")
        calibrator.export(self.folder / "c.sql", dialect=dialect, columns=list(table))
        if segments is not None:
            table = pd.concat([table, segments.reset_index(drop=True)], axis=1)
        added = self.query(dialect, self.folder / "c.sql", table).iloc[:, table.shape[1] :]
        found = {"probabilities": added.filter(regex="^calibrated_p_").to_numpy(dtype=float)}
        names = [name for name in ("decision", "accepted") if f"calibrated_{name}" in added]
        return found | {name: added[f"calibrated_{name}"].tolist() for name in names}

    def query(self, dialect, path, frame, table="scored"):
        """The result of the query in the file, on a table that holds the frame."""
        types = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN"}
        columns = ", ".join(f"{quoted(name)} {types.get(c.dtype.kind, 'TEXT')}" for name, c in frame.items())
        with closing(self.connections[dialect].cursor()) as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {quoted(table)}")
            cursor.execute(f"CREATE TABLE {quoted(table)} ({columns})")
            rows = _cells(frame)
            if dialect == "sqlite":
                cursor.executemany(
                    f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * frame.shape[1])})", rows
                )
            elif dialect == "duckdb":
                cursor.from_df(frame.set_axis(range(frame.shape[1]), axis=1)).create_view("given")
                cursor.execute(f"INSERT INTO {quoted(table)} SELECT * FROM given")
            else:
                # As text, since PostgreSQL reads a bare number as a NUMERIC first.
                texts = [tuple(None if value is None else str(value) for value in row) for row in rows]
                values = ", ".join(cursor.mogrify("%s", [row]).decode() for row in texts)
                cursor.execute(f"INSERT INTO {quoted(table)} VALUES {values}")
            cursor.execute(Path(path).read_bytes().decode())
            return pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description], dtype=object)
