"""The admin API's routes for alerts."""

from typing import Annotated

from fastapi import APIRouter, Query

from encoderguard.errors import ApiError
from service.console.dependencies import NO_BODY, NO_QUERY, SendersLedger
from service.console.schemas import AlertBody, AlertPage, AlertsQuery

router = APIRouter()


@router.get("/alerts")
def list_alerts(query: Annotated[AlertsQuery, Query()], ledger: SendersLedger) -> AlertPage:
    """List the alerts, newest first."""
    account = None if query.account is None else ledger.account(query.account).name
    page = ledger.alerts.page(
        only_open=query.open, account=account, offset=query.offset, limit=query.limit
    )
    alerts = list(map(AlertBody.of, page.items))
    return AlertPage(alerts=alerts, offset=query.offset, total=page.total)


@router.post("/alerts/{alert_id}/close", dependencies=[NO_QUERY, NO_BODY])
def close_alert(alert_id: str, ledger: SendersLedger) -> AlertBody:
    """Close an alert, unless it is closed already, and return it."""
    ledger.alerts.close(alert_id, ledger.actor)
    if (alert := ledger.alerts.find(alert_id)) is None:
        raise ApiError(404, "alert_not_found", "There is no alert with that id.")
    return AlertBody.of(alert)
