"""The `console` command, which runs the admin API, its web page and the webhook."""

from typing import Annotated

from encoderguard.terminal.options import AsJson
from encoderguard.terminal.output import show
from service.settings import DEFAULT_STATE
from workbench.cli.shared_options import Host, Port, Redis, State, server_option

_ADMIN_KEY_HELP = "The key that opens the console. Its changes are logged as those of `admin`."
_ADMIN_HELP = "A further admin key, whose changes are logged under NAME. Repeat it."
_SECRET_HELP = (
    "The secret that signs the alerts, as whsec_BASE64. By default it is derived from the ledger, "
    "and GET /admin/v1/webhook gives it."
)


def console(
    *,
    host: Host = "127.0.0.1",
    port: Port = 8002,
    state: State = DEFAULT_STATE,
    redis: Redis = None,
    admin_key: Annotated[
        str | None, server_option("admin-key", _ADMIN_KEY_HELP, metavar="KEY")
    ] = None,
    admin: Annotated[
        list[str] | None, server_option("admin", _ADMIN_HELP, metavar="NAME=KEY")
    ] = None,
    webhook: Annotated[
        str | None, server_option("webhook", "POST each alert to this address.", metavar="URL")
    ] = None,
    webhook_secret: Annotated[
        str | None, server_option("webhook-secret", _SECRET_HELP, metavar="SECRET")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Serve a web page and an API for the service's accounts, usage and alerts.

    Give it the service's --state or --redis.

    \b
    Example:
      export ENCODERGUARD_ADMIN_KEY=$(openssl rand -hex 24)
      encoderguard console --webhook https://ops.example.com/alerts
    """
    from service.console.server import run_console

    def announce(url: str, webhook_host: str | None) -> None:
        lines = [f"The console is on {url}"]
        if webhook_host:
            lines.append(f"Alerts go to {webhook_host}. Their secret is at {url}/admin/v1/webhook")
        show({"url": url, "webhook_host": webhook_host}, lines, as_json=as_json)

    run_console(
        host=host,
        port=port,
        state=state,
        redis=redis,
        admin_key=admin_key,
        named_admins=admin or (),
        webhook_url=webhook,
        webhook_secret=webhook_secret,
        on_ready=announce,
    )
