"""Running the arbitrator's API server, and opening the job queue for it or for a worker."""

import os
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
    with open_queue(state, database, limits, device, SERVER_WORKER_NAME, with_worker) as queue:
        from arbitrator.app import create_app
        from arbitrator.protocol import Arbitrator

        app = create_app(Arbitrator(queue.context, queue))
        on_ready(listener.url)
        listener.serve(app)


@contextmanager
def open_queue(
    state: Path,
    database: str | None,
    limits: Limits,
    device: str,
    name: str | None,
    takes_jobs: bool = True,
) -> Iterator["JobQueue"]:
    """Open the arbitrator's stores and its job queue, and exit the process at once on Ctrl-C.

    With `takes_jobs`, this process runs jobs in the background as the worker `name`. If that is
    None, it takes the first free `worker-N`.
    """
    with holding_name(state, name) as worker_name:
        # The context comes first, so that its fork server imports torch while this process does.
        context = Context(state, database, limits, device)

        from arbitrator.jobs.queue import JobQueue
        from encoderguard.devices import resolve_device

        resolve_device(device)
        try:
            yield JobQueue(context, name=worker_name, takes_jobs=takes_jobs)
        except KeyboardInterrupt:
            # Python would wait for the running job's thread. The next start resumes that job.
            os._exit(INTERRUPTED_STATUS)
