"""Rewrites the uploads of unfinished jobs, so that they keep their meaning under today's arguments."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_PART_BYTES = 2**22
_OPTIONS = "options.json"
_jobs = sa.table("jobs", *map(sa.column, ("id", "kind", "status")), sa.column("upload", sa.LargeBinary))
_parts = sa.table("upload_parts", sa.column("job"), sa.column("part"), sa.column("content", sa.LargeBinary))


def _weights(weight: np.ndarray, options: dict[str, Any]) -> dict[str, np.ndarray]:
    """A weight of 2 was a repeated row, except to a guarantee, which never counted a row twice."""
    has_guarantee = any(options.get(goal) for goal in ("max_error", "min_precision", "min_recall"))
    counts = np.ones_like(weight) if has_guarantee else np.ceil(weight)
    if (counts == weight).all():
        return {"counts": counts}
    return {"counts": counts, "sample_weight": weight / np.maximum(counts, 1)}


def _converted(upload: bytes) -> bytes:
    with np.load(io.BytesIO(upload), allow_pickle=False) as archive:
        arrays = dict(archive)
    options = json.loads(arrays.pop(_OPTIONS)) | {"on_doubt": "warn"}  # doubts did not stop a fit
    if (weight := arrays.pop("sample_weight", options.pop("sample_weight", None))) is not None:
        arrays |= _weights(np.asarray(weight, dtype=np.float64), options)
    # A bare base rate and a cut-off were about the second class.
    if isinstance(rate := options.get("base_rate"), float):
        options["base_rate"] = [1 - rate, rate]
    if len(options.get("classes") or ()) == 2 and not options.get("multi_label"):
        options["positive"] = options["classes"][1]
    np.savez(buffer := io.BytesIO(), **arrays)
    with zipfile.ZipFile(buffer, "a") as packed:
        packed.writestr(_OPTIONS, json.dumps(options))
    return buffer.getvalue()


def upgrade() -> None:
    connection = op.get_bind()
    unfinished = sa.select(_jobs.c.id, _jobs.c.kind).where(_jobs.c.status.in_(("queued", "running")))
    for job, kind in connection.execute(unfinished).all():
        first = connection.scalar(sa.select(_jobs.c.upload).where(_jobs.c.id == job)) or b""
        later = sa.select(_parts.c.content).where(_parts.c.job == job).order_by(_parts.c.part)
        upload = b"".join([first, *connection.scalars(later)])
        if kind == "train" and not upload:
            choices = connection.scalar(sa.text("SELECT COUNT(*) FROM activations"))
            upload = json.dumps({"choices": choices}).encode()
        elif kind == "tune" and zipfile.is_zipfile(io.BytesIO(upload)):
            upload = _converted(upload)
        connection.execute(sa.update(_jobs).where(_jobs.c.id == job).values(upload=upload[:_PART_BYTES]))
        connection.execute(sa.delete(_parts).where(_parts.c.job == job))
        for part, start in enumerate(range(_PART_BYTES, len(upload), _PART_BYTES), 1):
            content = upload[start : start + _PART_BYTES]
            connection.execute(sa.insert(_parts).values(job=job, part=part, content=content))
