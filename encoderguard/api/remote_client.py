"""A client of another server's embedding API, in any of the remote formats."""

from collections.abc import Iterable, Sequence

import httpx

from encoderguard.api.client import ApiClient
from encoderguard.api.remote_formats import image_request, parse_answer, text_request
from encoderguard.api.routes import RemoteFormat
from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import require_finite
from encoderguard.errors import EncoderError, reported_as
from encoderguard.images.decoder import encode_png


class RemoteClient(ApiClient):
    """A client of the route `endpoint`, which `remote_formats.endpoint_of` finds for an address."""

    def __init__(
        self, endpoint: httpx.URL, form: RemoteFormat, model: str | None, key: str | None
    ) -> None:
        super().__init__(str(endpoint.copy_with(raw_path=b"/")), key)
        self.endpoint, self._form, self._model = str(endpoint), form, model

    def embed(self, images: Iterable[Pixels], idempotency_key: str | None = None) -> Floats:
        """Send N images in one request, and return the API's N×d embeddings."""
        files = list(map(encode_png, images))
        return self._ask(image_request(self._form, files, self._model), len(files), idempotency_key)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Send N texts in one request, and return the API's N×d embeddings."""
        return self._ask(text_request(self._form, texts, self._model), len(texts), None)

    def _ask(self, body: bytes, count: int, idempotency_key: str | None) -> Floats:
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        # This header lets a request be sent again after a fault. Only EncoderGuard's own service
        # is known not to charge for the repeat.
        if idempotency_key and self._form == "encoderguard":
            headers["Idempotency-Key"] = idempotency_key
        response = self.request("POST", self.endpoint, content=body, headers=headers)
        context = f"{self.endpoint} does not answer in the format {self._form}"
        with reported_as(EncoderError, context):
            rows = parse_answer(self._form, response.content, count)
        require_finite(rows, self.endpoint)
        return rows
