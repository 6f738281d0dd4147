"""The fingerprint in copies of an encoder: what it costs, and which thieves it convicts."""

from collections.abc import Mapping

from workbench.reproduce.design import Bars, Design, Table
from workbench.reproduce.experiments import markets
from workbench.reproduce.experiments.markets import OWNER_IMAGES, PUBLIC_MODELS, Market
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.models import LaunderStep, ModelStep
from workbench.reproduce.steps.purchases import StealOptions, StealStep
from workbench.reproduce.steps.rivals import CleanedStep, TrainedCopyStep
from workbench.reproduce.steps.vectors import VectorsStep

_FOUR_ACCOUNTS, _TWO_ACCOUNTS = "Over four accounts", "Compares two accounts"
_ACCOUNTS = {_FOUR_ACCOUNTS: 4, _TWO_ACCOUNTS: 2}

_Suspects = dict[str, ModelStep | VectorsStep]


def _whitened(market: Market, copy: ModelStep) -> VectorsStep:
    setup = market.setup
    return market.projected(copy, setup.last_images("cifar10", setup.preset.images(1_000)))


def _barely_trained_copy(market: Market, count: int) -> StealStep:
    """Return a copy that hardly trains, and so hardly learns the mark.

    With 100 queries, an epoch is a single step.
    """
    setup, preset = market.setup, market.setup.preset
    options = setup.thorough_options(count) | {"epochs": preset.repeats(30), "batch_size": 128}
    queries = setup.last_images("cifar10", preset.queries(count))
    return StealStep(market.registration, queries, options)


def _plain_thieves(market: Market) -> _Suspects:
    """Return the copies of thieves who do not know how the fingerprint works."""
    setup, served = market.setup, market.registration
    thieves: _Suspects = {}
    for count in (100, 1_000):
        for attack in ("mse", "infonce"):
            name = f"{count:,} queries, `{attack}`"
            thieves[name] = setup.thorough_copy(served, "cifar10", count, attack)
        thieves[f"{count:,} queries, `mse`, 30 epochs"] = _barely_trained_copy(market, count)
    copy = setup.thorough_copy(served, "cifar10", 8_000)
    others = setup.beyond_pool("cifar10", 4_000, after=OWNER_IMAGES)
    tuned = setup.fine_tuned(copy, 100, setup.preset.learning_rate)
    return {
        **thieves,
        "2,000 CIFAR-100 queries": setup.thorough_copy(served, "cifar100", 2_000),
        "8,000 queries": copy,
        **setup.launderings(copy),
        "Fine-tuned for 100 epochs, at the full rate": tuned,
        "Whitened and rotated": _whitened(market, copy),
        "Distilled again": StealStep(copy, others, setup.thorough_options(4_000)),
        _FOUR_ACCOUNTS: StealStep(served, copy.queries, copy.options, accounts=4),
    }


def _informed_thieves(market: Market) -> _Suspects:
    """Return the copies of thieves who know how the fingerprint works, after a plain one."""
    queries, options = market.setup.thief_images(4_000), market.setup.thorough_options(4_000)
    bought = market.bought(queries)
    plain = TrainedCopyStep(bought, options)
    blunt, careful = (
        TrainedCopyStep(CleanedStep(bought, {"regress_pixels": spared}), options)
        for spared in (0, 32)
    )
    return {
        "Plain": plain,
        "Keeps 32 leading components": market.projected(plain, queries, 32),
        _TWO_ACCOUNTS: TrainedCopyStep(market.compared(queries, "drop"), options),
        "Regresses pixel features out": blunt,
        "Only outside the 32 leading components": careful,
        "That, and a random map": LaunderStep(careful, {"linear_map": 64}),
        "That, and whitened and rotated": _whitened(market, careful),
    }


def _disguised(market: Market, copies: Mapping[str, ModelStep], width: int) -> _Suspects:
    """Return each copy as it is and in three disguises. `width` is the random map's dimension."""
    suspects: _Suspects = {}
    for name, copy in copies.items():
        suspects[name] = copy
        suspects[f"{name}, shuffled"] = market.setup.shuffled(copy)
        suspects[f"{name}, a random map"] = LaunderStep(copy, {"linear_map": width})
        suspects[f"{name}, whitened and rotated"] = _whitened(market, copy)
    return suspects


def _from_backbone(market: Market, epochs: int) -> StealStep:
    """Return a copy that starts from an ImageNet ResNet-18."""
    options = StealOptions(attack="mse", epochs=epochs, batch_size=64, learning_rate=0.001)
    backbone = PUBLIC_MODELS["ResNet-18"]
    return StealStep(market.registration, market.queries, options, backbone=backbone)


def _table(title: str, market: Market, suspects: _Suspects) -> Table:
    rows = {
        name: market.row(
            market.embedded(suspect) if isinstance(suspect, ModelStep) else suspect,
            accounts=_ACCOUNTS.get(name, 1),
        )
        for name, suspect in suspects.items()
    }
    rows["The victim, unmarked"] = market.baseline(market.registration.victim)
    return markets.suspects_table(title, rows)


def fingerprint(setup: ExperimentSetup) -> Design:
    """Declare the experiment on what the fingerprint costs, and which thieves it convicts."""
    victims = {
        f"`{setup.preset.architecture}`": setup.victim("cifar10"),
        **{name: PUBLIC_MODELS[name] for name in ("ResNet-18", "DINOv2-small")},
    }
    by_victim = {name: Market.of(setup, victim) for name, victim in victims.items()}
    own, resnet, dino = by_victim.values()
    resnet_copies, dino_copies = (
        {"From scratch": setup.thorough_copy(each.registration, "cifar10", markets.QUERIES)}
        for each in (resnet, dino)
    )
    dino_copies["A frozen ResNet-18"] = _from_backbone(dino, 0)
    dino_copies["A fine-tuned ResNet-18"] = _from_backbone(dino, 2)
    thefts = {
        "plain": _table("Copies of our own victim", own, _plain_thieves(own)),
        "resnet18": _table("Copies of ResNet-18", resnet, _disguised(resnet, resnet_copies, 512)),
        "dinov2": _table("Copies of DINOv2-small", dino, _disguised(dino, dino_copies, 384)),
        "informed": _table("Thieves who know the scheme", own, _informed_thieves(own)),
    }
    tables = list(thefts.values())
    notes = [
        f"{setup.describe_victim()} ResNet-18 runs at 64 pixels, and DINOv2-small at 70.",
        "All images are CIFAR-10's unless a row says otherwise. The mark is the default one, and "
        "its cost is measured on the test set. The rows after 8,000 queries launder that copy.",
        *own.notes(),
    ]
    return Design(
        notes,
        [markets.costs_table({name: each.costs() for name, each in by_victim.items()}), *tables],
        [
            *(markets.reach(each.title, [each]) for each in tables),
            markets.no_innocent_named(tables),
        ],
        [Bars(name, table.column("p"), f"p: {table.title}") for name, table in thefts.items()],
    )
