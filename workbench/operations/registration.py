"""Registering an encoder or an API with an arbitrator."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from arbitrator import schemas
from arbitrator.client import ArbitratorClient, ProbeAnswers
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.dataset_inference.pool import MIN_IMAGES
from arbitrator.limits import MAX_DIMENSION
from arbitrator.schemas import (
    DEFAULT_LEVEL,
    MAX_SHADOWS,
    Enrolment,
    IssuedRegistration,
    Registration,
)
from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.embeddings import require_informative
from encoderguard.encoders.encoder import Encoder
from encoderguard.encoders.identifying_answers import describe_difference, identifying_images
from encoderguard.encoders.loader import load_encoder
from encoderguard.errors import DataError, EncoderError, EncoderGuardError
from encoderguard.fingerprint.basis_fit import UnmarkableError
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.settings import DEFAULT_SLOTS, MAX_PROBES, QualityLimits
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images, reopen_images
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import check_output_file
from encoderguard.storage.records import canonical_hash
from encoderguard.storage.temporary import temporary_folder
from workbench.operations.enrolment import TRAINING_SET_FILE, read_enrolment
from workbench.operations.model_api import ModelApi
from workbench.operations.pending import Pending, reporting_unknown_entry
from workbench.operations.probe_answers import answer_probes
from workbench.operations.registration_file import RegistrationFile
from workbench.operations.text_queries import read_texts

logger = logging.getLogger(__name__)

_DEFAULT_LIMITS = QualityLimits()
_OTHER_MODEL_ADVICE = (
    "Serve the earlier model to finish, or delete the .pending file to give it up."
)
_UNSTEADY_MODEL_ADVICE = "Register it while it serves one model, and adds no random noise."


def register_encoder(
    client: ArbitratorClient,
    encoder: str | Path | Encoder | ModelApi,
    out: Path,
    *,
    enrolment: Path | None = None,
    data: str | None = None,
    own_split: tuple[str, str, InferenceSettings] | None = None,
    emma: Path | None = None,
    level: float = DEFAULT_LEVEL,
    limits: QualityLimits | None = _DEFAULT_LIMITS,
    slots: int = DEFAULT_SLOTS,
    answers_only: bool = False,
    texts: Path | None = None,
    shadows: Sequence[str | Path] = (),
    embedding_only: bool = False,
    finish: Path | None = None,
    run: RunOptions,
) -> RegistrationFile:
    """Fit a fingerprint, commit it and the encoder to an arbitrator, and write the file `out`.

    The fingerprint is fitted on the training set of `enrolment`, or else on `data`, or else on the
    members of `own_split`, which is the owner's members, held-out images and their settings. With
    `limits` None there is no fingerprint. An encoder that cannot be marked is registered without
    one, unless any of the fingerprint's options is given, or `answers_only`.

    With `answers_only`, which an API implies, the answers to the probes from `data` are committed
    and no weights. `texts` is a file of text queries, whose recall is held to `limits` too.

    `shadows` are the public backbones of the shadow panel, each as an ENCODER. With
    `embedding_only`, the mark depends on the embedding alone, so adding it needs no image.

    If an earlier run got its key and then failed, that registration is finished, and only `limits`
    and `texts` may differ. `finish` names its file, if that does not lie beside `out`.
    """
    is_api = isinstance(encoder, ModelApi)
    answers_only = answers_only or is_api
    _refuse_conflicts(is_api=is_api, answers_only=answers_only, data=data, emma=emma, texts=texts)
    _refuse_fingerprint_options(limits, shadows, embedding_only=embedding_only)
    if out.is_file() and not run.force:
        raise EncoderGuardError(
            f"{out} exists. Choose another --out. --force would replace it, and the key in an "
            "earlier registration's file cannot be fetched again."
        )
    check_output_file(out, force=run.force)
    queries = read_texts(texts, run.seed) if texts else None
    enrolled = read_enrolment(enrolment) if enrolment else None
    adapter = Adapter.load(emma) if emma else None
    images = probes = sampled_split = None
    if own_split:
        members, held_out, settings = own_split
        images = load_images(members, skip_unreadable=run.skip_unreadable)
        sampled_split = (
            _sample_to_upload(images, "members", run.seed),
            _sample_to_upload(
                load_images(held_out, skip_unreadable=run.skip_unreadable),
                "held-out images",
                run.seed,
            ),
            settings,
        )
    if data:
        images = load_images(data, skip_unreadable=run.skip_unreadable)
        if answers_only and len(images) < MIN_IMAGES:  # An API may charge for its answers.
            raise DataError(
                f"The tests need at least {MIN_IMAGES} distinct images, and --data has "
                f"{len(images)}. A few thousand give the tests their power."
            )
        probes = _sample_to_upload(images, "images", run.seed)

    client.check_access()
    model = load_encoder(encoder, device=run.device) if isinstance(encoder, str | Path) else encoder
    # An API's address may change between two runs, so it is recognised by its answers.
    identity = model.identity if isinstance(model, Encoder) else "api"
    if adapter:
        adapter.require_made_for(identity)
    backbones = _load_shadow_panel(shadows)
    identifying = _identifying_answers(model) if answers_only else None
    inputs = [
        [identity, adapter and adapter.identity, enrolled and enrolled.id],
        [each.hashes() for each in (probes, *(sampled_split or ())[:2]) if each],
        [own_split and own_split[2].model_dump(mode="json"), level, limits and slots, run.seed],
    ]
    if answers_only:
        inputs.append(["answers only"])
    if embedding_only:
        inputs.append(["embedding only"])
    if backbones:
        inputs.append(["shadows", *(each.identity for each in backbones)])
    pending = Pending(IssuedRegistration, out, canonical_hash(inputs), finish)
    with pending.until_written(), ExitStack() as stack:
        if issued := pending.reply:
            _require_known(client, issued)
            _require_same_model(model, pending.identifying_answers, _OTHER_MODEL_ADVICE)
        embedded_texts = model.embed_texts(queries, progress=run.progress) if queries else None
        if isinstance(model, Encoder) and model.text_tower and limits and not (texts or emma):
            logger.info("This encoder embeds text. Give --texts FILE to keep search by text too.")
        if limits and enrolment and enrolled:
            logger.info("The enrolled images will be the probes, so no more leave this machine.")
            images = stack.enter_context(_training_set(client, enrolled, enrolment))
        draft = None
        if limits and images:
            try:
                draft = FingerprintDraft.fit(
                    model,
                    images,
                    limits,
                    run.seed,
                    run.progress,
                    embedded_texts,
                    embedding_only=embedding_only,
                )
            except UnmarkableError as error:
                has_own_settings = texts or (limits, slots) != (_DEFAULT_LIMITS, DEFAULT_SLOTS)
                # Answers without a fingerprint would cost a try, and could never prove anything.
                if pending.basis or has_own_settings or shadows or embedding_only or answers_only:
                    raise
                logger.warning(f"{error} This registration will have no fingerprint.")
        if draft and pending.basis:
            draft = replace(draft, basis=pending.basis)
        if not issued:
            committed: Encoder | ModelApi | ProbeAnswers = model
            if answers_only and probes:
                probes, committed = answer_probes(model, probes, draft, run.progress)
                _require_same_model(model, identifying, _UNSTEADY_MODEL_ADVICE)
            assert not isinstance(committed, ModelApi)
            basis = draft.basis if draft else None
            request = client.upload_commitment(
                committed,
                enrolled,
                level,
                probes=probes,
                own_split=sampled_split,
                fingerprint=(basis, DetectionSettings.for_basis(basis, slots)) if basis else None,
                adapter=adapter,
                shadows=backbones,
            )
            send = partial(client.post, "/v1/registrations", request, IssuedRegistration)
            issued = pending.ask(
                send,
                basis=basis,
                identifying_answers=identifying,
                reply_bytes=draft.identifying_answers.nbytes if draft else 0,
            )
        most_probes = MAX_PROBES
        if enrolled:
            most_probes = min(most_probes, len(enrolled.members) + len(enrolled.held_out))
        elif sampled_split and not probes:
            most_probes = min(most_probes, 2 * len(sampled_split[0]), 2 * len(sampled_split[1]))
        registration = RegistrationFile.of(issued, draft, shadows, most_probes)
        registration.write(out, mode=0o600)
    return registration


def _refuse_conflicts(
    *, is_api: bool, answers_only: bool, data: str | None, emma: Path | None, texts: Path | None
) -> None:
    if answers_only and not data:
        raise EncoderGuardError(
            "A registration of answers needs --data for its probes, and takes no --enrolment. "
            "To use an enrolment, register the weights."
        )
    if is_api and emma:
        raise EncoderGuardError(
            "An adapter is made for an encoder's weights, which a URL does not show. "
            "Register that ENCODER with --answers-only and --emma."
        )
    if texts and emma:
        raise EncoderGuardError(
            "An adapter changes images and not texts, so no mark could keep the limit on search "
            "by text. Drop --emma or --texts."
        )


def _refuse_fingerprint_options(
    limits: QualityLimits | None, shadows: Sequence[str | Path], *, embedding_only: bool
) -> None:
    if not limits and (shadows or embedding_only):
        option = "--shadow" if shadows else "--embedding-only"
        raise EncoderGuardError(f"{option} is for a fingerprint. Drop --no-fingerprint.")
    if len(shadows) > MAX_SHADOWS:
        raise EncoderGuardError(
            f"--shadow is given {len(shadows)} times, and the limit is {MAX_SHADOWS}. "
            "Keep the backbones that a thief is likeliest to start from."
        )


def _load_shadow_panel(sources: Sequence[str | Path]) -> list[Encoder]:
    """Load the backbones, which are only uploaded, and refuse one that is named twice."""
    panel: dict[str, Encoder] = {}
    for source in sources:
        backbone = load_encoder(source, device="cpu")
        if (earlier := panel.setdefault(backbone.identity, backbone)) is not backbone:
            raise EncoderGuardError(
                f"The shadows {earlier.name} and {backbone.name} are the same encoder. Drop one."
            )
    return list(panel.values())


def _require_known(client: ArbitratorClient, issued: IssuedRegistration) -> None:
    """Refuse to finish a registration that this party could not claim at this arbitrator."""
    with reporting_unknown_entry(client.url, issued.id):
        if issued.answers_only:
            client.get(f"/v1/registrations/{issued.id}", Registration)
        else:  # This route checks a claim, and files none. Earlier arbitrators have it too.
            claim = schemas.ClaimRequest(registration=issued.id, suspect=issued.encoder)
            client.post("/v1/exposures", claim, schemas.Exposure)


def _identifying_answers(model: Encoder | ModelApi) -> Floats:
    """Return the model's 3×d identifying answers, or refuse it before it is given long work."""
    answers = np.array(model.embed(identifying_images()))
    require_informative(answers, model.name)
    if answers.shape[1] > MAX_DIMENSION:
        raise EncoderError(
            f"{model.name} answers with {answers.shape[1]:,} dimensions, and an arbitrator takes "
            f"{MAX_DIMENSION:,} at most."
        )
    return answers


def _require_same_model(model: Encoder | ModelApi, earlier: Floats | None, advice: str) -> None:
    """Refuse a model that no longer gives the `earlier` identifying answers, if there are any."""
    if earlier is None:
        return
    if difference := describe_difference(model.embed(identifying_images()), earlier):
        raise EncoderError(f"{model.name} no longer answers as it did: {difference}. {advice}")


def _sample_to_upload(images: ImageSet, description: str, seed: int) -> ImageSet:
    sample = images.sample(MAX_PROBES, seed)
    logger.info(f"{len(sample):,} of the {len(images):,} {description} will go to the arbitrator.")
    return sample


@contextmanager
def _training_set(
    client: ArbitratorClient, enrolment: Enrolment, folder: Path
) -> Iterator[ImageSet]:
    """Open the training set in the enrolment's folder, or download it if it is not there."""
    with temporary_folder() as scratch:
        if not (path := folder / TRAINING_SET_FILE).is_file():
            path = scratch / TRAINING_SET_FILE
            client.download_training_set(enrolment, path)
        yield reopen_images(path)
