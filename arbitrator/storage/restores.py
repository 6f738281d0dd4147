"""The registry's record of each restore from a backup, and the secrets that follow a restore.

A split or a key is derived from the secret and the party's count of enrolments or registrations. A
restore lowers those counts, so a party could be dealt a split or a key that it has already seen.
Each restore therefore draws a salt, which goes into the secret of every later entry.
"""

import secrets
from collections.abc import Sequence

import sqlalchemy as sa
from pydantic import Field

from arbitrator.schemas import Enrolment, Registration
from arbitrator.secret import Secret
from arbitrator.verdicts.verdict import Restore
from encoderguard.storage.records import Record


class RestoreRecord(Record):
    """One restore, as the registry stores it."""

    disclosed: Restore
    salt: str = Field(default_factory=lambda: secrets.token_hex(16))
    kept: dict[str, dict[str, int]]
    """How many entries the backup held, by party and then by kind. Those keep their secrets."""


def read_restores(connection: sa.Connection) -> list[RestoreRecord]:
    """Return the registry's restores, in the order in which they were stored."""
    bodies = connection.scalars(sa.text("SELECT body FROM restores ORDER BY number"))
    return [RestoreRecord.model_validate_json(body) for body in bodies]


def entry_secret(
    secret: Secret,
    restores: Sequence[RestoreRecord],
    party: str,
    kind: type[Enrolment | Registration],
    number: int,
) -> Secret:
    """Return the secret for a party's enrolment or registration with this `number`.

    It is the arbitrator's own `secret`, salted by the last restore before the entry, if any.
    """
    for restore in reversed(restores):
        if number > restore.kept.get(party, {}).get(kind.kind, 0):
            return secret.derive("restore", restore.salt)
    return secret
