"""Prometheus metrics."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "smartcal_requests", "Requests answered.", ["route", "status"], registry=registry
        )
        self.seconds = Histogram("smartcal_request_seconds", "Time to answer.", ["route"], registry=registry)
        self.jobs = Gauge(
            "smartcal_jobs", "Queued, running and failed jobs of all replicas.", ["status"], registry=registry
        )
        self.queue_age = Gauge(
            "smartcal_queue_age_seconds", "Age of the oldest queued job; 0 if none.", registry=registry
        )
        self.database_up = Gauge(
            "smartcal_database_up", "1 if the knowledge base answers and takes writes.", registry=registry
        )
        self.meta_model = Gauge("smartcal_meta_model_version", "The live meta-model.", registry=registry)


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
