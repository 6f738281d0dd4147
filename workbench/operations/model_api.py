"""Asking an API for many answers: the owner's own embedding API, or a suspect's in a check."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, Self, TypeVar

import numpy as np

from encoderguard.api.remote_client import RemoteClient
from encoderguard.api.remote_formats import (
    IMAGES_PER_REQUEST,
    TOO_MANY_IMAGES_STATUSES,
    endpoint_of,
)
from encoderguard.api.remote_images import file_to_send
from encoderguard.api.routes import RemoteFormat, Route
from encoderguard.api.schemas import QUOTA_CODE
from encoderguard.arrays import Floats, Pixels
from encoderguard.errors import ApiError, EncoderError
from encoderguard.images.image_set import ImageSet
from encoderguard.progress import Progress, silent

Item = TypeVar("Item", bytes, str)

_BYTES_PER_REQUEST = 8 << 20
_WRONG_KEY_STATUSES = (401, 403)


class ModelApi:
    """An API that embeds any number of images or texts as an `Encoder` does. Use it in `with`.

    With the `route` "classify", the answers to images are class probabilities. `role` begins the
    names of the options that errors advise, such as `--upstream-key`.
    """

    def __init__(
        self,
        url: str,
        form: RemoteFormat,
        model: str | None,
        key: str | None,
        *,
        route: Route = "embeddings",
        role: Literal["upstream", "suspect"] = "upstream",
    ) -> None:
        self._client = RemoteClient(endpoint_of(url, form, route), form, model, key)
        self.route, self._role = route, role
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
            self._client.classify_files if self.route == "classify" else self._client.embed_files,
            (file_to_send(images.encoded(n), images.describe(n))[0] for n in range(len(images))),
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
        unread, most, done = iter(items), IMAGES_PER_REQUEST, 0
        waiting: list[Item] = []
        parts: list[Floats] = []
        while batch := _topped_up(waiting, unread, most):
            try:
                parts.append(self._of_one_dimension(send(batch)))
            except ApiError as error:
                if error.status in _WRONG_KEY_STATUSES and error.code != QUOTA_CODE:
                    advice = f"Give your key at that API as --{self._role}-key."
                    message = f"{str(error).rstrip('.')}. {advice}"
                    raise ApiError(error.status, error.code, message) from error
                if error.status not in TOO_MANY_IMAGES_STATUSES:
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
                f"{rows.shape[1]:,}. Name one model with --{self._role}-model."
            )
        return rows


def _topped_up(waiting: list[Item], unread: Iterator[Item], most: int) -> list[Item]:
    """Move items to `waiting` until they fill a request, and return that request's items."""
    while len(waiting) < most and sum(map(len, waiting)) < _BYTES_PER_REQUEST:
        if (item := next(unread, None)) is None:
            break
        waiting.append(item)
    return waiting[:most]
