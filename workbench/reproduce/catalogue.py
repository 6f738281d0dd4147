"""Every experiment, by name. This file imports nothing heavy, so `--list` is quick."""

from collections.abc import Sequence
from dataclasses import dataclass

from encoderguard.errors import EncoderGuardError

EVERYTHING = "all"
_DI = "Table {} of Dziedzic et al. (2022)"
_EMMA = "Table {} of Wu et al. (2024)"


@dataclass(frozen=True)
class Experiment:
    """An experiment's entry in the catalogue."""

    title: str
    declared_in: str
    """The function that returns its design, as `module:function` within `experiments`."""
    source: str | None = None
    """The paper's table that the experiment repeats. None for an experiment of our own."""


def _di_table(table: int, title: str, module: str) -> dict[str, Experiment]:
    """Return the entry for a table of the dataset-inference paper."""
    return {f"di-{table}": Experiment(title, f"{module}:table_{table}", _DI.format(table))}


EXPERIMENTS = {
    **_di_table(6, "Accuracy of a CIFAR-10 victim and its copies", "copies"),
    **_di_table(7, "An SVHN victim's copies, against queries", "copies"),
    **_di_table(8, "A CIFAR-10 victim's copies, against queries", "copies"),
    **_di_table(9, "ℓ1 distance of stolen and independent encoders", "distances"),
    **_di_table(10, "ℓ2 distance of stolen and independent encoders", "distances"),
    **_di_table(11, "ℓ∞ distance of stolen and independent encoders", "distances"),
    **_di_table(12, "Cosine of stolen and independent encoders", "distances"),
    **_di_table(13, "ℓ2 score against queries", "scores"),
    **_di_table(14, "Cosine score against queries", "scores"),
    **_di_table(15, "Fine-tuning a copy on more images", "fine_tuning"),
    **_di_table(16, "Fine-tuning a copy for more epochs", "fine_tuning"),
    "emma-4": Experiment("EMMA against data-free thieves", "classifiers:table_4", _EMMA.format(4)),
    "emma-5": Experiment("EMMA in front of an encoder", "defences:table_5", _EMMA.format(5)),
    "defences": Experiment("An encoder's defences against adaptive thieves", "defences:defences"),
    "attacks": Experiment("The attacks on an undefended encoder", "defences:attacks"),
    "transfer": Experiment("EMMA against another architecture", "defences:transfer"),
    "knockoff": Experiment("A classifier's defences against KnockoffNets", "classifiers:knockoff"),
    "fingerprint": Experiment("The fingerprint against each thief", "fingerprints:fingerprint"),
    "resellers": Experiment("The fingerprint in a rival's product", "resellers:resellers"),
    "siglip": Experiment("The fingerprint in products built on SigLIP", "resellers:siglip"),
    "file-claims": Experiment("Claims of files, beside private checks", "resellers:file_claims"),
    "accounts": Experiment("Rivals with several accounts", "accounts:accounts"),
    "thieves": Experiment("Stronger thieves, on a pretrained backbone", "thieves:thieves"),
    "new-key": Experiment("Search across a change of key", "new_key:new_key"),
    "innocents": Experiment("False verdicts of the fingerprint", "innocents:innocents"),
    "density": Experiment("The density tests on small victims", "density:density"),
    "density-sign": Experiment("Whether members are likelier or less likely", "density:sign"),
    "power": Experiment("Dataset inference on unmarked copies", "inference:power"),
    "laundering": Experiment("Dataset inference on laundered copies", "inference:laundering"),
    "false-accusations": Experiment(
        "False verdicts of dataset inference", "inference:false_accusations"
    ),
}


def choose_experiments(names: Sequence[str]) -> list[str]:
    """Check the names that a user gave, and return each once, with `all` spelt out."""
    if not names:
        raise EncoderGuardError(f"Name an experiment, or `{EVERYTHING}`. --list shows them.")
    for name in names:
        if name not in (*EXPERIMENTS, EVERYTHING):
            raise EncoderGuardError(f"There is no experiment {name[:60]!r}. --list shows them.")
    return list(EXPERIMENTS if EVERYTHING in names else dict.fromkeys(names))
