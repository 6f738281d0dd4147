"""Finding image files' labels: in `metadata.csv` and its like, `.cls` and `.json`, or folders."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from encoderguard.errors import DataError
from encoderguard.images.readers import tables
from encoderguard.images.readers.containers import Opener, read_whole
from encoderguard.images.readers.listing import Listing
from encoderguard.images.readers.parts import standard_name

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_SAMPLE_SUFFIXES = (".cls", ".json", ".txt")


def _keys(path: PurePosixPath) -> tuple[str, str]:
    """Return a file's path without its last suffix, and as WebDataset's key, without any."""
    folder = str(path).removesuffix(path.name)
    return folder + path.stem, folder + path.name.partition(".")[0]


def companions(listing: Listing, images: Sequence[PurePosixPath]) -> set[PurePosixPath]:
    """Return the files that describe these images, and so do not count as skipped."""
    keys = {key for path in images for key in _keys(path)}
    return {
        path
        for path in listing.files
        if path.name in METADATA_FILES
        or (path.suffix in _SAMPLE_SUFFIXES and _keys(path)[0] in keys)
    }


def note_shared_samples(listing: Listing, images: Sequence[PurePosixPath]) -> None:
    """Warn if a WebDataset sample has several images, such as `7.jpg` and `7.mask.png`."""
    counts = Counter(_keys(path)[1] for path in images)
    for key in (key for key, count in counts.items() if count > 1):
        if listing.is_shard or any(
            PurePosixPath(key + end) in listing.files for end in (".cls", ".json")
        ):
            listing.omissions.remark(
                f"Some samples of {listing.omissions.name} have several images under one key, "
                "such as a photo and its mask. Each of those images is a row."
            )
            return


def find_labels(
    listing: Listing, paths: Sequence[PurePosixPath], folders: Mapping[PurePosixPath, str | None]
) -> list[Any]:
    """Return each image's label or None, given the label that each image's `folders` suggest."""
    examples = {folders[path]: path for path in paths}
    classes = {name for name, path in examples.items() if name and _is_class(listing, name, path)}
    by_folder = [folders[path] if folders[path] in classes else None for path in paths]
    listed = _metadata_labels(listing, paths, by_folder) or _sample_labels(listing, paths, ".cls")
    if listed is None and len(classes) < 2:
        listed = _sample_labels(listing, paths, ".json")
    if listed is None:
        return by_folder
    # One shard may hold a single class, so the question is settled for all shards together.
    return by_folder if not listing.is_shard and only_numbers(listed, by_folder) else listed


def only_numbers(labels: Sequence[Any], folders: Sequence[str | None]) -> bool:
    """Return whether labels only number the images' class folders, whose names then say more."""
    if None in folders or not all(isinstance(label, int) for label in labels):
        return False
    return len(set(zip(labels, folders, strict=True))) == len(set(folders)) == len(set(labels)) > 1


def _is_class(listing: Listing, folder: str, image: PurePosixPath) -> bool:
    """Return whether an image's folder can be a class, and is no shard or `unlabeled` folder."""
    if standard_name(folder) == "unlabeled" or re.fullmatch(r"(shard|chunk)[-_]?\d+", folder):
        return False
    if not folder.isdigit():
        return True
    # img2dataset numbers its folders, starts each image's name with that number, and writes
    # records beside both. Other numbered folders, such as GTSRB's, are classes.
    records = [image.parent.with_name(folder + end) for end in (".parquet", "_stats.json")]
    if image.stem.isdigit() and image.stem.startswith(folder) and len(folder) >= 5:
        records.append(image.with_suffix(".json"))
    return not (any(map(listing.find, records)) or listing.name.endswith(f"{folder}.tar"))


def _metadata_labels(
    listing: Listing, paths: Sequence[PurePosixPath], by_folder: Sequence[str | None]
) -> list[Any] | None:
    """Return the labels that the metadata files above the images give, or None if none does.

    An image with no such file above it, as in another part, keeps its label in `by_folder`.
    """
    folders = {
        folder for parent in {path.parent for path in paths} for folder in (parent, *parent.parents)
    }
    candidates = (folder / name for folder in sorted(folders) for name in METADATA_FILES)
    if not (found := {table: opener for table in candidates if (opener := listing.find(table))}):
        return None
    present = set(map(_comparable, listing.files))
    labels: dict[str, Any] = {}
    for table, opener in found.items():
        try:
            labels |= _read_metadata(listing, table, opener, present)
        except DataError as error:
            listing.omissions.remark(f"{str(error).removesuffix('.')}. Its labels are not used.")
    keys = list(map(_comparable, paths))
    if labels.keys().isdisjoint(keys):
        return None
    described = {table.parent for table in found}
    return [
        name if key not in labels and described.isdisjoint(path.parents) else labels.get(key)
        for path, key, name in zip(paths, keys, by_folder, strict=True)
    ]


def _read_metadata(
    listing: Listing, table: PurePosixPath, opener: Opener, present: set[str]
) -> dict[str, Any]:
    """Return the label of each path in a metadata file, and note those that are not `present`."""
    name = listing.name_of(table)
    texts, labels = tables.read_table(opener, table.suffix, name)
    paths = [tables.relative_path(table.parent, text) for text in texts]
    missing = (
        path for path in paths if _comparable(path) not in present and not listing.find(path)
    )
    listing.skip(f"{table.name} lists and that are missing", missing)
    if labels is None:
        listing.skip("have no column `label`", [table])
        return {}
    found: dict[str, Any] = {}
    for path, label in zip(paths, labels, strict=True):
        if found.setdefault(_comparable(path), label) != label:
            raise DataError(
                f"{name} gives {path} more than one label. Keep one row for each image."
            )
    return found


def _comparable(path: PurePosixPath) -> str:
    """Return a path as text in which an accent is one character, as macOS does not store it."""
    return unicodedata.normalize("NFC", str(path))


def _sample_labels(
    listing: Listing, paths: Sequence[PurePosixPath], suffix: str
) -> list[Any] | None:
    """Return the labels in the `.cls` or `.json` file beside each image, if there are any."""

    def read(path: PurePosixPath) -> Any:
        openers = (listing.find(PurePosixPath(key + suffix)) for key in _keys(path))
        if (opener := next(filter(None, openers), None)) is None:
            return None
        if suffix == ".cls":
            return tables.parse_label(read_whole(opener).decode("utf-8-sig", "backslashreplace"))
        with suppress(ValueError, KeyError, TypeError):
            label = json.loads(read_whole(opener))["label"]
            return None if isinstance(label, list | dict) else label
        return None

    # A few samples tell whether there are such labels, which saves opening a million files.
    if all(read(path) is None for path in paths[:: max(1, len(paths) // 100)]):
        return None
    return tables.clean_labels([read(path) for path in paths])
