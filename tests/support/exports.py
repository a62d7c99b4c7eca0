"""Runs a calibrator's exports where they are meant to run."""

import json
import math
import pickle
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import onnxruntime
import pandas as pd
import psycopg
import torch
from psycopg.types.string import TextLoader

from smartcal.calibration import as_calibration
from smartcal.export import torch_module, write_export

DATABASES = ("postgresql", "sqlite", "duckdb")
TARGETS = ("onnx", "torch", "python", *DATABASES)

_PYTHON_DRIVER = """
import json, pickle, sys
module = {}
exec(open(sys.argv[1], encoding="ascii").read(), module)
functions = dict(probabilities="predict_proba", decision="predict", accepted="accepts", sets="predict_set")
def answer(function, arguments, draw):
    try:
        return module[function](*arguments, **{"draw": draw} if function == "predict_set" else {})
    except ValueError as error:
        if not str(error).startswith(("A row must hold", "A confidence needs")):
            raise
rows = pickle.load(sys.stdin.buffer)
json.dump({key: [answer(f, *row) for row in rows] for key, f in functions.items() if f in module}, sys.stdout)
"""


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _plain(value):
    return None if pd.isna(value) else value.to_pydatetime() if isinstance(value, pd.Timestamp) else value


def _cells(frame):
    """Rows of plain values. A NaN among floats stays one, and any other missing value is None."""
    columns = [
        c.tolist() if c.dtype.kind == "f" else [_plain(value) for value in c.tolist()]
        for _, c in frame.items()
    ]
    return list(zip(*columns, strict=True))


def _with_labels(found, calibration):
    labels = np.array(
        [*([0, 1] if calibration.labels else calibration.schema.classes.tolist()), None], object
    )
    if "decision" in found:
        found["decision"] = labels[found["decision"]].tolist()
    return found | {name: found[name].tolist() for name in found.keys() & {"accepted"}}


