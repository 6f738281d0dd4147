"""Filing a claim, and saving its verdict."""

import logging
from pathlib import Path

import encoderguard
from arbitrator.client import ArbitratorClient
from arbitrator.schemas import Exposure, Registration, RemoteSuspect
from arbitrator.verdicts.report import REPORT_FILE
from arbitrator.verdicts.verdict import VERDICT_FILE, Verdict
from encoderguard.classifiers.classifier import load_classifier
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.detection.output_files import is_output_file, load_outputs
from encoderguard.fingerprint.detection.outputs import OutputKind, SuspectOutputs
from encoderguard.images.loader import reopen_images
from encoderguard.progress import Progress
from encoderguard.storage.files import check_output_file, write_together
from encoderguard.storage.temporary import temporary_folder
from workbench.operations.annex.record import ANNEX_FILE
from workbench.operations.probes import PROBE_NAMES, save_probes

logger = logging.getLogger(__name__)


def check_claim_output(out: Path | None, *, force: bool) -> None:
    """Refuse a folder that `file_claim` could not write, or whose verdict it would overwrite."""
    for name in (VERDICT_FILE, REPORT_FILE, ANNEX_FILE):
        # A new folder can overwrite nothing, so only the current one's permissions are checked.
        check_output_file((out or Path()) / name, force=force or out is None)


def file_claim(
    client: ArbitratorClient,
    registration: Registration,
    suspect: str | Path | RemoteSuspect,
    out: Path | None,
    progress: Progress,
    suspect_key: str | None = None,
    *,
    kind: OutputKind = "embeddings",
) -> tuple[Verdict, Path]:
    """Ask an arbitrator for its verdict on a suspect, and save the verdict with its report.

    The suspect is an API, a file of outputs of some `kind`, or an encoder as `load_encoder` takes
    it. With the kind "scores" it may also be a classifier. An API names its own kind.

    Return the verdict and its folder, which is `out` or else a new one named for the claim. An
    earlier verdict in `out` is overwritten, and its annex is deleted.
    """
    if isinstance(suspect, RemoteSuspect):
        logger.info(describe_exposure(client.exposure(registration, suspect), suspect))
        verdict = client.claim(registration, suspect, progress, suspect_key)
    elif kind == "embeddings" and not is_output_file(suspect):
        verdict = client.claim(registration, encoderguard.load_encoder(suspect), progress)
    else:
        outputs = _outputs_of(client, registration, suspect, kind, progress)
        verdict = client.claim(registration, outputs, progress)
    folder = out or Path(verdict.claim)
    write_together(
        {folder / REPORT_FILE: client.report(verdict), folder / VERDICT_FILE: verdict.to_bytes()},
        outdated=[folder / ANNEX_FILE],
    )
    return verdict, folder


def _outputs_of(
    client: ArbitratorClient,
    registration: Registration,
    suspect: str | Path,
    kind: OutputKind,
    progress: Progress,
) -> SuspectOutputs:
    """Read a file of outputs for the probes, or run a classifier on the probes on this machine."""
    registration.require_fingerprint()
    if is_output_file(suspect):
        return load_outputs(Path(suspect).expanduser(), kind, PROBE_NAMES, len(PROBE_NAMES))
    if kind != "scores":
        raise EncoderGuardError(
            f"--kind {kind} is for a .npy, Parquet or CSV file of outputs, and {suspect} is none. "
            "For an encoder, leave out --kind."
        )
    classifier = load_classifier(suspect)
    logger.info("The classifier runs on this machine, and its scores are claimed as a file.")
    with temporary_folder() as folder:
        count = save_probes(client, registration, folder)
        scores = classifier.classify(reopen_images(folder), progress)
    return SuspectOutputs.of(scores, kind, images=count, name=f"The output of {suspect}")


def describe_exposure(exposure: Exposure, suspect: RemoteSuspect) -> str:
    """Say how many of the owner's images a claim sends to a suspect's API."""
    return (
        f"{exposure.images:,} of your private images will leave the arbitrator for "
        f"{suspect.url}, in {exposure.queries:,} queries."
    )
