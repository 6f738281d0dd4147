"""Deciding the layout of DATA: which files hold its images, in which parts, and for which reader.

Folders, archives and globs all become a `Listing`, and `_layout_of_listing` decides for them alike.
"""

from __future__ import annotations

import re
import tarfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path, PurePosixPath

from encoderguard.errors import DataError, MissingError, reported_as
from encoderguard.images.image_set import ImageSet
from encoderguard.images.patterns import find_matches, fixed_folder
from encoderguard.images.readers import (
    cifar_stl_svhn,
    containers,
    folders,
    idx,
    image_files,
    label_files,
    numpy_files,
    parts,
    shards,
    tables,
)
from encoderguard.images.readers import listing as listings
from encoderguard.images.readers.containers import FileOnDisk
from encoderguard.images.readers.listing import Listing, Omissions

_Paths = Sequence[PurePosixPath]

_EVERYTHING_BELOW = re.compile(r"\*\*(/\*)?/?$")
_TAR_NAME = re.compile(r".+\.(tar(\.(gz|bz2|xz))?|tgz)")
_SHARD_NAME = re.compile(r"shard|(?<!\d)0\d+\.t")
_DATA_SUFFIX = re.compile(r"\.(parquet|arrow|tar|tgz|zip|np[yz])\b")
_IMG2DATASET_RECORD = re.compile(r"\d{5,}(\.parquet|_stats\.json)")
# More image files than this are a dataset themselves, and not the pictures of a dataset's card.
_MAX_CARD_PICTURES = 20


@dataclass(frozen=True)
class Layout:
    """Where a dataset's images are, and how to read them."""

    name: str
    description: str
    """What the user is told that the layout is."""
    members: Mapping[PurePosixPath, str | None]
    """The files that hold the images, in order, each with its part if it has one."""
    read: Callable[[_Paths], ImageSet]
    """A function that reads some of the members as one set."""
    is_whole_by_default: bool = False
    """Whether all parts are read if the user names none, and not only the training part."""
    keeps_minus_one: bool = False
    """Whether the label -1 is always a class, and never the mark of an image without one."""

    def choose(self, wanted: str | None, omissions: Omissions) -> Layout:
        """Return the layout of only the part that is `wanted`, or of the default part."""
        names = [part for part in dict.fromkeys(self.members.values()) if part]
        if (wanted is None and (self.is_whole_by_default or not names)) or (
            wanted == "all" and wanted not in names
        ):
            if len(names) < 2:
                return self
            return replace(self, description=f"{self.description}, parts {' and '.join(names)}")
        chosen = parts.choose_part(names, self.name, wanted)
        if wanted is None and (others := [name for name in names if name != chosen]):
            omissions.remark(
                f"Only the part {chosen} of {self.name} is read. "
                f"Add #{', #'.join([chosen, *others])} or #all to its name to choose."
            )
        outside = (path for path, part in self.members.items() if part is None)
        omissions.add("file", "belong to none of its parts", outside)
        members = {path: part for path, part in self.members.items() if part == chosen}
        return replace(self, description=f"{self.description}, part {chosen}", members=members)

    def read_all(self) -> ImageSet:
        """Read every member, as one set."""
        with reported_as(DataError, f"Cannot read {self.name}"):
            images = self.read(list(self.members))
        return images if self.keeps_minus_one else tables.resolve_minus_one(images)


def find_layouts(pattern: str, omissions: Omissions) -> list[Layout]:
    """Return the layout of each dataset that a path or glob names, which is usually one."""
    matches = find_matches(pattern)
    if missing := [path for path in matches if not (path.exists() or path.is_symlink())]:
        raise MissingError(f"No file or folder matches {missing[0]}. Check the path.")
    if matches == [Path(pattern)] or (len(matches) == 1 and not _EVERYTHING_BELOW.search(pattern)):
        return [_layout_of_path(matches[0], omissions)]
    root = fixed_folder(pattern)
    if not (matches := listings.without_system_files(matches, root, omissions)):
        raise MissingError(f"No file or folder matches {pattern}. Check the path.")
    if _are_separate_datasets(pattern, matches):
        return [_layout_of_path(path, omissions) for path in matches]
    return [_layout_of_listing(listings.list_selection(matches, root, omissions))]


