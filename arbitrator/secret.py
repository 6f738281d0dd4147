"""The arbitrator's secret, from which it draws everything that an owner must not foresee."""

import hashlib
import hmac
import secrets
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from pydantic import Field

from encoderguard.fingerprint.settings import Key
from encoderguard.storage.records import Record, canonical_json

SECRET_FILE = "secret.json"


class Secret(Record):
    """A 256-bit key, from which independent secrets are derived for each purpose."""

    description = "an arbitrator's secret"

    key: Key = Field(repr=False)

    @classmethod
    def load_or_create(cls, state: Path) -> Self:
        """Read the secret in an arbitrator's state folder, or draw and store one on first use."""
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(state / f".{SECRET_FILE}.lock"):
            if not (state / SECRET_FILE).exists():
                cls(key=secrets.token_hex(32)).install(state)
        return cls.read(state / SECRET_FILE)

    @classmethod
    def from_phrase(cls, phrase: str) -> Self:
        """Return a secret that anyone who knows the phrase can compute.

        It is for demos and experiments, whose seed must fix the splits and keys.
        """
        return cls(key=hashlib.sha256(phrase.encode()).hexdigest())

    def install(self, state: Path) -> None:
        """Store this as the secret of the arbitrator whose state folder is `state`."""
        self.write(state / SECRET_FILE, mode=0o600)

    def derive(self, *purpose: Any) -> Self:
        """Return the secret for one purpose: HMAC-SHA256 over the purpose as canonical JSON."""
        digest = hmac.digest(bytes.fromhex(self.key), canonical_json(purpose), "sha256")
        return type(self)(key=digest.hex())

    def for_enrolment(self, party: str, number: int, dataset_sha256: str) -> Self:
        """Return the secret of a party's enrolment with this `number`.

        Each enrolment has its own, so that enrolling the same images again draws a fresh split.
        """
        return self.derive("enrolment", party, number, dataset_sha256)

    def as_seed(self) -> int:
        """Return the key as a number, to seed a random generator."""
        return int(self.key, 16)
