"""From what a user types as DATA to an image set."""

import glob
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

SAMPLE_FILE = Path(__file__).parent / "sample" / "fashion-mnist.npz"

_SUFFIXES = re.compile(
    rf"(?P<place>.+?)(?:#(?P<part>{parts.PART_NAMES}))?"
    r"(?P<slice>\[\s*(?P<start>-?\d+)?\s*:\s*(?P<stop>-?\d+)?\s*(?::\s*(?P<step>-?\d+)?\s*)?\])?",
    re.DOTALL,
)


def load_images(data: str | os.PathLike[str]) -> ImageSet:
    """Open any DATA form: a path, a glob or `sample`, then an optional `#part` and a slice."""
    name = os.fspath(data)
    match = _SUFFIXES.fullmatch(name)
    if match is None:
        raise DataError("DATA is empty. Give a folder, a file, or `sample`.")
    # A file that is really called "photos[1:2]" is not a slice.
    is_literal = os.path.lexists(name)
    place, part = (name, None) if is_literal else (match["place"], match["part"])
    images = ImageSet.join([_read(path, part) for path in _expand(place)], name=name)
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
        raise DataError(f"The slice in {name} is empty: {place} has {len(images):,} images.")
    return sliced


def without_slice(data: str) -> str:
    match = None if os.path.lexists(data) else _SUFFIXES.fullmatch(data)
    return data[: match.start("slice")] if match and match["slice"] else data


def _expand(place: str) -> list[Path]:
    if place == "sample":
        return [SAMPLE_FILE]
    place = os.path.expanduser(place)  # noqa: PTH111 - pathlib's raises on an unknown user
    if os.path.lexists(place):
        return [Path(place)]
    matches = sorted(glob.glob(place, recursive=True))  # noqa: PTH207 - the pattern may be absolute
    if not matches:
        raise MissingError(f"No file or folder matches {place}. Check the path.")
    return [Path(match) for match in matches]


def _read(path: Path, part: str | None) -> ImageSet:
    name = str(path)
    with reported_as(DataError, f"Cannot read {name}"):
        files = _list(path)
        if files is not None and cifar_stl_svhn.published_parts(files):
            return cifar_stl_svhn.read_published(files, name, part)
        if files is not None and path.is_dir() and _is_parquet_or_idx(files):
            return _read_part(path, files, part)
        if part is not None:
            raise MissingError(f"{name} has no parts. #{part} is for a whole dataset's download.")
        if files is None:
            return _read_file(path, name)
        return image_files.read_image_files(files, name)


def _is_parquet_or_idx(files: containers.Files) -> bool:
    """Beside image files, a `train.parquet` is more likely a table about them."""
    return bool(parts.parquet_or_idx_parts(files)) and not any(
        image_files.is_image(path, opener) for path, opener in files.items()
    )


def _read_part(folder: Path, files: containers.Files, part: str | None) -> ImageSet:
    name = str(folder)
    chosen = parts.choose_part(parts.parquet_or_idx_parts(files), name, part)
    if len({(path.parent, path.suffix) for path in chosen}) > 1:
        raise parts.several_datasets(name)
    return ImageSet.join([_read(folder / path, None) for path in chosen], name=name)


def _list(path: Path) -> containers.Files | None:
    """The files in a folder or archive, or that go with one file of a published download."""
    if path.is_dir():
        return containers.list_folder(path)
    own = {PurePosixPath(path.name): containers.file_opener(path)}
    if cifar_stl_svhn.published_parts(own):
        labels = path.with_name(path.name.replace("_X", "_y"))
        if labels.exists():
            own[PurePosixPath(labels.name)] = containers.file_opener(labels)
        return own
    if _start(path).startswith(b"PK"):
        return None if numpy_files.is_npz(path) else containers.list_zip(path)
    return containers.list_tar(path) if tarfile.is_tarfile(path) else None


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def _read_file(path: Path, name: str) -> ImageSet:
    """By content, since names lie."""
    start = _start(path)
    if start.startswith(b"\x93NUMPY"):
        return numpy_files.read_npy(path, name)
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
