"""The stores and settings that the arbitrator's server and each of its workers share."""

from pathlib import Path

from arbitrator.limits import Limits
from arbitrator.secret import SECRET_FILE, Secret
from arbitrator.storage.registry import Registry
from arbitrator.storage.suspect_keys import SuspectKeys
from arbitrator.storage.uploads import Uploads
from arbitrator.suspects.remote.hosts import suspect_hosts
from arbitrator.suspects.uploaded.isolation import EncoderLauncher
from arbitrator.verdicts.signatures import Signer
from encoderguard.errors import EncoderGuardError

_CACHE_FOLDER = "reference-scores"


class Context:
    """One process's access to an arbitrator's state folder, registry, secret and limits.

    It refuses to open if the folder's secret is not the one that the registry was made with.
    """

    def __init__(self, state: Path, database: str | None, limits: Limits, device: str) -> None:
        suspect_hosts(limits.suspect_hosts)  # A malformed host is refused now, and not at a claim.
        self.state, self.database, self.limits, self.device = state, database, limits, device
        self.registry = Registry(state, database)
        if self.registry.public_key_sha256() and not (state / SECRET_FILE).exists():
            raise EncoderGuardError(
                f"{state} lacks the {SECRET_FILE} that these records were made with. "
                "The server and every worker must share one --state."
            )
        self.secret = Secret.load_or_create(state)
        self.signer = Signer(self.secret)
        self.registry.bind_to_public_key(self.signer.public_key_sha256)
        if self.registry.public_key_sha256() != self.signer.public_key_sha256:
            raise EncoderGuardError(
                f"The {SECRET_FILE} in {state} is not the one that these records were made with. "
                "The server and every worker must share one --state."
            )
        self.suspect_keys = SuspectKeys(state)
        self.uploads = Uploads(state / "uploads", limits, EncoderLauncher(limits, device))

    def answers_folder(self, claim_id: str) -> Path:
        """Return the folder that holds an API's answers to a claim."""
        return self.state / "answers" / claim_id

    def findings_folder(self, registration_id: str) -> Path:
        """Return the folder that holds the findings of the claims on a registration."""
        return self.state / "findings" / registration_id

    def cache_path(self, entry_id: str, name: str) -> Path:
        """Return the path for arrays computed from an enrolment's or a registration's images."""
        return self.state / _CACHE_FOLDER / f"{entry_id}.{name}.npz"

    def delete_cached(self, entry_id: str) -> None:
        """Delete all the arrays that were computed from an entry's images."""
        for path in (self.state / _CACHE_FOLDER).glob(f"{entry_id}.*"):
            path.unlink(missing_ok=True)
