"""The state of an unfinished training run."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import check_version

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def recipe_hash(*parts: object) -> str:
    """Tells one run from another by its arrays and the repr of its settings."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(_raw(part) if isinstance(part, np.ndarray) else repr(part).encode())
    return digest.hexdigest()


def _raw(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).data


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    replace_other: bool = False
    """Whether a checkpoint of a run with other data or settings may be overwritten."""

    @classmethod
    def in_folder(cls, folder: Path, *, force: bool = False) -> "Checkpoint":
        return cls(folder / "checkpoint.pt", replace_other=force)

    def restore(self, recipe: str, model: torch.nn.Module, optimiser: torch.optim.Optimizer) -> int:
        """Returns the number of epochs already done."""
        if not self.path.exists():
            return 0
        with reported_as(
            EncoderGuardError, f"Cannot resume from {self.path} (delete it to restart)"
        ):
            state = torch.load(self.path, map_location="cpu", weights_only=True)
            check_version(str(self.path), state["format_version"], FORMAT_VERSION)
            if state["recipe"] != recipe:
                if self.replace_other:
                    return 0
                raise EncoderGuardError(
                    f"{self.path} is from an unfinished run with other data or settings. "
                    "Repeat that command to resume it, or add --force to start again."
                )
            model.load_state_dict(state["model"])
            optimiser.load_state_dict(state["optimiser"])
        logger.info("Resuming after epoch %d.", state["epochs_done"])
        return int(state["epochs_done"])

    def save(
        self,
        recipe: str,
        model: torch.nn.Module,
        optimiser: torch.optim.Optimizer,
        epochs_done: int,
    ) -> None:
        state = {
            "format_version": FORMAT_VERSION,
            "recipe": recipe,
            "epochs_done": epochs_done,
            "model": model.state_dict(),
            "optimiser": optimiser.state_dict(),
        }
        with atomic_write(self.path) as file:
            torch.save(state, file)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
