"""Parsing a JSON body into a request's model, and naming what is wrong with any other body."""

import json
import re
from collections.abc import Container, Iterable
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from encoderguard.api.schemas import Limits
from encoderguard.errors import ApiError, summarise_error
from service.http.request_body import name_wrong_kind

RequestModel = TypeVar("RequestModel", bound=BaseModel)

_SPARE_COMMAS = 100_000  # How many commas a body may have beyond two for each image allowed.
_INPUT_OF_NUMBERS = re.compile(rb'"input"\s{0,99}:[\s\[]{1,999}-?\d')
# Fields with which other embedding servers give another answer, and that this one cannot obey.
_UNSUPPORTED_FIELDS = (
    "embed_dtype",
    "embedding_dtype",
    "endianness",
    "instruction",
    "late_chunking",
    "output_encoding",
    "pooling",
    "precision",
    "prompt",
    "prompt_name",
    "return_multivector",
    "truncate_prompt_tokens",
    "truncation_direction",
)
# The fields that one of this service's formats obeys, and that another must therefore refuse.
_SHAPING_FIELDS = (
    "dimensions",
    "embedding_type",
    "embedding_types",
    "encoding_format",
    "output_dtype",
)
_VALUES_WITHOUT_EFFECT = (None, False, "", "float", "float32", "little", "native", ["float"])


def parse_fields(body: bytes, limits: Limits, expected: str) -> Any:
    """Parse a body as JSON. `expected` is a sentence that says what the route takes."""
    # Millions of tiny values would take seconds and gigabytes to parse.
    if body.count(b",") > (most_values := 2 * limits.max_images + _SPARE_COMMAS):
        _refuse_wrong_kind(body, expected)
        _refuse_numbers(body)
        message = (
            f"The body has over {most_values:,} commas, and a request may have "
            f"{limits.max_images:,} inputs. Split it, or leave out the other fields."
        )
        raise ApiError(413, "too_many_images", message, param="input")
    try:
        return _from_json(body)
    except (ValueError, RecursionError) as error:
        _refuse_wrong_kind(body, expected)
        raise ApiError(
            400, "invalid_json", f"The body is not JSON: {summarise_error(error)}."
        ) from error


def validate_fields(fields: Any, kind: type[RequestModel], body: bytes) -> RequestModel:
    """Return parsed JSON as a request of this kind, and refuse what that kind would ignore."""
    try:
        request = kind.model_validate(fields)
    except ValidationError as error:
        _refuse_numbers(body)
        first = error.errors(include_input=False)[0]
        raise RequestValidationError([{**first, "loc": ("body", *first["loc"])}]) from None
    unknown = [name for name in _SHAPING_FIELDS if name not in kind.model_fields]
    refuse_fields(fields, [*_UNSUPPORTED_FIELDS, *unknown])
    return request


def refuse_fields(
    fields: dict[str, Any], names: Iterable[str], harmless: Container[Any] = _VALUES_WITHOUT_EFFECT
) -> None:
    """Refuse a request that gives any of these fields a value which is not among the `harmless`."""
    for name in names:
        if fields.get(name) not in harmless:
            message = f"{name} would change the answer, and cannot be obeyed here. Leave it out."
            raise ApiError(400, "unsupported_field", message, param=name)


def _refuse_wrong_kind(body: bytes, expected: str) -> None:
    if kind := name_wrong_kind(body):
        raise ApiError(400, "invalid_json", f"The body is {kind}. {expected}")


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
