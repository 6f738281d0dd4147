"""The whole of an import: open, settle, build and check."""

from dataclasses import asdict, dataclass

from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderError, reported_as
from encoderguard.importers.choice_resolution import assume_or_ask, find_by_trying
from encoderguard.importers.choices import Choices, as_flag
from encoderguard.importers.sources.detection import open_source
from encoderguard.importers.sources.source import Source
from encoderguard.importers.verification import Agreement, Expectation
from encoderguard.progress import Progress


@dataclass(frozen=True)
class ImportResult:
    encoder: Encoder
    findings: dict[str, str]
    settled: list[str]
    """The flags that the user left out, as they were assumed or found."""
    agreement: Agreement | None


def import_checkpoint(
    place: str, given: Choices, expectation: Expectation | None, progress: Progress
) -> ImportResult:
    source, known = open_source(place, given, is_checked=expectation is not None)
    with reported_as(EncoderError, f"Cannot import {place}"):
        if expectation is None:
            choices = assume_or_ask(source, known)
        else:
            choices = find_by_trying(source, known, expectation, progress)
        _refuse_idle_flags(source, given, choices)
        encoder = source.build(choices)
    encoder.check()
    stated = asdict(given)
    settled = [
        as_flag(f, v) for f, v in asdict(choices).items() if v is not None and stated[f] is None
    ]
    agreement = expectation.compare(encoder, progress) if expectation else None
    if agreement and agreement.fault:
        closest = f" The closest settings were {' '.join(settled)}." if settled else ""
        raise EncoderError(
            f"{place} does not match --expect: {agreement.fault}.{closest} Compare them with your "
            "code, which must run in eval mode, or export it to ONNX. Nothing was written."
        )
    return ImportResult(encoder, source.findings(choices), settled, agreement)


def _refuse_idle_flags(source: Source, given: Choices, choices: Choices) -> None:
    """A flag that changed nothing would let the user believe that it had."""
    asked = {question.field for question in source.questions(choices)}
    understood = (
        asked | {"arch", "prefix", "position_scaling", "head_activation"} if asked else asked
    )
    for field, value in asdict(given).items():
        if value is not None and field not in understood:
            raise EncoderError(
                f"{as_flag(field, value)} does not apply to {source.name}. Leave it out."
            )
