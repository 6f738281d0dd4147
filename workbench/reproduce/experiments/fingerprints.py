"""The fingerprint by itself: what it costs, whom it convicts, and whom it wrongly accuses."""

from collections.abc import Mapping

from encoderguard.training.loop import Schedule
from workbench.reproduce import trends
from workbench.reproduce.design import Bars, Cell, Design, Table, p_cell
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.arbitration import ClaimStep, RegisterStep
from workbench.reproduce.steps.false_accusations import LEVELS
from workbench.reproduce.steps.informed_thieves import (
    CleaningMethod,
    InformedStealStep,
    ProjectionStep,
)
from workbench.reproduce.steps.innocents import FreshKeysStep
from workbench.reproduce.steps.models import DINOV2, RESNET18, ImportStep, LaunderStep, ModelStep
from workbench.reproduce.steps.purchases import CustomerCostStep, StealOptions, StealStep

_OWNER_IMAGES, _KEYS = 5_000, 10_000
_HEADER = ("Thief", "p", "Accounts named", "Innocents named")


def _registered(setup: ExperimentSetup, victim: ModelStep) -> RegisterStep:
    return RegisterStep(victim, setup.beyond_pool("cifar10", _OWNER_IMAGES))


def _whitened(setup: ExperimentSetup, copy: ModelStep) -> ProjectionStep:
    return ProjectionStep(copy, setup.last_images("cifar10", setup.preset.images(1_000)))


def _barely_trained_copy(setup: ExperimentSetup, served: RegisterStep, count: int) -> StealStep:
    """Return a copy that hardly trains, and so hardly learns the mark.

    With 100 queries, an epoch is a single step.
    """
    preset = setup.preset
    options = setup.thorough_options(count) | {"epochs": preset.repeats(30), "batch_size": 128}
    return StealStep(served, setup.last_images("cifar10", preset.queries(count)), options)


def _plain_thieves(setup: ExperimentSetup, served: RegisterStep) -> dict[str, ModelStep]:
    """Return the copies of thieves who do not know how the fingerprint works."""
    thieves: dict[str, ModelStep] = {}
    for count in (100, 1_000):
        for attack in ("mse", "infonce"):
            name = f"{count:,} queries, `{attack}`"
            thieves[name] = setup.thorough_copy(served, "cifar10", count, attack)
        thieves[f"{count:,} queries, `mse`, 30 epochs"] = _barely_trained_copy(setup, served, count)
    copy = setup.thorough_copy(served, "cifar10", 8_000)
    others = setup.beyond_pool("cifar10", 4_000, after=_OWNER_IMAGES)
    tuned = setup.fine_tuned(copy, 100, setup.preset.learning_rate)
    return thieves | {
        "2,000 CIFAR-100 queries": setup.thorough_copy(served, "cifar100", 2_000),
        "8,000 queries": copy,
        **setup.launderings(copy),
        "Fine-tuned for 100 epochs, at the full rate": tuned,
        "Whitened and rotated": _whitened(setup, copy),
        "Distilled again": StealStep(copy, others, setup.thorough_options(4_000)),
        "Over four accounts": StealStep(served, copy.queries, copy.options, accounts=4),
    }


def _informed_thieves(setup: ExperimentSetup, served: RegisterStep) -> dict[str, ModelStep]:
    """Return the copies of thieves who know how the fingerprint works, after a plain one."""
    preset, plain = setup.preset, setup.thorough_copy(served, "cifar10", 4_000)
    queries = setup.last_images("cifar10", preset.queries(4_000))
    schedule = Schedule(setup.thorough_epochs(4_000), preset.batch_size, preset.copy_learning_rate)

    def cleaning_by(method: CleaningMethod) -> InformedStealStep:
        return InformedStealStep(served, queries, method, preset.architecture, schedule)

    careful = cleaning_by("regressing where quiet")
    return {
        "Plain": plain,
        "Keeps 32 leading components": ProjectionStep(plain, queries, 32),
        "Compares two accounts": cleaning_by("comparing two accounts"),
        "Regresses pixel features out": cleaning_by("regressing"),
        "Only outside the 32 leading components": careful,
        "That, and a random map": LaunderStep(careful, {"linear_map": 64}),
        "That, and whitened and rotated": _whitened(setup, careful),
    }


def _disguised(
    setup: ExperimentSetup, copies: Mapping[str, ModelStep], width: int
) -> dict[str, ModelStep]:
    """Return each copy as it is and in three disguises. `width` is the random map's dimension."""
    suspects = {}
    for name, copy in copies.items():
        suspects[name] = copy
        suspects[f"{name}, shuffled"] = setup.shuffled(copy)
        suspects[f"{name}, a random map"] = LaunderStep(copy, {"linear_map": width})
        suspects[f"{name}, whitened and rotated"] = _whitened(setup, copy)
    return suspects


