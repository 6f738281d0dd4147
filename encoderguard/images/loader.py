"""Opening an image set from a command's DATA argument, with the reader that suits its files."""

import glob
import logging
import os
import re
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from encoderguard.errors import DataError, MissingError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.readers import (
    cifar_stl_svhn,
    containers,
    idx,
    image_files,
    numpy_files,
    parts,
)
from encoderguard.images.unreadable import advising_to_skip, without_unreadable

logger = logging.getLogger(__name__)

SAMPLE_FILE = Path(__file__).parent / "sample" / "fashion-mnist.npz"

_DATA_ARGUMENT = re.compile(
    rf"(?P<location>.+?)(?:#(?P<part>{parts.PART_NAMES}))?"
    r"(?P<slice>\[\s*(?P<start>-?\d+)?\s*:\s*(?P<stop>-?\d+)?\s*(?::\s*(?P<step>-?\d+)?\s*)?\])?",
    re.DOTALL,
)


def load_images(data: str | os.PathLike[str], *, skip_unreadable: bool = False) -> ImageSet:
    """Open a dataset, and log what it holds."""
    images = _load(data)
    images = without_unreadable(images) if skip_unreadable else advising_to_skip(images)
    logger.info(f"{images.name}: {len(images):,} images in {images.class_count():,} classes.")
    return images


def _load(data: str | os.PathLike[str]) -> ImageSet:
    """Open a dataset as an `ImageSet`, whose images are decoded only when they are needed.

    `data` is `sample`, for the bundled Fashion-MNIST images, or a path or glob that names:

    - a folder, zip or tar of image files, whose sub-folders are the labels;
    - a `.npy`, `.npz`, Parquet or IDX file;
    - a CIFAR, SVHN or STL-10 download, or a downloaded folder of Parquet or IDX files.

    A download gives its training part, unless a part such as `#test` follows its name. A slice may
    come last: `cifar-10-python.tar.gz#test[:500]`. Raises `DataError` if the dataset is missing,
    empty or damaged.
    """
    name = os.fspath(data)
    match = _DATA_ARGUMENT.fullmatch(name)
    if match is None:
        raise DataError("DATA is empty. Give a folder, a file, or `sample`.")
    # A file that is really called "photos[1:2]" is not a slice.
    is_literal = os.path.lexists(name)
    location, part = (name, None) if is_literal else (match["location"], match["part"])
    images = ImageSet.join([_read(path, part) for path in _expand(location)], name=name)
    if len(images) == 0:
        raise DataError(f"{name} is empty: it holds no images.")
    if is_literal or not match["slice"]:
        return images
    texts = match.group("start", "stop", "step")
    start, stop, step = (None if text is None else int(text) for text in texts)
    if step is not None and step < 1:
        raise DataError(f"The step of the slice in {name} must be 1 or more.")
    sliced = images.select(slice(start, stop, step))
    if len(sliced) == 0:
        raise DataError(f"The slice in {name} is empty: {location} has {len(images):,} images.")
    return sliced


def without_slice(data: str) -> str:
    """Return a DATA argument without the slice at its end, if it has one."""
    match = None if os.path.lexists(data) else _DATA_ARGUMENT.fullmatch(data)
    return data[: match.start("slice")] if match and match["slice"] else data


def _expand(location: str) -> list[Path]:
    if location == "sample":
        return [SAMPLE_FILE]
    location = os.path.expanduser(location)  # noqa: PTH111 - pathlib's raises on an unknown user
    if os.path.lexists(location):
        return [Path(location)]
    matches = sorted(glob.glob(location, recursive=True))  # noqa: PTH207 - the pattern may be absolute
    if not matches:
        raise MissingError(f"No file or folder matches {location}. Check the path.")
    return [Path(match) for match in matches]


def _read(path: Path, part: str | None) -> ImageSet:
    name = str(path)
    with reported_as(DataError, f"Cannot read {name}"):
        files = _list_files(path)
        if files is not None and cifar_stl_svhn.find_parts(files):
            return cifar_stl_svhn.read_part(files, name, part)
        if files is not None and path.is_dir() and _is_parquet_or_idx(files):
            return _read_parquet_or_idx_part(path, files, part)
        if part is not None:
            raise MissingError(f"{name} has no parts. #{part} is for a whole dataset's download.")
        if files is None:
            return _read_file(path, name)
        return image_files.read_image_files(files, name)


def _is_parquet_or_idx(files: containers.Files) -> bool:
    """Return whether a folder is a download of Parquet or IDX files.

    A folder that also has image files is not: its `train.parquet` is likely a table about them.
    """
    return bool(parts.parquet_or_idx_parts(files)) and not any(
        image_files.is_image(path, opener) for path, opener in files.items()
    )


def _read_parquet_or_idx_part(folder: Path, files: containers.Files, part: str | None) -> ImageSet:
    name = str(folder)
    chosen = parts.choose_part(parts.parquet_or_idx_parts(files), name, part)
    if len({(path.parent, path.suffix) for path in chosen}) > 1:
        raise parts.several_datasets(name)
    return ImageSet.join([_read(folder / path, None) for path in chosen], name=name)


def _list_files(path: Path) -> containers.Files | None:
    """List the files of a folder or archive, or return None for a dataset that is a single file.

    One file of a CIFAR, STL-10 or SVHN download is listed too, with its labels' file if it has one.
    """
    if path.is_dir():
        return containers.list_folder(path)
    files = {PurePosixPath(path.name): containers.file_opener(path)}
    if cifar_stl_svhn.find_parts(files):
        labels = path.with_name(path.name.replace("_X", "_y"))
        if labels.exists():
            files[PurePosixPath(labels.name)] = containers.file_opener(labels)
        return files
    if containers.read_start(path, 2) == b"PK":
        return None if numpy_files.is_npz(path) else containers.list_zip(path)
    return containers.list_tar(path) if tarfile.is_tarfile(path) else None


def _read_file(path: Path, name: str) -> ImageSet:
    """Read a dataset that is a single file. Its content tells the format, as its name may not."""
    start = containers.read_start(path, 8)
    if start.startswith(b"\x93NUMPY"):
        return ImageSet.from_array(numpy_files.map_npy(path), name=name)
    if start.startswith(b"PK") and zipfile.is_zipfile(path):
        return numpy_files.read_npz(path, name)
    if start.startswith(b"PAR1"):
        from encoderguard.images.readers.parquet import read_parquet

        return read_parquet(path, name)
    if idx.is_idx(path):
        return idx.read_idx(path, name)
    relative, opener = PurePosixPath(path.name), containers.file_opener(path)
    if image_files.is_image(relative, opener):
        return image_files.read_image_files({relative: opener}, str(path.parent))
    raise DataError(
        f"{name} is not a known kind of DATA. Give a folder, zip or tar of images, .npy, .npz, "
        "Parquet, IDX, or a CIFAR, SVHN or STL-10 download."
    )
