"""Telling whether a string in a JSON request is an image, an image's URL or a text."""

import re
from contextlib import suppress

import httpx

from encoderguard.errors import ApiError
from encoderguard.images.readers.image_files import image_suffix
from service.engines.interface import Text, TextOptions
from service.http.base64_images import decode_base64
from service.http.parsed_request import ImageFile, ImageUrl, Item
from service.served_model import ServedModel

_URL = re.compile(r"[a-z][a-z0-9+.-]{0,20}://", re.IGNORECASE)
_WHOLE_URL = re.compile(_URL.pattern + r"\S*\Z", re.IGNORECASE)
_DATA_URI = re.compile(r"data:\s?(image\b|[\w.+-]*/[\w.+-]*[;,]|[;,])", re.IGNORECASE)
# No sentence starts with a word this long, or has a much longer one near its start.
_DAMAGED_BASE64 = re.compile(
    r"\A\S{0,40}?[\w+/=%-]{60}|[\w+/=%-]{200}|;\s?base64\s?,|\A-----BEGIN", re.ASCII
)
_CHARACTERS_EXAMINED = 512
_MAX_URL_LENGTH = 8192
_IF_TEXT = ' If it is a text, send it as {"text": ...}.'


def read_string(value: str, name: str, model: ServedModel, options: TextOptions) -> Item:
    """Read a string that may be anything. What looks like a damaged image is never a text."""
    start = _start_of(value)
    if model.text_pipeline is None or _DATA_URI.match(start):
        return read_image(value, name, model)
    if _WHOLE_URL.match(start.rstrip()) or _DAMAGED_BASE64.search(start) or _starts_as_image(start):
        return read_image(value, name, model, advice=_IF_TEXT)
    return read_text(value, name, model, options)


def read_text(value: str, name: str, model: ServedModel, options: TextOptions) -> Text:
    """Read a string that the request calls a text."""
    if model.text_pipeline is None:
        message = f"{name} is text, and this model embeds only images."
        raise ApiError(400, "text_not_supported", message, param="input")
    if not value or value.isspace():
        raise ApiError(400, "invalid_input", f"{name} is empty.", param="input")
    try:
        value.encode()
    except UnicodeEncodeError:
        message = f"{name} holds half of a surrogate pair, and so is not Unicode text."
        raise ApiError(400, "invalid_input", message, param="input") from None
    # Some servers take such a text for an image. They would fetch it, and its answer has no mark.
    start = _start_of(value)
    if model.upstream and (_URL.match(start) or _DATA_URI.match(start) or _starts_as_image(start)):
        message = f"{name} starts as a URL or an image does, and no text for this model may."
        raise ApiError(400, "invalid_input", message, param="input")
    return Text(name, value, options)


def read_image(value: str, name: str, model: ServedModel, advice: str = "") -> ImageFile | ImageUrl:
    """Read a string that must be an image: a data URI, bare base64 or a URL.

    `advice` ends the message of an error.
    """
    value = value.removeprefix("\ufeff").strip()
    if _URL.match(value):
        return ImageUrl(name, _listed_url(value, name, model, advice))
    is_data_uri = value[:5].lower() == "data:"
    content = decode_base64(value.partition(",")[2] if is_data_uri else value)
    if content is None and is_data_uri:
        message = f"{name} is a data URI whose content is not valid base64."
        raise ApiError(400, "invalid_image", message, param="input")
    # Plain words are often valid base64 too, so bare base64 must begin as an image file does.
    if content is None or not (is_data_uri or image_suffix(content)):
        fault = "is text or a corrupt image, and this model embeds only images"
        if model.text_pipeline:
            fault = "looks like a corrupt image" if advice else "is text or a corrupt image"
        message = f"{name} {fault}. Send an image file as base64, or as a data URI.{advice}"
        raise ApiError(400, "invalid_image", message, param="input")
    return ImageFile(name, content)


def _start_of(value: str) -> str:
    return value.lstrip().removeprefix("\ufeff").lstrip()[:_CHARACTERS_EXAMINED]


def _starts_as_image(start: str) -> bool:
    """Return whether a string begins with an image file's signature in base64."""
    return bool(image_suffix(decode_base64(start[: min(24, len(start) // 4 * 4)]) or b""))


def _listed_url(value: str, name: str, model: ServedModel, advice: str) -> httpx.URL:
    hosts = model.offer.image_hosts
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(value) if len(value) <= _MAX_URL_LENGTH else httpx.URL()
        if hosts.allows(url) and not url.userinfo:
            return url
    fault = " that this service may not fetch" if hosts else ", and this service fetches none"
    message = f"{name} is a URL{fault}. Send the image as base64.{advice}"
    raise ApiError(400, "url_not_supported", message, param="input")
