"""The client of the embedding service."""

import numpy as np

from encoderguard.api.client import ApiClient
from encoderguard.api.npy import from_npy, to_npy
from encoderguard.api.routes import Route
from encoderguard.api.schemas import NPY_MEDIA_TYPE, Limits, ModelCard, ModelList, Usage
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderError

_NPY_HEADER_BYTES = 256


def max_images_per_request(image: Pixels, limits: Limits) -> int:
    """Return how many images of the size of `image` (H×W×C) the limits allow in one request."""
    bounds = [limits.max_images, (limits.max_body_bytes - _NPY_HEADER_BYTES) // image.nbytes]
    if limits.max_request_pixels:
        bounds.append(limits.max_request_pixels // (image.shape[0] * image.shape[1]))
    return max(1, min(bounds))


class EmbeddingsClient(ApiClient):
    """A client of an EncoderGuard embedding service, for the account whose key it is given.

        with EmbeddingsClient("http://127.0.0.1:8000", key) as client:
            embeddings = client.embed(images)  # N×H×W×3 uint8 in, N×d float32 out

    Each image is charged to the account's budget. The client waits and tries again when the
    service asks it to. A refusal, or a service that cannot be reached, raises `EncoderGuardError`.
    """

    def model(self) -> ModelCard:
        """Return the served model's description: dimension, input size, limits and revision."""
        return self.get("/v1/models", ModelList).data[0]

    def usage(self) -> Usage:
        """Return the account's budget, and how much of it is used and remains, in images."""
        return self.get("/v1/usage", Usage)

    def embed(self, images: Pixels, *, idempotency_key: str | None = None) -> Floats:
        """Return the N×d float32 embeddings of N×H×W×C uint8 images.

        The images go in one request, which must keep within `model().limits`. With an
        `idempotency_key`, the request is sent again after a dropped connection, and repeating it is
        charged only once.
        """
        return self.ask("embeddings", images, idempotency_key)

    def classify(self, images: Pixels, *, idempotency_key: str | None = None) -> Floats:
        """Return the N×K float32 class probabilities of N×H×W×C uint8 images.

        The columns are in the order of `model().classes`. Limits and `idempotency_key` are as for
        `embed`.
        """
        return self.ask("classify", images, idempotency_key)

    def ask(self, route: Route, images: Pixels, idempotency_key: str | None = None) -> Floats:
        """Do what `embed` does if `route` is "embeddings", and what `classify` does otherwise."""
        headers = {"Content-Type": NPY_MEDIA_TYPE}
        if idempotency_key is not None:
            headers["Idempotency-Key"] = idempotency_key
        response = self.request(
            "POST", f"/v1/{route}/array", content=to_npy(images), headers=headers
        )
        answers = from_npy(response.content, f"The answer of {self.url}")
        if answers.ndim != 2 or len(answers) != len(images):
            raise EncoderError(
                f"{self.url} answered {len(images)} images with the shape {answers.shape}."
            )
        return answers.astype(np.float32)
