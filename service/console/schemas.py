"""The bodies and queries of the admin API. Times are ISO 8601, and days are those of UTC."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from encoderguard.api.routes import Route
from service.ledger.account import MAX_BUDGET
from service.ledger.period import Period, iso_time
from service.ledger.rows import Alert

MAX_PAGE_SIZE = 1000
_MAX_OFFSET = 10**9

Images = Annotated[int, Field(ge=0, le=MAX_BUDGET)]
PageSize = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)]


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class NoBody(_Body):
    """The body of a route that takes no field. It may be left out."""


class SettingsBody(_Body):
    """An account's settings. Null lifts a limit, and a PATCH leaves an absent field as it is."""

    budget: Images | None = None
    monthly: Images | None = None
    rate_limit: Annotated[int, Field(ge=1, le=MAX_BUDGET)] | None = None
    exempt: bool = False
    route: Route | None = None


class NewAccount(SettingsBody):
    """The name and settings of an account to create."""

    name: str


class TopUp(_Body):
    """The images to add to a budget."""

    images: Images


class _Query(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NoQuery(_Query):
    """The query of a route that takes no parameter."""


class NameQuery(_Query):
    """An account's name in the query, for a client whose paths cannot hold every name."""

    name: Annotated[str | None, Field(description="The name, if the path has - for it.")] = None


class PageQuery(_Query):
    """Which part of a list to return."""

    offset: Annotated[int, Field(ge=0, le=_MAX_OFFSET)] = 0
    limit: PageSize = 100


class AccountsQuery(PageQuery):
    """Which accounts to list."""

    search: Annotated[str, Field(description="A part of the name, in either case.")] = ""


class ChangesQuery(PageQuery):
    """Which changes to list."""

    account: str | None = None


class AlertsQuery(PageQuery):
    """Which alerts to list."""

    account: str | None = None
    open: Annotated[bool, Field(description="Leave out the alerts that are closed.")] = False


class PeriodQuery(_Query):
    """The first and last day of a report, as YYYY-MM-DD, and its account. None is required."""

    account: str | None = None
    start: str | None = None
    end: str | None = None

    def period(self) -> Period:
        """Return the period, and refuse dates that are not valid or not in order."""
        return Period.parse(self.start, self.end)


class UsageQuery(PeriodQuery):
    """Which usage to report, and in what format."""

    format: Literal["json", "csv"] = "json"


class TopQuery(_Query):
    """The month whose largest buyers to list, as YYYY-MM. By default, the present one."""

    month: Annotated[str | None, Field(pattern=r"^[0-9]{4}-(0[1-9]|1[0-2])$")] = None
    limit: PageSize = 10


class AlertBody(BaseModel):
    """An alert, as the API and the webhook give it."""

    id: str
    time: str
    account: str
    kind: str
    model: str
    evidence: str
    figures: dict[str, Any]
    closed_at: str | None
    closed_by: str | None
    delivered_at: str | None

    @classmethod
    def of(cls, alert: Alert) -> Self:
        """Return the body for a stored alert."""
        fields = alert._asdict() | {"figures": json.loads(alert.figures)}
        for name in ("time", "closed_at", "delivered_at"):
            fields[name] = None if fields[name] is None else iso_time(fields[name])
        return cls(**fields)


class ChangeBody(BaseModel):
    """An entry of the log of who changed what."""

    time: str
    actor: str
    account: str
    action: str
    details: dict[str, Any]


class _Page(BaseModel):
    offset: int
    total: int


class AccountPage(_Page):
    """Some accounts, sorted by name, with the fields that `keys list --json` gives."""

    accounts: list[dict[str, Any]]


class AlertPage(_Page):
    """Some alerts, newest first."""

    alerts: list[AlertBody]


class ChangePage(_Page):
    """Some changes, newest first."""

    changes: list[ChangeBody]
