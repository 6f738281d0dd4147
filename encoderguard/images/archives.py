"""Writing an image set as a zip, in which each image file keeps its original bytes."""

import zipfile
from collections.abc import Sequence
from typing import IO

from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.image_files import image_suffix


def zip_images(images: ImageSet, file: IO[bytes], positions: Sequence[int] | None = None) -> None:
    """Write the images at `positions`, or else all of them, to an open file as a zip.

    Each file is named by its position, so that reading the zip keeps the set's order. The original
    file names and the labels are left out.
    """
    with zipfile.ZipFile(file, "w") as archive:
        for position in range(len(images)) if positions is None else positions:
            content = images.encoded(position)
            archive.writestr(f"{position:09d}{image_suffix(content) or '.png'}", content)
