"""The JSON format of /v1/embeddings and /v1/classify, which follows OpenAI's embeddings API."""

from collections.abc import Sequence
from typing import Any, cast

from fastapi import Response
from pydantic_core import to_json

from encoderguard.api.routes import Route
from encoderguard.api.schemas import EmbeddingsRequest, EmbeddingType, ImageInput, Input, TextInput
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError
from encoderguard.texts import Truncation
from service.engines.interface import TextOptions
from service.http.input_strings import read_image, read_string, read_text
from service.http.json_body import parse_fields, refuse_fields, validate_fields
from service.http.limits import check_image_count
from service.http.parsed_request import Item, ParsedRequest, ResponseWriter, checked_dimension
from service.served_model import ServedModel, choose_model
from service.stages.output_shape import encode_rows, shorten

_EXPECTED_BODY = 'This route takes JSON such as {"input": [IMAGE]}, with each file in base64.'
_INPUT_KEYS = {"image", "bytes", "url", "text"}
# What other servers would embed together with a text in the same object.
_MEDIA_KEYS = {"image_url", "image_base64", "images", "audio", "video", "pdf"}
# A field that changes no local answer, but would change that of an upstream of this format.
_FIELD_OF_UPSTREAM = {"jina": "task", "cohere": "input_type"}


def parse_openai_request(body: bytes, models: Sequence[ServedModel], route: Route) -> ParsedRequest:
    """Parse a JSON body, and check its fields against the model that it names."""
    limits = models[0].card.limits
    fields = parse_fields(body, limits, _EXPECTED_BODY)
    if isinstance(fields, dict) and fields and "input" not in fields:
        present = ", ".join(repr(name[:40]) for name in list(fields)[:5])
        message = f"The body has {present}, and no 'input'. {_EXPECTED_BODY}"
        raise ApiError(400, "invalid_request", message, param="input")
    request = validate_fields(fields, EmbeddingsRequest, body)
    model = choose_model(models, request.model, route)
    if model.upstream and (field := _FIELD_OF_UPSTREAM.get(model.upstream.format)):
        refuse_fields(fields, [field])
    inputs = request.input if isinstance(request.input, list) else [request.input]
    if not inputs:
        raise ApiError(400, "invalid_input", "input is empty. Send an image.", param="input")
    check_image_count(len(inputs), limits)
    _refuse_mixed_inputs(fields["input"])
    if route == "classify":
        write_response = _classification_writer(request, fields, model)
        model = model.for_images_alone()
    else:
        write_response = _embeddings_writer(request, model)
    options = TextOptions(_truncation(request.truncate), request.max_tokens)
    items = [
        _read_input(each, f"input[{row}]", request.modality, model, options)
        for row, each in enumerate(inputs)
    ]
    return ParsedRequest(model, write_response, items)


def _refuse_mixed_inputs(given: Any) -> None:
    for row, each in enumerate(given if isinstance(given, list) else [given]):
        keys = {key for key, value in each.items() if value} if isinstance(each, dict) else set()
        if "image" in keys:  # Beside an image, its source and its size are only the caller's notes.
            keys -= {"url", "bytes"} if isinstance(each.get("bytes"), int) else {"url"}
        if len(keys & _INPUT_KEYS) > 1 or ("text" in keys and keys & _MEDIA_KEYS):
            message = f"input[{row}] holds more than one image or text. Send each by itself."
            raise ApiError(400, "invalid_input", message, param="input")


def _truncation(value: bool | str | None) -> Truncation:
    if isinstance(value, str):
        return cast(Truncation, {"right": "end", "left": "start"}.get(value, value.lower()))
    return "none" if value is False else "end"


def _read_input(
    given: Input, name: str, modality: str | None, model: ServedModel, options: TextOptions
) -> Item:
    if modality == "text" and model.text_pipeline is None:
        message = "modality is text, and this model embeds only images."
        raise ApiError(400, "text_not_supported", message, param="modality")
    if isinstance(given, str):
        if modality == "image":
            return read_image(given, name, model)
        return (read_text if modality else read_string)(given, name, model, options)
    if modality not in (None, "text" if isinstance(given, TextInput) else "image"):
        message = f"modality is {modality}, and {name} is not. Leave modality out."
        raise ApiError(400, "invalid_input", message, param="modality")
    if isinstance(given, ImageInput):
        return read_image(given.image, name, model)
    return read_text(given.text, name, model, options)


def _embedding_type(request: EmbeddingsRequest) -> EmbeddingType:
    """Return the type that three fields can each ask for. Integers never come in base64.

    OpenAI's clients ask for base64 unbidden, and would decode any string as float32.
    """
    listed = request.embedding_type
    named = {listed[0] if isinstance(listed, list) else listed, request.output_dtype} - {None}
    if len(named) > 1 and named != {"base64", "float"}:
        message = "embedding_type and output_dtype ask for different types. Give one."
        raise ApiError(400, "invalid_request", message, param="output_dtype")
    if integers := named - {"base64", "float"}:
        return cast(EmbeddingType, integers.pop())
    return "base64" if "base64" in (*named, request.encoding_format) else "float"


def _embeddings_writer(request: EmbeddingsRequest, model: ServedModel) -> ResponseWriter:
    if request.dimensions and request.output_dimension not in (None, request.dimensions):
        message = "dimensions and output_dimension differ. Give one."
        raise ApiError(400, "invalid_dimensions", message, param="output_dimension")
    wanted = request.dimensions or request.output_dimension
    dimension, kind = checked_dimension(wanted, model, "dimensions"), _embedding_type(request)
    normalise = model.normalises(dimension) if request.normalized is None else request.normalized

    def write(rows: Floats) -> Response:
        vectors = encode_rows(shorten(rows, dimension, normalise=normalise), kind)
        data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
        return _response(model, data)

    return write


def _classification_writer(
    request: EmbeddingsRequest, fields: dict[str, Any], model: ServedModel
) -> ResponseWriter:
    classes, kind = model.card.classes or [], _embedding_type(request)
    if {request.dimensions, request.output_dimension} - {None, 0, len(classes)}:
        message = f"This model gives {len(classes)} dimensions, and cannot give another number."
        raise ApiError(400, "invalid_dimensions", message, param="dimensions")
    types = [] if kind in ("float", "base64") else ["embedding_type", "output_dtype"]
    refuse_fields(fields, ["normalized", "normalize", *types])

    def write(rows: Floats) -> Response:
        labelled = zip(rows.argmax(axis=1), encode_rows(rows, kind), strict=True)
        data = [
            {"object": "classification", "index": n, "label": classes[top], "probabilities": row}
            for n, (top, row) in enumerate(labelled)
        ]
        return _response(model, data, classes=classes)

    return write


def _response(model: ServedModel, data: list[dict[str, Any]], **more: Any) -> Response:
    """Write an `EmbeddingsResponse` or a `ClassifyResponse`, without pydantic's slow checks."""
    usage = {"prompt_tokens": len(data), "total_tokens": len(data)}
    answer = {"object": "list", "data": data, **more, "model": model.card.id, "usage": usage}
    return Response(to_json(answer), media_type="application/json")
