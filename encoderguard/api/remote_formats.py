"""The routes, requests and answers of other servers' embedding APIs.

The gateway, the arbitrator and the attacker client all speak to such servers through this file.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import httpx
import numpy as np
import pybase64
from pydantic_core import from_json

from encoderguard.api.routes import RemoteFormat, Route
from encoderguard.arrays import Floats
from encoderguard.embeddings import MAX_DIMENSION
from encoderguard.errors import EncoderGuardError
from encoderguard.texts import Truncation

ASSUMED_INPUT_SIZE = 224
"""The side of a remote model's input, in pixels. No format tells it, and this is the commonest."""
IMAGES_PER_REQUEST = 32
"""How many images to try in one request, to an API that does not state its limits."""
TOO_MANY_IMAGES_STATUSES = (400, 413, 422)
"""The statuses with which APIs refuse a request that holds too many images."""

_ROUTES: dict[RemoteFormat, str] = {
    "encoderguard": "/v1/embeddings",
    "infinity": "/embeddings",
    "jina": "/v1/embeddings",
    "cohere": "/v2/embed",
}
# The last parts of a path that name a route, and so are no prefix under which an API is served.
_EMBEDDING_ROUTE = re.compile(
    r"/(embed(dings?)?([_-]images?)?|images?[_-]embed(dings?)?|encode|predict|infer|invocations)$"
    r"|:\w+$"
)
_OTHER_ROUTE = re.compile(r"/(array|classify|rerank|completions|v\d+/(models|usage))$")
_AFTER_VERSION = re.compile(r"/v\d+/[^/]+$")
# For each route: the field that holds one input's answer, and what an error calls that answer.
_ANSWER_FIELDS: dict[Route, tuple[str, str]] = {
    "embeddings": ("embedding", "embedding"),
    "classify": ("probabilities", "list of probabilities"),
}

TRUNCATIONS: dict[RemoteFormat, tuple[Truncation, ...]] = {
    "encoderguard": ("end", "start", "none"),
    "infinity": ("end",),
    "jina": ("end", "none"),
    "cohere": ("end", "start", "none"),
}
"""What each format can be asked to do with a text that is too long."""


def embedding_route(url: httpx.URL, form: RemoteFormat, *, as_given: bool = False) -> httpx.URL:
    """Return the URL to post to, or raise `ValueError` if `url` names a route of another kind.

    A URL that names a route is taken as it is, and any other gets its format's route. With
    `as_given`, every path is taken for a route unless it is empty or ends in the API's version.
    """
    path = url.raw_path.decode().rstrip("/")
    if other := _OTHER_ROUTE.search(path):
        raise ValueError(
            f"ends in {other[0]}, which gives no embeddings in the format {form}. "
            "Give the API's address alone, or its route for embeddings."
        )
    version, _, last = _ROUTES[form].rpartition("/")
    if form == "cohere" and path.endswith("/v1"):  # Cohere's route is /v2/embed, beside /v1.
        path = path.removesuffix("/v1") + version
    has_version = path.endswith(version or "/v1")
    names_route = _EMBEDDING_ROUTE.search(path) or (version and _AFTER_VERSION.search(path))
    if not (names_route or (as_given and path and not has_version)):
        path += f"/{last}" if has_version else _ROUTES[form]
    return url.copy_with(raw_path=path.encode())


def classifier_route(url: httpx.URL, form: RemoteFormat) -> httpx.URL:
    """Return the URL that classifies images, or raise `ValueError` if `url` names another route.

    Only EncoderGuard's format has such a route.
    """
    if form != "encoderguard":
        raise ValueError(
            f"is in the format {form}, which gives no class scores. Only the format encoderguard "
            "does. Save another API's scores in a file, and give that."
        )
    path = url.raw_path.decode().rstrip("/")
    if not path.endswith("/classify"):
        if other := _EMBEDDING_ROUTE.search(path) or _OTHER_ROUTE.search(path):
            raise ValueError(
                f"ends in {other[0]}, which gives no class scores. "
                "Give the API's address alone, or its route /v1/classify."
            )
        path = path.removesuffix("/v1") + "/v1/classify"
    return url.copy_with(raw_path=path.encode())


def parse_address(url: str) -> httpx.URL | None:
    """Return an http or https URL, parsed, or None if the text is no such URL."""
    with suppress(httpx.InvalidURL, UnicodeError):
        parsed = httpx.URL(url.strip())
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 65536:
            return parsed
    return None


def endpoint_of(url: str, form: RemoteFormat, route: Route = "embeddings") -> httpx.URL:
    """Return the URL to post to, for an address that the user typed, or refuse the address."""
    if (parsed := parse_address(url)) is None:
        raise EncoderGuardError("The server's address is not a URL. Write it as http://HOST:PORT.")
    if parsed.userinfo or parsed.query:
        raise EncoderGuardError(
            "The server's address may hold no password or query. Give a key by its own option."
        )
    try:
        find_route = classifier_route if route == "classify" else embedding_route
        return find_route(parsed.copy_with(fragment=None), form)
    except ValueError as error:
        raise EncoderGuardError(f"The server's address {error}") from None


