"""Answering a source's open questions: by assuming, by asking the user, or by trying candidates."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from encoderguard.errors import EncoderError
from encoderguard.importers.choices import Choices, Question, as_flag
from encoderguard.importers.guess_errors import GuessErrors
from encoderguard.importers.sources.source import Source
from encoderguard.importers.verification import Expectation
from encoderguard.progress import Progress

_Guesses: TypeAlias = dict[str, Any]

_TRIAL_IMAGES = 4
_MIN_ERROR = 1e-7  # An error this small is float32's own, so no guess can improve on it.
_MIN_GAIN = _MIN_ERROR / 10
_MAX_PASSES = 3
_LARGEST_EFFECT_FIRST = (
    "arch",
    "onnx_output",
    "head",
    "feature_axis",
    "pool",
    "leading_tokens",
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
# An ONNX output can be judged only with its best pooling, and one run serves every combination.
_TRIED_TOGETHER = ("onnx_output", "feature_axis", "pool", "leading_tokens")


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

    The first image alone usually settles every question, so the search starts with it.
    """
    errors = GuessErrors(source, expectation)
    best: _Guesses = {}
    for images in sorted({1, min(_TRIAL_IMAGES, len(expectation.images))}):
        best = _improve(source, given, best, partial(errors.mean, images=images), progress)
    choices = fill_in_choices(source, replace(given, **best))[0]
    # A guess may answer a question that a later guess has closed.
    unasked = best.keys() - {question.field for question in source.questions(choices)}
    return replace(choices, **dict.fromkeys(unasked))


def _improve(
    source: Source,
    given: Choices,
    best: _Guesses,
    mean_error: Callable[..., float],
    progress: Progress,
) -> _Guesses:
    """Vary one open question at a time, and keep each answer that lowers `GuessErrors.mean`."""

    def error_of(guesses: _Guesses, limit: float = math.inf) -> float:
        return mean_error(fill_in_choices(source, replace(given, **guesses))[0], limit=limit)

    for number in range(1, _MAX_PASSES + 1):
        # A guess can open more questions, so each pass lists the open ones again.
        opened = [question.field for question in fill_in_choices(source, replace(given, **best))[1]]
        fields = [field for field in _LARGEST_EFFECT_FIRST if field in opened or field in best]
        before = best
        for done, field in enumerate(fields):
            progress(f"Trying settings, pass {number}", done + 1, len(fields))
            for guesses in _variations(source, given, best, field, later=fields[done + 1 :]):
                limit = error_of(best) - _MIN_GAIN
                if error_of(best) > _MIN_ERROR and error_of(guesses, limit) < limit:
                    best = guesses
        if best == before or error_of(best) <= _MIN_ERROR:
            break
    return best


def _variations(
    source: Source, given: Choices, best: _Guesses, field: str, later: list[str]
) -> Iterator[_Guesses]:
    """Yield the best guesses with each candidate for `field`, with and without the `later` guesses.

    Those later guesses may only have been making up for a wrong value of this field.
    """
    together = _TRIED_TOGETHER[_TRIED_TOGETHER.index(field) :] if field in _TRIED_TOGETHER else ()
    for dropped in ({field, *together}, {field, *together, *later}):
        kept = {name: value for name, value in best.items() if name not in dropped}
        yield from _combinations(source, given, kept, together or (field,))


def _combinations(
    source: Source, given: Choices, kept: _Guesses, fields: tuple[str, ...]
) -> Iterator[_Guesses]:
    """Yield the kept guesses with each combination of candidates for the open ones of `fields`."""
    opened = fill_in_choices(source, replace(given, **kept))[1]
    if (question := next((each for each in opened if each.field in fields), None)) is None:
        yield kept
        return
    for value in question.candidates:
        yield from _combinations(source, given, kept | {question.field: value}, fields)
