"""Dataset inference by itself: its power, and its false accusations."""

from collections.abc import Mapping

from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.design import Bars, Cell, Curves, Design, Table, p_cell
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.false_accusations import LEVELS, TESTS, FreshSplitsStep, PoolStep
from workbench.reproduce.steps.models import RESNET18, ImportStep, ModelStep, TrainStep

_HEADER = ("Suspect", "Cosine", "Density p", "Consistency p", "Matches")
_UNMARKED = "The thief trains with `mse` on unmarked answers. p is not corrected."
_POOL_SIZE, _SPLITS, _EPOCHS = 1_000, 1_000, 60


def _table(setup: ExperimentSetup, victim: str, suspects: Mapping[str, ModelStep]) -> Table:
    claims = {name: setup.claim(victim, suspect) for name, suspect in suspects.items()}
    rows = {
        name: [
            Cell(claim, "cosine", form=2),
            p_cell(claim, "density"),
            p_cell(claim, "consistency"),
            Cell(claim, "matches", form=0),
        ]
        for name, claim in claims.items()
    }
    return Table(f"The {TITLES[victim]} victim", _HEADER, rows)


def power(setup: ExperimentSetup) -> Design:
    """Declare the experiment on how many queries a copy needs before dataset inference finds it."""
    thefts: dict[str, dict[str, tuple[int, ...]]] = {
        "cifar10": {"cifar10": (500, 1_000, 2_000, 8_000, 20_000), "cifar100": (500, 2_000, 5_000)},
        "fashion": {"fashion": (2_000, 8_000, 20_000)},
    }
    tables, expected, plots = [], [], []
    for victim, budgets in thefts.items():
        copies = {
            f"{setup.preset.queries(count):,} {TITLES[dataset]} queries": setup.thorough_copy(
                setup.victim(victim), dataset, count
            )
            for dataset, counts in budgets.items()
            for count in counts
        }
        table = _table(setup, victim, {"The victim": setup.victim(victim), **copies})
        x_values = sorted({setup.preset.queries(count) for count in budgets[victim]})
        own, series = list(copies)[: len(x_values)], {}
        for test in ("Density", "Consistency"):
            series[test] = table.cells(f"{test} p", own)
            statement = f"{TITLES[victim]}: {test.lower()} p ≤ 0.005 for the largest copy"
            expected.append(trends.significant(statement, series[test][-1:], 0.005))
        tables.append(table)
        plots.append(Curves(victim, x_values, series, (f"{TITLES[victim]} queries", "p")))
    return Design([setup.describe_victim(), _UNMARKED], tables, expected, plots)


def laundering(setup: ExperimentSetup) -> Design:
    """Declare the experiment on which disguises of a copy dataset inference sees through."""
    copy = setup.thorough_copy(setup.victim("cifar10"), "cifar10", 8_000)
    table = _table(setup, "cifar10", {"As it is": copy, **setup.launderings(copy)})
    cells, queries = table.column("Consistency p"), setup.preset.queries(8_000)
    scale = [setup.describe_victim(), f"{_UNMARKED} The copy has {queries:,} queries."]
    trend = trends.significant("Consistency p ≤ 0.005 throughout", list(cells.values()), 0.005)
    return Design(scale, [table], [trend], [Bars("p", cells, "Consistency p")])


def false_accusations(setup: ExperimentSetup) -> Design:
    """Declare the experiment that counts dataset inference's false verdicts."""
    size, splits = setup.preset.images(_POOL_SIZE), setup.preset.repeats(_SPLITS)
    training, tables = setup.train_options(_EPOCHS), []
    others = setup.last_images("cifar10", size)
    counts: dict[str, Cell] = {}
    for title, count in {"A plain pool": size, "Each picture five times": size // 4}.items():
        images = setup.datasets.take("cifar10", 0, count)
        pool = PoolStep(images, has_duplicates=count < size, settings=setup.inference_settings)
        suspects = {
            "Trained on CIFAR-100": TrainStep(setup.last_images("cifar100", size), training),
            "Trained on other CIFAR-10 images": TrainStep(others, training),
            "Trained on the whole pool": TrainStep(pool, training),
            "Untrained": TrainStep(others, setup.train_options(0)),
            "ImageNet ResNet-18": ImportStep(RESNET18, 32),
        }
        figures = [f"{test} at {level}" for test in TESTS for level in LEVELS]
        rows = {
            name: [Cell(FreshSplitsStep(pool, suspect, splits), each, form=0) for each in figures]
            for name, suspect in suspects.items()
        }
        tables.append(Table(title, ["Independent encoder", *map(str.capitalize, figures)], rows))
        column = tables[-1].column(f"Verdict at {LEVELS[0]}")
        counts |= {f"{title}: {name}": cell for name, cell in column.items()}
    expected = [
        trends.within_level(
            f"False verdicts stay within the level {level}",
            [cell for table in tables for cell in table.cells(f"Verdict at {level}")],
            splits,
            level,
        )
        for level in LEVELS
    ]
    scale = [f"A cell counts among {splits:,} fresh splits of a pool of {size:,} CIFAR-10 images."]
    plot = Bars("verdicts", counts, f"False verdicts at {LEVELS[0]}")
    return Design(scale, tables, expected, [plot])
