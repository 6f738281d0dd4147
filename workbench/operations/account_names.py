"""From a verdict's slots to the service's accounts, whose names never leave the owner."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from encoderguard.errors import EncoderGuardError
from service.ledger import has_ledger, open_ledger
from service.settings import DEFAULT_STATE

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NamedLedger:
    place: str
    names: dict[int, str]

    @classmethod
    def open(cls, state: Path | None, redis: str | None) -> Self:
        folder = (state or DEFAULT_STATE).expanduser()
        if not redis and not has_ledger(folder):
            raise EncoderGuardError(f"There is no ledger in {folder}. Give the service's --state.")
        accounts = open_ledger(folder, redis).accounts()
        return cls("Redis" if redis else str(folder), {each.slot: each.name for each in accounts})

    @classmethod
    def usual(cls) -> Self | None:
        """The one that `keys` would open. A claim that did not ask for it never fails for it."""
        state = os.environ.get("ENCODERGUARD_STATE")
        try:
            return cls.open(Path(state) if state else None, os.environ.get("ENCODERGUARD_REDIS"))
        except EncoderGuardError as error:
            logger.info(f"The accounts cannot be named. {error}")
            return None
