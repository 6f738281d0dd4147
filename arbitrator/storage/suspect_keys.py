"""The keys to suspects' APIs, each stored in a private file until its job ends.

A key must outlive a crash. It is kept out of the database, whose logs and backups would go on
holding it.
"""

from pathlib import Path

from encoderguard.storage.files import write_atomically


class SuspectKeys:
    """The folder `suspect-keys` in the arbitrator's state, with one file for each job."""

    def __init__(self, state: Path) -> None:
        self._folder = state / "suspect-keys"

    def save(self, job_id: str, key: str) -> None:
        """Store a job's key in a file that only this user can read."""
        write_atomically(self._folder / job_id, key.encode(), mode=0o600)

    def get(self, job_id: str) -> str | None:
        """Return a job's key, or None if it has none."""
        path = self._folder / job_id
        return path.read_text() if path.exists() else None

    def delete(self, job_id: str) -> None:
        """Delete a job's key, if it has one."""
        (self._folder / job_id).unlink(missing_ok=True)

    def delete_all_but(self, job_ids: set[str]) -> None:
        """Delete the keys of all jobs but the given ones."""
        for path in self._folder.glob("*"):
            if path.name not in job_ids:
                self.delete(path.name)
