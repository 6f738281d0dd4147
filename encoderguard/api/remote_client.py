"""A client of another server's embedding API, in any of the remote formats, or its classifier."""

import json
from collections.abc import Iterable, Sequence

import httpx
from typing_extensions import override

from encoderguard.api.client import ApiClient
from encoderguard.api.remote_formats import image_request, parse_answer_and_model, text_request
from encoderguard.api.routes import RemoteFormat, Route
from encoderguard.api.schemas import QUOTA_CODE
from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import MAX_DIMENSION, require_finite
from encoderguard.errors import ApiError, EncoderError, reported_as
from encoderguard.images.decoder import encode_png

_MAX_MESSAGE_LENGTH = 300


class RemoteClient(ApiClient):
    """A client of the route `endpoint`, which `remote_formats.endpoint_of` finds for an address.

    Its errors may quote the API's words, without the key. They are not for relaying to customers.
    """

    max_dimension = MAX_DIMENSION
    """The length of the longest embedding to accept."""
    route_advice = "Check the address, the format and the model's name."
    """What an error advises when the API has no such route."""

    def __init__(
        self, endpoint: httpx.URL, form: RemoteFormat, model: str | None, key: str | None
    ) -> None:
        super().__init__(str(endpoint.copy_with(raw_path=b"/")), key)
        self.endpoint, self._form, self._model = str(endpoint), form, model
        self.answering_model: str | None = None
        """The model's name in the latest answer. It need not be the name that was asked for."""

    def embed(self, images: Iterable[Pixels], idempotency_key: str | None = None) -> Floats:
        """Send N images in one request, and return the API's N×d embeddings."""
        return self.embed_files(list(map(encode_png, images)), idempotency_key)

    def classify(self, images: Iterable[Pixels], idempotency_key: str | None = None) -> Floats:
        """Send N images in one request, and return the API's N×K class probabilities.

        The client's `endpoint` must be the one for the route "classify".
        """
        return self.classify_files(list(map(encode_png, images)), idempotency_key)

    def classify_files(self, files: Sequence[bytes], idempotency_key: str | None = None) -> Floats:
        """Do what `classify` does for N JPEG or PNG files, which are sent as they are."""
        body = image_request(self._form, files, self._model)
        return self._ask(body, len(files), idempotency_key, "classify")

    def embed_files(self, files: Sequence[bytes], idempotency_key: str | None = None) -> Floats:
        """Send N JPEG or PNG files as they are in one request, and return the N×d embeddings."""
        return self._ask(image_request(self._form, files, self._model), len(files), idempotency_key)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        """Send N texts in one request, and return the API's N×d embeddings."""
        return self._ask(text_request(self._form, texts, self._model), len(texts), None)

    def _ask(
        self, body: bytes, count: int, idempotency_key: str | None, route: Route = "embeddings"
    ) -> Floats:
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        # This header lets a request be sent again after a fault. Only EncoderGuard's own service
        # is known not to charge for the repeat.
        if idempotency_key and self._form == "encoderguard":
            headers["Idempotency-Key"] = idempotency_key
        response = self.request("POST", self.endpoint, content=body, headers=headers)
        context = f"{self.endpoint} does not answer in the format {self._form}"
        with reported_as(EncoderError, context):
            rows, self.answering_model = parse_answer_and_model(
                self._form, response.content, count, self.max_dimension, route
            )
        require_finite(rows, self.endpoint)
        return rows

    @override
    def _refusal(self, response: httpx.Response) -> ApiError:
        response = self._without_key(response)
        refusal = super()._refusal(response)
        if 300 <= refusal.status < 400:
            message = f"{self.endpoint} answered with a redirect, which is never followed."
        elif refusal.code == "unknown":
            message = f"{self.endpoint} answered {refusal.status}: {response.text}"
        else:
            message = str(refusal)
        message = " ".join(message.split())[:_MAX_MESSAGE_LENGTH]
        if refusal.status in (404, 405):
            message = f"{message.rstrip('.')}. {self.route_advice}"
        code = QUOTA_CODE if _says_credit_is_spent(response) else refusal.code
        return ApiError(refusal.status, code, message, headers=refusal.headers)

    def _without_key(self, response: httpx.Response) -> httpx.Response:
        """Strike the key out of a refusal. Some APIs quote it, and their words end up in logs."""
        body = response.content
        if self._key:
            escaped = json.dumps(self._key)[1:-1]
            for spelling in (escaped.replace("/", "\\/"), escaped, self._key):
                body = body.replace(spelling.encode(), b"[the key]")
        kept = {k: v for k, v in response.headers.items() if k in ("retry-after", "x-should-retry")}
        return httpx.Response(
            response.status_code, headers=kept, content=body, request=response.request
        )


def _says_credit_is_spent(refusal: httpx.Response) -> bool:
    """Recognise "payment required", Jina's code for it, and a 429 that no wait would mend."""
    return (
        refusal.status_code == 402
        or b"AUTHZ_INSUFFICIENT_BALANCE" in refusal.content
        or (refusal.status_code == 429 and refusal.headers.get("x-should-retry") == "false")
    )
