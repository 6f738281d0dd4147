"""What the admin API's routes are given: the sender of a request, and the ledger."""

from typing import Annotated

from fastapi import Depends, Request

from encoderguard.api.request_checks import key_holder
from service.console.admins import Admin
from service.ledger.interface import Ledger

Sender = Annotated[Admin, Depends(key_holder)]


async def _senders_ledger(request: Request, sender: Sender) -> Ledger:
    ledger: Ledger = request.app.state.ledger
    return ledger.acting_as(sender.name)


SendersLedger = Annotated[Ledger, Depends(_senders_ledger)]
"""The ledger, which logs every change under the name of the request's sender."""
