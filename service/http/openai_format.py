"""The JSON format of /v1/embeddings and /v1/classify, which follows OpenAI's embeddings API."""

import json
import re
from functools import partial

import numpy as np
import pybase64
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from pydantic_core import from_json

from encoderguard.api.routes import Route
from encoderguard.api.schemas import (
    Classification,
    ClassifyResponse,
    Embedding,
    EmbeddingsRequest,
    EmbeddingsResponse,
    ImageCount,
    Limits,
    ModelCard,
)
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError, summarise_error
from encoderguard.images.decoder import count_pixels
from encoderguard.images.image_set import FileSource, ImageSet
from service.http.base64_images import decode_image_text
from service.http.limits import check_image_count, check_pixel_total
from service.http.request_body import name_wrong_kind
from service.scheduling.pipeline import ParsedRequest

_SPARE_COMMAS = 100_000  # How many commas a body may have beyond two for each image allowed.
_INPUT_OF_NUMBERS = re.compile(rb'"input"\s{0,99}:[\s\[]{1,999}-?\d')
_EXPECTED_BODY = 'This route takes JSON such as {"input": [IMAGE]}, with each file in base64.'


def require_model(name: str | None, model: ModelCard) -> None:
    """Refuse a request for another model than the one served. None and "default" both mean it."""
    if name is not None and name not in ("default", model.id):
        message = f"There is no model {name[:100]!r}. Use {model.id!r}, or leave it out."
        raise ApiError(404, "model_not_found", message, param="model")


def parse_json_request(body: bytes, model: ModelCard, route: Route) -> ParsedRequest:
    """Parse a JSON body, and check it against the limits by reading each image's header."""
    request = _validate_body(body, model.limits)
    require_model(request.model, model)
    classes = model.classes if route == "classify" else None
    dimension = len(classes) if classes else model.dimension
    if request.dimensions not in (None, dimension):
        message = f"This model gives {dimension} dimensions, and cannot give another number."
        raise ApiError(400, "invalid_dimensions", message, param="dimensions")
    items = request.input if isinstance(request.input, list) else [request.input]
    if not items:
        raise ApiError(400, "invalid_input", "input is empty. Send an image.", param="input")
    check_image_count(len(items), model.limits)
    name = "input[{}]".format
    files, pixel_counts, total = [], [], 0
    for row, item in enumerate(items):
        files.append(decode_image_text(item if isinstance(item, str) else item.image, name(row)))
        pixel_counts.append(count_pixels(files[row], name(row)))
        total += pixel_counts[row]
        check_pixel_total(total, model.limits)
    images = ImageSet("input", FileSource(files.__getitem__, name), np.arange(len(files)))
    as_base64 = request.encoding_format == "base64"
    write_response = partial(_write_response, model=model.id, classes=classes, as_base64=as_base64)
    return ParsedRequest(images, pixel_counts, write_response)


def _validate_body(body: bytes, limits: Limits) -> EmbeddingsRequest:
    # Millions of tiny values would take seconds and gigabytes to parse.
    if body.count(b",") > (most_values := 2 * limits.max_images + _SPARE_COMMAS):
        _refuse_wrong_kind(body)
        _refuse_numbers(body)
        message = (
            f"The body has over {most_values:,} JSON values, and a request may have "
            f"{limits.max_images:,} images. Split it, or leave out the other fields."
        )
        raise ApiError(413, "too_many_images", message, param="input")
    try:
        fields = _from_json(body)
    except (ValueError, RecursionError) as error:
        _refuse_wrong_kind(body)
        raise ApiError(
            400, "invalid_json", f"The body is not JSON: {summarise_error(error)}."
        ) from error
    if isinstance(fields, dict) and fields and "input" not in fields:
        present = ", ".join(repr(name[:40]) for name in list(fields)[:5])
        message = f"The body has {present}, and no 'input'. {_EXPECTED_BODY}"
        raise ApiError(400, "invalid_request", message, param="input")
    try:
        return EmbeddingsRequest.model_validate(fields)
    except ValidationError as error:
        _refuse_numbers(body)
        first = error.errors(include_input=False)[0]
        raise RequestValidationError([{**first, "loc": ("body", *first["loc"])}]) from None


def _refuse_wrong_kind(body: bytes) -> None:
    if kind := name_wrong_kind(body):
        raise ApiError(400, "invalid_json", f"The body is {kind}. {_EXPECTED_BODY}")


def _refuse_numbers(body: bytes) -> None:
    if _INPUT_OF_NUMBERS.search(body):
        message = (
            "input holds numbers, such as token ids, and must hold strings. In LangChain, set "
            "check_embedding_ctx_length=False. Pixels go to the route that ends in /array."
        )
        raise ApiError(400, "invalid_request", message, param="input")


def _from_json(body: bytes) -> object:
    """Parse JSON with pydantic's fast parser, or with Python's for byte-order marks and UTF-16."""
    try:
        return from_json(body, cache_strings=False)
    except ValueError:
        return json.loads(body)


def _write_response(
    rows: Floats, *, model: str, classes: list[str] | None, as_base64: bool
) -> Response:
    """Write N×d embeddings as JSON, or N×K probabilities if the K `classes` are given."""

    def encode(row: Floats) -> list[float] | str:
        if as_base64:
            return pybase64.b64encode_as_string(row.astype("<f4").tobytes())
        values: list[float] = row.tolist()
        return values

    usage = ImageCount(prompt_tokens=len(rows), total_tokens=len(rows))
    answer: EmbeddingsResponse | ClassifyResponse
    if classes:
        labelled = [
            Classification(index=index, label=classes[row.argmax()], probabilities=encode(row))
            for index, row in enumerate(rows)
        ]
        answer = ClassifyResponse(data=labelled, classes=classes, model=model, usage=usage)
    else:
        data = [Embedding(index=index, embedding=encode(row)) for index, row in enumerate(rows)]
        answer = EmbeddingsResponse(data=data, model=model, usage=usage)
    return Response(answer.model_dump_json(), media_type="application/json")
