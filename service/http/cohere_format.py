"""The JSON format of /v2/embed, which follows Cohere's API."""

import uuid
from collections.abc import Sequence
from typing import Annotated, Literal, cast

from fastapi import Response
from pydantic import BaseModel, Discriminator, Field
from pydantic_core import to_json

from encoderguard.api.schemas import EmbeddingType
from encoderguard.arrays import Floats
from encoderguard.errors import ApiError
from encoderguard.texts import Truncation
from service.engines.interface import Text, TextOptions
from service.http.input_strings import read_image, read_text
from service.http.json_body import parse_fields, refuse_fields, validate_fields
from service.http.limits import check_image_count
from service.http.parsed_request import Item, ParsedRequest, checked_dimension
from service.served_model import ServedModel, choose_model
from service.stages.output_shape import encode_rows, shorten

_EXPECTED_BODY = 'This route takes JSON such as {"images": [DATA URI]} or {"texts": [TEXT]}.'


class _ImageUrl(BaseModel):
    url: str


class _ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: _ImageUrl


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Input(BaseModel):
    content: list[Annotated[_ImagePart | _TextPart, Discriminator("type")]] = Field(fail_fast=True)


class CohereRequest(BaseModel):
    """The inputs to embed, in exactly one of `texts`, `images` and `inputs`."""

    model: str | None = None
    texts: Annotated[list[str], Field(fail_fast=True)] | None = None
    images: Annotated[list[str], Field(fail_fast=True)] | None = None
    inputs: Annotated[list[_Input], Field(fail_fast=True)] | None = None
    input_type: (
        Literal["search_document", "search_query", "classification", "clustering", "image"] | None
    ) = None
    embedding_types: Annotated[list[EmbeddingType], Field(fail_fast=True)] | None = None
    output_dimension: int | None = None
    truncate: Literal["NONE", "START", "END"] | None = None
    max_tokens: Annotated[int, Field(ge=1)] | None = None


class _BilledUnits(BaseModel):
    images: int
    input_tokens: int = Field(description="The number of texts, each of which counts as one query.")


class _Meta(BaseModel):
    api_version: dict[str, str]
    billed_units: _BilledUnits


class CohereResponse(BaseModel):
    """The inputs' embeddings, in order, for each type that was asked for."""

    id: str
    response_type: Literal["embeddings_by_type"]
    embeddings: dict[str, list[list[float] | str]]
    texts: list[str]
    meta: _Meta


def parse_cohere_request(body: bytes, models: Sequence[ServedModel]) -> ParsedRequest:
    """Parse a JSON body, and check its fields against the model that it names."""
    fields = parse_fields(body, models[0].card.limits, _EXPECTED_BODY)
    request = validate_fields(fields, CohereRequest, body)
    # In OpenAI's format these change the answer even when they are false.
    refuse_fields(fields, ["normalize", "normalized", "truncation"], harmless=[None])
    model = choose_model(models, request.model, "embeddings")
    dimension = checked_dimension(request.output_dimension, model, "output_dimension")
    kinds: list[EmbeddingType] = request.embedding_types or ["float"]
    items = _read_items(request, model)
    texts = [item.content for item in items if isinstance(item, Text)]
    billed = {"images": len(items) - len(texts), "input_tokens": len(texts)}

    def write(rows: Floats) -> Response:
        shortened = shorten(rows, dimension, normalise=model.normalises(dimension))
        answer = {
            "id": str(uuid.uuid4()),
            "response_type": "embeddings_by_type",
            "embeddings": {kind: encode_rows(shortened, kind) for kind in dict.fromkeys(kinds)},
            "texts": texts,
            "meta": {"api_version": {"version": "2"}, "billed_units": billed},
        }
        return Response(to_json(answer), media_type="application/json")

    return ParsedRequest(model, write, items)


def _read_items(request: CohereRequest, model: ServedModel) -> list[Item]:
    given = [each for each in (request.texts, request.images, request.inputs) if each]
    if len(given) != 1:
        message = "Give exactly one of texts, images and inputs, and do not leave it empty."
        raise ApiError(400, "invalid_input", message, param="inputs")
    check_image_count(len(given[0]), model.card.limits)
    options = TextOptions(
        cast(Truncation, (request.truncate or "END").lower()),
        request.max_tokens,
        request.input_type or TextOptions.input_type,
    )
    if request.texts:
        return [read_text(t, f"texts[{n}]", model, options) for n, t in enumerate(request.texts)]
    if request.images:
        return [read_image(each, f"images[{n}]", model) for n, each in enumerate(request.images)]
    inputs = enumerate(request.inputs or [])
    return [_read_input(each, f"inputs[{n}]", model, options) for n, each in inputs]


def _read_input(given: _Input, name: str, model: ServedModel, options: TextOptions) -> Item:
    if len(given.content) != 1:
        message = f"{name} must hold one image or one text, since this model cannot join several."
        raise ApiError(400, "invalid_input", message, param="inputs")
    if isinstance(part := given.content[0], _TextPart):
        return read_text(part.text, name, model, options)
    return read_image(part.image_url.url, name, model)
