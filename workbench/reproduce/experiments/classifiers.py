"""Experiments on a classifier's defences, among them Table 4 of Wu et al. (2024)."""

from collections.abc import Sequence
from typing import Unpack

from workbench.audit.report import COPY_ACCURACY_LABEL, COST_LABELS
from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES, ImageSlice
from workbench.reproduce.design import Bars, Cell, Design, Table, TradeOff, Trend
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.audit import AuditOptions, AuditStep
from workbench.reproduce.steps.models import ClassifierStep, EmmaStep, EvaluateStep, TrainStep
from workbench.reproduce.steps.purchases import StealOptions, StealStep

_OWNER_IMAGES, _TEST_IMAGES, _BUDGET = 5_000, 10_000, 4_000
_MAX_DROP, _DROPS = 2, (0.5, 2, 5)
_DATA_FREE_ATTACKS = ("dfms", "maze")
_FITTED_DEFENCES = ("emma", "emma-no-ties", "reverse-sigmoid", "random-noise")


def _images_and_epochs(setup: ExperimentSetup, dataset: str) -> tuple[int, int]:
    """Return how many images a dataset's victim is trained on, and for how many epochs."""
    preset = setup.preset
    ours = (30_000, 25) if dataset == "fashion" else (20_000, 40)
    images, epochs = (45_000, preset.victim_epochs) if preset.name == "paper" else ours
    return preset.images(images), preset.repeats(epochs)


def _victim(setup: ExperimentSetup, dataset: str) -> ClassifierStep:
    count, epochs = _images_and_epochs(setup, dataset)
    images = setup.datasets.take(dataset, 0, count, labelled=True)
    untrained, rate = TrainStep(images, setup.train_options(0)), setup.preset.copy_learning_rate
    return ClassifierStep(untrained, images, {"epochs": epochs, "learning_rate": rate})


def _owner_images(setup: ExperimentSetup, dataset: str) -> ImageSlice:
    """Return the images that defences are fitted on, which the victim was not trained on."""
    start, count = _images_and_epochs(setup, dataset)[0], setup.preset.images(_OWNER_IMAGES)
    return setup.datasets.take(dataset, start, start + count, labelled=True)


def _describe_victims(setup: ExperimentSetup) -> str:
    sizes = []
    for dataset in ("cifar10", "fashion"):
        images, epochs = _images_and_epochs(setup, dataset)
        sizes.append(f"{images:,} {TITLES[dataset]} images for {epochs} epochs")
    return f"The victims are `{setup.preset.architecture}`, trained on {', and on '.join(sizes)}."


def _data_free_row(
    setup: ExperimentSetup, dataset: str, ties: int | None, paper: Sequence[float]
) -> list[Cell]:
    """Return the victim's accuracy, and then each attack's without EMMA and with it."""
    preset, victim, owned = setup.preset, _victim(setup, dataset), _owner_images(setup, dataset)
    effort = preset.effort()
    defended = EmmaStep(victim, owned, {"max_drop": _MAX_DROP, "ties": ties, "effort": effort})
    epochs = 1 if preset.fraction < 1 else None
    options = StealOptions(epochs=epochs, architecture=preset.architecture)
    copies = [
        StealStep(served, preset.queries(preset.invented_queries), options | {"attack": attack})
        for attack in _DATA_FREE_ATTACKS
        for served in (victim, defended)
    ]
    images = setup.test_images(dataset, _TEST_IMAGES)
    tests = [EvaluateStep(each, None, images) for each in (victim, *copies)]
    return [Cell(each, "accuracy", paper[n] if paper else None) for n, each in enumerate(tests)]


def table_4(setup: ExperimentSetup) -> Design:
    """Declare Table 4: what EMMA's matrix costs thieves who invent their queries."""
    paper = {
        "cifar10": (95.33, 90.56, 65.18, 90.23, 73.18),
        "cifar100": (75.96, 67.83, 39.53, 69.37, 48.09),
        "fashion": (),
    }
    cub_200 = (81.44, 64.15, 35.70, 68.92, 39.91)
    header = ["Dataset", "Victim", "DFMS", "DFMS + EMMA", "MAZE", "MAZE + EMMA"]
    plain = {TITLES[name]: _data_free_row(setup, name, 1, row) for name, row in paper.items()}
    tied = {TITLES[name]: _data_free_row(setup, name, None, ()) for name in ("cifar10", "fashion")}
    columns, cifar10 = {"DFMS": 1, "MAZE": 3}, plain["CIFAR-10"]
    expected = [
        trends.loses(f"{title}: the matrix costs {attack} 10 points", row[n], row[n + 1], least=10)
        for title, row in plain.items()
        for attack, n in columns.items()
    ]
    for attack, n in columns.items():
        statement = f"CIFAR-10: undefended, {attack} comes within 10 points of the victim"
        expected.append(trends.loses(statement, cifar10[0], cifar10[n], most=10))
    plain["CUB-200"] = [Cell("CUB-200 is in neither preset", paper=each) for each in cub_200]
    scale = [
        f"{_describe_victims(setup)} The paper's is much larger, and it has no Fashion-MNIST.",
        f"A thief invents {setup.preset.queries(setup.preset.invented_queries):,} queries, where "
        "the papers of DFMS and MAZE take millions. Both are our reconstructions, and neither "
        "adapts.",
        f"EMMA is fitted to a loss of {_MAX_DROP} points, as in the paper. Figures are accuracies.",
    ]
    tables = [
        Table("The paper's matrix alone, `--ties 1`", header, plain),
        Table("With our ties, the default", header, tied),
    ]
    bars = dict(zip(header[1:], cifar10, strict=True))
    return Design(scale, tables, expected, [Bars("accuracy", bars, "Accuracy on CIFAR-10, %")])


