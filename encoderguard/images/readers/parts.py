"""The names of a dataset's parts, such as `train` and `test`, by Hugging Face's conventions."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from encoderguard.errors import DataError, MissingError

_STANDARD_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
    **dict.fromkeys(("unlabeled", "unlabelled"), "unlabeled"),
    "extra": "extra",
}
_SHARD = re.compile(r"(\w[\w.-]*)-\d{5}-of-\d{5}.*")
_CONVERTED_SHARD = re.compile(r"\d{4}\.parquet")


def standard_name(name: str) -> str | None:
    """Return the usual name of a part, such as `validation` for `Val`, or None for another word."""
    return _STANDARD_NAMES.get(name.lower())


def is_part_name(name: str) -> bool:
    """Return whether a name is one of those that parts usually have."""
    return standard_name(name) is not None


def part_word(name: str) -> str | None:
    """Return the first word of a name that names a part, such as `val` in `val2017`."""
    return next(filter(is_part_name, re.split(r"[-._ \d]", name)), None)


def name_parts(names: Iterable[str]) -> dict[str, str]:
    """Return the part of each of these sibling folders or files whose name holds a part's word.

    `train2017` is the part `train`, unless a sibling is called `train`. It is then `train2017`.
    """
    unique = dict.fromkeys(names)
    taken = {name.lower() for name in unique}
    words = {name: word for name in unique if (word := part_word(name))}
    return {name: name if word.lower() in taken else word for name, word in words.items()}


def shard_parts(paths: Sequence[PurePosixPath]) -> dict[PurePosixPath, str | None]:
    """Return the part of each Parquet file or archive, from its own name or else its folder's."""
    stems = {path: _stem(path.name) for path in paths}
    by_file = name_parts(stems.values())
    by_folder = name_parts(folder for path in paths for folder in path.parent.parts)

    def part_of(path: PurePosixPath) -> str | None:
        shard = _SHARD.fullmatch(path.name)
        if shard and part_word(shard[1]) and "-" not in shard[1]:
            return shard[1]
        folders = (by_folder.get(folder) for folder in path.parent.parts)
        if part := by_file.get(stems[path]) or next(filter(None, folders), None):
            return part
        # In these two layouts of the hub, any name is a part's.
        if _CONVERTED_SHARD.fullmatch(path.name) and len(path.parts) == 3:
            return path.parent.name
        return shard[1] if shard else None

    return {path: part_of(path) for path in paths}


def _stem(name: str) -> str:
    """Return a file's name without its suffixes, or only its start if that is like `train-`."""
    stem = re.sub(r"\.(parquet|tar|tgz|zip)\b.*", "", name)
    return start if is_part_name(start := stem.split("-")[0]) else stem


def find_part(parts: Collection[str], wanted: str) -> str | None:
    """Return the part called `wanted`, or else the only one that has another name for the same."""
    if wanted in parts:
        return wanted
    alike = [
        part
        for part in parts
        if is_part_name(part) and standard_name(part) == standard_name(wanted)
    ]
    return alike[0] if len(alike) == 1 else None


def choose_part(parts: Sequence[str], name: str, wanted: str | None) -> str:
    """Return the part that is `wanted`. The default is the only part, or `train` among several."""
    if not parts:
        raise MissingError(f"{name} has no parts. #{wanted} is for a dataset that is split.")
    wanted = wanted or (parts[0] if len(parts) == 1 else "train")
    if (part := find_part(parts, wanted)) is None:
        raise MissingError(
            f"{name} has no part {wanted!r}. Add #{' or #'.join(parts)} to its name."
        )
    return part


def require_one_dataset(files: Mapping[PurePosixPath, str | None], name: str) -> None:
    """Refuse files of which one part lies in two folders, as two of a hub's configurations do."""
    # The hub spreads a very large part over folders such as `train-part0`.
    places = {
        (part, re.sub(r"-part\d+$", "", str(path.parent))) for path, part in files.items() if part
    }
    if len(places) > len({part for part, _ in places}):
        raise several_datasets(name)


def several_datasets(name: str) -> DataError:
    """Return the error for a folder or archive in which a part's files are of several datasets."""
    return DataError(f"{name} holds more than one dataset. Name the folder or file of one.")
