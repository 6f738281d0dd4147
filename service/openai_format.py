"""Requests and answers in OpenAI's embeddings format."""

import base64
import re
from urllib.parse import unquote

import numpy as np

from encoderguard.api.wire import (
    Embedding,
    EmbeddingsRequest,
    EmbeddingsResponse,
    ImageCount,
    ImageInput,
    ModelCard,
)
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError
from encoderguard.images.image_set import FileSource, ImageSet
from encoderguard.images.readers.image_files import suffix_for

_URL_SAFE_TO_STANDARD = str.maketrans("-_", "+/", " \t\r\n=")


def read_request(request: EmbeddingsRequest, model: ModelCard) -> ImageSet:
    if request.model not in (None, "default", model.id):
        message = f"There is no model {request.model[:100]!r}. Use {model.id!r}, or leave it out."
        raise ApiError(404, "model_not_found", message, param="model")
    if request.dimensions not in (None, model.dimension):
        message = f"This model gives {model.dimension} dimensions, and cannot give another number."
        raise ApiError(400, "invalid_dimensions", message, param="dimensions")
    items = request.input if isinstance(request.input, list) else [request.input]
    if not items:
        raise ApiError(400, "invalid_input", "input is empty. Send an image.", param="input")
    source = FileSource(
        read=lambda row: _image_bytes(items[row], f"input[{row}]"),
        describe=lambda row: f"input[{row}]",
    )
    return ImageSet("input", source, np.arange(len(items)))


def _image_bytes(item: str | ImageInput, name: str) -> bytes:
    text = (item if isinstance(item, str) else item.image).strip()
    if re.match(r"[a-z][a-z0-9+.-]{0,20}://", text, re.IGNORECASE):
        message = f"{name} is a URL, and this service fetches none. Send the image as base64."
        raise ApiError(400, "url_not_supported", message, param="input")
    is_data_uri = text[:5].lower() == "data:"
    payload = unquote(text.partition(",")[2]) if is_data_uri else text
    try:
        # Tools differ in alphabet, padding and line breaks.
        digits = payload.translate(_URL_SAFE_TO_STANDARD)
        content = base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        content = None
    if content is None and is_data_uri:
        message = f"{name} is a data URI whose content is not valid base64."
        raise ApiError(400, "invalid_image", message, param="input")
    # Plain words are often valid base64 too.
    if content is None or not (is_data_uri or suffix_for(content)):
        message = (
            f"{name} is text or a corrupt image, and this service embeds only images. "
            "Send an image file as base64, or as a data URI."
        )
        raise ApiError(400, "invalid_image", message, param="input")
    return content


def write_response(
    embeddings: Floats, request: EmbeddingsRequest, model: ModelCard
) -> EmbeddingsResponse:
    def encode(row: Floats) -> list[float] | str:
        if request.encoding_format == "base64":
            return base64.b64encode(row.astype("<f4").tobytes()).decode()
        values: list[float] = row.tolist()
        return values

    return EmbeddingsResponse(
        data=[
            Embedding(index=index, embedding=encode(row)) for index, row in enumerate(embeddings)
        ],
        model=model.id,
        usage=ImageCount(prompt_tokens=len(embeddings), total_tokens=len(embeddings)),
    )