def _are_separate_datasets(pattern: str, matches: Sequence[Path]) -> bool:
    """Return whether a glob's matches are datasets, and not images, classes, parts or shards."""
    if all(path.is_dir() for path in matches):
        if _EVERYTHING_BELOW.search(pattern):
            return False
        names = (child.name for path in matches for child in path.iterdir())
        is_split = all(parts.is_part_name(path.name) for path in matches)
        return not is_split and not any(map(image_files.has_image_suffix, names))
    files = (
        path for path in matches if path.is_file() and not image_files.has_image_suffix(path.name)
    )
    kinds = {path: _format_of(path) for path in files}
    # Tars and Parquet files are shards if their names say so. A table may lie beside images.
    return None not in kinds.values() and any(
        not (_TAR_NAME.fullmatch(path.name) or path.suffix == ".parquet" or kind == "image")
        and (kind != "table" or len(kinds) == len(matches))
        for path, kind in kinds.items()
    )


def _format_of(path: Path) -> str | None:
    """Return a file's format, or None. Its content tells the format, as its name may not."""
    relative, opener = PurePosixPath(path.name), FileOnDisk(path)
    with reported_as(DataError, f"Cannot read {path}"):
        start = containers.read_start(path, 8)
        if cifar_stl_svhn.find_parts({relative: opener}):
            return "cifar"
        if start.startswith(b"PK"):
            return "npz" if numpy_files.is_npz(path) else "zip"
        if start.startswith(b"\x93NUMPY"):
            return "npy"
        if start.startswith(b"PAR1"):
            return "parquet"
        if tarfile.is_tarfile(path):
            return "tar"
        if idx.is_idx(opener):
            return "idx"
        if image_files.is_image(relative, opener):
            return "image"
    return "table" if path.suffix.lower() in tables.TEXT_SUFFIXES else None


def _layout_of_path(path: Path, omissions: Omissions) -> Layout:
    name = str(path)
    with reported_as(DataError, f"Cannot read {name}"):
        if path.is_dir():
            return _layout_of_listing(listings.list_folder(path, omissions))
        file = PurePosixPath(path.name)
        alone = listings.list_selection([path], path.parent, omissions)

        def single(description: str, read: Callable[[], ImageSet]) -> Layout:
            return Layout(name, description, {file: None}, lambda _: read())

        match _format_of(path):
            case "zip":
                return _layout_of_listing(listings.list_zip(path, omissions), "a zip of ")
            case "tar":
                return _layout_of_listing(listings.list_tar(path, omissions), "a tar of ")
            case "cifar":
                labels = file.with_name(file.name.replace("_X", "_y"))
                beside = {labels: opener} if (opener := alone.find(labels)) else {}
                return _layout_of_listing(Listing(name, alone.files | beside, omissions))
            case "npz":
                return _npz_layout(path)
            case "npy":
                return single(
                    "a .npy file", lambda: ImageSet.from_array(numpy_files.map_npy(path), name=name)
                )
            case "parquet":
                return single("a Parquet file", lambda: _read_parquet(alone, [file]))
            case "idx":
                return single("an IDX file", lambda: idx.read_idx(alone, file))
            case "table":
                return single("a table of paths", lambda: tables.read_path_table(alone, file))
            case "image":
                return single(
                    "an image file", lambda: image_files.read_paths(alone.files, [file], alone.name)
                )
    raise DataError(
        f"{name} is not a known kind of DATA. Give a folder, zip or tar of images, .npy, .npz, "
        "Parquet, IDX, a CSV of paths, or a CIFAR, SVHN or STL-10 download."
    )


