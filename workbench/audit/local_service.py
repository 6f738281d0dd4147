"""The real service on a loopback port, with a temporary ledger, and buying answers from it."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from typing_extensions import override

from encoderguard.api.embeddings_client import EmbeddingsClient, max_images_per_request
from encoderguard.api.routes import Route
from encoderguard.arrays import Floats, Pixels
from encoderguard.classifiers.classifier import Classifier
from encoderguard.classifiers.head import Head
from encoderguard.defences.emma.loader import load_emma
from encoderguard.encoders.encoder import Encoder
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_input_size
from service.engines.engine import Engine
from service.factory import assemble_service
from service.ledger.sqlite_ledger import SqliteLedger
from service.model_assembly import LocalModel
from service.offer import Offer
from service.settings import Settings
from service.stages.defences.context import DefenceContext
from workbench.audit.records import Setting
from workbench.runtime.servers import service_in_thread

OpenAccount = Callable[[int | None], EmbeddingsClient]
"""Opens an account with a budget of queries, or None for no limit, and returns its client."""

_SERVICE_LOGGER = logging.getLogger("service")
_SETTINGS = Settings(max_images=64, max_request_pixels=1 << 30, lease_seconds=600, drain_seconds=1)


class _SeededLedger(SqliteLedger):
    """A ledger whose secret comes from the audit's seed, so that the seed fixes the noise too."""

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__(folder)
        self._seed = seed

    @override
    def secret(self) -> str:
        return f"audit {self._seed}"


@contextmanager
def scratch_context(encoder: Encoder, seed: int) -> Iterator[DefenceContext]:
    """Yield a context to build defences in, whose ledger is deleted afterwards."""
    with tempfile.TemporaryDirectory(prefix="encoderguard-audit-") as folder:
        ledger = _SeededLedger(Path(folder), seed)
        yield DefenceContext(encoder.identity, encoder.spec.dimension, ledger)


@contextmanager
def local_service(
    encoder: Encoder,
    setting: Setting,
    seed: int,
    mark: Mark | None = None,
    head: Head | None = None,
) -> Iterator[OpenAccount]:
    """Serve an encoder with a defence and a mark, and yield a function that opens an account.

    With a head, the service is a classifier's, and the setting defends its probabilities.
    """
    prepare = encoder.spec.preprocessing.prepare
    engine = Engine(prepare, encoder.embed_prepared, "audit", "fp32", "", _SETTINGS.max_images, 1)
    adapter, transition = load_emma(Path(setting.emma) if setting.emma else None)
    with scratch_context(encoder, seed) as context, ExitStack() as stack:
        stack.callback(_SERVICE_LOGGER.setLevel, _SERVICE_LOGGER.level)
        _SERVICE_LOGGER.setLevel(logging.ERROR)
        ledger = context.ledger
        model = LocalModel(encoder, lambda _: engine, Classifier(encoder, head) if head else None)
        offer = Offer(mark=mark, adapter=adapter, transition=transition, defences=setting.defences)
        service = assemble_service([(model, offer)], ledger, _SETTINGS)
        url = stack.enter_context(service_in_thread(service))

        def open_account(budget: int | None) -> EmbeddingsClient:
            slot = len(ledger.accounts())
            key = ledger.create(f"account {slot}", budget, slot=slot)
            return stack.enter_context(EmbeddingsClient(url, key))

        yield open_account


def pixels_to_send(images: ImageSet, encoder: Encoder) -> Pixels:
    """Return the images as an N×S×S×3 array, at the size in which a customer would send them."""
    size = fitting_input_size(images, encoder.spec.preprocessing.input_size)
    return Preprocessing.square(size).prepare_all(images)


def ask_in_batches(client: EmbeddingsClient, pixels: Pixels, route: Route = "embeddings") -> Floats:
    """Send N×H×W×3 images in the largest requests allowed, and return an answer's row for each."""
    size = max_images_per_request(pixels[0], client.model().limits)
    starts = range(0, len(pixels), size)
    return np.concatenate([client.ask(route, pixels[n : n + size]) for n in starts])
