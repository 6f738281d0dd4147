"""The admin API's routes for accounts, and for the log of changes to them."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Path, Query, Request

from encoderguard.errors import ApiError
from service.console.dependencies import NO_BODY, NO_QUERY, SendersLedger
from service.console.schemas import (
    AccountPage,
    AccountsQuery,
    ChangeBody,
    ChangePage,
    ChangesQuery,
    NameQuery,
    NewAccount,
    SettingsBody,
    TopUp,
)

router = APIRouter()

_ACCOUNT = "/accounts/{account:path}"  # A name can hold slashes.
_NAME_IS_IN_QUERY = "-"


async def _account_name(
    request: Request, account: Annotated[str, Path()], query: Annotated[NameQuery, Query()]
) -> str:
    """Return the name in the path, or else in the query. Browsers drop "." and ".." from paths."""
    # Routes match the decoded path, in which the account "a%2Frevoke" reads as an order to revoke.
    last_segment = unquote(request.scope["raw_path"].rpartition(b"/")[2])
    if request.method == "POST" and "/" in last_segment:
        message = "An account takes GET and PATCH. For a POST, add an action such as /rotate."
        raise ApiError(405, "method_not_allowed", message, headers={"Allow": "GET, PATCH"})
    if query.name is None:
        return account
    if account != _NAME_IS_IN_QUERY:
        message = f"With ?name=, write {_NAME_IS_IN_QUERY} for the name in the path."
        raise ApiError(400, "invalid_request", message, param="name")
    return query.name


Name = Annotated[str, Depends(_account_name)]


@router.get("/accounts")
def list_accounts(query: Annotated[AccountsQuery, Query()], ledger: SendersLedger) -> AccountPage:
    """List the accounts, sorted by name."""
    page = ledger.search_accounts(query.search, query.offset, query.limit)
    accounts = [account.public_fields() for account in page.items]
    return AccountPage(accounts=accounts, offset=query.offset, total=page.total)


@router.post("/accounts", dependencies=[NO_QUERY])
def create_account(body: NewAccount, ledger: SendersLedger) -> dict[str, Any]:
    """Create an account, and return it with its `key`, which is never shown again."""
    key = ledger.create(**body.model_dump())
    return ledger.account(body.name).public_fields() | {"key": key}


@router.get(_ACCOUNT)
def read_account(name: Name, ledger: SendersLedger) -> dict[str, Any]:
    """Return an account."""
    return ledger.account(name).public_fields()


@router.patch(_ACCOUNT)
def update_account(name: Name, body: SettingsBody, ledger: SendersLedger) -> dict[str, Any]:
    """Set, lower or lift some of an account's limits, and return the account."""
    ledger.update(name, **body.model_dump(exclude_unset=True))
    return ledger.account(name).public_fields()


@router.post(f"{_ACCOUNT}/top-up")
def top_up(name: Name, body: TopUp, ledger: SendersLedger) -> dict[str, Any]:
    """Add images to an account's budget, and return the account."""
    ledger.top_up(name, body.images)
    return ledger.account(name).public_fields()


@router.post(f"{_ACCOUNT}/rotate", dependencies=[NO_BODY])
def rotate_key(name: Name, ledger: SendersLedger) -> dict[str, Any]:
    """Replace an account's key, even a revoked one, and return the account with its new `key`."""
    key = ledger.rotate(name)
    return ledger.account(name).public_fields() | {"key": key}


@router.post(f"{_ACCOUNT}/revoke", dependencies=[NO_BODY])
def revoke_key(name: Name, ledger: SendersLedger) -> dict[str, Any]:
    """Stop an account's key from working, and return the account."""
    ledger.revoke(name)
    return ledger.account(name).public_fields()


@router.post(f"{_ACCOUNT}/reset-coverage", dependencies=[NO_BODY])
def reset_coverage(name: Name, ledger: SendersLedger) -> dict[str, Any]:
    """Empty an account's buckets, which ends its noise from coverage, and return the account."""
    ledger.reset_coverage(name)
    return ledger.account(name).public_fields()


@router.get("/changes")
def list_changes(query: Annotated[ChangesQuery, Query()], ledger: SendersLedger) -> ChangePage:
    """List who changed what, newest first."""
    account = None if query.account is None else ledger.account(query.account).name
    page = ledger.changes(account, query.offset, query.limit)
    changes = [ChangeBody(**change.public_fields()) for change in page.items]
    return ChangePage(changes=changes, offset=query.offset, total=page.total)
