"""Dataset inference by itself: its power, and its false accusations."""

from collections.abc import Mapping

from arbitrator.dataset_inference.outcomes import CALIBRATED_DENSITY, COMBINED
from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.design import Bars, Cell, Curves, Design, Table, p_cell
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.false_accusations import LEVELS, TESTS, FreshSplitsStep, PoolStep
from workbench.reproduce.steps.models import RESNET18, ImportStep, ModelStep, TrainStep

P_COLUMNS = {
    "The paper's density p": "density",
    "Calibrated density p": CALIBRATED_DENSITY,
    "Consistency p": "consistency",
    "Combined p": COMBINED,
}
"""The columns of a claim's p-values, and the name of each one's test."""

_LEVEL, _HALF_LEVEL = 0.01, 0.005
_UNMARKED = "The thief trains with `mse` on unmarked answers."
_DECIDING = (
    f"The combined p decides. At the level {_LEVEL} it must reach {_HALF_LEVEL}, since the "
    "fingerprint test takes the other half. Matches is 1 for the registered encoder itself."
)
_POOL_SIZE, _SPLITS, _EPOCHS = 1_000, 1_000, 60


def _table(setup: ExperimentSetup, victim: str, suspects: Mapping[str, ModelStep]) -> Table:
    claims = {name: setup.claim(victim, suspect) for name, suspect in suspects.items()}
    rows = {
        name: [
            Cell(claim, "cosine", form=2),
            *(p_cell(claim, test) for test in P_COLUMNS.values()),
            Cell(claim, "matches", form=0),
        ]
        for name, claim in claims.items()
    }
    return Table(f"The {TITLES[victim]} victim", ["Suspect", "Cosine", *P_COLUMNS, "Matches"], rows)


def power(setup: ExperimentSetup) -> Design:
    """Declare the experiment on how many queries a copy needs before dataset inference finds it."""
    thefts: dict[str, dict[str, tuple[int, ...]]] = {
        "cifar10": {"cifar10": (500, 1_000, 2_000, 8_000, 20_000), "cifar100": (500, 2_000, 5_000)},
        "fashion": {"fashion": (2_000, 8_000, 20_000)},
    }
    convicted_from = {"cifar10": (500, 1_000), "fashion": (2_000, 20_000)}
    tables, expected, plots = [], [], []
    for victim, budgets in thefts.items():
        copies = {
            _row(setup, TITLES[dataset], count): setup.thorough_copy(
                setup.victim(victim), dataset, count
            )
            for dataset, counts in budgets.items()
            for count in counts
        }
        table = _table(setup, victim, {"The victim": setup.victim(victim), **copies})
        title, own = TITLES[victim], budgets[victim]
        x_values = sorted({setup.preset.queries(count) for count in own})
        rows = [f"{count:,} {title} queries" for count in x_values]
        large = _row(setup, title, 8_000)
        for name, row in (("the victim", "The victim"), (f"the copy from {large}", large)):
            statement = f"{title}: calibrated density p ≤ {_LEVEL} for {name}"
            cells = table.cells("Calibrated density p", [row])
            expected.append(trends.significant(statement, cells, _LEVEL))
        for least in convicted_from[victim]:
            statement = f"{title}: every copy from {_row(setup, title, least)} or more is convicted"
            larger = [_row(setup, title, count) for count in own if count >= least]
            cells = table.cells("Combined p", larger)
            expected.append(trends.significant(statement, cells, _HALF_LEVEL))
        series = {column.removesuffix(" p"): table.cells(column, rows) for column in P_COLUMNS}
        tables.append(table)
        plots.append(Curves(victim, x_values, series, (f"{title} queries", "p")))
    return Design([setup.describe_victim(), _UNMARKED, _DECIDING], tables, expected, plots)


def _row(setup: ExperimentSetup, title: str, queries: int) -> str:
    return f"{setup.preset.queries(queries):,} {title} queries"


def laundering(setup: ExperimentSetup) -> Design:
    """Declare the experiment on which disguises of a copy dataset inference sees through."""
    copy = setup.thorough_copy(setup.victim("cifar10"), "cifar10", 8_000)
    table = _table(setup, "cifar10", {"As it is": copy, **setup.launderings(copy)})
    cells, queries = table.column("Combined p"), setup.preset.queries(8_000)
    scale = [setup.describe_victim(), f"{_UNMARKED} The copy has {queries:,} queries.", _DECIDING]
    trend = trends.significant("Every copy is convicted", list(cells.values()), _HALF_LEVEL)
    return Design(scale, [table], [trend], [Bars("p", cells, "Combined p")])


def false_accusations(setup: ExperimentSetup) -> Design:
    """Declare the experiment that counts dataset inference's false verdicts."""
    size, splits = setup.preset.images(_POOL_SIZE), setup.preset.repeats(_SPLITS)
    training = setup.train_options(_EPOCHS)
    tables: dict[float, list[Table]] = {level: [] for level in LEVELS}
    header = ["Independent encoder", *(each.removesuffix(" p") for each in P_COLUMNS)]
    header.append("Paper's or consistency")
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
        for level in LEVELS:
            rows = {
                name: [
                    Cell(FreshSplitsStep(pool, suspect, splits), f"{test} at {level}", form=0)
                    for test in TESTS
                ]
                for name, suspect in suspects.items()
            }
            tables[level].append(Table(f"{title}, at the level {level}", header, rows))
        column = tables[LEVELS[0]][-1].column("Combined")
        counts |= {f"{title}: {name}": cell for name, cell in column.items()}
    expected = [
        trends.within_level(
            f"{column}: false verdicts are consistent with the level {level}",
            [cell for table in tables[level] for cell in table.cells(column)],
            splits,
            level,
        )
        for column in ("Calibrated density", "Combined", "Paper's or consistency")
        for level in LEVELS
    ]
    scale = [
        f"A cell counts among {splits:,} fresh splits of a pool. The plain pool has {size:,} "
        f"CIFAR-10 images, and the other has {size // 4:,} pictures.",
        "A count is consistent with a level unless that rate would reach it less than once in a "
        "thousand runs.",
        "The combined test gives the verdict. The last column is the verdict on an enrolment that "
        "has only the paper's density test and the consistency test.",
    ]
    plot = Bars("verdicts", counts, f"False verdicts at {LEVELS[0]}")
    return Design(scale, [each for level in LEVELS for each in tables[level]], expected, [plot])
