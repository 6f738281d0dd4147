"""Loading what `--emma` names: an encoder's adapter, a classifier's matrix, or both."""

from pathlib import Path

from encoderguard.defences.emma.adapter import ADAPTER_FILE, Adapter
from encoderguard.defences.emma.transition import TRANSITION_FILE, Transition


def load_emma(place: Path | None) -> tuple[Adapter | None, Transition | None]:
    """Read the adapter and the transition matrix in a file or folder. An absent one is None."""
    if place is None:
        return None, None
    path = place.expanduser()
    if path.is_file() and path.name == TRANSITION_FILE:
        return None, Transition.load(path)
    if not (path / TRANSITION_FILE).is_file():
        return Adapter.load(path), None
    return Adapter.load(path) if (path / ADAPTER_FILE).exists() else None, Transition.load(path)
