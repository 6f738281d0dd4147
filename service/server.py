"""Running the embedding service on a port until it is told to stop."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from encoderguard.api.listener import Listener, sigterm_as_success
from service.ledger import open_ledger
from service.model_options import ModelOptions
from service.monitoring.logs import structured_logs
from service.offer import Offer
from service.settings import DEFAULT_CACHE, Settings

if TYPE_CHECKING:
    from service.lifecycle import Service

# The server outlives the drain by this long, to send unfinished requests their refusals.
_SECONDS_TO_REFUSE = 5


def run_service(
    models: Sequence[ModelOptions],
    *,
    settings: Settings,
    host: str,
    port: int,
    state: Path,
    redis: str | None = None,
    cache: Path = DEFAULT_CACHE,
    threads: int | None = None,
    log_level: str = "info",
    on_ready: Callable[[str, "Service"], None],
) -> None:
    """Load the models, and answer requests until SIGINT or SIGTERM.

    Just before the first request, `on_ready` gets the URL and the service.
    """
    with sigterm_as_success(), structured_logs(log_level):
        offered = [(options, Offer.read(options)) for options in models]
        listener, ledger = Listener(host, port), open_ledger(state, redis)

        # Imported this late so that a wrong file or a busy port is reported before torch loads.
        from service.app import create_app
        from service.factory import load_service

        service = load_service(offered, ledger, settings, cache=cache.expanduser(), threads=threads)
        app = create_app(service)
        on_ready(listener.url, service)
        seconds = settings.drain_seconds + _SECONDS_TO_REFUSE
        listener.serve(app, drain_seconds=seconds, on_stop=service.begin_draining)
