"""A step: one piece of work, named for all that decides its result."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from workbench.reproduce.datasets import Images
from workbench.runtime.steps import settings_hash

if TYPE_CHECKING:
    from workbench.reproduce.lab import Lab

Figures: TypeAlias = Mapping[str, float | None]


@dataclass(frozen=True)
class Step(ABC):
    """Its fields are its settings, and the images and other steps that it needs.

    Experiments that declare equal steps share one result. The seed comes from the lab.
    """

    @property
    @abstractmethod
    def title(self) -> str: ...

    @abstractmethod
    def run(self, lab: "Lab", folder: Path) -> Figures:
        """`folder` is its own, and may hold what an interrupted run left."""

    @cached_property
    def name(self) -> str:
        return f"{type(self).__name__.lower()}-{settings_hash(version('encoderguard'), repr(self))}"

    @property
    def workplace(self) -> str:
        """Steps that have the same one take turns."""
        return self.name

    def _inputs(self) -> Iterator[object]:
        for each in fields(self):
            value = getattr(self, each.name)
            yield from value if isinstance(value, tuple) else [value]

    @cached_property
    def needs(self) -> list["Step"]:
        return [each for each in self._inputs() if isinstance(each, Step)]

    def with_all_needs(self) -> Iterator["Step"]:
        """Each after those that it needs."""
        for need in self.needs:
            yield from need.with_all_needs()
        yield self

    def all_images(self) -> list[Images]:
        inputs = (each for step in self.with_all_needs() for each in step._inputs())
        return [each for each in inputs if isinstance(each, Images)]
