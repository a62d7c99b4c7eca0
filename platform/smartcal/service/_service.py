"""One replica's state: its store, calibrators, live meta-model, checks and runners."""

import functools
import json
import logging
import re
import threading
from typing import Self

from smartcal.calibration import Calibration, from_document
from smartcal.deadline import Deadline
from smartcal.meta import read_meta_model
from smartcal.service._admission import BusyError
from smartcal.service._computing import Computer
from smartcal.service._messages import DatabaseState
from smartcal.service._monitoring import HUNG_SECONDS, Check, Metrics
from smartcal.service._request_messages import JOB_ID
from smartcal.service._requests import Settings
from smartcal.service._runner import Runner
from smartcal.service.models import SHIPPED, active_version, open_meta_model
from smartcal_kb import Store, StoredJob
from smartcal_kb.errors import KnowledgeBaseError, QueueFullError, UnavailableError

_log = logging.getLogger("smartcal.service")
_READ_EVERY_SECONDS = 1.0
_WRITE_EVERY_SECONDS = 5.0
# A small write can fit into a full database, so after a failure only a larger one shows that it is over.
_TRIAL_BYTES, _TRIAL_BYTES_AFTER_FAILURE = 2**12, 2**20
_SHUTDOWN_SECONDS = 15.0
_CACHED_CALIBRATORS = 16


def _split_version(reference: str) -> tuple[str, int | None]:
    pinned = re.fullmatch(r"(.+)@([0-9]{1,18})", reference)
    return (pinned[1], int(pinned[2])) if pinned else (reference, None)


class Service:
    """Starts without its database if that is away. Jobs run while it is entered."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.computer = Computer(settings)
        self._load = functools.lru_cache(_CACHED_CALIBRATORS)(
            lambda key: from_document(json.loads(self.file(key)))
        )
        #: The version that this replica last found active under each name.
        self.last_active: dict[str, int] = {}
        #: The version and the meta-model, replaced as one so that requests need no lock.
        self.live = (SHIPPED, read_meta_model())
        self._store: Store | None = None
        self._refreshing = threading.Lock()
        self._reading = Check("Reading the knowledge base", self._poll, _READ_EVERY_SECONDS)
        self._writing = Check("Writing to the knowledge base", self._try_writing, _WRITE_EVERY_SECONDS)
        self.metrics.database_up.set_function(lambda: self.database == "ok")
        # Training has a runner of its own, so that it never keeps a tuning job waiting.
        kinds = ["tune"] * settings.workers + ["train"] * bool(settings.workers)
        self._runners = [Runner(lambda: self.store, settings, kind) for kind in kinds]
        self._reading.start()
        self._reading.tried.wait(HUNG_SECONDS)
        error = self._reading.error
        if self._store is None and error is not None and not isinstance(error, UnavailableError):
            self._reading.stop()
            raise error  # a malformed address or a wrong schema, which a retry cannot fix

    def __enter__(self) -> Self:
        for thread in (self._writing, *self._runners):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        threads: list[Check | Runner] = [self._reading, self._writing, *self._runners]
        for thread in threads:
            thread.stop()
        deadline = Deadline.after(_SHUTDOWN_SECONDS)  # a hung database must not keep the process alive
        for thread in threads:
            thread.join(deadline.left)
        self.computer.child.end()
        if self._store is not None:
            self._store.close()

    @property
    def store(self) -> Store:
        """Refuses at once while the database hangs, so that requests do not pile up behind it."""
        if self._store is None or self._reading.is_hung:
            raise UnavailableError("The knowledge base does not answer.")
        return self._store

    @property
    def database(self) -> DatabaseState:
        """How the knowledge base last answered."""
        reading = self._reading
        if self._store is None or reading.is_hung or isinstance(reading.error, KnowledgeBaseError):
            return "unreachable"
        return "ok" if self._writing.passes else "unwritable"

    @property
    def is_degraded(self) -> bool:
        """Also true while the active meta-model cannot be read, and an older one answers."""
        return self.database != "ok" or self._reading.error is not None

    def file(self, reference: str) -> str:
        """The file of a job's id, a published name or ``NAME@VERSION``."""
        if JOB_ID.fullmatch(reference):
            return self.store.jobs.calibrator(reference)
        return self.store.published.document(*_split_version(reference))

    def open(self, reference: str) -> tuple[Calibration, int | None]:
        """The calibrator, and its version if it is a published one.

        A name is looked up on every call, so a rollback holds on all replicas at once. While the database
        is away, a name means the version that this replica last found active.
        """
        name, version = _split_version(reference)
        if version is not None or JOB_ID.fullmatch(reference):
            return self._load(reference), version
        try:
            version = self.last_active[name] = self.store.published.get(name).version
        except UnavailableError:
            if name not in self.last_active:
                raise
            version = self.last_active[name]
        return self._load(f"{name}@{version}"), version

    def submit(self, kind: str, upload: bytes) -> StoredJob:
        store = self.store
        if self._writing.is_hung:
            raise BusyError
        try:
            job = store.jobs.submit(kind, upload, limit=self.settings.max_queue)
        except KnowledgeBaseError as error:
            if not isinstance(error, QueueFullError):
                self._writing.report(error)
            raise
        for runner in self._runners:
            runner.wake()
        return job

    def refresh(self, store: Store) -> None:
        """Go live with whichever version is active in the knowledge base."""
        with self._refreshing:
            version = active_version(store)
            if version != self.live[0]:
                self.live = (version, open_meta_model(store, version))
                _log.info("Meta-model %d is live", version)
            self.metrics.meta_model.set(version)

    def _poll(self) -> None:
        store = self._store = self._store or Store(self.settings.kb)
        for status, count in store.jobs.counts("queued", "running", "failed").items():
            self.metrics.jobs.labels(status).set(count)
        self.metrics.queue_age.set(store.jobs.queue_age())
        self.refresh(store)

    def _try_writing(self) -> None:
        if self._store is not None:
            self._store.jobs.try_writing(_TRIAL_BYTES_AFTER_FAILURE if self._writing.error else _TRIAL_BYTES)
