"""Prometheus metrics. None names an account, since `/metrics` needs no key."""

import time

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.images = Counter("encoderguard_images", "Images answered.", registry=self.registry)
        self.requests = Histogram(
            "encoderguard_request_seconds",
            "Time to the answer's first byte.",
            ["route", "status"],
            registry=self.registry,
        )


class RequestTimer:
    def __init__(self, app: ASGIApp, *, metrics: Metrics, routes: frozenset[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Callers choose the path, and must not choose the number of series.
                route = scope["path"] if scope["path"] in self._routes else "other"
                series = self._metrics.requests.labels(route, message["status"])
                series.observe(time.perf_counter() - started)
            await send(message)

        await self._app(scope, receive, timed)
