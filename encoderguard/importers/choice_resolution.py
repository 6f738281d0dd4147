"""Answering a source's open questions: by assuming, by asking the user, or by trying candidates."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from encoderguard.errors import EncoderError
from encoderguard.importers.choices import Choices, Question, as_flag
from encoderguard.importers.sources.source import Source
from encoderguard.importers.verification import Expectation
from encoderguard.progress import Progress

_TRIAL_IMAGES = 4
_MIN_ERROR = 1e-7  # An error this small is float32's own, so no guess can improve on it.
_MIN_GAIN = _MIN_ERROR / 10
_MAX_PASSES = 3
_LARGEST_EFFECT_FIRST = (
    "onnx_output",
    "head",
    "pool",
    "attention_heads",
    "head_activation",
    "max_pool",
    "stem_padding",
    "input_size",
    "normalisation",
    "resize",
    "squash",
    "position_scaling",
    "interpolation",
    "crop_rounding",
    "unit_length",
)


def fill_in_choices(source: Source, choices: Choices) -> tuple[Choices, list[Question]]:
    """Answer open questions with their first candidates. Return the choices and the questions."""
    opened: list[Question] = []
    while True:
        still_open = (q for q in source.questions(choices) if getattr(choices, q.field) is None)
        if (question := next(still_open, None)) is None:
            return choices, opened
        opened.append(question)
        choices = replace(choices, **{question.field: question.candidates[0]})


def assume_or_ask(source: Source, given: Choices) -> Choices:
    """Assume the usual answers, or raise `EncoderError` naming every flag that must be given."""
    choices, opened = fill_in_choices(source, given)
    if needed := [as_flag(q.field, f"({q.hint})") for q in opened if q.hint]:
        raise EncoderError(
            f"{source.name} holds {source.findings(choices)['backbone']}. The file cannot tell the "
            f"rest, so add {'; '.join(needed)}. Or let --check DATA --expect FILE.npy find out."
        )
    return choices


def find_by_trying(
    source: Source, given: Choices, expectation: Expectation, progress: Progress
) -> Choices:
    """Return the choices whose embeddings of the first few images are closest to those expected.

    This varies one open question at a time, and keeps each answer that brings them closer.
    """
    trial = expectation.first(_TRIAL_IMAGES)
    errors: dict[Choices, float] = {}

    def error_of(guesses: dict[str, Any]) -> float:
        choices = fill_in_choices(source, replace(given, **guesses))[0]
        if choices not in errors:
            try:
                errors[choices] = trial.compare(source.build(choices)).error
            except EncoderError:
                errors[choices] = math.inf  # If the best fails too, its error is raised later.
        return errors[choices]

    best: dict[str, Any] = {}
    for number in range(1, _MAX_PASSES + 1):
        # A guess can open more questions, so each pass lists the open ones again.
        opened = [question.field for question in fill_in_choices(source, replace(given, **best))[1]]
        fields = [field for field in _LARGEST_EFFECT_FIRST if field in opened or field in best]
        before = best
        for done, field in enumerate(fields):
            progress(f"Trying settings, pass {number}", done + 1, len(fields))
            for guesses in _variations(source, given, best, field, later=fields[done + 1 :]):
                if error_of(best) > _MIN_ERROR and error_of(guesses) < error_of(best) - _MIN_GAIN:
                    best = guesses
        if best == before or error_of(best) <= _MIN_ERROR:
            break
    return fill_in_choices(source, replace(given, **best))[0]


def _variations(
    source: Source, given: Choices, best: dict[str, Any], field: str, later: list[str]
) -> Iterator[dict[str, Any]]:
    """Yield the best guesses with each candidate for `field`, with and without the `later` guesses.

    Those later guesses may only have been making up for a wrong value of this field.
    """
    for dropped in ({field}, {field, *later}):
        kept = {name: value for name, value in best.items() if name not in dropped}
        for question in fill_in_choices(source, replace(given, **kept))[1]:
            if question.field == field:
                yield from (kept | {field: value} for value in question.candidates)