def _npz_layout(path: Path) -> Layout:
    name = str(path)
    arrays = {PurePosixPath(key): part for key, part in numpy_files.find_parts(path, name).items()}

    def read(keys: _Paths) -> ImageSet:
        return ImageSet.join(
            [numpy_files.read_npz(path, name, str(key)) for key in keys], name=name
        )

    return Layout(name, "a .npz file", arrays, read, keeps_minus_one=True)


def _layout_of_listing(listing: Listing, container: str = "") -> Layout:
    """Decide whether the dataset is the listing's image files, or its files of many images each.

    Where there are both, the dataset is the one with more images: a download may have pictures for
    its card, and a folder of photos may have a table or a backup beside them.
    """
    pictures = [path for path, file in listing.files.items() if image_files.is_image(path, file)]
    layout = _packed_layout(listing, len(pictures))
    if layout is not None:
        data_files = [path for path in listing.files if _DATA_SUFFIX.search(path.name)]
        used, reason = set(layout.members), f"are no part of its {layout.description}"
        others = [*pictures, *data_files]
    elif pictures:
        layout = _image_files_layout(listing, pictures)
        used, reason = {*pictures, *label_files.companions(listing, pictures)}, "are not images"
        others = list(listing.files)
    else:
        raise image_files.no_images(listing.files, listing.title)
    unused = (path for path in others if path not in used)
    listing.skip(reason, [path for path in unused if not _is_download_record(listing, path)])
    return replace(layout, description=container + layout.description)


def _is_download_record(listing: Listing, path: PurePosixPath) -> bool:
    """Return whether a file is img2dataset's record of a shard, and note its failures if so."""
    if not _IMG2DATASET_RECORD.fullmatch(path.name):
        return False
    if path.suffix == ".json":
        return True
    from encoderguard.images.readers import parquet

    with suppress(DataError):
        return parquet.note_download_record(listing, path)
    return False


def _packed_layout(listing: Listing, pictures: int) -> Layout | None:
    """Return the layout of files that hold many images each, if those outnumber the image files."""
    # A trial has omissions of its own, so that those of a layout that loses are never reported.
    trial = replace(listing, omissions=Omissions(listing.omissions.name))
    finders: list[Callable[[Listing], Layout | None]] = [
        _cifar_layout,
        partial(_parquet_layout, has_pictures=pictures > 0),
        partial(_tar_layout, pictures=pictures),
        _idx_layout,
        partial(_zip_layout, pictures=pictures),
    ]
    for find in finders:
        try:
            layout = find(trial)
            if layout and (pictures == 0 or _holds_more_than(layout, pictures)):
                return find(listing)
        except DataError:
            # A damaged file beside many images is merely skipped. Beside a few, it is the dataset.
            if pictures <= _MAX_CARD_PICTURES:
                raise
    return None


def _holds_more_than(layout: Layout, count: int) -> bool:
    sizes = (len(replace(layout, members={path: None}).read_all()) for path in layout.members)
    return any(total > count for total in accumulate(sizes))


def _cifar_layout(listing: Listing) -> Layout | None:
    def read(paths: _Paths) -> ImageSet:
        return cifar_stl_svhn.read_files(listing.files, paths, listing.title)

    members = cifar_stl_svhn.find_parts(listing.files)
    return Layout(listing.title, "CIFAR, STL-10 or SVHN files", members, read) if members else None


def _idx_layout(listing: Listing) -> Layout | None:
    def read(paths: _Paths) -> ImageSet:
        parts.require_one_dataset({path: members[path] for path in paths}, listing.title)
        return ImageSet.join([idx.read_idx(listing, path) for path in paths], name=listing.title)

    members = idx.find_parts(listing.files)
    return Layout(listing.title, "IDX files", members, read) if members else None


