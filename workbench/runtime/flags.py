"""Command lines for the product's own commands."""

from typing import TypeAlias

Words: TypeAlias = tuple[object, ...]


def flags(**values: object) -> Words:
    """True is a switch, a list repeats its flag, and None or False is left out."""
    words: list[object] = []
    for name, value in values.items():
        flag = f"--{name.replace('_', '-')}"
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words += [flag] if each is True else [flag, each]
    return tuple(words)
