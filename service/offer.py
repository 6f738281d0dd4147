"""The terms on which one model is sold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from encoderguard.api.hosts import HostList
from encoderguard.defences.emma.adapter import Adapter
from encoderguard.defences.emma.loader import load_emma
from encoderguard.defences.emma.transition import Transition
from encoderguard.fingerprint.mark import Mark
from service.model_options import ModelOptions
from service.settings import DEFAULT_MODEL

_HOST_OPTION = "--image-host"
_NO_HOSTS = HostList((), _HOST_OPTION)


@dataclass(frozen=True)
class Offer:
    """A model's public name, the protections on its answers, and what customers may ask for."""

    name: str = DEFAULT_MODEL
    mark: Mark | None = None
    adapter: Adapter | None = None
    transition: Transition | None = None
    defences: Sequence[str] = ()
    """The defences, as `serve --defence` takes them."""
    dimensions: Sequence[int] = ()
    """The lengths to which customers may have embeddings shortened."""
    image_hosts: HostList = _NO_HOSTS
    """The hosts from which customers' image URLs are fetched."""

    @classmethod
    def read(cls, options: ModelOptions) -> Self:
        """Read the registration and the adapter that a model's options name."""
        registration = options.registration
        mark = Mark.of_registration(registration.expanduser()) if registration else None
        hosts = HostList(options.image_host, _HOST_OPTION)
        adapter, transition = load_emma(options.emma)
        return cls(
            options.name, mark, adapter, transition, options.defence, options.dimensions, hosts
        )
