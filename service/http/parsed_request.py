"""What a request asks for, in whichever format it came."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import httpx
import numpy as np
from fastapi import Response

from encoderguard.arrays import Floats
from encoderguard.errors import ApiError
from encoderguard.images.decoder import count_pixels
from encoderguard.images.image_set import FileSource, ImageSet
from service.engines.interface import Text
from service.http.limits import check_pixel_total
from service.scheduling.pipeline import Work
from service.served_model import ServedModel


@dataclass(frozen=True)
class ImageFile:
    """One image of a request, undecoded. `name` is what an error calls it."""

    name: str
    content: bytes = field(repr=False)


@dataclass(frozen=True)
class ImageUrl:
    """One image of a request that is yet to be fetched, from a host that the owner lists."""

    name: str
    url: httpx.URL


Item = ImageFile | ImageUrl | Text
ResponseWriter = Callable[[Floats], Response]
"""A function that puts N×d answers into the format that a request asked for."""


@dataclass(frozen=True)
class ParsedRequest:
    """A request whose fields have been checked, and whose inputs are not yet decoded."""

    model: ServedModel
    write_response: ResponseWriter
    items: Sequence[Item] = ()
    """The inputs of a JSON request, in order."""
    array: Work[ImageSet] | None = None
    """The images of a `.npy` request."""

    def __len__(self) -> int:
        return len(self.array.sizes if self.array else self.items)

    @property
    def has_urls(self) -> bool:
        """Whether any image has yet to be fetched."""
        return any(isinstance(item, ImageUrl) for item in self.items)

    @cached_property
    def is_text(self) -> list[bool]:
        """Whether each of a JSON request's inputs is a text."""
        return [isinstance(item, Text) for item in self.items]

    def texts(self) -> Work[Sequence[Text]] | None:
        """Return the request's texts, if it has any."""
        texts = [item for item in self.items if isinstance(item, Text)]
        return Work(texts.__getitem__, [len(text.content) for text in texts]) if texts else None

    def images(self) -> Work[ImageSet] | None:
        """Return the request's images, if it has any, with their headers checked."""
        files = [item for item in self.items if isinstance(item, ImageFile)]
        if not files:
            return self.array
        pixel_counts, total = [], 0
        for file in files:
            pixel_counts.append(count_pixels(file.content, file.name))
            total += pixel_counts[-1]
            check_pixel_total(total, self.model.card.limits)
        source = FileSource(lambda row: files[row].content, lambda row: files[row].name)
        return Work(ImageSet("input", source, np.arange(len(files))).select, pixel_counts)


def checked_dimension(wanted: int | None, model: ServedModel, param: str) -> int:
    """Return the length of embedding that a request asks for, or refuse one that is not sold."""
    card = model.card
    if wanted and wanted not in (sold := card.dimensions or [card.dimension]):
        listed = " or ".join(map(str, sold))
        message = f"This model gives {listed} dimensions, and cannot give another number."
        raise ApiError(400, "invalid_dimensions", message, param=param)
    return wanted or card.dimension
