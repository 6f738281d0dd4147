"""A classifier's defences, with Table 4 of Wu et al. (2024)."""

from collections.abc import Sequence

from workbench.audit.classifiers.report import COPYS_ACCURACY, COSTS
from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES, Images
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.sheet import Bars, Cell, Sheet, Table, TradeOff, Trend
from workbench.reproduce.steps.auditing import Audited
from workbench.reproduce.steps.buying import Stolen
from workbench.reproduce.steps.encoders import Adapted, Evaluated, Seller, Supervised, Trained
from workbench.runtime.flags import flags

_OWNED, _TESTED, _BUDGET = 5_000, 10_000, 4_000
_MAX_DROP, _DROPS = 2, (0.5, 2, 5)
_DATA_FREE = ("dfms", "maze")
_FITTED = ("emma", "emma-no-ties", "reverse-sigmoid", "random-noise")


def _schooling(cast: ExperimentSetup, dataset: str) -> tuple[int, int]:
    """A victim's images and epochs."""
    preset = cast.preset
    ours = (30_000, 25) if dataset == "fashion" else (20_000, 40)
    images, epochs = (45_000, preset.victim_epochs) if preset.name == "paper" else ours
    return preset.images(images), preset.times(epochs)


def _victim(cast: ExperimentSetup, dataset: str) -> Supervised:
    count, epochs = _schooling(cast, dataset)
    images = cast.shelf.take(dataset, 0, count, labelled=True)
    options = flags(epochs=epochs, learning_rate=cast.preset.copy_rate)
    return Supervised(Trained(images, cast.training(0)), images, options)


def _owned(cast: ExperimentSetup, dataset: str) -> Images:
    start = _schooling(cast, dataset)[0]
    return cast.shelf.take(dataset, start, start + cast.preset.images(_OWNED), labelled=True)


def _describe_victims(cast: ExperimentSetup) -> str:
    sizes = (
        "{:,} {title} images for {} epochs".format(*_schooling(cast, each), title=TITLES[each])
        for each in ("cifar10", "fashion")
    )
    return f"The victims are `{cast.preset.architecture}`, trained on {', and on '.join(sizes)}."


def _data_free_row(
    cast: ExperimentSetup, dataset: str, ties: int | None, papers: Sequence[float]
) -> list[Cell]:
    preset, victim = cast.preset, _victim(cast, dataset)
    fitting = flags(max_drop=_MAX_DROP, ties=ties, effort=preset.effort())
    sellers: list[Seller] = [victim, Adapted(victim, _owned(cast, dataset), fitting)]
    brief = flags(epochs=1 if preset.fraction < 1 else None, arch=preset.architecture)
    copies = [
        Stolen(seller, preset.queries(preset.invented_queries), (*brief, "--attack", attack))
        for attack in _DATA_FREE
        for seller in sellers
    ]
    tests = [Evaluated(each, None, cast.tested(dataset, _TESTED)) for each in (victim, *copies)]
    return [Cell(each, "accuracy", papers[n] if papers else None) for n, each in enumerate(tests)]


def table_4(cast: ExperimentSetup) -> Sheet:
    papers = {
        "cifar10": (95.33, 90.56, 65.18, 90.23, 73.18),
        "cifar100": (75.96, 67.83, 39.53, 69.37, 48.09),
        "fashion": (),
    }
    birds = (81.44, 64.15, 35.70, 68.92, 39.91)
    header = ["Dataset", "Victim", "DFMS", "DFMS + EMMA", "MAZE", "MAZE + EMMA"]
    plain = {TITLES[name]: _data_free_row(cast, name, 1, row) for name, row in papers.items()}
    tied = {TITLES[name]: _data_free_row(cast, name, None, ()) for name in ("cifar10", "fashion")}
    found = [
        trends.loses(
            f"{title}: the matrix costs {header[n + 1]} 10 points", *row[n : n + 2], least=10
        )
        for title, row in plain.items()
        for n in (1, 3)
    ]
    for n in (1, 3):
        statement = f"CIFAR-10: undefended, {header[n + 1]} comes within 10 points of the victim"
        found.append(trends.loses(statement, plain["CIFAR-10"][0], plain["CIFAR-10"][n], most=10))
    plain["CUB-200"] = [Cell("CUB-200 is in neither preset", paper=each) for each in birds]
    scale = [
        f"{_describe_victims(cast)} The paper's is much larger, and it has no Fashion-MNIST.",
        f"A thief invents {cast.preset.queries(cast.preset.invented_queries):,} queries, where the "
        "papers of DFMS and MAZE take millions. Both are our reconstructions, and neither adapts.",
        f"EMMA is fitted to a loss of {_MAX_DROP} points, as in the paper. Figures are accuracies.",
    ]
    tables = [
        Table("The paper's matrix alone, `--ties 1`", header, plain),
        Table("With our ties, the default", header, tied),
    ]
    bars = dict(zip(header[1:], plain["CIFAR-10"], strict=True))
    return Sheet(scale, tables, found, [Bars("accuracy", bars, "Accuracy on CIFAR-10, %")])


