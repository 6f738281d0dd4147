"""A party's tries: counted for its verdicts, and capped by the operator."""

from arbitrator.registry import Records
from arbitrator.verdict import Counts
from arbitrator.wire import Claim, Enrolment, Registration, RemoteSuspect, UploadedEncoder
from encoderguard.errors import ApiError


def suspect_of(records: Records, claim: Claim) -> str:
    """A bundle counts once by its identity. An API may change, so each set of queries counts."""
    named = claim.request.suspect
    if isinstance(named, RemoteSuspect):
        return claim.first
    return records.get(UploadedEncoder, named).identity


def suspects_of(records: Records, *more: Claim) -> set[str]:
    return {suspect_of(records, claim) for claim in [*records.every(Claim), *more]}


def counts_of(records: Records) -> Counts:
    return Counts(
        enrolments=records.count(Enrolment),
        registrations=records.count(Registration),
        suspects=len(suspects_of(records)),
    )


def require_within(count: int, cap: int, what: str) -> None:
    if count > cap:
        message = (
            f"This arbitrator allows a party {cap:,} {what}, and yours has used them. "
            f"Its operator can raise --max-{what}."
        )
        raise ApiError(403, f"too_many_{what}", message)
