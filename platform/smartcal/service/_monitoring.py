"""Prometheus metrics, and repeated checks that notice a call that hangs as well as one that fails."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_log = logging.getLogger("smartcal.service")
HUNG_SECONDS = 5.0


class Check(threading.Thread):
    """Calls ``attempt`` every few seconds, in a thread of its own."""

    def __init__(self, name: str, attempt: Callable[[], None], every: float) -> None:
        super().__init__(name=name, daemon=True)
        self._attempt = attempt
        self._every = every
        self._began: float | None = None
        self._stopping = threading.Event()
        #: Set once the first attempt has ended, well or badly.
        self.tried = threading.Event()
        self.error: Exception | None = None

    @property
    def is_hung(self) -> bool:
        began = self._began
        return began is not None and time.monotonic() - began > HUNG_SECONDS

    @property
    def passes(self) -> bool:
        return self.error is None and not self.is_hung

    def report(self, error: Exception | None) -> None:
        """Record an outcome, and log it if it differs from the last."""
        if str(error) != str(self.error):
            _log.warning("%s: %s", self.name, error or "works again")
        self.error = error

    def stop(self) -> None:
        self._stopping.set()

    def run(self) -> None:
        while True:
            self._began = time.monotonic()
            try:
                self._attempt()
                self.report(None)
            except Exception as error:  # noqa: BLE001 - logged and shown by /healthz; the checks must go on
                self.report(error)
            self._began = None
            self.tried.set()
            if self._stopping.wait(self._every):
                return


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        gauge = partial(Gauge, registry=registry)
        self.requests = Counter(
            "smartcal_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram("smartcal_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.jobs = gauge("smartcal_jobs", "Queued, running and failed jobs of all replicas.", ["status"])
        self.queue_age = gauge("smartcal_queue_age_seconds", "Age of the oldest queued job; 0 if none.")
        self.database_up = gauge("smartcal_database_up", "1 if the knowledge base answers and takes writes.")
        self.meta_model = gauge("smartcal_meta_model_version", "The live meta-model.")


class MeasureRequests:
    """Labels requests by their route's name, so that callers cannot make new series."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            route = getattr(scope.get("route"), "name", "other")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)
