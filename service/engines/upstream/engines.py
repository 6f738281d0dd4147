"""The engines that pass images and texts on to an upstream server."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, methodcaller

import numpy as np

from encoderguard.api.remote_formats import TRUNCATIONS
from encoderguard.api.remote_images import MIN_SIDE, file_to_send
from encoderguard.arrays import Floats, Pixels
from encoderguard.defences.alerts.synthetic import GRID, pixel_grids
from encoderguard.errors import ApiError
from encoderguard.images.decoder import decode_image, size_of_plain_jpeg
from encoderguard.images.image_set import FileSource, ImageSet
from encoderguard.images.preprocessing import Preprocessing
from service.engines.interface import Inputs, Text
from service.engines.upstream.model import UpstreamModel

_MAX_REQUEST_BYTES = 12 << 20  # In base64 this stays under Cohere's limit of 20 MB.
_MAX_PHOTO_ASPECT = 10
_MAX_TEXT_LENGTH = 1_000_000  # No model reads this far, but a server may tokenise all it is sent.


@dataclass(frozen=True)
class _UpstreamEngine:
    model: UpstreamModel
    runtime = "upstream"

    @property
    def batch_size(self) -> int:
        """The most inputs in one request to the upstream."""
        return self.model.connection.settings.max_batch

    @property
    def workers(self) -> int:
        """How many requests to the upstream may be open at once."""
        return self.model.connection.settings.connections


@dataclass(frozen=True)
class UpstreamImageEngine(_UpstreamEngine):
    """A `BatchEngine` that checks every image, and sends the upstream only RGB JPEGs and PNGs."""

    preprocessing: Preprocessing | None
    """How an image is scaled for the stages, or None if the alerts' grid of its pixels will do.

    The upstream gets it whole.
    """

    def load(self, items: ImageSet) -> Inputs:
        """Decode images. A file that is plain RGB goes on as it is, and any other as a PNG."""
        prepared, files = [], []
        read = items.encoded if isinstance(items.source, FileSource) else items.__getitem__
        for index in range(len(items)):
            image, name = read(index), items.describe(index)
            if self.preprocessing:
                file, pixels = file_to_send(image, name)
                prepared.append(self.preprocessing.prepare(pixels))
            else:
                file, pixels = _checked_file(image, name)
                prepared.append(pixel_grids(pixels[None])[0])
            files.append(file)
        return Inputs(np.stack(prepared), files)

    def run(self, inputs: Inputs, *, is_alone: bool) -> Floats:
        """Return the upstream's N×d embeddings of a batch."""
        requests = (methodcaller("embed_files", part) for part in _by_size(inputs.originals))
        return np.concatenate(list(map(self.model.ask, requests)))


@dataclass(frozen=True)
class UpstreamTextEngine(_UpstreamEngine):
    """A `BatchEngine` that passes texts on, with those options that the upstream can obey."""

    def load(self, items: Sequence[Text]) -> Inputs:
        """Refuse texts whose options the upstream's format lacks, or that are far too long."""
        allowed = TRUNCATIONS[self.model.format]
        for options in {text.options for text in items}:
            if options.truncate not in allowed:
                message = f"For this model, truncate can only be {' or '.join(allowed)}."
                raise ApiError(400, "unsupported_field", message, param="truncate")
            if options.max_tokens:
                message = "This model takes no max_tokens. Leave it out."
                raise ApiError(400, "unsupported_field", message, param="max_tokens")
        for text in items:
            if len(text.content) > _MAX_TEXT_LENGTH:
                message = f"{text.name} is over {_MAX_TEXT_LENGTH:,} characters. Shorten it."
                raise ApiError(400, "text_too_long", message, param="input")
        return Inputs(np.empty((len(items), 0)), items)

    def run(self, inputs: Inputs, *, is_alone: bool) -> Floats:
        """Return the upstream's N×d embeddings of a batch, whose texts may differ in options."""
        requests = (
            methodcaller("embed_texts", [text.content for text in texts], options)
            for options, texts in groupby(inputs.originals, attrgetter("options"))
        )
        return np.concatenate(list(map(self.model.ask, requests)))


def _checked_file(image: bytes | Pixels, name: str) -> tuple[bytes, Pixels]:
    """Return what `file_to_send` does, but decode an ordinary photo only at a small scale."""
    if isinstance(image, bytes) and (size := size_of_plain_jpeg(image, name)):
        shorter, longer = sorted(size)
        if shorter >= MIN_SIDE and longer <= _MAX_PHOTO_ASPECT * shorter:
            return image, decode_image(image, name, least_side=GRID)  # That reads every byte too.
    return file_to_send(image, name)


def _by_size(files: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    """Yield runs of the files that each fit one request. A larger file goes alone."""
    start = size = 0
    for index, file in enumerate(files):
        if size and size + len(file) > _MAX_REQUEST_BYTES:
            yield files[start:index]
            start, size = index, 0
        size += len(file)
    yield files[start:]
