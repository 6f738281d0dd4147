"""Filing a claim, and saving its verdict."""

import logging
from pathlib import Path

import encoderguard
from arbitrator.client import ArbitratorClient
from arbitrator.schemas import Exposure, Registration, RemoteSuspect
from arbitrator.verdicts.verdict import VERDICT_FILE, Verdict
from encoderguard.progress import Progress
from encoderguard.storage.files import check_output_file, write_together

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
    report = client.report(verdict)
    write_together({folder / REPORT_FILE: report, folder / VERDICT_FILE: verdict.to_bytes()})
    return verdict, folder


def describe_exposure(exposure: Exposure, suspect: RemoteSuspect) -> str:
    """Say how many of the owner's images a claim sends to a suspect's API."""
    return (
        f"{exposure.images:,} of your private images will leave the arbitrator for "
        f"{suspect.url}, in {exposure.queries:,} queries."
    )
