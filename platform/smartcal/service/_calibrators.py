"""Finds a calibrator by a job's id, a published name, or ``NAME@VERSION``."""

import functools
import json
from collections.abc import Callable

from smartcal.calibration import Calibration, from_document
from smartcal.service._references import is_job, split_version
from smartcal_kb import Store
from smartcal_kb.errors import UnavailableError

_CACHED = 16


class Calibrators:
    """Keeps the most recently used calibrators loaded. Threads may share it."""

    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store
        self._last_active: dict[str, int] = {}
        self._load = functools.lru_cache(_CACHED)(lambda pinned: from_document(json.loads(self.text(pinned))))

    def text(self, reference: str) -> str:
        """The calibrator's file."""
        if is_job(reference):
            return self._store().jobs.calibrator(reference)
        return self._store().published.document(*split_version(reference))

    def open(self, reference: str) -> tuple[Calibration, int | None]:
        """The calibrator, and its version if it is a published one.

        A name is looked up on every call, so a rollback holds on all replicas at once. While the database
        is away, a name means the version that this replica last found active.
        """
        name, version = split_version(reference)
        if version is not None or is_job(reference):
            return self._load(reference), version
        try:
            version = self._last_active[name] = self._store().published.get(name).version
        except UnavailableError:
            if name not in self._last_active:
                raise
            version = self._last_active[name]
        return self._load(f"{name}@{version}"), version

    def forget(self, name: str) -> None:
        """After this replica has changed a name's active version, it never falls back on the old one."""
        self._last_active.pop(name, None)
