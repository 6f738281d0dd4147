"""Reading the image files in a folder or an archive, whose sub-folders are the labels."""

import logging
import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from encoderguard.errors import DataError
from encoderguard.images.image_set import FileSource, ImageSet
from encoderguard.images.readers.containers import Files, Opener, read_whole

logger = logging.getLogger(__name__)

_SUFFIXES = re.compile(r"\.(jpe?g|jfif|png|webp|avif|hei[cf]|gif|bmp|tiff?|p[pgb]m)", re.IGNORECASE)
_SIGNATURES = {
    ".jpg": rb"\xff\xd8\xff",
    ".png": rb"\x89PNG",
    ".webp": rb"RIFF....WEBP",
    ".avif": rb"....ftypavi",
    ".heic": rb"....ftyp(he[iv]|mif1|msf1)",
    ".gif": rb"GIF8[79]a",
    ".bmp": rb"BM....\0\0\0\0",
    ".tif": rb"II[*+]\0|MM\0[*+]",
    ".ppm": rb"P[1-6]\s+[#\d]",
}


def image_suffix(content: bytes) -> str | None:
    """Return the usual suffix for an image file's format, or None if `content` is no image."""
    matches = (key for key, start in _SIGNATURES.items() if re.match(start, content, re.DOTALL))
    return next(matches, None)


def is_image(path: PurePosixPath, opener: Opener) -> bool:
    """Return whether a file is an image, by its suffix or else by its first bytes.

    A file that is named as an image counts even if it is damaged, so that the damage is reported.
    """
    if _SUFFIXES.fullmatch(path.suffix):
        return True
    try:
        with opener() as stream:
            return image_suffix(stream.read(16)) is not None
    except OSError:
        return False


def read_image_files(files: Files, name: str) -> ImageSet:
    """Return the images among the files as a set, with one warning about any other files."""
    paths = [path for path, opener in files.items() if is_image(path, opener)]
    others = sorted(files.keys() - set(paths))
    if not paths:
        if not others:
            raise DataError(f"{name} is empty: it holds no images.")
        raise DataError(
            f"{name} holds no images, only other files such as {others[0]}. "
            "If one of those is the dataset, name that file."
        )
    if others:
        logger.warning(
            "Skipped %d file(s) in %s that are not images, such as %s.",
            len(others),
            name,
            others[0],
        )
    source = FileSource(
        read=lambda row: read_whole(files[paths[row]]),
        describe=lambda row: f"{paths[row]} in {name}",
    )
    return ImageSet(name, source, np.arange(len(paths)), _folder_labels(paths))


def _folder_labels(paths: Sequence[PurePosixPath]) -> NDArray[Any] | None:
    """Return each file's label, which is its folder at the first level where the folders differ.

    That need not be the top level, since an archive often wraps everything in one folder. There
    are no labels if any file is outside every folder.
    """
    folders = [path.parent.parts for path in paths]
    depth = min(map(len, folders))
    if depth == 0:
        return None
    differing = (level for level in range(depth) if len({parts[level] for parts in folders}) > 1)
    level = next(differing, depth - 1)
    return np.array([parts[level] for parts in folders])