def _audit(
    setup: ExperimentSetup, dataset: str, queries: str, **options: Unpack[AuditOptions]
) -> AuditStep:
    preset = setup.preset
    usual = AuditOptions(
        architecture=preset.architecture,
        max_drop=_MAX_DROP,
        effort=preset.effort(),
        budgets=[preset.queries(_BUDGET)],
        thief_effort=preset.effort(1 / 3),
    )
    images = setup.last_images(queries, preset.images(_OWNER_IMAGES)), _owner_images(setup, dataset)
    tested = setup.test_images(dataset, _TEST_IMAGES)
    return AuditStep(_victim(setup, dataset), *images, tested, usual | options)


def _trade_offs(
    setup: ExperimentSetup, dataset: str, queries: str
) -> tuple[AuditStep, Table, list[TradeOff]]:
    """Return an audit of each defence at several limits on its loss, with its table and plots."""
    defences = [*_FITTED_DEFENCES, "top-label"]
    audit = _audit(setup, dataset, queries, defences=defences, drops=list(_DROPS))

    def cells(defence: str, drop: float) -> list[Cell]:
        return [
            Cell(audit, f"{defence} at {drop}: {each}", form=2 if each == "l1" else 1)
            for each in (*COST_LABELS, "knockoff")
        ]

    trials = {name: {name: cells(name, _MAX_DROP)} for name in ("none", "top-label")}
    for name in _FITTED_DEFENCES:
        trials[name] = {f"{name} at {drop}": cells(name, drop) for drop in _DROPS}
    rows = {label: row for each in trials.values() for label, row in each.items()}
    title = f"{TITLES[dataset]}, with {TITLES[queries]} queries"
    plots = [
        TradeOff(
            f"{dataset}-{queries}-{cost}",
            {name: [(row[n], row[-1]) for row in each.values()] for name, each in trials.items()},
            (label, COPY_ACCURACY_LABEL),
            title,
        )
        for n, (cost, label) in enumerate(COST_LABELS.items())
    ]
    header = ["Answers, and the limit", "Loss", "ℓ1", "KnockoffNets"]
    return audit, Table(title, header, rows), plots


def _adaptive_table(setup: ExperimentSetup, dataset: str, fitted: AuditStep) -> Table:
    """Return the table of thieves who adapt to a defence. `fitted` audits the fitted defences."""
    simpler = ["emma-pairs", "ties-alone", "reverse-sigmoid:1,0.95"]
    audits = dict.fromkeys(_FITTED_DEFENCES, fitted)
    audits |= dict.fromkeys(simpler, _audit(setup, dataset, dataset, defences=simpler))
    figures = ("drop", "knockoff", "top-label", "invert")
    rows: dict[str, list[Cell | None]] = {
        name: [Cell(audit, f"{name} at {_MAX_DROP}: {each}") for each in figures]
        for name, audit in audits.items()
    }
    header = ["Answers", "Loss", "KnockoffNets", "`top-label` thief", "`invert` thief"]
    if dataset == "fashion":
        tried, mobilenet = list(_FITTED_DEFENCES[:3]), "mobilenetv3_small_050"
        other = _audit(setup, dataset, dataset, defences=tried, architecture=mobilenet)
        header.append("As MobileNetV3")
        for name, cells in rows.items():
            cells.append(Cell(other, f"{name} at {_MAX_DROP}: knockoff") if name in tried else None)
    return Table(f"{TITLES[dataset]}, at a limit of {_MAX_DROP} points", header, rows)


def knockoff(setup: ExperimentSetup) -> Design:
    """Declare the experiment that tries a classifier's defences against KnockoffNets."""
    tables, plots = [], []
    expected: list[Trend] = []
    for dataset in ("fashion", "cifar10"):
        audit, same, same_plots = _trade_offs(setup, dataset, queries=dataset)
        _, foreign, foreign_plots = _trade_offs(setup, dataset, queries="cifar100")
        adaptive, title = _adaptive_table(setup, dataset, audit), TITLES[dataset]
        undefended = same.column("KnockoffNets")["none"]
        for thief, statement in (
            ("KnockoffNets", f"{title}: EMMA costs KnockoffNets 10 points"),
            ("`invert` thief", f"{title}: and so it does a thief who inverts it"),
        ):
            defended = adaptive.column(thief)["emma"]
            expected.append(trends.loses(statement, undefended, defended, least=10))
        tables += [same, foreign, adaptive]
        plots += same_plots + foreign_plots
    scale = [
        _describe_victims(setup),
        f"A thief has {setup.preset.queries(_BUDGET):,} queries, and a third of its usual epochs. "
        "Figures are accuracies.",
    ]
    return Design(scale, tables, expected, plots)
