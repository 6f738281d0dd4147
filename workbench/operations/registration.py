"""Registering an encoder with an arbitrator, and the file that the owner keeps."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from arbitrator import schemas
from arbitrator.client import ArbitratorClient
from arbitrator.dataset_inference.outcomes import InferenceSettings
from arbitrator.schemas import DEFAULT_LEVEL, Enrolment, IssuedRegistration, Registration
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.encoders.loader import load_encoder
from encoderguard.fingerprint.basis_fit import UnmarkableError
from encoderguard.fingerprint.detection.outcomes import DetectionSettings
from encoderguard.fingerprint.draft import FingerprintDraft
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.settings import DEFAULT_SLOTS, MAX_PROBES, MarkCost, QualityLimits
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images, reopen_images
from encoderguard.run_options import RunOptions
from encoderguard.storage.files import check_output_file
from encoderguard.storage.records import canonical_hash, optional_field
from encoderguard.storage.temporary import temporary_folder
from workbench.operations.enrolment import TRAINING_SET_FILE, read_enrolment
from workbench.operations.pending import Pending, reporting_unknown_entry

logger = logging.getLogger(__name__)

_DEFAULT_LIMITS = QualityLimits()


class RegistrationFile(Registration):
    """The owner's copy of a registration.

    With a mark it is a secret: whoever reads it can remove the mark, or forge any slot's mark.
    """

    cost: MarkCost | None = optional_field()
    mark: Mark | None = optional_field(repr=False)

    @classmethod
    def of(cls, issued: IssuedRegistration, draft: FingerprintDraft | None) -> Self:
        """Complete the fingerprint's draft, if there is one, with the key that was issued."""
        fields = {name: value for name, value in issued if name != "key"}
        if not (draft and issued.key and issued.fingerprint):
            return cls(**fields)
        mark, marked = draft.mark(
            issued.key, issued.encoder_identity, issued.adapter_identity, issued.fingerprint.slots
        )
        return cls(**fields, cost=draft.cost(marked), mark=mark)

    def public_fields(self) -> dict[str, Any]:
        """Return the fields that are safe to print, which are all but the mark."""
        return self.model_dump(mode="json", exclude={"mark"})


def register_encoder(
    client: ArbitratorClient,
    encoder: str | Path,
    out: Path,
    *,
    enrolment: Path | None = None,
    data: str | None = None,
    own_split: tuple[str, str, InferenceSettings] | None = None,
    emma: Path | None = None,
    level: float = DEFAULT_LEVEL,
    limits: QualityLimits | None = _DEFAULT_LIMITS,
    slots: int = DEFAULT_SLOTS,
    finish: Path | None = None,
    run: RunOptions,
) -> RegistrationFile:
    """Fit a fingerprint, commit it and the encoder to an arbitrator, and write the file `out`.

    The fingerprint is fitted on the training set of `enrolment`, or else on `data`, or else on the
    members of `own_split`, which is the owner's members, held-out images and their settings. With
    `limits` None there is no fingerprint. An encoder that cannot be marked is registered without
    one, unless `limits` or `slots` differ from their defaults.

    If an earlier run got its key and then failed, that registration is finished, and only `limits`
    may differ. `finish` names its file, if that does not lie beside `out`.
    """
    check_output_file(out, force=run.force)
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
        probes = _sample_to_upload(images, "images", run.seed)

    client.check_access()
    loaded = load_encoder(encoder, device=run.device)
    if adapter:
        adapter.require_made_for(loaded.identity)
    inputs = [
        [loaded.identity, adapter and adapter.identity, enrolled and enrolled.id],
        [each.hashes() for each in (probes, *(sampled_split or ())[:2]) if each],
        [own_split and own_split[2].model_dump(mode="json"), level, limits and slots, run.seed],
    ]
    pending = Pending(IssuedRegistration, out, canonical_hash(inputs), finish)
    with pending.until_written(), ExitStack() as stack:
        if issued := pending.reply:
            _require_known(client, issued)
        if limits and enrolment and enrolled:
            logger.info("The enrolled images will be the probes, so no more leave this machine.")
            images = stack.enter_context(_training_set(client, enrolled, enrolment))
        draft = None
        if limits and images:
            try:
                draft = FingerprintDraft.fit(loaded, images, limits, run.seed, run.progress)
            except UnmarkableError as error:
                if pending.basis or (limits, slots) != (_DEFAULT_LIMITS, DEFAULT_SLOTS):
                    raise
                logger.warning(f"{error} This registration will have no fingerprint.")
        if draft and pending.basis:
            draft = replace(draft, basis=pending.basis)
        if not issued:
            request = client.upload_commitment(
                loaded,
                enrolled,
                level,
                probes=probes,
                own_split=sampled_split,
                fingerprint=(draft.basis, DetectionSettings(slots=slots)) if draft else None,
                adapter=adapter,
            )
            send = partial(client.post, "/v1/registrations", request, IssuedRegistration)
            issued = pending.ask(send, basis=draft.basis if draft else None)
        registration = RegistrationFile.of(issued, draft)
        registration.write(out, mode=0o600)
    return registration


def _require_known(client: ArbitratorClient, issued: IssuedRegistration) -> None:
    """Refuse to finish a registration that this party could not claim at this arbitrator."""
    claim = schemas.ClaimRequest(registration=issued.id, suspect=issued.encoder)
    with reporting_unknown_entry(client.url, issued.id):
        # This route checks a claim, and files none.
        client.post("/v1/exposures", claim, schemas.Exposure)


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
