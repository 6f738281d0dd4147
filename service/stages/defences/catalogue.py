"""The table of defences, and the building of their stages from the values of `--defence`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from encoderguard.api.routes import ON_PROBABILITIES, Route
from encoderguard.errors import EncoderGuardError
from service.stages.defences.baselines import Noise, Rounding, TopK
from service.stages.defences.context import DefenceContext
from service.stages.defences.coverage import Coverage, CoverageWarning
from service.stages.defences.plugin import Plugin
from service.stages.defences.probabilities import RandomNoise, ReverseSigmoid, TopLabel
from service.stages.stage import Stage

EMBEDDING_DEFENCES: dict[str, Callable[[str, DefenceContext], Stage]] = {
    "noise": Noise,
    "round": Rounding,
    "top-k": TopK,
    "coverage": Coverage,
    "coverage-warning": CoverageWarning,
}
PROBABILITY_DEFENCES: dict[str, Callable[[str, DefenceContext], Stage]] = {
    "random-noise": RandomNoise,
    "reverse-sigmoid": ReverseSigmoid,
    "top-label": TopLabel,
    ON_PROBABILITIES: lambda plugin, _: Plugin(plugin),
}
_NEVER_READ_PIXELS = {Rounding.name, TopK.name, CoverageWarning.name}


def any_reads_pixels(texts: Sequence[str]) -> bool:
    """Return whether any of these values of `--defence` may read or hash an image's pixels."""
    return any(text.partition(":")[0] not in _NEVER_READ_PIXELS for text in texts)


def defences_for_route(texts: Sequence[str], route: Route) -> list[str]:
    """Return those values of `--defence` that apply to a route, as each one's name decides."""
    is_classify = route == "classify"
    return [
        text for text in texts if (text.partition(":")[0] in PROBABILITY_DEFENCES) == is_classify
    ]


def build_defences(texts: Sequence[str], context: DefenceContext) -> list[Stage]:
    """Build a stage from each NAME[:VALUE] or MODULE:OBJECT[:VALUE], in the order given."""
    require_one_coverage(texts)
    stages: list[Stage] = []
    known = EMBEDDING_DEFENCES | PROBABILITY_DEFENCES
    for text in texts:
        name, _, value = text.partition(":")
        if name in known:
            position = sum(bool(stage.identity) for stage in stages)
            stages.append(known[name](value, replace(context, position=position)))
        elif name == "emma":
            raise EncoderGuardError("An EMMA adapter comes before the defences. Use --emma DIR.")
        elif value[:1].isidentifier():
            stages.append(Plugin(text))
        else:
            raise EncoderGuardError(
                f"Unknown defence {text!r}. Use one of {', '.join(known)}, or MODULE:OBJECT."
            )
    return stages


def require_one_coverage(texts: Sequence[str]) -> None:
    """Refuse a list of defences in which more than one counts coverage."""
    names = [text.partition(":")[0] for text in texts]
    if names.count(Coverage.name) + names.count(CoverageWarning.name) > 1:
        raise EncoderGuardError("Give one coverage defence. `coverage` warns as well.")