class Targets:
    """Runs any export. PostgreSQL needs ``postgres_url``, and the target "spark" a running ``spark``."""

    def __init__(self, folder, postgres_url=None, spark=None):
        self.folder, self.spark = Path(folder), spark
        self.connections = {
            "sqlite": sqlite3.connect(":memory:"),
            "duckdb": duckdb.connect(config={"threads": 1}),
        }
        if postgres_url is not None:
            self.connections["postgresql"] = psycopg.connect(
                postgres_url, autocommit=True, cursor_factory=psycopg.ClientCursor
            )
            for kind in ("date", "timestamp", "timestamptz"):
                self.connections["postgresql"].adapters.register_loader(kind, TextLoader)
            # No answer may depend on such settings.
            self.connections["postgresql"].cursor().execute(
                "SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German'"
            )

    def close(self):
        for connection in self.connections.values():
            connection.close()

    def run(self, target, calibrator, scores, segments=None, draws=None, types=None):
        """The outputs of one export of anything fitted, a path or a `Calibration`.

        ``scores`` is (n, K), or (n, 1) where the target takes that; ``segments`` a frame of the fit's
        columns, with any predicted class; ``draws`` (n,) for APS and RAPS; ``types`` SQL types by column.

        The dict has "probabilities", (n, K), and perhaps "sets", (n, K) booleans; "decision", a list of
        classes, or for many labels of lists of 0 and 1; and "accepted", a list likewise. A decision is None
        for a bad row, and in SQL also where the rule abstains.
        """
        calibration, scores = as_calibration(calibrator), np.asarray(scores, dtype=np.float64)
        self.last_file = self.folder / {"onnx": "c.onnx", "python": "c.py"}.get(target, "c.sql")
        segments = None if segments is None else pd.DataFrame(segments).reset_index(drop=True)
        if target in (*DATABASES, "spark"):
            return self._database(target, calibration, scores, segments, draws, types)
        return getattr(self, f"_{target}")(calibration, scores, segments, draws)

    def _onnx(self, calibration, scores, segments, draws):
        write_export(calibration, self.last_file)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.last_file, options, ["CPUExecutionProvider"])
        names = json.loads(session.get_modelmeta().custom_metadata_map["segments"])
        names = {f"segment_{at}": name for at, name in enumerate(names)}
        names["predicted"] = calibration.schema.layout.predicted
        feed = {"scores": scores}
        for declared in session.get_inputs():
            if declared.name == "draw" and draws is not None:
                feed["draw"] = np.asarray(draws, dtype=np.float64)
            elif segments is not None and names.get(declared.name) is not None:
                name = names[declared.name]
                if name not in segments and declared.name == "predicted":
                    continue
                column = segments[name] if name in segments else segments.iloc[:, int(declared.name[8:])]
                # As the manual asks, a decimal goes without its padding.
                cells = (f"{v.normalize():f}" if isinstance(v, Decimal) else v for v in column)
                texts = np.array(["" if pd.isna(value) else str(value) for value in cells], dtype=object)
                feed[declared.name] = texts if "string" in declared.type else column.to_numpy(float)
        found = dict(zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True))
        return _with_labels(found, calibration)

    def _torch(self, calibration, scores, segments, draws):
        module, arguments = torch_module(calibration), (torch.tensor(scores), segments)
        found = {"probabilities": module(*arguments)}
        if calibration.has_rule:
            found |= {"decision": module.predict(*arguments), "accepted": module.accepts(*arguments)}
        if calibration.sets is not None:
            found["sets"] = module.predict_sets(*arguments, draws)
        return _with_labels({name: values.numpy() for name, values in found.items()}, calibration)

    def _python(self, calibration, scores, segments, draws):
        write_export(calibration, self.last_file)
        parts = [scores.tolist()] if segments is None else [scores.tolist(), _cells(segments)]
        if segments is not None and calibration.schema.rebuilds:
            parts[1] = [dict(zip(segments, row, strict=True)) for row in parts[1]]
        draws = [None] * len(scores) if draws is None else np.asarray(draws).tolist()
        command = [sys.executable, "-S", "-I", "-c", _PYTHON_DRIVER, self.last_file]
        rows = pickle.dumps(list(zip(zip(*parts, strict=True), draws, strict=True)))
        done = subprocess.run(command, input=rows, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        found, classes = json.loads(done.stdout), calibration.schema.classes.tolist()
        if "sets" in found:
            found["sets"] = np.array([[label in (row or ()) for label in classes] for row in found["sets"]])
        refused = [math.nan] * len(classes)
        return found | {"probabilities": np.array([row or refused for row in found["probabilities"]])}

    def _database(self, dialect, calibration, scores, segments, draws, types):
        table = pd.DataFrame(scores).add_prefix("s")
        columns, draw = list(table), None
        if draws is not None and calibration.sets is not None and calibration.sets.rule.method != "lac":
            table[draw := "the draw"] = draws
        write_export(calibration, self.last_file, dialect=dialect, columns=columns, draw=draw)
        table = pd.concat([table, segments], axis=1)
        added = self.query(dialect, self.last_file, table, types=types).iloc[:, table.shape[1] :]
        found = {"probabilities": added.filter(regex="^calibrated_p_").to_numpy(dtype=float)}
        if calibration.sets is not None:
            found["sets"] = added.filter(regex="^calibrated_in_set_").to_numpy().astype(bool)
        for name in ("decision", "accepted"):
            if (values := added.filter(regex=f"^calibrated_{name}").to_numpy()).size:
                found[name] = (values if calibration.labels else values[:, 0]).tolist()
        return found

    def query(self, dialect, path, frame, table="scored", types=None):
        """The result of the query in the file, on a table that holds the frame."""
        self.create(dialect, frame, table, types)
        return self.sql(dialect, Path(path).read_bytes().decode())

    def sql(self, dialect, query):
        if dialect == "spark":
            return self.spark.sql(query)
        with self._cursor(dialect) as cursor:
            cursor.execute(query)
            return pd.DataFrame(cursor.fetchall(), columns=[c[0] for c in cursor.description], dtype=object)

    def _cursor(self, dialect):
        cursor = self.connections[dialect].cursor()
        if dialect == "duckdb":
            # A cursor is a session of its own.
            cursor.execute("SET TimeZone = 'America/St_Johns'")
        return closing(cursor)

    def create(self, dialect, frame, table="scored", types=None):
        if dialect == "spark":
            self.spark.create(table, frame, types)
            return
        by_kind = {"f": "DOUBLE PRECISION", "i": "BIGINT", "b": "BOOLEAN", "M": "TIMESTAMP"}
        types = {name: by_kind.get(c.dtype.kind, "TEXT") for name, c in frame.items()} | (types or {})
        columns = ", ".join(f"{quoted(name)} {kind}" for name, kind in types.items())
        with self._cursor(dialect) as cursor:
            cursor.execute(f"DROP TABLE IF EXISTS {quoted(table)}")
            cursor.execute(f"CREATE TABLE {quoted(table)} ({columns})")
            rows = _cells(frame)
            if dialect == "sqlite":
                rows = [[v if isinstance(v, int | float | None) else str(v) for v in row] for row in rows]
                cursor.executemany(
                    f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * frame.shape[1])})", rows
                )
            elif dialect == "duckdb":
                as_text = {k: c.map(str, na_action="ignore") for k, c in frame.items() if c.dtype == object}
                cursor.from_df(frame.assign(**as_text).set_axis(range(frame.shape[1]), axis=1)).create_view(
                    "given"
                )
                cursor.execute(f"INSERT INTO {quoted(table)} SELECT * FROM given")
            else:
                # As text, since PostgreSQL reads a bare number as a NUMERIC first.
                texts = [tuple(None if value is None else str(value) for value in row) for row in rows]
                places = f"({', '.join(['%s'] * frame.shape[1])})"
                values = ", ".join(cursor.mogrify(places, row) for row in texts)
                cursor.execute(f"INSERT INTO {quoted(table)} VALUES {values}")
