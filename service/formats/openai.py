"""Requests and answers in OpenAI's embeddings format."""

import json
from functools import partial

import numpy as np
import pybase64
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from pydantic_core import from_json

from encoderguard.api.wire import (
    Embedding,
    EmbeddingsRequest,
    EmbeddingsResponse,
    ImageCount,
    Limits,
    ModelCard,
)
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError, summarise
from encoderguard.images.decoding import count_pixels
from encoderguard.images.image_set import FileSource, ImageSet
from service.formats.base64_images import image_bytes
from service.formats.submission import (
    Submission,
    check_image_count,
    check_pixel_total,
    too_many_images,
)

_SPARE_COMMAS = 100_000


def require_model(name: str | None, model: ModelCard) -> None:
    if name is not None and name not in ("default", model.id):
        message = f"There is no model {name[:100]!r}. Use {model.id!r}, or leave it out."
        raise ApiError(404, "model_not_found", message, param="model")


def read_request(body: bytes, model: ModelCard) -> Submission:
    request = _parse(body, model.limits)
    require_model(request.model, model)
    if request.dimensions not in (None, model.dimension):
        message = f"This model gives {model.dimension} dimensions, and cannot give another number."
        raise ApiError(400, "invalid_dimensions", message, param="dimensions")
    items = request.input if isinstance(request.input, list) else [request.input]
    if not items:
        raise ApiError(400, "invalid_input", "input is empty. Send an image.", param="input")
    check_image_count(len(items), model.limits)
    name = "input[{}]".format
    files, pixel_counts, total = [], [], 0
    for row, item in enumerate(items):
        files.append(image_bytes(item if isinstance(item, str) else item.image, name(row)))
        pixel_counts.append(count_pixels(files[row], name(row)))
        total += pixel_counts[row]
        check_pixel_total(total, model.limits)
    images = ImageSet("input", FileSource(files.__getitem__, name), np.arange(len(files)))
    respond = partial(_respond, model=model.id, as_base64=request.encoding_format == "base64")
    return Submission(images, pixel_counts, respond)


def _parse(body: bytes, limits: Limits) -> EmbeddingsRequest:
    # Millions of tiny values would take seconds and gigabytes to parse.
    if body.count(b",") > 2 * limits.max_images + _SPARE_COMMAS:
        raise too_many_images("far too many", limits)
    try:
        fields = _from_json(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "invalid_json", f"The body is not JSON: {summarise(error)}.") from error
    try:
        return EmbeddingsRequest.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise RequestValidationError([{**first, "loc": ("body", *first["loc"])}]) from None


def _from_json(body: bytes) -> object:
    """pydantic's parser is much the faster. Python's also reads byte-order marks and UTF-16."""
    try:
        return from_json(body, cache_strings=False)
    except ValueError:
        return json.loads(body)


def _respond(embeddings: Floats, *, model: str, as_base64: bool) -> Response:
    def encode(row: Floats) -> list[float] | str:
        if as_base64:
            return pybase64.b64encode_as_string(row.astype("<f4").tobytes())
        values: list[float] = row.tolist()
        return values

    answer = EmbeddingsResponse(
        data=[
            Embedding(index=index, embedding=encode(row)) for index, row in enumerate(embeddings)
        ],
        model=model,
        usage=ImageCount(prompt_tokens=len(embeddings), total_tokens=len(embeddings)),
    )
    return Response(answer.model_dump_json(), media_type="application/json")
