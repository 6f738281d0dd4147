"""The stored description of a step: the text from which its folder's name and its seeds are hashed.

A description looks like a call, with the steps that it needs nested inside:

    Laundered(copy=Stolen(...), options=('--shuffle', '--pad', 64), tuned_on=None)

It is a stored format. Changing one character loses users' finished steps, and changes the tables.
So it is spelt out here and in each `description_format`. Only `Schedule` is described by its
`repr`, which is a stored format already, since training's checkpoints hash it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

from arbitrator.dataset_inference.outcomes import InferenceSettings
from encoderguard.training.loop import Schedule

_IRREGULAR_FLAGS = {"architecture": "--arch", "attacks": "--attack", "defences": "--defence"}


@dataclass(frozen=True)
class Described:
    """A dataclass that has a stored description."""

    description_format: ClassVar[str]
    """The description, with `{field}` for each field that decides a result."""

    @cached_property
    def description(self) -> str:
        """The stored description, which is the same on every machine and in every run."""
        values = {field.name: _describe(getattr(self, field.name)) for field in fields(self)}
        return self.description_format.format_map(values)


def _describe(value: object) -> str:
    match value:
        case Described():
            return value.description
        case Mapping():
            return _describe(tuple(_as_flags(value)))
        case tuple([only]):
            return f"({_describe(only)},)"
        case tuple():
            return f"({', '.join(map(_describe, value))})"
        case InferenceSettings():
            return (
                f"Settings(views={value.views}, references={value.references}, "
                f"reference_epochs={value.reference_epochs})"
            )
        case None | int() | float() | str() | Schedule():
            return repr(value)
    raise TypeError(f"A {type(value).__name__} has no stored description.")


def _as_flags(options: Mapping[str, Any]) -> Iterator[object]:
    """Spell keyword options as a command's flags, in the order in which they were written.

    True is a switch, None and False are left out, and a list repeats its flag.
    """
    for name, value in options.items():
        flag = _IRREGULAR_FLAGS.get(name, f"--{name.replace('_', '-')}")
        if name == "drops":
            yield from (flag, ",".join(map(str, value)))
        elif value is True:
            yield flag
        elif value is not None and value is not False:
            for each in value if isinstance(value, list) else [value]:
                yield from (flag, each)
