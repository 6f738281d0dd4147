"""An image set as a zip, with every file as it was."""

import zipfile
from collections.abc import Sequence
from typing import IO

from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers.image_files import suffix_for


def zip_images(images: ImageSet, file: IO[bytes], positions: Sequence[int] | None = None) -> None:
    """Files are named by their position, so reading keeps the order. Names and labels stay here."""
    with zipfile.ZipFile(file, "w") as archive:
        for position in range(len(images)) if positions is None else positions:
            content = images.encoded(position)
            archive.writestr(f"{position:09d}{suffix_for(content) or '.png'}", content)
