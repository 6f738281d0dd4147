"""Running the console on a port until it is told to stop."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from encoderguard.api.listener import Listener, sigterm_as_success
from encoderguard.errors import EncoderGuardError
from service.console.admins import Admins, check_admin_keys, read_admin_keys
from service.console.app import create_app
from service.console.webhook import (
    Webhook,
    check_webhook_secret,
    derive_webhook_secret,
    parse_webhook_url,
)
from service.ledger import open_ledger
from service.monitoring.logs import structured_logs

logger = logging.getLogger(__name__)


def run_console(
    *,
    host: str,
    port: int,
    state: Path,
    redis: str | None = None,
    admin_key: str | None = None,
    named_admins: Sequence[str] = (),
    webhook_url: str | None = None,
    webhook_secret: str | None = None,
    on_ready: Callable[[str, str | None], None],
) -> None:
    """Serve the admin API and its page, and send alerts to any webhook, until SIGINT or SIGTERM.

    Each of `named_admins` is NAME=KEY. `on_ready` gets the console's URL and the webhook's host.
    """
    keys = read_admin_keys(admin_key, named_admins)
    url = None if webhook_url is None else parse_webhook_url(webhook_url)
    if webhook_secret is not None:
        if url is None:
            raise EncoderGuardError("--webhook-secret needs --webhook. Give both, or neither.")
        check_webhook_secret(webhook_secret)
    with sigterm_as_success(), structured_logs("info"):
        listener, ledger = Listener(host, port), open_ledger(state, redis)
        check_admin_keys(keys, ledger)
        if not ledger.search_accounts("", 0, 0).total:
            logger.warning("The ledger has no accounts yet. Check --state or --redis.")
        webhook = None
        if url is not None:
            webhook = Webhook(url, webhook_secret or derive_webhook_secret(ledger), ledger.alerts)
        app = create_app(ledger, Admins(keys), webhook)
        on_ready(listener.url, webhook.host if webhook else None)
        listener.serve(app)
