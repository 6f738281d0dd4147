"""The middleware that logs and times each request."""

import logging
import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from service.monitoring.metrics import Metrics

logger = logging.getLogger(__name__)

_METHODS = ("GET", "HEAD", "POST", "OPTIONS")
_POLLED_ROUTES = ("/healthz", "/readyz", "/metrics")  # These are logged only when they fail.


class RequestLog:
    """Gives each request an id, a line in the log and an entry in the metrics.

    It records nothing that a caller wrote, since a path or a message could hold a key or an image.
    A path that is not among `routes` is recorded as "other".
    """

    def __init__(self, app: ASGIApp, *, metrics: Metrics, routes: frozenset[str]) -> None:
        self._app = app
        self._metrics = metrics
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on to the application, and record it when its response starts."""
        started, request_id = time.perf_counter(), secrets.token_hex(8)

        async def record_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.encode())]
                self._record(scope, request_id, message["status"], time.perf_counter() - started)
            await send(message)

        try:
            await self._app(scope, receive, record_and_send)
        except Exception:
            if scope["type"] == "http":
                self._record(scope, request_id, 500, time.perf_counter() - started)
            raise

    def _record(self, scope: Scope, request_id: str, status: int, seconds: float) -> None:
        state = scope.get("state", {})
        route = scope["path"] if scope["path"] in self._routes else "other"
        self._metrics.requests.labels(route, status).observe(seconds)
        if status == 200:
            self._metrics.images.inc(state.get("images", 0))
            if route in _POLLED_ROUTES:
                return
        fields = {
            "request_id": request_id,
            "method": scope["method"] if scope["method"] in _METHODS else "other",
            "route": route,
            "status": status,
            "code": state.get("error_code"),
            "account": state["caller"].name if "caller" in state else None,
            "images": state.get("images"),
            "seconds": round(seconds, 4),
        }
        logger.info("request", extra={"fields": fields})
