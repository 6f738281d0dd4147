"""Finding the encoder, the adapter and the shadow panel that a registration committed.

A check's p is a bound only if nothing that shapes its readings depends on the key. Marked answers
that are taken for clean ones do depend on it, so anything but the committed models is refused.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import ConfigDict

from arbitrator.schemas import Registration
from encoderguard.arrays import Floats
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.encoders.identifying_answers import describe_difference, identifying_images
from encoderguard.errors import EncoderError, EncoderGuardError, require_same_identity
from encoderguard.fingerprint.mark import Mark
from encoderguard.fingerprint.sample import Sample
from encoderguard.images.image_set import ImageSet
from encoderguard.reports.wording import counted
from encoderguard.storage.records import optional_field
from workbench.operations.check.cache import Cache, CachedImages, LazyEncoder
from workbench.operations.model_api import ModelApi

# How far identifying answers may lie from the registered ones, as a share of a mark's length.
_MAX_DEVIATION = 0.3
_ENCODER_ADVICE = "Give the very model that was registered, with no mark, adapter or defence."


class MarkedRegistration(Registration):
    """What a check reads of a `RegistrationFile`, whose own module takes seconds to import."""

    model_config = ConfigDict(extra="ignore")

    shadow_sources: list[str] | None = optional_field()
    mark: Mark | None = optional_field(repr=False)


def require_committed_encoder(mark: Mark, model: LazyEncoder | ModelApi, cache: Cache) -> None:
    """Refuse a model other than the registered one: by its weights, or else by its answers."""
    if isinstance(model, LazyEncoder) and not mark.from_api:
        require_same_identity(
            "The registration", "--encoder", mark.encoder_identity, model.identity, _ENCODER_ADVICE
        )
        return
    if mark.identifying_answers is None:
        raise EncoderGuardError(
            "This registration knows its encoder by the weights alone, and cannot recognise an "
            "API. Give the registered ENCODER as --encoder."
        )
    images = ImageSet.from_array(identifying_images())
    if isinstance(model, ModelApi):
        answers = model.embed(images)
    else:
        rows = np.arange(len(images))
        answers = CachedImages(images, cache).rows(rows, model.identity, model.embed, "")
    if difference := _difference(mark, answers, mark.identifying_answers):
        raise EncoderError(
            f"--encoder {model.name} is not the registered model: {difference}. {_ENCODER_ADVICE}"
        )


def _difference(mark: Mark, found: Floats, expected: Floats) -> str | None:
    """Say how identifying answers differ from the registered ones, by even a part of a mark."""
    if difference := describe_difference(found, expected):
        return difference
    sample = Sample.for_basis(mark.basis, identifying_images(), expected)
    features = mark.basis.features(sample.embeddings, sample.thumbnails)
    marked = mark.marker().mark(expected, features, slot=0)
    deviation = np.linalg.norm(found - expected) / np.linalg.norm(marked - expected)
    if deviation <= _MAX_DEVIATION:
        return None
    return (
        f"its answers to trial images are off by {deviation:.1f} times the length of a mark, "
        "as those of a service or gateway that marks them are"
    )


def committed_adapter(mark: Mark, emma: Path | None) -> Adapter | None:
    """Load the registered adapter, if there is one, and refuse any other."""
    if mark.adapter_identity and not emma:
        raise EncoderGuardError("The registration has an adapter. Give its folder as --emma.")
    if emma and not mark.adapter_identity:
        raise EncoderGuardError("The registration has no adapter. Drop --emma.")
    if not emma:
        return None
    adapter, advice = Adapter.load(emma), "Give the one that was registered as --emma."
    require_same_identity(
        "The registration", "adapter", mark.adapter_identity, adapter.identity, advice
    )
    return adapter


class ShadowPanel:
    """A registration's backbones: the `moved` ones, and the others where they were registered."""

    def __init__(
        self,
        registration: MarkedRegistration,
        moved: Sequence[str | Path],
        cache: Cache,
        device: str,
    ) -> None:
        self._identities = registration.shadow_identities or []
        sources = zip(self._identities, registration.shadow_sources or (), strict=False)
        self._places = {identity: LazyEncoder(each, cache, device) for identity, each in sources}
        for backbone in (LazyEncoder(each, cache, device) for each in moved):
            if backbone.identity not in self._identities:
                raise EncoderGuardError(
                    f"--shadow {backbone.name} is none of the registration's "
                    f"{counted(len(self._identities), 'shadow')}. The panel was fixed by "
                    "`register`, and --shadow only says where one of its backbones is now."
                )
            self._places[backbone.identity] = backbone

    def backbones(self) -> list[LazyEncoder]:
        """Return the backbones in their registered order, or refuse one that is gone or changed."""
        return [self._backbone(number, each) for number, each in enumerate(self._identities, 1)]

    def _backbone(self, number: int, identity: str) -> LazyEncoder:
        place = self._places.get(identity)
        try:
            if place and place.identity == identity:
                return place
            problem = f"is no longer what {place.name} holds" if place else "has no known place"
        except EncoderError:
            problem = f"cannot be loaded from {place and place.name}"
        raise EncoderError(
            f"The registration's shadow {number} {problem}. Say where it is now with --shadow."
        )
