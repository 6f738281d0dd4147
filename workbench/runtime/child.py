"""The program of a child process: it runs the one function that its parent sends.

Standard input is a two-way connection to the parent, which closes however the parent dies, even by
SIGKILL. The child then ends at once. It sends pairs of a kind and a content: any number of
`progress`, and then one `result` or `error`. A server's result is its URL.
"""

import logging
import os
import pickle
import threading
from dataclasses import replace
from multiprocessing.connection import Connection

from encoderguard.errors import EncoderGuardError, summarise_error
from encoderguard.terminal.application import error_line, log_to_stderr
from encoderguard.terminal.progress import showing_progress

logger = logging.getLogger(__package__)


def _exit_with_parent(parent: Connection) -> None:
    parent.poll(None)
    os._exit(1)


def _main(parent: Connection) -> None:
    pickled = parent.recv_bytes()
    # Watching starts before the function is unpickled, which imports torch and takes seconds.
    threading.Thread(target=_exit_with_parent, args=[parent], daemon=True).start()
    log_to_stderr()
    try:
        call, run = pickle.loads(pickled)
        if run is None:  # The function is a server.
            call(on_ready=lambda url: parent.send(("result", url)))
            return
        with showing_progress() as log_progress:

            def progress(stage: str, done: int, total: int) -> None:
                log_progress(stage, done, total)
                parent.send(("progress", (stage, done, total)))

            parent.send(("result", call(run=replace(run, progress=progress))))
    except Exception as error:
        # Logged first, since the parent may kill this process as soon as it has the error.
        if isinstance(error, EncoderGuardError | OSError):
            logger.error(cause := error_line(error))
        else:
            logger.exception(cause := f"{summarise_error(error)}.")
        parent.send(("error", cause))


if __name__ == "__main__":
    _main(Connection(0))
