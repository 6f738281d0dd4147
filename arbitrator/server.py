"""Running the arbitrator's API server, or a worker for its jobs, until it is told to stop."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from arbitrator.context import Context
from arbitrator.jobs.worker_names import SERVER_WORKER_NAME, holding_name
from arbitrator.limits import Limits
from encoderguard.api.listener import Listener
from encoderguard.terminal.application import INTERRUPTED_STATUS

if TYPE_CHECKING:
    from arbitrator.jobs.queue import JobQueue


def run_arbitrator(
    *,
    host: str,
    port: int,
    state: Path,
    database: str | None = None,
    limits: Limits,
    device: str,
    with_worker: bool = True,
    on_ready: Callable[[str], None],
) -> None:
    """Serve the arbitrator's API until SIGINT or SIGTERM. `on_ready` gets the server's URL."""
    listener = Listener(host, port)
    with (
        holding_name(state, SERVER_WORKER_NAME),
        _open_queue(state, database, limits, device, SERVER_WORKER_NAME, with_worker) as (
            context,
            queue,
        ),
    ):
        from arbitrator.app import create_app
        from arbitrator.protocol import Arbitrator

        app = create_app(Arbitrator(context, queue))
        on_ready(listener.url)
        listener.serve(app)


def run_worker(
    *,
    state: Path,
    database: str | None,
    limits: Limits,
    device: str,
    name: str | None,
    on_ready: Callable[[str], None],
) -> None:
    """Run an arbitrator's jobs until a signal ends the process. `on_ready` gets the worker's name.

    Without a `name`, the worker takes the first free `worker-N`.
    """
    with (
        holding_name(state, name) as worker_name,
        _open_queue(state, database, limits, device, worker_name, takes_jobs=True),
    ):
        on_ready(worker_name)
        threading.Event().wait()


@contextmanager
def _open_queue(
    state: Path, database: str | None, limits: Limits, device: str, name: str, takes_jobs: bool
) -> Iterator[tuple[Context, "JobQueue"]]:
    """Open the arbitrator's stores and its job queue, and exit the process at once on Ctrl-C."""
    # The context comes first, so that its fork server imports torch while this process does.
    context = Context(state, database, limits, device)

    from arbitrator.jobs.queue import JobQueue
    from encoderguard.devices import resolve_device

    resolve_device(device)
    try:
        yield context, JobQueue(context, name=name, takes_jobs=takes_jobs)
    except KeyboardInterrupt:
        # Python would wait for the running job's thread. The next start resumes that job.
        os._exit(INTERRUPTED_STATUS)