def _audit(cast: ExperimentSetup, dataset: str, queries: str, **options: object) -> Audited:
    preset = cast.preset
    usual = {"arch": preset.architecture, "max_drop": _MAX_DROP, "effort": preset.effort()}
    thief = {"budgets": preset.queries(_BUDGET), "thief_effort": preset.effort(1 / 3)}
    images = cast.last(queries, preset.images(_OWNED)), _owned(cast, dataset)
    tested = cast.tested(dataset, _TESTED)
    return Audited(_victim(cast, dataset), *images, tested, flags(**(usual | thief | options)))


def _curves(
    cast: ExperimentSetup, dataset: str, queries: str
) -> tuple[Audited, Table, list[TradeOff]]:
    drops = ",".join(map(str, _DROPS))
    audit = _audit(cast, dataset, queries, defence=[*_FITTED, "top-label"], drops=drops)

    def cells(defence: str, drop: float) -> list[Cell]:
        return [
            Cell(audit, f"{defence} at {drop}: {each}", form=2 if each == "l1" else 1)
            for each in (*COSTS, "knockoff")
        ]

    trials = {name: {name: cells(name, _MAX_DROP)} for name in ("none", "top-label")}
    trials |= {name: {f"{name} at {d}": cells(name, d) for d in _DROPS} for name in _FITTED}
    rows = {label: row for each in trials.values() for label, row in each.items()}
    plots = [
        TradeOff(
            f"{dataset}-{queries}-{cost}",
            {name: [(row[n], row[-1]) for row in each.values()] for name, each in trials.items()},
            (label, COPYS_ACCURACY),
        )
        for n, (cost, label) in enumerate(COSTS.items())
    ]
    title = f"{TITLES[dataset]}, with {TITLES[queries]} queries"
    return (
        audit,
        Table(title, ["Answers, and the limit", "Loss", "ℓ1", "KnockoffNets"], rows),
        plots,
    )


def _adaptive(cast: ExperimentSetup, dataset: str, fitted: Audited) -> Table:
    simpler = ["emma-pairs", "ties-alone", "reverse-sigmoid:1,0.95"]
    audits = dict.fromkeys(_FITTED, fitted)
    audits |= dict.fromkeys(simpler, _audit(cast, dataset, dataset, defence=simpler))
    figures = ("drop", "knockoff", "top-label", "invert")
    rows: dict[str, list[Cell | None]] = {
        name: [Cell(audit, f"{name} at {_MAX_DROP}: {each}") for each in figures]
        for name, audit in audits.items()
    }
    header = ["Answers", "Loss", "KnockoffNets", "`top-label` thief", "`invert` thief"]
    if dataset == "fashion":
        tried = list(_FITTED[:3])
        other = _audit(cast, dataset, dataset, defence=tried, arch="mobilenetv3_small_050")
        header.append("As MobileNetV3")
        for name, cells in rows.items():
            cells.append(Cell(other, f"{name} at {_MAX_DROP}: knockoff") if name in tried else None)
    return Table(f"{TITLES[dataset]}, at a limit of {_MAX_DROP} points", header, rows)


def knockoff(cast: ExperimentSetup) -> Sheet:
    tables, plots = [], []
    found: list[Trend] = []
    for dataset in ("fashion", "cifar10"):
        (audit, same, first), (_, other, second) = (
            _curves(cast, dataset, queries) for queries in (dataset, "cifar100")
        )
        adaptive, title = _adaptive(cast, dataset, audit), TITLES[dataset]
        undefended, (_, plain, *adapting) = same.cells("KnockoffNets")[0], adaptive.rows["emma"]
        statements = {f"{title}: EMMA costs KnockoffNets 10 points": plain}
        statements[f"{title}: and so it does a thief who inverts it"] = adapting[1]
        found += [trends.loses(s, undefended, c, least=10) for s, c in statements.items() if c]
        tables += [same, other, adaptive]
        plots += first + second
    thief = (
        f"A thief has {cast.preset.queries(_BUDGET):,} queries, and a third of its usual epochs."
    )
    return Sheet(
        [_describe_victims(cast), f"{thief} Figures are accuracies."], tables, found, plots
    )
