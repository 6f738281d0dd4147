"""From an account's images to embeddings that are paid for."""

import hashlib
import logging
import threading
import time

from encoderguard.api.wire import Limits, ModelCard
from encoderguard.arrays import Floats
from encoderguard.encoders.encoder import Encoder
from encoderguard.errors import ApiError, EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.records import canonical_json
from service.ledger.interface import Account, Ledger, Receipt

logger = logging.getLogger(__name__)


def describe_model(encoder: Encoder, name: str, limits: Limits) -> ModelCard:
    # Whatever changes an answer belongs here. The hash does not give the identity away.
    revision = hashlib.sha256(canonical_json({"encoder": encoder.identity, "precision": "fp32"}))
    return ModelCard(
        id=name,
        created=int(time.time()),
        dimension=encoder.spec.dimension,
        input_size=encoder.spec.preprocessing.input_size,
        limits=limits,
        revision=revision.hexdigest()[:16],
    )


class Answerer:
    def __init__(self, encoder: Encoder, ledger: Ledger, model: ModelCard) -> None:
        self.ledger = ledger
        self.model = model
        self._encoder = encoder
        self._one_at_a_time = threading.Lock()  # One forward pass already uses every core.

    def receipt(self, idempotency_key: str | None, body: bytes) -> Receipt | None:
        if not idempotency_key:
            return None
        # Under another revision the answer is new, and so not free.
        key = f"{self.model.revision}:{idempotency_key}".encode()
        return Receipt(hashlib.sha256(key).hexdigest(), hashlib.sha256(body).hexdigest())

    def answer(self, account: Account, images: ImageSet, receipt: Receipt | None) -> Floats:
        """Charged after the work and before the answer, so that a failure costs nothing."""
        limit = self.model.limits.max_images
        if len(images) > limit:
            message = (
                f"The request has {len(images):,} images, and the limit is {limit:,}. Split it."
            )
            raise ApiError(413, "too_many_images", message, param="input")
        self.ledger.charge(account.slot, len(images), receipt, dry_run=True)
        embeddings = self._embed(images)
        self.ledger.charge(account.slot, len(images), receipt)
        return embeddings

    def _embed(self, images: ImageSet) -> Floats:
        try:
            with self._one_at_a_time:
                return self._encoder.embed(images)
        except EncoderError as error:
            logger.error("%s", error)
            message = "The encoder returned NaN or misshapen values. Nothing was charged."
            raise ApiError(500, "encoder_failed", message) from error
