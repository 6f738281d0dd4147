"""The errors with which a ledger refuses a request or a change."""

import math

from encoderguard.api.schemas import QUOTA_CODE
from encoderguard.errors import ApiError, EncoderGuardError

_DO_NOT_RETRY = {"x-should-retry": "false"}


class NoAccountError(EncoderGuardError):
    """The ledger has no account of the given name."""


class AccountExistsError(EncoderGuardError):
    """The name of a new account is taken."""


def _limit_name(month: str) -> str:
    return f"quota for {month} (UTC)" if month else "budget"


class OverBudgetError(ApiError):
    """The request has more images than remain in the account's budget, or its quota for `month`."""

    def __init__(self, images: int, remaining: int, month: str = "") -> None:
        message = (
            f"The request has {images:,} image(s), and the account's {_limit_name(month)} has "
            f"{remaining:,} remaining. Nothing was charged."
        )
        super().__init__(429, QUOTA_CODE, message, headers=_DO_NOT_RETRY)


class BudgetReservedError(ApiError):
    """The request would fit the limits, but the account's open requests have reserved too much."""

    def __init__(self, images: int, remaining: int, reserved: int, month: str) -> None:
        message = (
            f"The request has {images:,} image(s). The account's {_limit_name(month)} has "
            f"{remaining:,} remaining, of which unfinished requests have reserved {reserved:,}. "
            "Try again."
        )
        headers = {"Retry-After": "2", "x-should-retry": "true"}
        super().__init__(429, "budget_reserved", message, headers=headers)


class RateLimitedError(ApiError):
    """The account has reached its rate limit, and must wait for `wait` seconds."""

    def __init__(self, rate_limit: int, wait: float) -> None:
        seconds = math.ceil(wait)
        message = (
            f"The account is limited to {rate_limit:,} images a minute. Try again in {seconds:,} s."
        )
        super().__init__(429, "rate_limit_exceeded", message, headers={"Retry-After": str(seconds)})


class ReusedKeyError(ApiError):
    """The Idempotency-Key was already used with a different request."""

    def __init__(self) -> None:
        message = "That Idempotency-Key was used with another request. Send a new one."
        # OpenAI's clients retry a 409 unless they are told not to.
        super().__init__(409, "idempotency_key_reused", message, headers=_DO_NOT_RETRY)


class AccountGoneError(ApiError):
    """A restore removed the account while one of its requests was open."""

    def __init__(self) -> None:
        message, headers = "The account no longer exists.", {"WWW-Authenticate": "Bearer"}
        super().__init__(401, "invalid_api_key", message, headers=headers)


class LedgerUnavailableError(ApiError):
    """The ledger's store failed, or did not answer in time."""

    def __init__(self, message: str = "The ledger is unavailable. Try again.") -> None:
        super().__init__(503, "ledger_unavailable", message, headers={"Retry-After": "2"})
