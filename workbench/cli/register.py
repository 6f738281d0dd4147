"""`register`."""

import logging
import shlex
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import encoderguard
from arbitrator.dataset_inference.outcomes import Settings
from arbitrator.schemas import DEFAULT_LEVEL, MAX_LEVEL, Enrolment, Registration
from encoderguard.errors import EncoderGuardError
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.settings import (
    DEFAULT_SLOTS,
    MAX_PROBES,
    MAX_SLOTS,
    NEIGHBOURS,
    MarkCost,
    QualityLimits,
)
from encoderguard.storage.files import check_output_file
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress
from workbench.cli.enrolments import TRAINING_SET_FILE, Url, read_enrolment
from workbench.cli.inference_options import DEFAULTS, ReferenceCount, ReferenceEpochs, Views

_FEW_IMAGES = 1000


def describe_cost(cost: MarkCost) -> list[str]:
    lines = [
        f"Marked against clean answers, among {cost.images:,} of your images: "
        f"mean cosine {cost.cosine:.4f}, recall@{NEIGHBOURS} {cost.recall:.3f}."
    ]
    if cost.clean_probe is not None and cost.marked_probe is not None:
        lines.append(
            f"Linear probe: {cost.clean_probe:.1f}% clean, {cost.marked_probe:.1f}% marked "
            f"({cost.marked_probe - cost.clean_probe:+z.1f} points)."
        )
    if cost.images < _FEW_IMAGES:
        lines.append("So few images give a rough cost, and mostly a weak mark. Give thousands.")
    return lines


def what_it_proves(registration: Registration) -> list[str]:
    lines = ["It can show that a suspect is this very encoder, even shuffled or rescaled."]
    if terms := registration.fingerprint:
        lines.append(
            "It can convict a copy of the answers served with it, and name which of the first "
            f"{terms.slots:,} accounts bought them."
        )
    if registration.enrolment:
        lines.append(
            "It can convict leaked weights, and copies of unmarked answers that inherit what the "
            "encoder memorised. That takes thousands of queries, and names no account."
        )
    else:
        lines.append(
            "It cannot convict leaked weights or a copy of unmarked answers: that takes an "
            "enrolment from before training."
        )
    if registration.members:
        lines.append("Your own split is unverified, and gives supporting evidence only.")
    return lines


if TYPE_CHECKING:
    from arbitrator.client import ArbitratorClient
    from encoderguard import Encoder, ImageSet
    from encoderguard.fingerprint.draft import FingerprintDraft

logger = logging.getLogger(__name__)

_ALLOWANCE = QualityLimits()


def _images_to_send(images: "ImageSet", what: str, seed: int) -> "ImageSet":
    sample = images.sample(MAX_PROBES, seed)
    logger.info(f"{len(sample):,} of the {len(images):,} {what} will go to the arbitrator.")
    return sample


@contextmanager
def _training_set(
    client: "ArbitratorClient", enrolment: Enrolment, folder: Path
) -> Iterator["ImageSet"]:
    """The one beside the enrolment, or else the arbitrator's."""
    with tempfile.TemporaryDirectory() as scratch:
        if not (path := folder / TRAINING_SET_FILE).is_file():
            client.download_training_set(enrolment, path := Path(scratch) / TRAINING_SET_FILE)
        yield encoderguard.load_images(path)


def _draft(
    encoder: "Encoder",
    images: "ImageSet",
    allowance: QualityLimits,
    seed: int,
    *,
    is_asked_for: bool,
) -> "FingerprintDraft | None":
    from encoderguard.fingerprint.basis_fit import UnmarkableError
    from encoderguard.fingerprint.draft import FingerprintDraft

    try:
        with showing_progress() as progress:
            return FingerprintDraft.fit(encoder, images, allowance, seed, progress)
    except UnmarkableError as error:
        if is_asked_for:
            raise
        logger.warning(f"{error} This registration will have no fingerprint.")
        return None


