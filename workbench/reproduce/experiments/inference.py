"""Dataset inference by itself: its power, and its false accusations."""

from collections.abc import Mapping

from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.sheet import Bars, Cell, Curves, Sheet, Table, p_cell
from workbench.reproduce.steps.encoders import Made, Trained
from workbench.reproduce.steps.false_accusations import COUNTED, LEVELS, Accused, Pooled

_HEADER = ("Suspect", "Cosine", "Density p", "Consistency p", "Matches")
_UNMARKED = "The thief trains with `mse` on unmarked answers. p is not corrected."
_POOL, _SPLITS, _EPOCHS = 1_000, 1_000, 60


def _table(cast: ExperimentSetup, victim: str, suspects: Mapping[str, Made]) -> Table:
    claims = {name: cast.claim(victim, suspect) for name, suspect in suspects.items()}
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


def power(cast: ExperimentSetup) -> Sheet:
    thefts: dict[str, dict[str, tuple[int, ...]]] = {
        "cifar10": {"cifar10": (500, 1_000, 2_000, 8_000, 20_000), "cifar100": (500, 2_000, 5_000)},
        "fashion": {"fashion": (2_000, 8_000, 20_000)},
    }
    tables, found, plots = [], [], []
    for victim, budgets in thefts.items():
        copies = {
            f"{cast.preset.queries(count):,} {TITLES[dataset]} queries": cast.patient_copy(
                cast.victim(victim), dataset, count
            )
            for dataset, counts in budgets.items()
            for count in counts
        }
        table = _table(cast, victim, {"The victim": cast.victim(victim), **copies})
        places = sorted({cast.preset.queries(count) for count in budgets[victim]})
        own, series = list(copies)[: len(places)], {}
        for test in ("Density", "Consistency"):
            series[test] = table.cells(f"{test} p", own)
            statement = f"{TITLES[victim]}: {test.lower()} p ≤ 0.005 for the largest copy"
            found.append(trends.significant(statement, series[test][-1:], 0.005))
        tables.append(table)
        plots.append(Curves(victim, places, series, (f"{TITLES[victim]} queries", "p")))
    return Sheet([cast.describe_victim(), _UNMARKED], tables, found, plots)


def laundering(cast: ExperimentSetup) -> Sheet:
    copy = cast.patient_copy(cast.victim("cifar10"), "cifar10", 8_000)
    table = _table(cast, "cifar10", {"As it is": copy, **cast.launderings(copy)})
    cells = table.column("Consistency p")
    return Sheet(
        [
            cast.describe_victim(),
            f"{_UNMARKED} The copy has {cast.preset.queries(8_000):,} queries.",
        ],
        [table],
        [trends.significant("Consistency p ≤ 0.005 throughout", list(cells.values()), 0.005)],
        [Bars("p", cells, "Consistency p")],
    )


def false_accusations(cast: ExperimentSetup) -> Sheet:
    size, splits = cast.preset.images(_POOL), cast.preset.times(_SPLITS)
    training, tables = cast.training(_EPOCHS), []
    counts: dict[str, Cell] = {}
    for title, count in {"A plain pool": size, "Each picture five times": size // 4}.items():
        pool = Pooled(cast.shelf.take("cifar10", 0, count), count < size, cast.settings)
        suspects = {
            "Trained on CIFAR-100": Trained(cast.last("cifar100", size), training),
            "Trained on other CIFAR-10 images": Trained(cast.last("cifar10", size), training),
            "Trained on the whole pool": Trained(pool, training),
            "Untrained": Trained(cast.last("cifar10", size), cast.training(0)),
            "ImageNet ResNet-18": cast.pretrained(32),
        }
        figures = [f"{test} at {level}" for test in COUNTED for level in LEVELS]
        rows = {
            name: [Cell(Accused(pool, suspect, splits), each, form=0) for each in figures]
            for name, suspect in suspects.items()
        }
        tables.append(Table(title, ["Independent encoder", *map(str.capitalize, figures)], rows))
        column = tables[-1].column(f"Verdict at {LEVELS[0]}")
        counts |= {f"{title}: {name}": cell for name, cell in column.items()}
    found = [
        trends.within_level(
            f"False verdicts stay within the level {level}",
            [cell for table in tables for cell in table.cells(f"Verdict at {level}")],
            splits,
            level,
        )
        for level in LEVELS
    ]
    scale = [f"A cell counts among {splits:,} fresh splits of a pool of {size:,} CIFAR-10 images."]
    return Sheet(scale, tables, found, [Bars("verdicts", counts, f"False verdicts at {LEVELS[0]}")])
