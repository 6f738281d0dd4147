"""Telling a full disk from other faults, so that neither a party's upload nor a bug is blamed."""

import logging
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager

from encoderguard.errors import NO_SPACE_CODES, ApiError, summarise_error

logger = logging.getLogger(__name__)


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    """Raise any error that a full disk caused in the block as a 507, and log one line about it."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not _is_lack_of_room(cause):
            cause = cause.__cause__
        if cause is None:
            raise
        logger.warning("The disk is full: %s", summarise_error(cause))
        message = "The arbitrator's disk is full. Ask its operator to make room, and try again."
        raise ApiError(507, "disk_full", message) from None


def _is_lack_of_room(error: BaseException) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode == sqlite3.SQLITE_FULL
    return isinstance(error, OSError) and error.errno in NO_SPACE_CODES
