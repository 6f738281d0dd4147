"""Asking the owner's own embedding API for the answers that a registration needs."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Self, TypeVar

import numpy as np
from PIL import Image

from encoderguard.api.remote_client import RemoteClient
from encoderguard.api.remote_formats import endpoint_of, image_request
from encoderguard.api.routes import RemoteFormat
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import ApiError, EncoderError
from encoderguard.images.decoder import encode_png, is_plain_rgb
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent

Item = TypeVar("Item", bytes, str)

MIN_SIDE = 4
"""The least height and width that is sent. Servers take a side of 1 or 3 for the channels."""
_ITEMS_PER_REQUEST = 32
_BYTES_PER_REQUEST = 8 << 20
# APIs refuse a request that holds too much with one of these.
_TOO_LARGE_STATUSES = (400, 413, 422)


class _FileClient(RemoteClient):
    def embed_files(self, files: Sequence[bytes]) -> Floats:
        """Send N JPEG or PNG files as they are in one request, and return the N×d embeddings."""
        return self._ask(image_request(self._form, files, self._model), len(files), None)


class UpstreamApi:
    """An API that embeds any number of images or texts as an `Encoder` does. Use it in `with`."""

    def __init__(self, url: str, form: RemoteFormat, model: str | None, key: str | None) -> None:
        self._client = _FileClient(endpoint_of(url, form), form, model, key)
        self.name = self._client.endpoint
        self._dimension: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self._client.__exit__(*details)

    def embed(self, images: ImageSet | Pixels, progress: Progress = silent) -> Floats:
        """Return the N×d answers that customers get for these images."""
        if isinstance(images, np.ndarray):
            images = ImageSet.from_array(images)
        return self._in_requests(
            self._client.embed_files,
            map(partial(_file_to_send, images), range(len(images))),
            images.describe,
            lambda done: progress("Querying the API", done, len(images)),
        )

    def embed_texts(self, texts: Sequence[str], *, progress: Progress = silent) -> Floats:
        """Return the N×d answers to texts that customers search by."""
        return self._in_requests(
            self._client.embed_texts,
            texts,
            lambda index: f"the text {texts[index][:40]!r}",
            lambda done: progress("Querying the API with texts", done, len(texts)),
        )

    def _in_requests(
        self,
        send: Callable[[Sequence[Item]], Floats],
        items: Iterable[Item],
        describe: Callable[[int], str],
        report: Callable[[int], None],
    ) -> Floats:
        """Send all the items in order. After a refusal, requests hold half as many."""
        unread, most, done = iter(items), _ITEMS_PER_REQUEST, 0
        waiting: list[Item] = []
        parts: list[Floats] = []
        while batch := _topped_up(waiting, unread, most):
            try:
                parts.append(self._of_one_dimension(send(batch)))
            except ApiError as error:
                if error.status not in _TOO_LARGE_STATUSES:
                    raise
                if len(batch) == 1:
                    raise EncoderError(f"The API refuses {describe(done)}. {error}") from error
                most = len(batch) // 2
            else:
                del waiting[: len(batch)]
                done += len(batch)
                report(done)
        return np.concatenate(parts)

    def _of_one_dimension(self, rows: Floats) -> Floats:
        self._dimension = self._dimension or rows.shape[1]
        if rows.shape[1] != self._dimension:
            raise EncoderError(
                f"{self.name} answers with {self._dimension:,} dimensions, and also with "
                f"{rows.shape[1]:,}. Name one model with --upstream-model."
            )
        return rows


def _topped_up(waiting: list[Item], unread: Iterator[Item], most: int) -> list[Item]:
    """Move items to `waiting` until they fill a request, and return that request's items."""
    while len(waiting) < most and sum(map(len, waiting)) < _BYTES_PER_REQUEST:
        if (item := next(unread, None)) is None:
            break
        waiting.append(item)
    return waiting[:most]


def _file_to_send(images: ImageSet, index: int) -> bytes:
    """Return an image's own file if every server reads it as we do, or else a PNG of its pixels."""
    file = images.encoded(index)
    if is_plain_rgb(file, images.describe(index)):
        with Image.open(io.BytesIO(file)) as header:
            if min(header.size) >= MIN_SIDE:
                return file
    pixels = images[index]
    for axis in (0, 1):
        pixels = pixels.repeat(math.ceil(MIN_SIDE / pixels.shape[axis]), axis)
    return encode_png(pixels)
