"""The defences that `audit --defence` takes, and the strengths at which it tries them.

A part of a stack either comes with its value, such as `noise:0.1` or `emma:DIR`, or is fitted.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from encoderguard.arrays import Floats
from encoderguard.classifiers.head import Head
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.settings import DEFAULT_TIES
from encoderguard.defences.emma.transition import Transition
from encoderguard.embeddings import MAX_DIMENSION
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import EncoderGuardError
from service.stages.defences.catalogue import (
    EMBEDDING_DEFENCES,
    PROBABILITY_DEFENCES,
    build_defences,
    require_one_coverage,
)
from workbench.audit.local_service import scratch_context
from workbench.audit.plan import parts_of

ENCODER_EMMA_OPTIONS: dict[str, dict[str, bool]] = {
    "emma": {},
    "emma-no-offset": {"offset": False},
    "emma-neighbours": {"neighbours": True},
    "emma-adaptive": {"neighbours": True, "adaptive": True},
}
"""The `AdapterSettings` of each variant of EMMA for an encoder."""

TIES_ALONE = "ties-alone"
"""The variant of EMMA for a classifier that ties classes together and learns nothing."""
CLASSIFIER_EMMA_TIES = {
    "emma": DEFAULT_TIES,
    "emma-pairs": 2,
    "emma-no-ties": 1,
    "emma-all-tied": MAX_DIMENSION,
    TIES_ALONE: DEFAULT_TIES,
}
"""The most classes in one tie, for each variant of EMMA for a classifier."""


def _noise_shares(embeddings: Floats) -> list[float]:
    return [float(f"{share:.2g}") for share in np.geomspace(0.01, 3, 63)]


def _rounding_decimals(embeddings: Floats) -> list[int]:
    coarsest = int(np.clip(-math.ceil(math.log10(np.abs(embeddings).max())) + 1, -6, 5))
    return list(range(coarsest + 4, coarsest - 1, -1))


def _top_k_counts(embeddings: Floats) -> list[int]:
    return sorted({round(k) for k in np.geomspace(1, embeddings.shape[1], 31)}, reverse=True)


ENCODER_STRENGTHS: dict[str, Callable[[Floats], Sequence[float]]] = {
    "noise": _noise_shares,
    "round": _rounding_decimals,
    "top-k": _top_k_counts,
}
"""For each baseline, a function from N×d embeddings to the values to try, from weak to strong."""
CLASSIFIER_STRENGTHS = {
    "random-noise": np.arange(501) / 1000,
    "reverse-sigmoid": np.arange(20_001) / 10_000,
}
"""For each of a classifier's baselines, the values to try, from weak to strong."""


def is_fitted_to_classifier(part: str) -> bool:
    """Return whether the audit must choose the strength of this part of a classifier's defence."""
    return part in CLASSIFIER_EMMA_TIES or part in CLASSIFIER_STRENGTHS


def check_encoder_defence(defence: str, encoder: Encoder) -> dict[str, str]:
    """Refuse a defence that `serve` would refuse, and return a hash of each part with a value."""
    identities, parts = {}, parts_of(defence)
    require_one_coverage(parts)
    for position, part in enumerate(parts):
        name, _, value = part.partition(":")
        if position > 0 and name in ENCODER_EMMA_OPTIONS:
            raise EncoderGuardError(f"In {defence}, the adapter must come first, and only once.")
        if name in PROBABILITY_DEFENCES:
            raise EncoderGuardError(f"{name} defends a classifier, and this is not one.")
        if name == "emma" and value:
            (adapter := Adapter.load(Path(value))).require_made_for(encoder.identity)
            identities[part] = adapter.identity
        elif value:
            identities[part] = _stage_identity(part, encoder)
        elif name not in (known := [*ENCODER_EMMA_OPTIONS, *EMBEDDING_DEFENCES]):
            names = ", ".join(known)
            raise EncoderGuardError(f"Unknown defence {part!r}. Use {names}, or MODULE:OBJECT.")
    return identities


def check_classifier_defence(defence: str, encoder: Encoder, head: Head) -> dict[str, str]:
    """Refuse a defence that `serve` would refuse, and return a hash of each part not to fit."""
    identities = {}
    for position, part in enumerate(parts_of(defence)):
        name, _, value = part.partition(":")
        if position > 0 and name in CLASSIFIER_EMMA_TIES:
            raise EncoderGuardError(f"In {defence}, EMMA must come first, and only once.")
        if name == "emma" and value:
            (transition := Transition.load(Path(value))).require_made_for(head)
            identities[part] = transition.identity
        elif name not in PROBABILITY_DEFENCES and part not in CLASSIFIER_EMMA_TIES:
            names = ", ".join([*CLASSIFIER_EMMA_TIES, *PROBABILITY_DEFENCES])
            raise EncoderGuardError(
                f"{part!r} is no defence of a classifier. Use {names}:MODULE:OBJECT."
            )
        elif not is_fitted_to_classifier(part):
            identities[part] = _stage_identity(part, encoder)
    return identities


def _stage_identity(part: str, encoder: Encoder) -> str:
    with scratch_context(encoder, 0) as context:
        return build_defences([part], context)[0].identity
