"""A thief's choices, their defaults, and the combinations that are refused."""

from dataclasses import dataclass, field

from attacker_client.adaptive.tactics import DEFAULT_ATTACK, Tactics
from attacker_client.attacks import copies
from attacker_client.attacks.catalogue import find_attack
from attacker_client.queries.victims import Victim
from encoderguard.errors import EncoderGuardError
from encoderguard.training.loop import Schedule

# By default a copy trains until it has seen this many images, within the bounds on its epochs.
_IMAGES_TO_SEE = 180_000
_MIN_EPOCHS, _MAX_EPOCHS = 30, 120
_MIN_DATA_FREE_EPOCHS = 4
_MIN_DATA_FREE_BUDGET = 4
_LEARNING_RATE, _PRETRAINED_LEARNING_RATE = 0.01, 3e-4
_FINE_TUNING_IMAGES, _FINE_TUNING_RATE = 24_000, 5e-4
_MIN_FINE_TUNING_EPOCHS, _MAX_FINE_TUNING_EPOCHS = 4, 16


@dataclass(frozen=True)
class TheftSettings:
    """What a thief chooses. The fields are the options of the `steal` command."""

    budget: int
    attack: str = DEFAULT_ATTACK
    architecture: str = "tiny"
    input_size: int | None = None
    tactics: Tactics = field(default_factory=Tactics)
    epochs: int | None = None
    batch_size: int = 128
    learning_rate: float | None = None
    fine_tune: bool = False
    """Whether to adapt pretrained weights quickly, which needs an ENCODER as `architecture`.

    Its first layers and batch norm's statistics are frozen, and `epochs` and `learning_rate` have
    defaults of their own.
    """

    def schedule(self, queries: int) -> Schedule:
        """Return the schedule for training a copy on this many queries.

        Where `epochs` or `learning_rate` is None, a default is chosen: fewer queries get more
        epochs, and pretrained weights get a lower rate.
        """
        epochs, rate = self.epochs, self.learning_rate
        if epochs is None and self.fine_tune:
            epochs = _FINE_TUNING_IMAGES // queries
            epochs = min(_MAX_FINE_TUNING_EPOCHS, max(_MIN_FINE_TUNING_EPOCHS, epochs))
        if rate is None and self.fine_tune:
            rate = _FINE_TUNING_RATE
        if epochs is None:
            is_data_free = find_attack(self.attack).is_data_free
            min_epochs = _MIN_DATA_FREE_EPOCHS if is_data_free else _MIN_EPOCHS
            epochs = min(_MAX_EPOCHS, max(min_epochs, _IMAGES_TO_SEE // queries))
        if rate is None:
            is_pretrained = copies.is_pretrained(self.architecture)
            rate = _PRETRAINED_LEARNING_RATE if is_pretrained else _LEARNING_RATE
        return Schedule(epochs, self.batch_size, rate)

    def check(self, victim: Victim) -> None:
        """Refuse settings that do not suit each other, the service or the thief's accounts."""
        name, attack, tactics = self.attack, find_attack(self.attack), self.tactics
        if self.fine_tune and not copies.is_pretrained(self.architecture):
            raise EncoderGuardError(
                f"--fine-tune needs pretrained weights, and --arch {self.architecture} has none. "
                "Give an ENCODER as --arch."
            )
        if self.fine_tune and self.epochs == 0:
            raise EncoderGuardError("--fine-tune needs an epoch. Leave out --epochs 0.")
        if tactics.compare_accounts and victim.account_count < 2:
            raise EncoderGuardError("--compare-accounts needs a second account. Add --other-key.")
        if attack.route == "embeddings":
            return
        if not victim.classes:
            raise EncoderGuardError(
                f"The attack {name} copies a classifier, and the service has none."
            )
        if unsuited := tactics.options_for_embeddings:
            raise EncoderGuardError(
                f"The attack {name} takes probabilities as they come. "
                f"Leave out {', '.join(unsuited)}."
            )
        if not attack.is_data_free:
            return
        if tactics.views * tactics.repeats > 1:
            raise EncoderGuardError(f"The attack {name} takes neither --views nor --repeats.")
        if tactics.compare_accounts or self.fine_tune:
            raise EncoderGuardError(
                f"The attack {name} takes neither --compare-accounts nor --fine-tune."
            )
        if self.budget < _MIN_DATA_FREE_BUDGET or self.epochs == 0:
            raise EncoderGuardError(
                f"The attack {name} needs a --budget of {_MIN_DATA_FREE_BUDGET} or more, "
                "and an epoch."
            )