def register(
    encoder: options.EncoderArgument,
    *,
    url: Url,
    key: options.Key,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The registration to write.")],
    enrolment: Annotated[
        Path | None, typer.Option(metavar="DIR", help="What `enrol` wrote.")
    ] = None,
    data: Annotated[
        str | None,
        typer.Option(
            "--data", metavar="DATA", help="Without an enrolment: images like your customers'."
        ),
    ] = None,
    emma: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The adapter that you will serve it behind.")
    ] = None,
    members: Annotated[
        str | None, typer.Option(metavar="DATA", help="Your own split: what it was trained on.")
    ] = None,
    held_out: Annotated[
        str | None, typer.Option(metavar="DATA", help="Your own split: what it never saw.")
    ] = None,
    views: Views = DEFAULTS.views,
    reference_count: ReferenceCount = DEFAULTS.references,
    reference_epochs: ReferenceEpochs = DEFAULTS.reference_epochs,
    level: Annotated[
        float, typer.Option(help=f"The chance of a false verdict, {MAX_LEVEL} at most.")
    ] = DEFAULT_LEVEL,
    slots: Annotated[
        int, typer.Option(min=1, max=MAX_SLOTS, help="How many accounts can ever be traced.")
    ] = DEFAULT_SLOTS,
    min_cosine: Annotated[
        float, typer.Option(help="The mean cosine of marked to clean answers to keep.")
    ] = _ALLOWANCE.cosine,
    min_recall: Annotated[
        float, typer.Option(help="The share of each image's 10 nearest neighbours to keep.")
    ] = _ALLOWANCE.recall,
    fingerprint: Annotated[bool, typer.Option(help="Fit a fingerprint, and get its key.")] = True,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Before serving: commit your encoder to an arbitrator, and get its fingerprint.

    The file is a secret. At most 4,000 images of each DATA are uploaded.
    --views and --reference-* are for your own split.

    \b
    Example:
      encoderguard register encoder --data photos \\
        --url http://127.0.0.1:8001 --key $KEY --out registration.json
    """
    from arbitrator.client import ArbitratorClient
    from encoderguard.defences.emma.adapter import Adapter
    from workbench.operations.registration import registration_file

    settings = Settings(views=views, references=reference_count, reference_epochs=reference_epochs)
    if not 0 < level <= MAX_LEVEL:
        raise EncoderGuardError(f"--level must be above 0 and at most {MAX_LEVEL}, not {level}.")
    if not (0 < min_cosine < 1 and 0 <= min_recall < 1):
        raise EncoderGuardError("--min-cosine and --min-recall must lie between 0 and 1.")
    allowance = QualityLimits(cosine=min_cosine, recall=min_recall)
    has_terms = (allowance, slots) != (_ALLOWANCE, DEFAULT_SLOTS)
    if has_terms and not fingerprint:
        raise EncoderGuardError("--slots and --min-* are for a fingerprint. Drop --no-fingerprint.")
    if (members is None) != (held_out is None):
        raise EncoderGuardError("A split of your own needs both --members and --held-out.")
    if (enrolment and data) or not (enrolment or data or members):
        raise EncoderGuardError("Give either --enrolment or, if you enrolled no images, --data.")
    if settings != DEFAULTS and not members:
        raise EncoderGuardError(
            "--views and --reference-* are for --members. `enrol` fixed its own."
        )
    check_output_file(out, force=force)
    enrolled = read_enrolment(enrolment) if enrolment else None
    adapter = Adapter.load(emma) if emma else None
    images = probes = own_split = None
    if members and held_out:
        images = encoderguard.load_images(members)
        sent = _images_to_send(images, "members", seed)
        others = _images_to_send(encoderguard.load_images(held_out), "held-out images", seed)
        own_split = sent, others, settings
    if data:
        images = encoderguard.load_images(data)
        probes = _images_to_send(images, "images", seed)
    with ArbitratorClient(url, key) as client, ExitStack() as stack:
        client.require_party()
        loaded = encoderguard.load_encoder(encoder, device=device)
        if adapter:
            adapter.require_made_for(loaded.identity)
        if fingerprint and enrolment and enrolled:
            logger.info("The enrolled images will be the probes, so no more leave this machine.")
            images = stack.enter_context(_training_set(client, enrolled, enrolment))
        draft = None
        if fingerprint and images:
            draft = _draft(loaded, images, allowance, seed, is_asked_for=has_terms)
        issued = client.register(
            loaded,
            enrolled,
            level,
            probes=probes,
            own_split=own_split,
            fingerprint=(draft.basis, DetectionSettings(slots=slots)) if draft else None,
            adapter=adapter,
        )
    registration = registration_file(issued, draft)
    registration.write(out, mode=0o600)
    text = [f"Registered at level {level:g}: {out}", *what_it_proves(registration)]
    if registration.cost:
        text[1:1] = describe_cost(registration.cost)
        serving = shlex.join(["serve", "--encoder", encoder, "--registration", str(out)])
        serving += f" --emma {shlex.quote(str(emma))}" if emma else ""
        text += ["Keep the file secret, and back it up.", f"Next: encoderguard {serving}"]
    show(registration.public_fields(), text, as_json=as_json)
