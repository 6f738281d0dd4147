"""A model that is ready to answer, and the choice among a service's models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from encoderguard.api.routes import Route
from encoderguard.api.schemas import ModelCard
from encoderguard.errors import ApiError
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing
from service.engines.interface import Text
from service.engines.upstream.model import UpstreamModel
from service.offer import Offer
from service.scheduling.pipeline import Pipeline
from service.settings import DEFAULT_MODEL


@dataclass(frozen=True)
class ServedModel:
    """One model's description and pipelines, as `model_assembly.assemble_model` builds them."""

    card: ModelCard
    offer: Offer
    image_pipelines: Mapping[Route, Pipeline[ImageSet]]
    """Each route's pipeline. A classifier on the served encoder shares that one's batches."""
    preprocessing: Mapping[Route, Preprocessing]
    """How each route's encoder scales images. It is empty for an upstream, which scales its own."""
    text_pipeline: Pipeline[Sequence[Text]] | None
    upstream: UpstreamModel | None
    unit_length: bool
    """Whether the model's embeddings have length one. It is found out only if any are shortened."""
    encoder_identity: str | None
    """The identity of the model's weights, or None for an upstream whose weights are unknown."""
    marked_routes: frozenset[Route]
    """The routes whose answers carry the offer's mark."""

    def has_encoder_of(self, other: Self) -> bool:
        """Return whether two models have the same weights, or ask one upstream for one model."""
        if self.upstream and other.upstream:
            asked = {(u.name, u.connection.settings.model) for u in (self.upstream, other.upstream)}
            if len(asked) == 1:
                return True
        return self.encoder_identity is not None and self.encoder_identity == other.encoder_identity

    def normalises(self, dimension: int) -> bool:
        """Return whether embeddings of this length are scaled to length one by default."""
        return self.unit_length and dimension < self.card.dimension

    def for_images_alone(self) -> Self:
        """Return the model without its text tower, as its classifier has none."""
        return replace(self, text_pipeline=None)

    @property
    def pipelines(self) -> list[Pipeline[Any]]:
        """Every pipeline once, with that of the encoder's images first."""
        every = [*self.image_pipelines.values(), self.text_pipeline]
        return [each for each in dict.fromkeys(every) if each]


def choose_model(models: Sequence[ServedModel], name: str | None, route: Route) -> ServedModel:
    """Return the model that a request names, or for None and "default" the route's first."""
    on_route = [model for model in models if route in model.image_pipelines]
    for model in on_route:
        if name in (None, DEFAULT_MODEL, model.card.id):
            return model
    names = " or ".join(repr(model.card.id) for model in on_route)
    message = (
        f"There is no model {(name or '')[:100]!r} on this route. Use {names}, or leave it out."
    )
    raise ApiError(404, "model_not_found", message, param="model")
