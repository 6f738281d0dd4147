"""Answering a source's open questions: by asking, by assuming, or by trying."""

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
_EXACT = 1e-7  # float32's own error. Nothing better can be told from it.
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
    """With the first candidate for each open question, and those questions."""
    opened: list[Question] = []
    while True:
        still_open = (q for q in source.questions(choices) if getattr(choices, q.field) is None)
        if (question := next(still_open, None)) is None:
            return choices, opened
        opened.append(question)
        choices = replace(choices, **{question.field: question.candidates[0]})


def assume_or_ask(source: Source, given: Choices) -> Choices:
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
    """One question at a time, keeping each answer that brings the embeddings closer."""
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
        # Only those that are open now are tried, and a guess can open more.
        opened = [question.field for question in fill_in_choices(source, replace(given, **best))[1]]
        before, fields = best, [f for f in _LARGEST_EFFECT_FIRST if f in opened or f in best]
        for done, field in enumerate(fields):
            progress(f"Trying settings, pass {number}", done + 1, len(fields))
            for guesses in _variations(source, given, best, field, later=fields[done + 1 :]):
                if error_of(best) > _EXACT and error_of(guesses) < error_of(best) - _EXACT / 10:
                    best = guesses
        if best == before or error_of(best) <= _EXACT:
            break
    return fill_in_choices(source, replace(given, **best))[0]


def _variations(
    source: Source, given: Choices, best: dict[str, Any], field: str, later: list[str]
) -> Iterator[dict[str, Any]]:
    """Also without the later guesses, which may only have been making up for this one."""
    for dropped in ({field}, {field, *later}):
        kept = {name: value for name, value in best.items() if name not in dropped}
        for question in fill_in_choices(source, replace(given, **kept))[1]:
            if question.field == field:
                yield from (kept | {field: value} for value in question.candidates)
