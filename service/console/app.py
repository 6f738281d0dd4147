"""The console's FastAPI application: the admin API, its sessions, and the web page's files."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles

from encoderguard.api.application import new_application
from encoderguard.api.error_responses import error_response
from encoderguard.errors import ApiError, EncoderGuardError
from service.console import account_routes, alert_routes, usage_routes
from service.console.admins import Admins
from service.console.dependencies import NO_BODY, NO_QUERY, Sender
from service.console.webhook import Webhook
from service.ledger.errors import AccountExistsError, NoAccountError
from service.ledger.interface import Ledger
from service.ledger.period import iso_time

_API = "/admin/v1"
_STATIC = Path(__file__).with_name("static")
_MAX_BODY_BYTES = 16 * 1024

_LEDGER_REFUSALS = {
    NoAccountError: (404, "account_not_found"),
    AccountExistsError: (409, "account_exists"),
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def create_app(ledger: Ledger, admins: Admins, webhook: Webhook | None = None) -> FastAPI:
    """Return the console for a ledger. Any webhook starts and stops with it.

    Only a bearer token opens the API. A browser adds none to a request by itself, and is never
    allowed to send one from another origin, so another site cannot forge a request.
    """
    app = new_application(
        "console",
        authenticate=admins.authenticate,
        body_limit=lambda _: _MAX_BODY_BYTES,
        check_ready=lambda: run_in_threadpool(ledger.ping),
        lifespan=(lambda _: webhook.sending()) if webhook else None,
        prefixes=("/admin/",),
        has_docs_pages=False,
    )
    app.state.ledger = ledger
    app.add_exception_handler(EncoderGuardError, _refusal_response)
    app.middleware("http")(_add_security_headers)
    for routes in (account_routes, usage_routes, alert_routes):
        app.include_router(routes.router, prefix=_API)

    @app.post(f"{_API}/session", dependencies=[NO_QUERY, NO_BODY])
    async def log_in(sender: Sender) -> dict[str, str]:
        """Exchange an admin key for a `token` that stands for it until `expires_at`."""
        token, expires_at = admins.open_session(sender)
        return {"token": token, "admin": sender.name, "expires_at": iso_time(expires_at)}

    @app.delete(f"{_API}/session", status_code=204, dependencies=[NO_QUERY])
    async def log_out(sender: Sender) -> None:
        """End the session whose token this request carries."""
        admins.close_session(sender)

    @app.get(f"{_API}/webhook", dependencies=[NO_QUERY])
    def describe_webhook(_: Sender) -> dict[str, str | int]:
        """Return the webhook's `host`, its signing `secret`, and how many alerts are `waiting`."""
        if not webhook:
            raise ApiError(404, "no_webhook", "The console was started without --webhook.")
        waiting = len(ledger.alerts.undelivered())
        return {"host": webhook.host, "secret": webhook.secret, "waiting": waiting}

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    app.mount("/static", StaticFiles(directory=_STATIC))
    return app


async def _refusal_response(request: Request, error: Exception) -> Response:
    """Answer with a 4xx when the ledger refuses a name, a number or a date."""
    status, code = next(
        (refusal for kind, refusal in _LEDGER_REFUSALS.items() if isinstance(error, kind)),
        (400, "invalid_request"),
    )
    return await error_response(request, ApiError(status, code, str(error)))


async def _add_security_headers(
    request: Request, answer: Callable[[Request], Awaitable[Response]]
) -> Response:
    response = await answer(request)
    response.headers.update(_SECURITY_HEADERS)
    return response
