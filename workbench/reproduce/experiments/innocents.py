"""How often the fingerprint accuses an innocent suspect, for every kind of evidence."""

from workbench.reproduce import trends
from workbench.reproduce.design import Bars, Cell, Design, Table, Trend
from workbench.reproduce.experiments.markets import PUBLIC_MODELS, Market
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.products import Product
from workbench.reproduce.steps.checks import Reading
from workbench.reproduce.steps.false_accusations import LEVELS
from workbench.reproduce.steps.innocents import FreshKeysStep
from workbench.reproduce.steps.rivals import ProbabilitiesStep
from workbench.reproduce.steps.vectors import EmbedStep, VectorsStep

_TRIALS = ((10_000, 1_000), (100, 100_000))
"""The numbers of keys, each with the number of slots that a key has."""


def _suspects(market: Market) -> dict[str, Reading]:
    """Return the readings of suspects that owe nothing to any fresh key."""
    setup, victim, backbone = market.setup, market.registration.victim, PUBLIC_MODELS["ResNet-18"]
    encoders = {
        "Independent, on CIFAR-100": setup.independent("cifar100"),
        "A copy of 1,000 unmarked answers": setup.thorough_copy(victim, "cifar10", 1_000),
        "A copy of 8,000 unmarked answers": setup.thorough_copy(victim, "cifar10", 8_000),
    }
    suspects = {name: market.reading(market.embedded(each)) for name, each in encoders.items()}
    both = market.probes, market.queries
    sources: dict[str, list[VectorsStep]] = {
        "ImageNet ResNet-18": [EmbedStep(backbone, each) for each in both],
        "Unmarked answers": [market.clean(each) for each in both],
        "Answers under another key": [market.bought(each) for each in both],
    }
    for name, (shown, training) in sources.items():
        classifier = ProbabilitiesStep(shown, training, "logistic regression")
        readings = {
            "floats": market.reading(shown),
            "int8": market.reading(shown, Product("int8")),
            "the first quarter": market.reading(shown, Product("quarter")),
            "bits": market.reading(shown, Product("bits")),
            "search": market.reading(shown, market.search(300)),
            "probabilities": market.reading(classifier, Product("probabilities")),
            "labels": market.reading(classifier, Product("labels")),
        }
        suspects |= {f"{name}: {form}": each for form, each in readings.items()}
    copy = market.frozen_copy(backbone, market.bought(market.queries))
    products = {"floats": Product(), "bits": Product("bits"), "search": Product("search")}
    for form, product in products.items():
        name = f"A copy under another key, with a panel: {form}"
        suspects[name] = market.reading(copy, product, panel=[backbone])
    return suspects


def innocents(setup: ExperimentSetup) -> Design:
    """Declare the experiment that counts the fingerprint's false verdicts and false tracing."""
    market = Market.of(setup, setup.victim("cifar10"))
    suspects = _suspects(market)
    figures = {f"{kind} at {level}": level for kind in ("verdict", "slot") for level in LEVELS}
    tables: list[Table] = []
    expected: list[Trend] = []
    for full_count, slots in _TRIALS:
        keys = setup.preset.repeats(full_count)
        step = FreshKeysStep(tuple(suspects.values()), keys, slots)
        rows = {
            name: [Cell(step, f"{number}: {each}", form=0) for each in figures]
            for number, name in enumerate(suspects)
        }
        among = f"{keys:,} keys of {slots:,} slots"
        header = ["Suspect", *map(str.capitalize, figures)]
        tables.append(table := Table(f"Keys that accuse, among {among}", header, rows))
        for column, level in zip(header[1:], figures.values(), strict=True):
            statement = f"{column} stays within its level, among {among}"
            expected.append(trends.within_level(statement, table.cells(column), keys, level))
    notes = [
        f"{setup.describe_victim()} It is registered with the default mark. Each suspect is read "
        f"once on {market.probes}, as `check` reads it, and then held against fresh keys.",
        "A verdict column counts the keys whose p reaches the level. A slot column counts the keys "
        "with any slot past its threshold, though a slot is named only beside a verdict. The level "
        "allows 1% and 5% of the keys.",
        "Another key is the registration's own, which has the same basis as the fresh ones. "
        "Probabilities and labels are a logistic regression's. The last copy is a frozen ResNet-18 "
        "with a linear head, and that backbone is the shadow panel.",
    ]
    column = f"Verdict at {LEVELS[0]}"
    return Design(notes, tables, expected, [Bars("verdicts", tables[0].column(column), column)])
