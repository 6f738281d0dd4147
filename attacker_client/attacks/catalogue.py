"""The attacks by name."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from attacker_client.adaptive.probabilities import inverted, top_labels
from attacker_client.attacks.targets import condense, from_neighbours
from attacker_client.data_free.dfms import Dfms
from attacker_client.data_free.loop import NewInventor
from attacker_client.data_free.maze import Maze
from encoderguard.api.routes import ON_PROBABILITIES, Route
from encoderguard.arrays import Floats
from encoderguard.errors import EncoderGuardError, reported_as
from encoderguard.plugins import load_plugin, source_hash
from encoderguard.training import losses, objectives
from encoderguard.training.objectives import Copy, Objective


@dataclass(frozen=True)
class Attack:
    recipe: str
    """By which a checkpoint knows its run."""
    objective: Objective
    targets: Callable[[Floats], Floats] | None = None
    """What to train on instead of the answers. The head is then fitted to those afterwards."""
    starts_at_mean: bool = True
    """Outputs that must repel each other cannot get away from a mean that is very long."""
    route: Route = "embeddings"
    undo: Callable[[Floats], Floats] | None = None
    """From the answers to what they would have been without a defence."""
    inventor: NewInventor | None = None
    """For a thief with no images."""


_KNOCKOFF = Attack("knockoff", objectives.knockoff, starts_at_mean=False, route="classify")


ATTACKS = {
    "principal": Attack("principal", objectives.regression, condense),
    "neighbours": Attack("neighbours", objectives.regression, from_neighbours),
    "cont-steal": Attack("cont_steal", objectives.cont_steal, starts_at_mean=False),
    "stolen-encoder": Attack("stolen_encoder", objectives.stolen_encoder),
    "mse": Attack("mse", objectives.on_plain_images(losses.mse)),
    "infonce": Attack("info_nce", objectives.on_plain_images(losses.info_nce)),
    "knockoff": _KNOCKOFF,
    "top-label": replace(_KNOCKOFF, recipe="top_label", undo=top_labels),
    "invert": replace(_KNOCKOFF, recipe="invert", undo=inverted),
    "maze": replace(
        _KNOCKOFF,
        recipe="maze",
        objective=objectives.on_plain_images(losses.soft_cross_entropy),
        inventor=Maze,
    ),
    "dfms": replace(_KNOCKOFF, recipe="dfms", inventor=Dfms),
}


def find_attack(name: str) -> Attack:
    if name in ATTACKS:
        return ATTACKS[name]
    if (own := name.removeprefix(f"{ON_PROBABILITIES}:")) != name and ":" in own:
        return replace(find_attack(own), starts_at_mean=False, route="classify")
    if ":" not in own:
        raise EncoderGuardError(
            f"Unknown attack {name!r}. Use one of {', '.join(ATTACKS)}, or MODULE:OBJECT."
        )
    plugin = load_plugin(name, "attack")

    def checked(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
        with reported_as(EncoderGuardError, f"The attack {name} failed"):
            loss = plugin(copy, images, answers, generator)
            if not (isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad):
                raise TypeError("it must return one number, as a tensor that depends on the copy")
        return loss

    return Attack(name + source_hash(name), checked)
