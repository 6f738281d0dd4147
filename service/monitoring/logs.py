"""The service's log: one JSON object a line, on standard error."""

import json
import logging
import os
import re
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

# Another library's exception may quote what a caller sent.
_KEY_OR_IMAGE = re.compile(r"eg_[0-9a-f]{8,}|[A-Za-z0-9+/]{100,}={0,2}")
_MAX_WAITING_LINES = 10_000
_FLUSH_SECONDS = 0.1
_STDERR = 2


def as_json(record: logging.LogRecord) -> str:
    entry = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname.lower(),
        "message": _KEY_OR_IMAGE.sub("[withheld]", record.getMessage()),
        **getattr(record, "fields", {}),
    }
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        entry["exception"] = _KEY_OR_IMAGE.sub("[withheld]", trace)
    return json.dumps(entry)


class _Writer(logging.Handler):
    """Writes from a thread, and drops the oldest lines, so that a stuck reader stops no request."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[str] = deque(maxlen=_MAX_WAITING_LINES)
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        self._lines.append(as_json(record) + "\n")

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join(timeout=1)
        super().close()

    def _write(self) -> None:
        while not self._is_closed.wait(_FLUSH_SECONDS) or self._lines:
            text = "".join(self._lines.popleft() for _ in range(len(self._lines))).encode()
            with suppress(OSError):
                # Not through `sys.stderr`, whose lock a stuck write would hold against exit.
                while text:
                    text = text[os.write(_STDERR, text) :]


@contextmanager
def structured_logs(level: str) -> Iterator[None]:
    """Also for other libraries' warnings and errors."""
    writer, root = _Writer(), logging.getLogger()
    writer.setLevel(level.upper())
    ours = [logging.getLogger(package) for package in ("encoderguard", "service")]
    before = [(logger, logger.handlers, logger.propagate) for logger in (root, *ours)]
    root.handlers = [writer]
    for logger in ours:
        logger.handlers, logger.propagate = [], True
    logging.captureWarnings(True)
    try:
        yield
    finally:
        logging.captureWarnings(False)
        for logger, handlers, propagate in before:
            logger.handlers, logger.propagate = handlers, propagate
        writer.close()
