"""The client of the embedding service."""

from urllib.parse import urlencode

import numpy as np

from encoderguard.api.client import ApiClient
from encoderguard.api.npy import from_npy, to_npy
from encoderguard.api.routes import Route
from encoderguard.api.schemas import NPY_MEDIA_TYPE, Limits, ModelCard, ModelList, Usage
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import EncoderError, EncoderGuardError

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

    def __init__(self, url: str, key: str | None, *, model: str | None = None) -> None:
        """Check the server's address and the API key. Nothing is sent yet.

        `url` is as http://HOST:PORT, and may end in /v1 or /v1/embeddings. `model` names one of
        the service's models. Without it, the client uses the first that the service lists.
        """
        super().__init__(url, key)
        self._model_name = model
        self._listed_name: str | None = None

    def model(self) -> ModelCard:
        """Return the chosen model's description: dimension, input size, limits and revision."""
        cards = self.get("/v1/models", ModelList).data
        # Every service takes "default" for its first model, unless another one has that name.
        by_name = {None: cards[0], "default": cards[0]} | {card.id: card for card in cards}
        if self._model_name not in by_name:
            raise EncoderGuardError(
                f"{self.url} has no model {self._model_name!r}. "
                f"Choose one of these: {', '.join(card.id for card in cards)}."
            )
        return by_name[self._model_name]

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
        path = f"/v1/{route}/array{self._model_query()}"
        response = self.request("POST", path, content=to_npy(images), headers=headers)
        answers = from_npy(response.content, f"The answer of {self.url}")
        if answers.ndim != 2 or len(answers) != len(images):
            raise EncoderError(
                f"{self.url} answered {len(images)} images with the shape {answers.shape}."
            )
        return answers.astype(np.float32)

    def _model_query(self) -> str:
        """Return the part of a URL that picks the model, once the service is known to list it.

        A service of an earlier release ignores that part, and would answer with its only model.
        """
        if self._model_name is None:
            return ""
        self._listed_name = self._listed_name or self.model().id
        return f"?{urlencode({'model': self._listed_name})}"
