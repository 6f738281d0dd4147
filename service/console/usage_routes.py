"""The admin API's routes for usage."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from service.console.dependencies import SendersLedger
from service.console.schemas import PeriodQuery, TopQuery, UsageQuery
from service.ledger.period import month_of, today
from service.ledger.usage import describe_missing_usage, undated_usage, usage_by_account, usage_csv

router = APIRouter()

_AS_DOWNLOAD = {"Content-Disposition": 'attachment; filename="usage.csv"'}


@router.get("/usage")
def report_usage(query: Annotated[UsageQuery, Query()], ledger: SendersLedger) -> Response:
    """Return `days`, each with a `date`, `account`, `model` and `used`, or the same as CSV.

    `undated` has, by account, any usage from before the ledger recorded days. `warnings`, or
    the CSV's header `X-Usage-Warning`, says why the rows may fall short.
    """
    period = query.period()
    account = None if query.account is None else ledger.account(query.account)
    rows = usage_by_account(ledger, period, account)
    totals = undated_usage(ledger, period, account)
    warnings = describe_missing_usage(ledger, period, totals)
    if query.format == "csv":
        headers = _AS_DOWNLOAD | ({"X-Usage-Warning": " ".join(warnings)} if warnings else {})
        return Response(usage_csv(rows), media_type="text/csv", headers=headers)
    days = [row._asdict() for row in rows]
    undated = [{"account": name, "used": used} for name, used in totals.items()]
    return JSONResponse({"days": days, "undated": undated, "warnings": warnings})


@router.get("/usage/totals")
def total_usage(query: Annotated[PeriodQuery, Query()], ledger: SendersLedger) -> dict[str, Any]:
    """Return `days`, each with a `date`, a `model` and the `used` of all accounts, or of one."""
    period = query.period()
    if query.account is None:
        return {"days": [total._asdict() for total in ledger.daily_totals(period)]}
    rows = usage_by_account(ledger, period, ledger.account(query.account))
    return {"days": [{"date": row.date, "model": row.model, "used": row.used} for row in rows]}


@router.get("/usage/top")
def largest_buyers(query: Annotated[TopQuery, Query()], ledger: SendersLedger) -> dict[str, Any]:
    """Return the `accounts` that bought most in a `month`, each with its `name` and `used`."""
    month = query.month or month_of(today())
    largest = ledger.top_accounts(month, query.limit)
    return {"month": month, "accounts": [{"name": name, "used": used} for name, used in largest]}
