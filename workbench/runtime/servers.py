"""Starting the embedding service or an arbitrator on a free loopback port."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from arbitrator.limits import Limits
from arbitrator.server import run_arbitrator
from encoderguard.api.listener import Listener
from service.app import create_app
from service.lifecycle import Service
from service.model_options import ModelOptions
from service.server import run_service
from service.settings import Settings
from workbench.runtime.processes import Children

_HOST, _ANY_FREE_PORT = "127.0.0.1", 0


def start_arbitrator(children: Children, name: str, state: Path, device: str) -> str:
    """Start an arbitrator in a child process that logs as `name`, and return its URL."""
    serve = partial(
        run_arbitrator, host=_HOST, port=_ANY_FREE_PORT, state=state, limits=Limits(), device=device
    )
    return children.start_server(name, serve)


def start_service(
    children: Children,
    name: str,
    state: Path,
    device: str,
    *,
    encoder: Path | None = None,
    classifier: Path | None = None,
    registration: Path | None = None,
    emma: Path | None = None,
) -> str:
    """Start the embedding service in a child process that logs as `name`, and return its URL."""
    model = ModelOptions(
        encoder=encoder and str(encoder),
        classifier=classifier and str(classifier),
        registration=registration,
        emma=emma,
        device=device,
        # Exporting a small encoder to ONNX would take longer than all of its answers.
        engine="torch",
        precision="fp32",
    )
    serve = partial(_run_service, models=[model], settings=Settings(), state=state)
    return children.start_server(name, serve)


def _run_service(on_ready: Callable[[str], None], **options: Any) -> None:
    run_service(**options, host=_HOST, port=_ANY_FREE_PORT, on_ready=lambda url, *_: on_ready(url))


@contextmanager
def service_in_thread(service: Service) -> Iterator[str]:
    """Serve an assembled service from a thread of this process, and yield its URL."""
    listener = Listener(_HOST, _ANY_FREE_PORT)
    with listener.serving_in_thread(create_app(service)):
        yield listener.url
