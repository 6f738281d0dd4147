"""The limits on what a party may upload to an arbitrator, and ask of it."""

from dataclasses import dataclass

MAX_IMAGES = 100_000
MAX_DIMENSION = 8_192
MAX_VIEW_SIZE = 224
"""The largest side, in pixels, of the squares that a suspect is shown."""


@dataclass(frozen=True)
class Limits:
    """The limits that an arbitrator's operator can set."""

    max_upload_bytes: int = 2 << 30
    max_unpacked_bytes: int = 4 << 30
    max_party_bytes: int = 20 << 30
    """How much disk all of one party's uploads may take."""
    job_seconds: int = 6 * 3600
    """How long workers may spend on one job, over all its attempts."""
    max_parameters: int = 500_000_000
    suspect_seconds: int = 3600
    """How long an uploaded encoder may compute for one job."""
    suspect_memory_bytes: int = 8 << 30
    """How much resident memory an uploaded encoder's process may take."""
    suspect_hosts: tuple[str, ...] = ()
    """The APIs that claims may query, each as HOST or HOST:PORT."""
    max_enrolments: int = 20
    """How many enrolments each party may ever make."""
    max_registrations: int = 50
    """How many registrations each party may ever make."""
    max_suspects: int = 200
    """How many different suspects each party may ever try."""
    max_lodgings: int = 4000
    """How many lists of slots and accounts each party may ever lodge."""
