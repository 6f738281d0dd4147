"""Noticing replicas that share this one's ledger and give other answers."""

import asyncio
import logging
import secrets

from service.ledger.interface import Ledger

logger = logging.getLogger(__name__)

_LISTED_SECONDS = 15


class Replicas:
    def __init__(self, ledger: Ledger, revision: str) -> None:
        self._ledger = ledger
        self._id = secrets.token_hex(8)
        self._revision = revision
        self.revisions = {revision}

    @property
    def warning(self) -> str | None:
        others = ", ".join(sorted(self.revisions - {self._revision}))
        if not others:
            return None
        return (
            f"This replica serves revision {self._revision}, and others on its ledger serve "
            f"{others}. Their embeddings do not mix. Give all the same encoder, precision and "
            "registration."
        )

    async def announce(self) -> None:
        before = self.revisions
        self.revisions = set(await self._list_for(_LISTED_SECONDS))
        if self.revisions != before and self.warning:
            logger.warning(self.warning, extra={"fields": {"revisions": sorted(self.revisions)}})

    async def withdraw(self) -> None:
        await self._list_for(0)

    async def _list_for(self, seconds: float) -> list[str]:
        return await asyncio.to_thread(self._ledger.announce, self._id, self._revision, seconds)
