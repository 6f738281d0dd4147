"""What the admin API's routes are given: the request's sender, the ledger, and checks."""

from typing import Annotated

from fastapi import Depends, Query, Request

from encoderguard.api.request_checks import key_holder
from service.console.admins import Admin
from service.console.schemas import NoBody, NoQuery
from service.ledger.interface import Ledger

Sender = Annotated[Admin, Depends(key_holder)]


async def _senders_ledger(request: Request, sender: Sender) -> Ledger:
    ledger: Ledger = request.app.state.ledger
    return ledger.acting_as(sender.name)


SendersLedger = Annotated[Ledger, Depends(_senders_ledger)]
"""The ledger, which logs every change under the name of the request's sender."""


async def _no_query(_: Annotated[NoQuery, Query()]) -> None:
    """Have FastAPI refuse every query parameter, which it would otherwise ignore."""


async def _no_body(_: NoBody | None = None) -> None:
    """Have FastAPI refuse every field of a body, which it would otherwise ignore."""


NO_QUERY = Depends(_no_query)
NO_BODY = Depends(_no_body)
