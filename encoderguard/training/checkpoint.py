"""Checkpoints, from which an unfinished training run resumes."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.storage.files import atomic_write
from encoderguard.storage.records import check_version

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


def recipe_hash(*parts: object) -> str:
    """Return the hash that tells one run from another, from its arrays and its settings' reprs.

    The hash is stored in checkpoints, so renaming a class or field of the settings stops unfinished
    runs from resuming.
    """
    digest = hashlib.sha256()
    for part in parts:
        is_array = isinstance(part, np.ndarray)
        digest.update(np.ascontiguousarray(part).data if is_array else repr(part).encode())
    return digest.hexdigest()


@dataclass(frozen=True)
class Checkpoint:
    """The file in which a training run keeps its state between epochs."""

    path: Path
    replace_other: bool = False
    """Whether a checkpoint of a run with other data or settings may be overwritten."""

    @classmethod
    def in_folder(cls, folder: Path, *, force: bool = False) -> "Checkpoint":
        """Return the checkpoint of an output folder. `force` lets it replace another run's."""
        return cls(folder / "checkpoint.pt", replace_other=force)

    def restore(self, recipe: str, model: nn.Module, optimiser: Optimizer) -> int:
        """Load the saved state of the run `recipe`, and return the number of epochs done.

        Return 0 if there is none. Another run's state is refused, unless it may be replaced.
        """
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

    def save(self, recipe: str, model: nn.Module, optimiser: Optimizer, epochs_done: int) -> None:
        """Write the state of the run `recipe` atomically."""
        state = {
            "format_version": FORMAT_VERSION,
            "recipe": recipe,
            "epochs_done": epochs_done,
            "model": model.state_dict(),
            "optimiser": optimiser.state_dict(),
        }
        with atomic_write(self.path) as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:
                # After a failed or interrupted write, torch raises an error of its own on closing.
                raise error.__context__ or error from None

    def discard(self) -> None:
        """Delete the file, if there is one."""
        self.path.unlink(missing_ok=True)
