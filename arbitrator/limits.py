"""What an arbitrator's operator allows."""

from dataclasses import dataclass

MAX_IMAGES = 100_000
MAX_DIMENSION = 8_192


@dataclass(frozen=True)
class Limits:
    max_upload_bytes: int = 2 << 30
    max_unpacked_bytes: int = 4 << 30
    max_parameters: int = 500_000_000
    suspect_seconds: int = 3600
    """How long an uploaded encoder may compute for one job."""
    suspect_memory_bytes: int = 8 << 30
    suspect_hosts: tuple[str, ...] = ()
    max_enrolments: int = 20
    max_registrations: int = 50
    max_suspects: int = 200
    """These three are for each party, and for all time."""