def image_request(form: RemoteFormat, files: Sequence[bytes], model: str | None) -> bytes:
    """Return the JSON body that asks for the embeddings of JPEG or PNG files."""
    encoded = list(map(pybase64.b64encode_as_string, files))
    if form == "jina":
        return _body({"input": [{"image": image} for image in encoded]}, form, model)
    kinds = ("png" if file.startswith(b"\x89PNG") else "jpeg" for file in files)
    uris = list(map("data:image/{};base64,{}".format, kinds, encoded))
    if form == "cohere":
        return _body({"images": uris, "input_type": "image"}, form, model)
    # Without the modality, Infinity would embed each URI as a text, and report no error.
    return _body({"input": uris, "modality": "image"}, form, model)


def text_request(
    form: RemoteFormat,
    texts: Sequence[str],
    model: str | None,
    truncate: Truncation = "end",
    input_type: str = "search_query",
) -> bytes:
    """Return the JSON body that asks for the embeddings of texts.

    Raises `ValueError` unless `truncate` is among the format's `TRUNCATIONS`. Only Cohere's format
    has an `input_type`.
    """
    if truncate not in TRUNCATIONS[form]:
        raise ValueError(f"The format {form} cannot be asked for the truncation {truncate!r}.")
    items = [{"text": text} for text in texts]
    bodies: dict[RemoteFormat, dict[str, Any]] = {
        "encoderguard": {"input": items, "truncate": truncate},
        "infinity": {"input": list(texts), "modality": "text"},
        "jina": {"input": items, "truncate": truncate != "none"},
        "cohere": {"texts": list(texts), "input_type": input_type, "truncate": truncate.upper()},
    }
    return _body(bodies[form], form, model)


def _body(fields: dict[str, Any], form: RemoteFormat, model: str | None) -> bytes:
    if form == "cohere":
        fields["embedding_types"] = ["float"]
    elif form != "jina":
        fields["encoding_format"] = "base64"
    # A stored claim may repeat a request under its idempotency key, and a service refuses a known
    # key with other bytes. So the spacing and the order of the fields must not change.
    return json.dumps(fields if model is None else fields | {"model": model}).encode()


def parse_answer(form: RemoteFormat, content: bytes, count: int) -> Floats:
    """Return the N×d embeddings in an answer to `count` inputs. The values may be NaN or infinite.

    Any other body raises `ValueError`, with a message that quotes nothing of that body.
    """
    return parse_answer_and_model(form, content, count)[0]


def parse_answer_and_model(
    form: RemoteFormat,
    content: bytes,
    count: int,
    max_dimension: int = MAX_DIMENSION,
    route: Route = "embeddings",
) -> tuple[Floats, str | None]:
    """Return what `parse_answer` does, and the model's name if the answer gives one.

    The rows of an answer from the route "classify" are class probabilities.
    """
    try:
        answer = from_json(content.removeprefix(b"\xef\xbb\xbf"), cache_strings=False)
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        raise ValueError("its answer is no JSON object")
    field, noun = _ANSWER_FIELDS[route]
    vectors = _cohere_vectors(answer) if form == "cohere" else _openai_vectors(answer, field, noun)
    if len(vectors) != count:
        raise ValueError(f"it did not give one {noun} for each of {count} inputs")
    model = answer.get("model")
    return _as_rows(vectors, max_dimension, noun), model if isinstance(model, str) else None


def _openai_vectors(answer: dict[str, Any], field: str, noun: str) -> list[Any]:
    if not isinstance(data := answer.get("data"), list):
        raise ValueError("its answer has no list named data")
    with suppress(AttributeError, KeyError, TypeError):
        by_index = {item.get("index", n): item[field] for n, item in enumerate(data)}
        return [by_index[index] for index in range(len(data))]
    raise ValueError(f"it did not give one {noun} for each index")


def _cohere_vectors(answer: dict[str, Any]) -> list[Any]:
    by_type = answer.get("embeddings")
    if not isinstance(by_type, dict) or not isinstance(by_type.get("float"), list):
        raise ValueError("its answer has no list named embeddings.float")
    return list(by_type["float"])


def _as_rows(vectors: list[Any], max_dimension: int, noun: str) -> Floats:
    """Stack N vectors, each a list of numbers or float32 in base64, as N×d."""
    with suppress(OverflowError, TypeError, ValueError), np.errstate(over="ignore"):
        decoded = [
            np.frombuffer(pybase64.b64decode(vector), "<f4") if isinstance(vector, str) else vector
            for vector in vectors
        ]
        rows = np.array(decoded, dtype=np.float32)
        if rows.ndim == 2 and 0 < rows.shape[1] <= max_dimension:
            return rows
    raise ValueError(f"each {noun} must be 1 to {max_dimension:,} numbers, and all of one length")
