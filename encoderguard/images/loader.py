"""Opening an image set from a command's DATA argument: its files, its part and its slice."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from encoderguard.errors import DataError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.layouts import Layout, find_layouts
from encoderguard.images.patterns import find_matches
from encoderguard.images.readers.listing import Omissions
from encoderguard.images.unreadable import advising_to_skip, without_unreadable

logger = logging.getLogger(__name__)

SAMPLE_FILE = Path(__file__).parent / "sample" / "fashion-mnist.npz"

_DATA_ARGUMENT = re.compile(
    r"(?P<whole>(?P<location>.+?)(?:#(?P<part>\w[\w.-]*))?)"
    r"(?P<slice>\[\s*(?P<start>-?\d+)?\s*:\s*(?P<stop>-?\d+)?\s*(?::\s*(?P<step>-?\d+)?\s*)?\])?",
    re.DOTALL,
)


def load_images(data: str | os.PathLike[str], *, skip_unreadable: bool = False) -> ImageSet:
    """Open a dataset as an `ImageSet`, whose images are decoded only when they are needed.

    `data` is `sample`, for the bundled Fashion-MNIST images, or a path or glob that names:

    - a folder, zip or tar of image files, labelled by sub-folders or by a `metadata.csv`;
    - Parquet files or WebDataset shards, or a folder of them;
    - a `.npy`, `.npz` or IDX file, or a CSV or JSON Lines file of paths;
    - a CIFAR, SVHN or STL-10 download.

    A dataset with several parts gives its training part, unless one such as `#test` follows its
    name. A slice may come last: `cifar-10-python.tar.gz#test[:500]`. With `skip_unreadable`, every
    image of the slice is decoded at once, and those that fail are left out.

    What was found is logged in one line, and what was left out in warnings. Raises `DataError` if
    the dataset is missing, empty or damaged.
    """
    whole, rows, layouts, omissions = _open_whole(os.fspath(data))
    omissions.warn()
    if len(whole) == 0:
        raise DataError(f"{whole.name} is empty: it holds no images.")
    images = whole.select(rows)
    if len(images) == 0:
        raise DataError(
            f"The slice in {whole.name} is empty: {without_slice(whole.name)} has "
            f"{len(whole):,} images."
        )
    # Skipping follows slicing, so that an image is in the same slice with and without it.
    images = without_unreadable(images) if skip_unreadable else advising_to_skip(images)
    logger.info(_summary(images, len(whole), layouts))
    return images


def reopen_images(data: str | os.PathLike[str]) -> ImageSet:
    """Open a dataset that `load_images` has reported on, or that we wrote, and log nothing."""
    whole, rows, _, _ = _open_whole(os.fspath(data))
    return whole.select(rows)


def _open_whole(name: str) -> tuple[ImageSet, slice, list[Layout], Omissions]:
    """Return the images that DATA names before its slice, the slice, and how they were read."""
    location, part, rows = _parse(name)
    omissions = Omissions(location)
    with reported_as(DataError, f"Cannot read {location}"):
        layouts = find_layouts(str(SAMPLE_FILE) if location == "sample" else location, omissions)
        chosen = [layout.choose(part, omissions) for layout in layouts]
        whole = ImageSet.join([layout.read_all() for layout in chosen], name=name)
    return whole, rows, chosen, omissions


def without_slice(data: str) -> str:
    """Return a DATA argument without the slice at its end, if it has one."""
    match = None if os.path.lexists(data) else _DATA_ARGUMENT.fullmatch(data)
    return data[: match.start("slice")] if match and match["slice"] else data


def _parse(name: str) -> tuple[str, str | None, slice]:
    """Split a DATA argument into its path or glob, its part and its slice."""
    match = _DATA_ARGUMENT.fullmatch(name)
    if match is None:
        raise DataError("DATA is empty. Give a folder, a file, or `sample`.")
    # A file that is really called "photos[1:2]" or "photos#2" is not a slice or a part.
    if os.path.lexists(name):
        return name, None, slice(None)
    texts = match.group("start", "stop", "step")
    start, stop, step = (None if text is None else int(text) for text in texts)
    if step is not None and step < 1:
        raise DataError(f"The step of the slice in {name} must be 1 or more.")
    if match["part"] and find_matches(match["whole"]):
        return match["whole"], None, slice(start, stop, step)
    return match["location"], match["part"], slice(start, stop, step)


def _summary(images: ImageSet, total: int, layouts: Sequence[Layout]) -> str:
    """Return the line that says what was found, such as "pets: 6 images in 2 classes (...)"."""
    count = f"{len(images):,}" if len(images) == total else f"{len(images):,} of {total:,}"
    classes = images.class_count()
    labels = f"in {classes:,} class{'es' * (classes > 1)}" if classes else "without labels"
    if images.partial_labels is not None:
        labels += f", {sum(label is None for label in images.partial_labels):,} without a label"
    kinds = "; ".join(dict.fromkeys(layout.description for layout in layouts))
    return f"{images.name}: {count} image{'s' * (total > 1)} {labels} ({kinds})."
