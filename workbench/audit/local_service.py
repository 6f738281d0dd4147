"""The real service on a loopback port, with a ledger that lasts as long as it does."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from encoderguard.api.embeddings_client import EmbeddingsClient, most_in_a_request
from encoderguard.api.routes import Route
from encoderguard.arrays import Floats, Pixels
from encoderguard.classifiers.classifier import Classifier
from encoderguard.classifiers.head import Head
from encoderguard.defences.emma.loader import load_emma
from encoderguard.encoders.encoder import Encoder
from encoderguard.fingerprint.mark import Mark
from encoderguard.images.image_set import ImageSet
from encoderguard.images.preprocessing import Preprocessing, fitting_size
from service.engines.engine import Engine
from service.factory import assemble_service
from service.ledger.sqlite_ledger import SqliteLedger
from service.settings import Settings
from service.stages.defences.context import DefenceContext
from workbench.audit.records import Setting
from workbench.runtime.servers import service_in_thread

_SETTINGS = Settings(max_images=64, max_request_pixels=1 << 30, lease_seconds=600, drain_seconds=1)


class _SeededLedger(SqliteLedger):
    """So that an audit's seed fixes the noise too."""

    def __init__(self, folder: Path, seed: int) -> None:
        super().__init__(folder)
        self._seed = seed

    def noise_secret(self) -> str:
        return f"audit {self._seed}"


@contextmanager
def scratch_context(encoder: Encoder, seed: int) -> Iterator[DefenceContext]:
    with tempfile.TemporaryDirectory(prefix="encoderguard-audit-") as folder:
        yield DefenceContext(
            encoder.identity, encoder.spec.dimension, _SeededLedger(Path(folder), seed)
        )


@contextmanager
def open_market(
    encoder: Encoder, mark: Mark | None, setting: Setting, seed: int, head: Head | None = None
) -> Iterator[Callable[[int | None], EmbeddingsClient]]:
    """Yields a function that opens an account with a budget. With a head, the setting is for it."""
    prepare = encoder.spec.preprocessing.prepare
    engine = Engine(prepare, encoder.embed_prepared, "audit", "fp32", "", _SETTINGS.max_images, 1)
    adapter, transition = load_emma(Path(setting.emma) if setting.emma else None)
    with scratch_context(encoder, seed) as context, _errors_only("service"), ExitStack() as stack:
        ledger = context.ledger
        service = assemble_service(
            encoder,
            ledger,
            _SETTINGS,
            lambda _: engine,
            classifier=Classifier(encoder, head) if head else None,
            mark=mark,
            adapter=adapter,
            transition=transition,
            defences=setting.defences,
        )
        url = stack.enter_context(service_in_thread(service))

        def open_account(budget: int | None) -> EmbeddingsClient:
            key = ledger.create(f"account {len(ledger.accounts())}", budget)
            return stack.enter_context(EmbeddingsClient(url, key))

        yield open_account


@contextmanager
def _errors_only(package: str) -> Iterator[None]:
    logger = logging.getLogger(package)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def as_sent(images: ImageSet, encoder: Encoder) -> Pixels:
    size = fitting_size(images, encoder.spec.preprocessing.input_size)
    return Preprocessing.square(size).prepare_all(images)


def buy_answers(client: EmbeddingsClient, pixels: Pixels, route: Route = "embeddings") -> Floats:
    size = most_in_a_request(pixels[0], client.model().limits)
    starts = range(0, len(pixels), size)
    return np.concatenate([client.ask(route, pixels[n : n + size]) for n in starts])
