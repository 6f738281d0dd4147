"""The service's log: one JSON object a line, on standard error.

Lines are queued and written by another thread, so a reader that is stuck stops no request.
"""

import json
import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from queue import Queue
from typing import Any

from typing_extensions import override

# API keys and long runs of base64, since another library's exception may quote what a caller sent.
_KEY_OR_IMAGE = re.compile(r"eg_[0-9a-f]{8,}|[A-Za-z0-9+/]{100,}={0,2}")
_MAX_QUEUED_LINES = 10_000
_GATHER_SECONDS = 0.1
_MAX_EXIT_SECONDS = 1
_STDERR = 2


@contextmanager
def structured_logs(level: str) -> Iterator[None]:
    """Send the log to standard error as JSON during the block, with other libraries' warnings."""
    lines: Queue[str] = Queue()
    lines.queue = deque(maxlen=_MAX_QUEUED_LINES)  # When full, it drops its oldest line.
    handler, listener, root = _JsonHandler(lines), _StderrListener(lines), logging.getLogger()
    handler.setLevel(level.upper())
    ours = [logging.getLogger(package) for package in ("encoderguard", "service")]
    before = [(logger, logger.handlers, logger.propagate) for logger in (root, *ours)]
    root.handlers = [handler]
    for logger in ours:
        logger.handlers, logger.propagate = [], True
    logging.captureWarnings(True)
    listener.start()
    try:
        yield
    finally:
        logging.captureWarnings(False)
        for logger, handlers, propagate in before:
            logger.handlers, logger.propagate = handlers, propagate
        # `stop` waits until every line is written, and a stuck reader must not block the exit.
        stopping = threading.Thread(target=listener.stop, daemon=True)
        stopping.start()
        stopping.join(_MAX_EXIT_SECONDS)


class _JsonHandler(QueueHandler):
    """Queues each record as a line of JSON, with keys and images withheld."""

    # Not `prepare`, since the inherited `emit` prints a record that fails, with nothing withheld.
    @override
    def emit(self, record: logging.LogRecord) -> None:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": _KEY_OR_IMAGE.sub("[withheld]", record.getMessage()),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            trace = logging.Formatter().formatException(record.exc_info)
            entry["exception"] = _KEY_OR_IMAGE.sub("[withheld]", trace)
        self.queue.put_nowait(json.dumps(entry))


class _StderrListener(QueueListener):
    """Writes queued lines to standard error's file descriptor.

    It uses no handler and not `sys.stderr`, whose locks a stuck write would hold against exit.
    """

    queue: Queue[Any]

    @override
    def dequeue(self, block: bool) -> Any:
        # Lines gather for a moment, since waking this thread for each would slow every request.
        if self.queue.empty():
            time.sleep(_GATHER_SECONDS)
        return self.queue.get(block)

    @override
    def handle(self, record: object) -> None:
        line = f"{record}\n".encode()
        with suppress(OSError):
            while line:
                line = line[os.write(_STDERR, line) :]
