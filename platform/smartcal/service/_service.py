"""One replica's state: its store, its live meta-model and its runners."""

import functools
import json
import logging
import threading
from typing import Self

import anyio

from smartcal._loading import load_document
from smartcal.calibrators import MapEstimator
from smartcal.errors import InputError
from smartcal.service._meta_models import SHIPPED, active_version, open_meta_model
from smartcal.service._monitoring import Metrics
from smartcal.service._runner import Runner
from smartcal.service._settings import Settings
from smartcal_kb import Store, StoredJob
from smartcal_kb.errors import KnowledgeBaseError

_log = logging.getLogger("smartcal.service")
_POLL_SECONDS = 1.0
# More threads would only fight over the interpreter; two let a small request pass a large one.
_COMPUTING_THREADS = 2
_CACHED_CALIBRATORS = 16


class Service:
    """Its threads run while it is entered."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(settings.kb)
        self.metrics = Metrics()
        self.computing = anyio.CapacityLimiter(_COMPUTING_THREADS)
        self.calibrator = functools.lru_cache(_CACHED_CALIBRATORS)(self._load_calibrator)
        #: The version and the meta-model, replaced as one so that requests need no lock.
        self.live = (SHIPPED, open_meta_model(self.store, SHIPPED))
        #: Why the replica is out of step with the knowledge base, if it is.
        self.trouble: str | None = None
        self._refreshing = threading.Lock()
        self._stopping = threading.Event()
        self._poller = threading.Thread(target=self._keep_polling, daemon=True)
        self._runners = [Runner(self.store, settings) for _ in range(settings.workers)]
        self._poll()

    def __enter__(self) -> Self:
        for thread in (self._poller, *self._runners):
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        for runner in self._runners:
            runner.stop()
        self._poller.join()
        self.store.close()

    def submit(self, kind: str, upload: bytes) -> StoredJob:
        job = self.store.jobs.submit(kind, upload, limit=self.settings.max_queue)
        for runner in self._runners:
            runner.wake()
        return job

    def _load_calibrator(self, job: str) -> MapEstimator:
        return load_document(json.loads(self.store.jobs.calibrator(job)))

    def activate(self, version: int) -> None:
        open_meta_model(self.store, version)  # one that cannot be read must not become the active one
        self.store.meta_models.activate(None if version == SHIPPED else version)
        self.refresh()

    def refresh(self) -> None:
        """Go live with whichever version is active in the knowledge base."""
        with self._refreshing:
            version = active_version(self.store)
            if version != self.live[0]:
                self.live = (version, open_meta_model(self.store, version))
                _log.info("Meta-model %d is live", version)
            self.metrics.meta_model.set(version)

    def _poll(self) -> None:
        trouble, answers = None, True
        try:
            for status, count in self.store.jobs.unfinished().items():
                self.metrics.jobs.labels(status).set(count)
            self.refresh()
        except (KnowledgeBaseError, InputError) as error:
            trouble, answers = str(error), isinstance(error, InputError)
        if trouble != self.trouble:
            _log.warning("%s", trouble or "The knowledge base is back")
        self.trouble = trouble
        self.metrics.database_up.set(answers)

    def _keep_polling(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            self._poll()
