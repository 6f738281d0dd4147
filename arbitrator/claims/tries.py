"""A party's tries: counted for its verdicts, and capped by the operator."""

from collections.abc import Iterable

from arbitrator.schemas import Claim, Enrolment, Registration, RemoteSuspect, UploadedEncoder
from arbitrator.storage.registry import Records
from arbitrator.verdicts.verdict import Counts
from encoderguard.errors import ApiError


def name_suspects(records: Records, claims: Iterable[Claim]) -> list[str]:
    """A bundle counts once by its identity. An API may change, so each set of queries counts."""
    identities = {upload.id: upload.identity for upload in records.every(UploadedEncoder)}
    return [
        claim.first
        if isinstance(named := claim.request.suspect, RemoteSuspect)
        else identities[named]
        for claim in claims
    ]


def suspects_of(records: Records, *more: Claim) -> set[str]:
    return set(name_suspects(records, [*records.every(Claim), *more]))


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
