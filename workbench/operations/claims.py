"""Filing a claim, and naming the accounts behind the slots that its verdict traces."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import encoderguard
from arbitrator.client import ArbitratorClient
from arbitrator.schemas import Exposure, Registration, RemoteSuspect
from arbitrator.verdicts.verdict import VERDICT_FILE, Verdict
from encoderguard.errors import EncoderGuardError
from encoderguard.progress import Progress
from encoderguard.storage.files import check_output_file, write_atomically
from service.ledger import has_ledger, open_ledger
from service.settings import DEFAULT_STATE

logger = logging.getLogger(__name__)

REPORT_FILE = "report.html"


def check_claim_output(out: Path | None, *, force: bool) -> None:
    """Refuse a folder that `file_claim` could not write, or whose verdict it would overwrite."""
    for name in (VERDICT_FILE, REPORT_FILE):
        # A new folder can overwrite nothing, so only the current one's permissions are checked.
        check_output_file((out or Path()) / name, force=force or out is None)


def file_claim(
    client: ArbitratorClient,
    registration: Registration,
    suspect: str | Path | RemoteSuspect,
    out: Path | None,
    progress: Progress,
    suspect_key: str | None = None,
) -> tuple[Verdict, Path]:
    """Ask an arbitrator for its verdict on a suspect, and save the verdict with its report.

    The suspect is an API, or names an encoder as `load_encoder` takes it. Return the verdict and
    its folder, which is `out` or else a new one named for the claim. An earlier verdict in `out`
    is overwritten.
    """
    if isinstance(suspect, RemoteSuspect):
        logger.info(describe_exposure(client.exposure(registration, suspect), suspect))
        verdict = client.claim(registration, suspect, progress, suspect_key)
    else:
        verdict = client.claim(registration, encoderguard.load_encoder(suspect), progress)
    folder = out or Path(verdict.claim)
    verdict.write(folder / VERDICT_FILE)
    write_atomically(folder / REPORT_FILE, client.report(verdict))
    return verdict, folder


def describe_exposure(exposure: Exposure, suspect: RemoteSuspect) -> str:
    """Say how many of the owner's images a claim sends to a suspect's API."""
    return (
        f"{exposure.images:,} of your private images will leave the arbitrator for "
        f"{suspect.url}, in {exposure.queries:,} queries."
    )


@dataclass(frozen=True)
class AccountNames:
    """The names of a service's accounts. An arbitrator knows only slots, and never sees these."""

    ledger: str
    """Where the names were read, for messages: the state folder, or `Redis`."""
    by_slot: dict[int, str]

    @classmethod
    def read(cls, state: Path | None, redis: str | None) -> Self:
        """Read the names from a ledger that already exists."""
        folder = (state or DEFAULT_STATE).expanduser()
        if not redis and not has_ledger(folder):
            raise EncoderGuardError(f"There is no ledger in {folder}. Give the service's --state.")
        accounts = open_ledger(folder, redis).accounts()
        return cls("Redis" if redis else str(folder), {each.slot: each.name for each in accounts})

    @classmethod
    def read_default(cls) -> Self | None:
        """Read the ledger that `keys` would open, or return None, so that no claim fails for it."""
        state = os.environ.get("ENCODERGUARD_STATE")
        try:
            return cls.read(Path(state) if state else None, os.environ.get("ENCODERGUARD_REDIS"))
        except EncoderGuardError as error:
            logger.info(f"The accounts cannot be named. {error}")
            return None
