"""Postponing Ctrl-C and `kill` during a write that must not be cut short."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_STDERR = 2


@contextmanager
def interrupts_postponed(notice: str = "Stopping once the files are whole.") -> Iterator[None]:
    """Hold back Ctrl-C, `kill` and a closed terminal until the block ends.

    The first of them prints `notice`. A second Ctrl-C or `kill` interrupts the block at once.
    """
    received: list[int] = []

    def postpone(number: int, _: object) -> None:
        if received and number != signal.SIGHUP:  # One closed terminal can send SIGHUP twice.
            raise KeyboardInterrupt
        received.append(number)
        with suppress(OSError):  # Python's streams cannot be used while a signal interrupts them.
            os.write(_STDERR, f"{notice}\n".encode())

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if is_main_thread else ()
    obeyed = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    earlier = {number: signal.signal(number, postpone) for number in obeyed}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    if received:
        signal.raise_signal(received[0])
