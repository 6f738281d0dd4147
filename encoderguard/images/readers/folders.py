"""What the folders around image files stand for: parts such as `train`, or classes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from encoderguard.images.readers.parts import is_part_name, name_parts, standard_name

# Folders count as a dataset's parts only if they hold more than this share of its images.
_MIN_SHARE_IN_PARTS = 2 / 3

_Folder = tuple[str, ...]


def folder_labels(paths: Sequence[PurePosixPath]) -> list[str | None]:
    """Return each file's label, which is its folder at the first level where the folders differ.

    That need not be the top level, since an archive often wraps everything in one folder. A file
    that lies above that level has no label.
    """
    folders = [path.parent.parts for path in paths]
    distinct = set(folders)
    levels = range(max(map(len, distinct)))
    differing = (n for n in levels if len({parts[n] for parts in distinct if parts[n:]}) > 1)
    level = next(differing, min(map(len, distinct)) - 1)
    return [parts[level] if 0 <= level < len(parts) else None for parts in folders]


@dataclass(frozen=True)
class FolderTree:
    """The part and the class that each image's folders give it. Either may be None."""

    parts: dict[PurePosixPath, str | None]
    labels: dict[PurePosixPath, str | None]
    is_split: bool
    """Whether the parts hold the classes, as in `train/cat`, and not as in `cat/train`."""


def read_tree(paths: Sequence[PurePosixPath]) -> FolderTree:
    """Work out which of the folders around these images are parts, and which are classes."""
    parents = _parents_of_parts({path.parent.parts for path in paths})
    depth = len(next(iter(parents), ()))
    parts = {path: _part(path.parent.parts, parents, depth) for path in paths}
    if sum(part is not None for part in parts.values()) <= _MIN_SHARE_IN_PARTS * len(paths):
        parents, parts = {}, dict.fromkeys(paths)
    if len(parents) != 1:
        return FolderTree(parts, dict(zip(paths, folder_labels(paths), strict=True)), False)
    labels: dict[PurePosixPath, str | None] = dict.fromkeys(paths)
    for part in filter(None, set(parts.values())):
        members = [path for path in paths if parts[path] == part]
        # A part of several folders, such as `train_cat` and `train_dog`, keeps them as its classes.
        # Those that differ only by a number, as `train2014` and `train2017` do, are no classes.
        names = {path.parts[depth] for path in members}
        start = depth + (len({re.sub(r"(?<=[a-zA-Z])\d+", "", name) for name in names}) == 1)
        inner = [PurePosixPath(*path.parts[start:]) for path in members]
        labels.update(zip(members, folder_labels(inner), strict=True))
    return FolderTree(parts, labels, True)


def shared_subfolders(paths: Sequence[PurePosixPath], labels: Sequence[object]) -> list[str]:
    """Return the sub-folders, other than parts, that each of two or more class folders has."""
    inner: defaultdict[str, set[str]] = defaultdict(set)
    for folder, label in set(zip((path.parent.parts for path in paths), labels, strict=True)):
        if isinstance(label, str) and label in folder:
            inner[label].update(folder[folder.index(label) + 1 :][:1])
    shared = set.intersection(*inner.values()) if len(inner) > 1 else set()
    return sorted(name for name in shared if not is_part_name(name))


def _part(folder: _Folder, parents: Mapping[_Folder, Mapping[str, str]], depth: int) -> str | None:
    return parents.get(folder[:depth], {}).get(folder[depth]) if folder[depth:] else None


def _parents_of_parts(folders: set[_Folder]) -> dict[_Folder, dict[str, str]]:
    """Return the highest folders whose sub-folders are parts, with the part of each sub-folder.

    A name alone does not tell, since `train` is a class among `car` and `bus`.
    """
    children: defaultdict[_Folder, set[str]] = defaultdict(set)
    for folder in folders:
        for level, name in enumerate(folder):
            children[folder[:level]].add(name)
    several = [parent for parent, names in children.items() if _are_parts(names)]
    single = [parent for parent in children if _has_one_part(parent, children)]
    depth = min(map(len, several or single), default=0)
    found = (parent for parent in several + single if len(parent) == depth)
    return {parent: name_parts(children[parent]) for parent in found}


def _are_parts(names: set[str]) -> bool:
    """Return whether sibling folders are two or more parts, perhaps beside a few other folders."""
    parts = name_parts(names)
    if len({standard_name(name) for name in names} & {"train", "validation", "test"}) > 1:
        return True
    return len(set(parts.values())) > 1 and 2 * len(parts) > len(names)


def _has_one_part(parent: _Folder, children: Mapping[_Folder, set[str]]) -> bool:
    """Return whether a folder's only sub-folder, or its only one with sub-folders, is a part."""
    names = children[parent]
    if len(names) > 1:
        names = {name for name in names if (*parent, name) in children}
    return len(names) == 1 and is_part_name(min(names))
