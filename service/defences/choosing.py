"""The defences by name."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from encoderguard.errors import EncoderGuardError
from service.defences.baselines import Noise, Rounding, TopK
from service.defences.context import Context
from service.defences.coverage import Coverage, CoverageWarning
from service.defences.plugin import Plugin
from service.stages import Stage

DEFENCES: dict[str, Callable[[str, Context], Stage]] = {
    "noise": Noise,
    "round": Rounding,
    "top-k": TopK,
    "coverage": Coverage,
    "coverage-warning": CoverageWarning,
}


def build_defences(texts: Iterable[str], context: Context) -> list[Stage]:
    """From each NAME[:VALUE] or MODULE:OBJECT[:VALUE], in the order in which they will run."""
    stages: list[Stage] = []
    for text in texts:
        name, _, value = text.partition(":")
        if name in DEFENCES:
            place = sum(bool(stage.identity) for stage in stages)
            stages.append(DEFENCES[name](value, replace(context, place=place)))
        elif name == "emma":
            raise EncoderGuardError("An EMMA adapter comes before the defences. Use --emma DIR.")
        elif value[:1].isidentifier():
            stages.append(Plugin(text))
        else:
            raise EncoderGuardError(
                f"Unknown defence {text!r}. Use one of {', '.join(DEFENCES)}, or MODULE:OBJECT."
            )
    if sum(isinstance(stage, CoverageWarning) for stage in stages) > 1:
        raise EncoderGuardError("Give one coverage defence. `coverage` warns as well.")
    return stages
