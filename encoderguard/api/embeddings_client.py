"""A customer of the embedding service."""

import numpy as np

from encoderguard.api.client import ApiClient
from encoderguard.api.npy import from_npy, to_npy
from encoderguard.api.routes import Route
from encoderguard.api.schemas import NPY_MEDIA_TYPE, Limits, ModelCard, ModelList, Usage
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderError

_NPY_HEADER_BYTES = 256


def most_in_a_request(image: Pixels, limits: Limits) -> int:
    bounds = [limits.max_images, (limits.max_body_bytes - _NPY_HEADER_BYTES) // image.nbytes]
    if limits.max_request_pixels:
        bounds.append(limits.max_request_pixels // (image.shape[0] * image.shape[1]))
    return max(1, min(bounds))


class EmbeddingsClient(ApiClient):
    def model(self) -> ModelCard:
        return self.get("/v1/models", ModelList).data[0]

    def usage(self) -> Usage:
        return self.get("/v1/usage", Usage)

    def embed(self, images: Pixels, *, idempotency_key: str | None = None) -> Floats:
        """One request, of uint8 N×H×W×C. With a key, repeating it is charged once."""
        return self.ask("embeddings", images, idempotency_key)

    def classify(self, images: Pixels, *, idempotency_key: str | None = None) -> Floats:
        """As `embed`, for the probabilities of `model().classes`."""
        return self.ask("classify", images, idempotency_key)

    def ask(self, route: Route, images: Pixels, idempotency_key: str | None = None) -> Floats:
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
