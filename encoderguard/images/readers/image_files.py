"""Telling image files from other files, and reading those of a folder or an archive."""

import logging
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np

from encoderguard.errors import DataError
from encoderguard.images.image_set import FileSource, ImageSet
from encoderguard.images.readers.containers import Files, Opener, read_whole
from encoderguard.images.readers.folders import folder_labels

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


def has_image_suffix(name: str) -> bool:
    """Return whether a file's name ends as an image's does."""
    return _SUFFIXES.fullmatch(name, max(name.rfind("."), 1)) is not None


def is_image(path: PurePosixPath, opener: Opener) -> bool:
    """Return whether a file is an image, by its suffix or else by its first bytes.

    A file that is named as an image counts even if it is damaged, so that the damage is reported.
    """
    if has_image_suffix(path.name):
        return True
    try:
        with opener() as stream:
            return image_suffix(stream.read(16)) is not None
    except OSError:
        return False


def read_image_files(files: Files, name: str) -> ImageSet:
    """Return every image among the files as a set, whatever the folders and other files are.

    Stored uploads are read this way, so the rows of a given zip must never change.
    """
    paths = [path for path, opener in files.items() if is_image(path, opener)]
    if not paths:
        raise no_images(files, name)
    if others := sorted(files.keys() - set(paths)):
        logger.warning(
            f"Skipped {len(others):,} file(s) in {name} that are not images, such as {others[0]}."
        )
    return read_paths(files, paths, name).with_labels(folder_labels(paths))


def read_paths(files: Files, paths: Sequence[PurePosixPath], name: str) -> ImageSet:
    """Return the image files at these paths as a set without labels."""
    source = FileSource(
        read=lambda row: read_whole(files[paths[row]]),
        describe=lambda row: f"{paths[row]} in {name}",
        path=lambda row: str(paths[row]),
    )
    return ImageSet(name, source, np.arange(len(paths)))


def no_images(files: Files, name: str) -> DataError:
    """Return the error for a folder or archive in which no file is an image."""
    if not files:
        return DataError(f"{name} is empty: it holds no images.")
    return DataError(
        f"{name} holds no images, only other files such as {min(files)}. "
        "If one of those is the dataset, name that file."
    )
