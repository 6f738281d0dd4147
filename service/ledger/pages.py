"""One page of a long list, for the console and the commands that show such lists in parts."""

from dataclasses import dataclass
from typing import Generic, TypeVar

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Generic[Item]):
    """Some consecutive items of a list, and the length of the whole list."""

    items: list[Item]
    total: int
