"""The keys to suspects' APIs. Each lies in a private file while its job lasts, to outlive a crash.

They are kept out of the database, whose logs and backups would go on holding them.
"""

from pathlib import Path

from encoderguard.storage.files import write_atomically


class SuspectKeys:
    def __init__(self, state: Path) -> None:
        self._folder = state / "suspect-keys"

    def keep(self, job_id: str, key: str) -> None:
        write_atomically(self._folder / job_id, key.encode(), mode=0o600)

    def get(self, job_id: str) -> str | None:
        path = self._folder / job_id
        return path.read_text() if path.exists() else None

    def forget(self, job_id: str) -> None:
        (self._folder / job_id).unlink(missing_ok=True)

    def forget_all_but(self, job_ids: set[str]) -> None:
        for path in self._folder.glob("*"):
            if path.name not in job_ids:
                self.forget(path.name)
