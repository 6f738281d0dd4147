"""The fingerprint by itself: what it costs, whom it convicts, and whom it wrongly accuses."""

from collections.abc import Mapping

from encoderguard.training.loop import Schedule
from workbench.reproduce import trends
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.sheet import Bars, Cell, Sheet, Table, p_cell
from workbench.reproduce.steps.arbitration import Claimed, Registered
from workbench.reproduce.steps.buying import Shopped, Stolen
from workbench.reproduce.steps.encoders import DINOV2, Laundered, Made
from workbench.reproduce.steps.false_accusations import LEVELS
from workbench.reproduce.steps.informed import Method, Projected, Scrubbed
from workbench.reproduce.steps.innocents import Rekeyed
from workbench.runtime.flags import flags

_OWNED, _KEYS = 5_000, 10_000
_HEADER = ("Thief", "p", "Accounts named", "Innocents named")


def _registered(cast: ExperimentSetup, victim: Made) -> Registered:
    return Registered(victim, cast.beyond_pool("cifar10", _OWNED))


def _whitened(cast: ExperimentSetup, copy: Made) -> Projected:
    return Projected(copy, cast.last("cifar10", cast.preset.images(1_000)))


def _hasty_copy(cast: ExperimentSetup, seller: Registered, count: int) -> Stolen:
    """It hardly trains, and so hardly learns the mark: 100 queries are one step an epoch."""
    preset = cast.preset
    schedule = flags(epochs=preset.times(30), batch_size=128, learning_rate=preset.copy_rate)
    options = (*flags(attack="mse", arch=preset.architecture), *schedule)
    return Stolen(seller, cast.last("cifar10", preset.queries(count)), options)


def _plain_thieves(cast: ExperimentSetup, seller: Registered) -> dict[str, Made]:
    thieves: dict[str, Made] = {}
    for count in (100, 1_000):
        for attack in ("mse", "infonce"):
            name = f"{count:,} queries, `{attack}`"
            thieves[name] = cast.patient_copy(seller, "cifar10", count, attack)
        thieves[f"{count:,} queries, `mse`, 30 epochs"] = _hasty_copy(cast, seller, count)
    copy = cast.patient_copy(seller, "cifar10", 8_000)
    others = cast.beyond_pool("cifar10", 4_000, after=_OWNED)
    tuning = flags(epochs=cast.preset.times(100), learning_rate=cast.preset.learning_rate)
    return thieves | {
        "2,000 CIFAR-100 queries": cast.patient_copy(seller, "cifar100", 2_000),
        "8,000 queries": copy,
        **cast.launderings(copy),
        "Fine-tuned for 100 epochs, at the full rate": Laundered(copy, tuning, cast.tuning_images),
        "Whitened and rotated": _whitened(cast, copy),
        "Distilled again": Stolen(copy, others, cast.patient(4_000)),
        "Over four accounts": Stolen(seller, copy.queries, copy.options, accounts=4),
    }


def _informed_thieves(cast: ExperimentSetup, seller: Registered) -> dict[str, Made]:
    preset, plain = cast.preset, cast.patient_copy(seller, "cifar10", 4_000)
    queries = cast.last("cifar10", preset.queries(4_000))
    schedule = Schedule(cast.patient_epochs(4_000), preset.batch_size, preset.copy_rate)

    def scrubbed(method: Method) -> Scrubbed:
        return Scrubbed(seller, queries, method, preset.architecture, schedule)

    careful = scrubbed("regressing where quiet")
    return {
        "Plain": plain,
        "Keeps 32 leading components": Projected(plain, queries, 32),
        "Compares two accounts": scrubbed("comparing two accounts"),
        "Regresses pixel features out": scrubbed("regressing"),
        "Only outside the 32 leading components": careful,
        "That, and a random map": Laundered(careful, flags(linear_map=64)),
        "That, and whitened and rotated": _whitened(cast, careful),
    }


def _disguised(cast: ExperimentSetup, copies: Mapping[str, Made], width: int) -> dict[str, Made]:
    return {
        f"{name}{disguise}": suspect
        for name, copy in copies.items()
        for disguise, suspect in {
            "": copy,
            ", shuffled": cast.shuffled(copy),
            ", a random map": Laundered(copy, flags(linear_map=width)),
            ", whitened and rotated": _whitened(cast, copy),
        }.items()
    }


def _from_backbone(cast: ExperimentSetup, seller: Registered, epochs: int) -> Stolen:
    options = flags(attack="mse", epochs=epochs, batch_size=64, learning_rate=0.001)
    queries = cast.last("cifar10", cast.preset.queries(6_000))
    return Stolen(seller, queries, options, backbone=cast.pretrained(64))


