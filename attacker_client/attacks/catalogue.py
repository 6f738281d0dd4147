"""The table of attacks, by the names that `--attack` takes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from attacker_client.adaptive.probabilities import invert_transition, top_labels
from attacker_client.attacks.targets import neighbour_targets, principal_targets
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
    """One way to train a copy on a service's answers."""

    recipe: str
    """The attack's name in a checkpoint's hash. If it changes, unfinished runs cannot resume."""
    objective: Objective
    """The loss that the copy minimises on each batch."""
    targets: Callable[[Floats], Floats] | None = None
    """Makes targets to train on in place of the answers.

    After training, the copy's head is fitted to the answers themselves.
    """
    starts_at_mean: bool = True
    """Whether a new copy's outputs start at the mean target, and not at zero.

    Outputs that must repel each other cannot get away from a mean that is very long.
    """
    route: Route = "embeddings"
    """The route of the service that the attack queries."""
    undo: Callable[[Floats], Floats] | None = None
    """Turns the answers into what they would have been without a defence."""
    inventor: NewInventor | None = None
    """Builds the source of images for a thief that has none of its own."""

    @property
    def is_data_free(self) -> bool:
        """Whether the attack invents its images, and so needs no `--queries`."""
        return self.inventor is not None


_KNOCKOFF = Attack("knockoff", objectives.knockoff, starts_at_mean=False, route="classify")

ATTACKS = {
    "principal": Attack("principal", objectives.regression, principal_targets),
    "neighbours": Attack("neighbours", objectives.regression, neighbour_targets),
    "cont-steal": Attack("cont_steal", objectives.cont_steal, starts_at_mean=False),
    "stolen-encoder": Attack("stolen_encoder", objectives.stolen_encoder),
    "mse": Attack("mse", objectives.on_plain_images(losses.mse)),
    "infonce": Attack("info_nce", objectives.on_plain_images(losses.info_nce)),
    "knockoff": _KNOCKOFF,
    "top-label": replace(_KNOCKOFF, recipe="top_label", undo=top_labels),
    "invert": replace(_KNOCKOFF, recipe="invert", undo=invert_transition),
    "maze": replace(
        _KNOCKOFF,
        recipe="maze",
        objective=objectives.on_plain_images(losses.soft_cross_entropy),
        inventor=Maze,
    ),
    "dfms": replace(_KNOCKOFF, recipe="dfms", inventor=Dfms),
}


def find_attack(name: str) -> Attack:
    """Return the built-in attack of this name, or load a user's own.

    A user's attack is named MODULE:OBJECT, or on-probabilities:MODULE:OBJECT for a classifier.
    """
    if name in ATTACKS:
        return ATTACKS[name]
    plugin_name = name.removeprefix(f"{ON_PROBABILITIES}:")
    if ":" not in plugin_name:
        raise EncoderGuardError(
            f"Unknown attack {name!r}. Use one of {', '.join(ATTACKS)}, or MODULE:OBJECT."
        )
    if plugin_name != name:
        return replace(find_attack(plugin_name), starts_at_mean=False, route="classify")
    plugin = load_plugin(name, "attack")

    def checked(copy: Copy, images: Tensor, answers: Tensor, generator: torch.Generator) -> Tensor:
        with reported_as(EncoderGuardError, f"The attack {name} failed"):
            loss = plugin(copy, images, answers, generator)
            if not (isinstance(loss, Tensor) and loss.ndim == 0 and loss.requires_grad):
                raise TypeError("it must return one number, as a tensor that depends on the copy")
        return loss

    return Attack(name + source_hash(name), checked)
