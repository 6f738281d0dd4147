"""Finding images by their file names, as another program's table spells them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from encoderguard.errors import DataError

_Parts = tuple[str, ...]


class FileNames:
    """The positions of images, by their paths within a dataset.

    A text names an image if one of the two paths ends with the other. So a bare name will do, and
    so will a whole path or URL from another machine.
    """

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._by_path: defaultdict[_Parts, list[int]] = defaultdict(list)
        self._by_ending: defaultdict[_Parts, list[int]] = defaultdict(list)
        for position, parts in enumerate(map(_parts, paths)):
            self._by_path[parts].append(position)
            for start in range(1, len(parts)):
                self._by_ending[parts[start:]].append(position)

    def __contains__(self, text: str) -> bool:
        return bool(self._matches(text))

    def may_name(self, text: str, position: int) -> bool:
        """Return whether a text names the image at a position, perhaps among others."""
        return position in self._matches(text)

    def position(self, text: str) -> int:
        """Return the position of the image that a text names, or −1 if it names none."""
        first, *others = self._matches(text) or [-1]
        if others:
            raise DataError(
                f"{text} could be {self.paths[first]} or {self.paths[others[0]]}. "
                "Write each image's name with its folder."
            )
        return first

    def _matches(self, text: str) -> list[int]:
        parts = _parts(text)
        if found := self._by_path.get(parts) or self._by_ending.get(parts):
            return found
        endings = (self._by_path.get(parts[start:]) for start in range(1, len(parts)))
        return next(filter(None, endings), [])


def _parts(path: str) -> _Parts:
    """Split a path from any system. macOS stores an accent as a character of its own."""
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path.strip()))
    return tuple(part for part in parts if part not in ("", "."))