def _from_backbone(setup: ExperimentSetup, served: RegisterStep, epochs: int) -> StealStep:
    """Return a copy that starts from an ImageNet ResNet-18."""
    options = StealOptions(attack="mse", epochs=epochs, batch_size=64, learning_rate=0.001)
    queries = setup.last_images("cifar10", setup.preset.queries(6_000))
    return StealStep(served, queries, options, backbone=ImportStep(RESNET18, 64))


def _table(title: str, served: RegisterStep, suspects: Mapping[str, ModelStep]) -> Table:
    rows = {}
    for name, suspect in suspects.items():
        accounts = suspect.accounts if isinstance(suspect, StealStep | InformedStealStep) else 1
        claim = ClaimStep(served, suspect, accounts)
        named = (Cell(claim, each, form=0) for each in ("named", "innocents named"))
        rows[name] = [p_cell(claim, "verdict"), *named]
    return Table(title, _HEADER, rows)


def fingerprint(setup: ExperimentSetup) -> Design:
    """Declare the experiment on what the fingerprint costs, and which thieves it convicts."""
    victims = {
        f"`{setup.preset.architecture}`": setup.victim("cifar10"),
        "ResNet-18": ImportStep(RESNET18, 64),
        "DINOv2-small": ImportStep(DINOV2, 70),
    }
    own, resnet, dino = services = [_registered(setup, each) for each in victims.values()]
    figures = {"cosine": 4, "recall": 3, "clean probe": 1, "probe": 1}
    costs = {}
    for name, served in zip(victims, services, strict=True):
        step = CustomerCostStep(served, served.victim, setup.test_images("cifar10", 10_000))
        costs[name] = [Cell(step, each, form=digits) for each, digits in figures.items()]
    informed = _informed_thieves(setup, own)
    resnet_copies, dino_copies = (
        {"From scratch": setup.thorough_copy(each, "cifar10", 6_000)} for each in (resnet, dino)
    )
    dino_copies["A frozen ResNet-18"] = _from_backbone(setup, dino, 0)
    dino_copies["A fine-tuned ResNet-18"] = _from_backbone(setup, dino, 2)
    thefts = {
        "plain": _table("Copies of our own victim", own, _plain_thieves(setup, own)),
        "resnet18": _table("Copies of ResNet-18", resnet, _disguised(setup, resnet_copies, 512)),
        "dinov2": _table("Copies of DINOv2-small", dino, _disguised(setup, dino_copies, 384)),
        "informed": _table("Thieves who know the scheme", own, informed),
    }
    probes = {
        name: [Cell(setup.linear_probe(copy, "cifar10"), "linear_probe")]
        for name, copy in informed.items()
    }
    expected = [
        trends.significant(f"{table.title} are all convicted", table.cells("p"), LEVELS[0])
        for table in thefts.values()
    ]
    innocents_named = [cell for table in thefts.values() for cell in table.cells("Innocents named")]
    header = ["Victim", "Cosine", "Recall@10", "Clean probe", "Marked probe"]
    return Design(
        [
            f"{setup.describe_victim()} ResNet-18 runs at 64 pixels, and DINOv2-small at 70.",
            "All images are CIFAR-10's unless a row says otherwise. p is the verdict's.",
        ],
        [
            Table("What it costs customers", header, costs),
            *thefts.values(),
            Table("What hiding costs those thieves", ["Thief", "Linear probe, %"], probes),
        ],
        [*expected, trends.at_most("No innocent account is named", innocents_named, 0)],
        [Bars(name, table.column("p"), "The verdict's p") for name, table in thefts.items()],
    )


def innocents(setup: ExperimentSetup) -> Design:
    """Declare the experiment that counts the fingerprint's false verdicts."""
    victim, keys = setup.victim("cifar10"), setup.preset.repeats(_KEYS)
    suspects = {
        "Independent, on CIFAR-100": setup.independent("cifar100"),
        "ImageNet ResNet-18": ImportStep(RESNET18, 64),
        "A copy of 1,000 unmarked answers": setup.thorough_copy(victim, "cifar10", 1_000),
        "A copy of 8,000 unmarked answers": setup.thorough_copy(victim, "cifar10", 8_000),
    }
    probes = setup.beyond_pool("cifar10", 4_000)
    step = FreshKeysStep(victim, probes, tuple(suspects.values()), keys)
    figures = [f"{kind} at {level}" for kind in ("verdict", "slot") for level in LEVELS]
    rows = {
        name: [Cell(step, f"{number}: {each}", form=0) for each in figures]
        for number, name in enumerate(suspects)
    }
    table = Table("Keys that accuse", ["Suspect", *map(str.capitalize, figures)], rows)
    expected = [
        trends.within_level(
            f"{kind}s stay within the level {level}", table.cells(f"{kind} at {level}"), keys, level
        )
        for kind in ("Verdict", "Slot")
        for level in LEVELS
    ]
    column = f"Verdict at {LEVELS[0]}"
    scale = [f"A cell counts among {keys:,} fresh keys, of 1,000 slots each."]
    return Design(scale, [table], expected, [Bars("verdicts", table.column(column), column)])
