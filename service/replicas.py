"""Detecting replicas that share this replica's ledger but give different answers."""

import asyncio
import logging
import secrets

from service.ledger.interface import Ledger

logger = logging.getLogger(__name__)

_LISTED_SECONDS = 15  # How long a replica that has died stays in the list.


class Replicas:
    """This replica's entry in the ledger's list of replicas, and the revisions in that list."""

    def __init__(self, ledger: Ledger, revision: str) -> None:
        self._ledger = ledger
        self._id = secrets.token_hex(8)
        self._revision = revision
        self.revisions = {revision}
        """The revisions that were listed when this replica last announced itself."""

    @property
    def warning(self) -> str | None:
        """A message for the operator if other replicas serve another revision, and else None."""
        others = ", ".join(sorted(self.revisions - {self._revision}))
        if not others:
            return None
        return (
            f"This replica serves revision {self._revision}, and others on its ledger serve "
            f"{others}. Their embeddings do not mix. Give all the same encoder, precision and "
            "registration."
        )

    async def announce(self) -> None:
        """Renew this replica's entry, and log a warning if the listed revisions newly differ."""
        before = self.revisions
        self.revisions = set(await self._list_for(_LISTED_SECONDS))
        if self.revisions != before and self.warning:
            logger.warning(self.warning, extra={"fields": {"revisions": sorted(self.revisions)}})

    async def withdraw(self) -> None:
        """Remove this replica from the list."""
        await self._list_for(0)

    async def _list_for(self, seconds: float) -> list[str]:
        return await asyncio.to_thread(self._ledger.list_replica, self._id, self._revision, seconds)
