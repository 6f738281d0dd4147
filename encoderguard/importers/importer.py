"""Importing a checkpoint: opening it, answering its questions, and building and checking it."""

import logging
from dataclasses import dataclass

from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.importers.choice_resolution import assume_or_ask, find_by_trying
from encoderguard.importers.choices import Choices, as_flag
from encoderguard.importers.sources.checkpoints import CheckpointSource
from encoderguard.importers.sources.detection import open_source
from encoderguard.importers.sources.source import Source
from encoderguard.importers.verification import Agreement, Expectation
from encoderguard.progress import Progress

logger = logging.getLogger(__name__)

# The flags that find the backbone in a checkpoint. No question is asked about them.
_LOCATING_FLAGS = {"arch", "prefix"}


@dataclass(frozen=True)
class ImportResult:
    """An imported encoder, with what the import detected, decided and measured."""

    encoder: Encoder
    findings: dict[str, str]
    """What was detected in the checkpoint, by subject, such as `backbone` or `head`."""
    inferred_flags: list[str]
    """The flags that the user left out, as they were assumed or found."""
    agreement: Agreement | None
    """How closely the encoder gives the expected embeddings, or None if it was not checked."""


def import_checkpoint(
    location: str, given: Choices, expectation: Expectation | None, progress: Progress
) -> ImportResult:
    """Turn the checkpoint at a path, or at `hf:OWNER/NAME`, into an encoder. Nothing is saved.

    With an `expectation`, the choices that were not given are found by trying, and an encoder that
    does not match is refused. Without one, they are assumed, or asked for in an `EncoderError`.
    """
    source, known = open_source(location, given, is_checked=expectation is not None)
    if not isinstance(source, CheckpointSource):
        _refuse_flags(source, given, _LOCATING_FLAGS)
    with reported_as(EncoderError, f"Cannot import {location}"):
        if expectation is None:
            choices = assume_or_ask(source, known)
        else:
            choices = find_by_trying(source, known, expectation, progress)
        asked = {question.field for question in source.questions(choices)}
        unused = given.answered().keys() - asked - _LOCATING_FLAGS
        if isinstance(source, CheckpointSource) and "head_activation" in unused:
            # Scripts give this flag for every checkpoint, whatever its head.
            logger.warning(f"--head-activation has no effect: no head of {source.name} needs one.")
            unused.remove("head_activation")
        _refuse_flags(source, given, unused)
        encoder, findings = source.build(choices), source.findings(choices)
        advice = "which must run in eval mode"
        if encoder.depends_on_batch:
            from encoderguard.importers.sources.onnx_graphs import with_each_image_alone

            encoder, advice = with_each_image_alone(encoder), "which must run each image alone"
            findings["batch"] = "the answers depend on their batch, so each image is run alone"
    encoder.check()
    inferred = [as_flag(f, v) for f, v in choices.answered().items() if f not in given.answered()]
    agreement = expectation.compare(encoder, progress) if expectation else None
    if agreement and agreement.fault:
        closest = f" The closest settings were {' '.join(inferred)}." if inferred else ""
        if encoder.spec.library != "onnx":
            advice += ", or export it to ONNX"
        raise EncoderError(
            f"{location} does not match --expect: {agreement.fault}.{closest} Compare them with "
            f"your code, {advice}. Nothing was written."
        )
    return ImportResult(encoder, findings, inferred, agreement)


def _refuse_flags(source: Source, given: Choices, without_effect: set[str]) -> None:
    """Refuse a given flag that has no effect, or the user would believe that it had one."""
    for field, value in given.answered().items():
        if field in without_effect:
            raise EncoderError(
                f"{as_flag(field, value)} does not apply to {source.name}. Leave it out."
            )