def _table(title: str, seller: Registered, suspects: Mapping[str, Made]) -> Table:
    rows = {}
    for name, suspect in suspects.items():
        accounts = suspect.accounts if isinstance(suspect, Stolen | Scrubbed) else 1
        claim = Claimed(seller, suspect, accounts)
        named = (Cell(claim, each, form=0) for each in ("named", "innocents named"))
        rows[name] = [p_cell(claim, "verdict"), *named]
    return Table(title, _HEADER, rows)


def fingerprint(cast: ExperimentSetup) -> Sheet:
    victims = {
        f"`{cast.preset.architecture}`": cast.victim("cifar10"),
        "ResNet-18": cast.pretrained(64),
        "DINOv2-small": cast.pretrained(70, DINOV2),
    }
    own, resnet, dino = sellers = [_registered(cast, each) for each in victims.values()]
    figures = {"cosine": 4, "recall": 3, "clean probe": 1, "probe": 1}
    costs = {
        name: [Cell(step, each, form=digits) for each, digits in figures.items()]
        for name, seller in zip(victims, sellers, strict=True)
        for step in [Shopped(seller, seller.victim, cast.tested("cifar10", 10_000))]
    }
    informed = _informed_thieves(cast, own)
    of_resnet, of_dino = (
        {"From scratch": cast.patient_copy(each, "cifar10", 6_000)} for each in (resnet, dino)
    )
    of_dino["A frozen ResNet-18"] = _from_backbone(cast, dino, 0)
    of_dino["A fine-tuned ResNet-18"] = _from_backbone(cast, dino, 2)
    thefts = {
        "plain": _table("Copies of our own victim", own, _plain_thieves(cast, own)),
        "resnet18": _table("Copies of ResNet-18", resnet, _disguised(cast, of_resnet, 512)),
        "dinov2": _table("Copies of DINOv2-small", dino, _disguised(cast, of_dino, 384)),
        "informed": _table("Thieves who know the scheme", own, informed),
    }
    probes = {
        name: [Cell(cast.probe(copy, "cifar10"), "linear_probe")] for name, copy in informed.items()
    }
    found = [
        trends.significant(f"{table.title} are all convicted", table.cells("p"), LEVELS[0])
        for table in thefts.values()
    ]
    wronged = [cell for table in thefts.values() for cell in table.cells("Innocents named")]
    header = ["Victim", "Cosine", "Recall@10", "Clean probe", "Marked probe"]
    return Sheet(
        [
            f"{cast.describe_victim()} ResNet-18 runs at 64 pixels, and DINOv2-small at 70.",
            "All images are CIFAR-10's unless a row says otherwise. p is the verdict's.",
        ],
        [
            Table("What it costs customers", header, costs),
            *thefts.values(),
            Table("What hiding costs those thieves", ["Thief", "Linear probe, %"], probes),
        ],
        [*found, trends.at_most("No innocent account is named", wronged, 0)],
        [Bars(name, table.column("p"), "The verdict's p") for name, table in thefts.items()],
    )


def innocents(cast: ExperimentSetup) -> Sheet:
    victim, keys = cast.victim("cifar10"), cast.preset.times(_KEYS)
    suspects = {
        "Independent, on CIFAR-100": cast.independent("cifar100"),
        "ImageNet ResNet-18": cast.pretrained(64),
        "A copy of 1,000 unmarked answers": cast.patient_copy(victim, "cifar10", 1_000),
        "A copy of 8,000 unmarked answers": cast.patient_copy(victim, "cifar10", 8_000),
    }
    step = Rekeyed(victim, cast.beyond_pool("cifar10", 4_000), tuple(suspects.values()), keys)
    figures = [f"{kind} at {level}" for kind in ("verdict", "slot") for level in LEVELS]
    rows = {
        name: [Cell(step, f"{number}: {each}", form=0) for each in figures]
        for number, name in enumerate(suspects)
    }
    table = Table("Keys that accuse", ["Suspect", *map(str.capitalize, figures)], rows)
    found = [
        trends.within_level(
            f"{kind}s stay within the level {level}", table.cells(f"{kind} at {level}"), keys, level
        )
        for kind in ("Verdict", "Slot")
        for level in LEVELS
    ]
    column = f"Verdict at {LEVELS[0]}"
    scale = [f"A cell counts among {keys:,} fresh keys, of 1,000 slots each."]
    return Sheet(scale, [table], found, [Bars("verdicts", table.column(column), column)])
