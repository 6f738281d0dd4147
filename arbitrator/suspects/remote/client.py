"""A client of someone else's embedding API, which is trusted in nothing."""

import base64
import json
import time
from collections.abc import Callable
from typing import Any

import httpx
import numpy as np
from typing_extensions import override

from arbitrator.limits import MAX_DIMENSION
from arbitrator.schemas import RemoteSuspect
from arbitrator.verdicts.verdict import ApiFormat
from encoderguard.api.client import ApiClient
from encoderguard.arrays import Floats, Pixels
from encoderguard.embeddings import require_finite
from encoderguard.errors import ApiError, EncoderError, reported_as
from encoderguard.images.decoder import encode_png

_MAX_ANSWER_BYTES = 32 << 20
_MAX_MESSAGE_LENGTH = 300


def _data_uris(images: list[str]) -> list[str]:
    return [f"data:image/png;base64,{image}" for image in images]


# How each format makes a request's body from images in base64. All answer as OpenAI's API does.
_REQUEST_BODIES: dict[ApiFormat, Callable[[list[str]], dict[str, Any]]] = {
    "encoderguard": lambda images: {"input": _data_uris(images), "encoding_format": "base64"},
    "infinity": lambda images: {"input": _data_uris(images), "modality": "image"},
    "jina": lambda images: {"input": [{"image": image} for image in images]},
}


class RemoteApi(ApiClient):
    """A client of one suspect's API, which bounds the size and the duration of every answer."""

    patience_seconds = 120
    longest_told_wait = 120

    def __init__(self, endpoint: httpx.URL, suspect: RemoteSuspect, key: str | None) -> None:
        super().__init__(str(endpoint.copy_with(raw_path=b"/")), key)
        self._endpoint, self._suspect = str(endpoint), suspect

    def embed(self, images: Pixels, idempotency_key: str) -> Floats:
        """Send N images in one request, and return the API's N×d embeddings."""
        encoded = [base64.b64encode(encode_png(image)).decode() for image in images]
        body = _REQUEST_BODIES[self._suspect.format](encoded)
        if self._suspect.model is not None:
            body["model"] = self._suspect.model
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        # This header lets a request be sent again after a fault. Only EncoderGuard's own service
        # is known not to charge for the repeat.
        if self._suspect.format == "encoderguard":
            headers["Idempotency-Key"] = idempotency_key
        content = json.dumps(body).encode()
        response = self.request("POST", self._endpoint, content=content, headers=headers)
        context = f"{self._endpoint} does not answer in the format {self._suspect.format}"
        with reported_as(EncoderError, context):
            rows = _parse_embeddings(json.loads(response.content), len(images))
        require_finite(rows, self._endpoint)
        return rows

    @override
    def _read(self, response: httpx.Response) -> httpx.Response:
        """Read an answer within the limits, and strike the key out of an error's body.

        Some APIs quote the key, and their words end up in the arbitrator's log.
        """
        content, deadline = bytearray(), time.monotonic() + self.patience_seconds
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > _MAX_ANSWER_BYTES or time.monotonic() > deadline:
                raise EncoderError(f"An answer of {self._endpoint} is too large or too slow.")
        body = bytes(content)
        if self._key and not response.is_success:
            escaped = json.dumps(self._key)[1:-1]
            for spelling in (escaped.replace("/", "\\/"), escaped, self._key):
                body = body.replace(spelling.encode(), b"[the key]")
        kept = {k: v for k, v in response.headers.items() if k in ("retry-after", "x-should-retry")}
        return httpx.Response(
            response.status_code, headers=kept, content=body, request=response.request
        )

    @override
    def _refusal(self, response: httpx.Response) -> ApiError:
        refusal = super()._refusal(response)
        if 300 <= refusal.status < 400:
            message = f"{self._endpoint} answered with a redirect, which is never followed."
        elif refusal.code == "unknown":
            one_line = " ".join(response.text.split())
            message = f"{self._endpoint} answered {refusal.status}: {one_line}"
        else:
            message = str(refusal)
        return ApiError(
            refusal.status, refusal.code, message[:_MAX_MESSAGE_LENGTH], headers=refusal.headers
        )


def _parse_embeddings(answer: Any, count: int) -> Floats:
    if not isinstance(answer, dict) or not isinstance(answer.get("data"), list):
        raise ValueError("its answer has no list named data")
    by_index = {item.get("index", n): item["embedding"] for n, item in enumerate(answer["data"])}
    if len(answer["data"]) != count or by_index.keys() != set(range(count)):
        raise ValueError(f"it did not give one embedding for each of {count} images")
    vectors = [by_index[index] for index in range(count)]
    rows = np.array(
        [np.frombuffer(base64.b64decode(v), "<f4") if isinstance(v, str) else v for v in vectors],
        dtype=np.float32,
    )
    if rows.ndim != 2 or not 0 < rows.shape[1] <= MAX_DIMENSION:
        raise ValueError(f"each embedding must be 1 to {MAX_DIMENSION:,} numbers")
    return rows
