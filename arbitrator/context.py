"""What the arbitrator's server and each of its workers open alike."""

from pathlib import Path

from arbitrator.limits import Limits
from arbitrator.secret import SECRET_FILE, Secret
from arbitrator.storage.registry import Registry
from arbitrator.storage.suspect_keys import SuspectKeys
from arbitrator.storage.uploads import Uploads
from arbitrator.suspects.remote.hosts import parse_host
from arbitrator.suspects.uploaded.isolation import Isolation
from arbitrator.verdicts.signatures import Signer
from encoderguard.errors import EncoderGuardError


class Context:
    def __init__(self, state: Path, database: str | None, limits: Limits, device: str) -> None:
        for host in limits.suspect_hosts:
            parse_host(host)
        self.state, self.database, self.limits, self.device = state, database, limits, device
        self.registry = Registry(state, database)
        if self.registry.public_key_sha256() and not (state / SECRET_FILE).exists():
            raise EncoderGuardError(
                f"{state} lacks the {SECRET_FILE} that these records were made with. "
                "The server and every worker must share one --state."
            )
        self.secret = Secret.of_arbitrator(state)
        self.signer = Signer(self.secret)
        if self.registry.public_key_sha256(self.signer.fingerprint) != self.signer.fingerprint:
            raise EncoderGuardError(
                f"The {SECRET_FILE} in {state} is not the one that these records were made with. "
                "The server and every worker must share one --state."
            )
        self.suspect_keys = SuspectKeys(state)
        self.uploads = Uploads(state / "uploads", limits, Isolation(limits, device))

    def answers_folder(self, claim_id: str) -> Path:
        return self.state / "answers" / claim_id