def _read_parquet(listing: Listing, paths: _Paths) -> ImageSet:
    from encoderguard.images.readers.parquet import read_parquet

    return ImageSet.join([read_parquet(listing, path) for path in paths], name=listing.title)


def _parquet_layout(listing: Listing, *, has_pictures: bool) -> Layout | None:
    paths = [path for path in listing.files if path.suffix == ".parquet"]
    if paths:
        from encoderguard.images.readers.parquet import holds_images

        paths = [path for path in paths if holds_images(listing, path, or_paths=not has_pictures)]
    return _sharded_layout(listing, "Parquet files", paths, _read_parquet)


def _tar_layout(listing: Listing, *, pictures: int) -> Layout | None:
    paths = [path for path in listing.files if _TAR_NAME.fullmatch(path.name)]
    # Beside image files, a tar is likely their backup or their download, and is slow to count.
    if pictures > _MAX_CARD_PICTURES:
        paths = [path for path in paths if _SHARD_NAME.search(path.name) and path.suffix == ".tar"]
    elif pictures:
        paths = [
            path for path in paths if _SHARD_NAME.search(path.name) or parts.part_word(path.name)
        ]
    return _sharded_layout(listing, "tar shards", paths, _read_archives)


def _zip_layout(listing: Listing, *, pictures: int) -> Layout | None:
    # Beside many image files, a zip is likely the download from which they were unpacked.
    if listing.root is None or pictures > _MAX_CARD_PICTURES:
        return None
    paths = [
        path
        for path in listing.files
        if path.suffix == ".zip"
        and (not pictures or parts.part_word(path.name))
        and any(
            image_files.has_image_suffix(member.name)
            for member in listings.list_shard(listing, path).files
        )
    ]
    return _sharded_layout(listing, "zips", paths, _read_archives)


def _read_archives(listing: Listing, paths: _Paths) -> ImageSet:
    listed = [listings.list_shard(listing, path) for path in paths]
    # img2dataset writes an empty shard if all of its downloads fail.
    listing.omissions.add("shard", "are empty", (shard.name for shard in listed if not shard.files))
    layouts = [
        _layout_of_listing(shard).choose(None, listing.omissions) for shard in listed if shard.files
    ]
    sets = [layout.read(list(layout.members)) for layout in layouts]
    images = ImageSet.join(sets, name=listing.title)
    names = [name for layout in layouts for name in folders.folder_labels(list(layout.members))]
    if images.labels is None or len(names) != len(images):
        return images
    is_numbering = label_files.only_numbers(images.labels.tolist(), names)
    return images.with_labels(names) if is_numbering else images


def _sharded_layout(
    listing: Listing,
    description: str,
    files: _Paths,
    read_shards: Callable[[Listing, _Paths], ImageSet],
) -> Layout | None:
    members = parts.shard_parts(files)

    def read(paths: _Paths) -> ImageSet:
        if not listing.is_selection:
            parts.require_one_dataset({path: members[path] for path in paths}, listing.title)
        shards.note_gaps(listing, paths)
        return read_shards(listing, paths)

    return (
        Layout(listing.title, description, members, read, listing.is_selection) if files else None
    )


def _image_files_layout(listing: Listing, pictures: _Paths) -> Layout:
    tree = folders.read_tree(pictures)

    def read(paths: _Paths) -> ImageSet:
        label_files.note_shared_samples(listing, paths)
        labels = label_files.find_labels(listing, paths, tree.labels)
        if len(inner := folders.shared_subfolders(paths, labels)) > 1:
            listing.omissions.remark(
                f"Every class folder of {listing.title} has the sub-folders {inner[0]} and "
                f"{inner[1]}. If those are the classes, name one of the folders that hold them."
            )
        return image_files.read_paths(listing.files, paths, listing.name).with_labels(labels)

    has_default = tree.is_split and parts.find_part(set(filter(None, tree.parts.values())), "train")
    return Layout(
        listing.title, "image files", tree.parts, read, listing.is_selection or not has_default
    )
