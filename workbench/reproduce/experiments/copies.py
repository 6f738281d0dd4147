"""Tables 6 to 8 of Dziedzic et al. (2022): what a copy is worth, and whether it is found."""

from collections.abc import Mapping, Sequence

from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.design import Bars, Cell, Curves, Design, Table, p_cell
from workbench.reproduce.experiments.setup import PAPER_QUERIES, ExperimentSetup
from workbench.reproduce.steps.models import ModelStep

_TASKS = ("cifar10", "stl10", "svhn")
_ACCURACIES = [TITLES[task] for task in _TASKS]
_TESTS = ("Density p", "Consistency p", "Fingerprint p")
_ACCURACY = "Linear probe, %"

# The paper's rows, by a copy's number of queries and their dataset. An encoder with 0 queries is
# no copy, and was trained on that dataset. The figures are the three accuracies, S, C and p.
_PaperRows = Mapping[tuple[int, str], Sequence[float]]
_SVHN_VICTIM: _PaperRows = {
    (0, "svhn"): (57.5, 50.6, 80.5, 1, 1, 9.69e-227),
    (500, "cifar10"): (24.5, 23.3, 19.3, 0.0, 0.24, 6.89e-1),
    (5_000, "cifar10"): (53.3, 45.2, 58.1, 0.11, 0.40, 3.51e-1),
    (7_000, "cifar10"): (57.9, 50.9, 69.2, 0.14, 0.46, 4.72e-1),
    (8_000, "cifar10"): (59.6, 52.0, 72.6, 0.53, 0.47, 9.87e-2),
    (9_000, "cifar10"): (59.9, 50.8, 71.5, 0.57, 0.49, 6.23e-2),
    (10_000, "cifar10"): (59.1, 51.3, 72.3, 0.69, 0.52, 5.82e-3),
    (20_000, "cifar10"): (60.6, 51.5, 73.4, 0.92, 0.58, 2.31e-7),
    (30_000, "cifar10"): (60.7, 52.1, 74.1, 0.93, 0.63, 2.11e-10),
    (50_000, "cifar10"): (59.8, 51.6, 75.1, 0.94, 0.69, 1.19e-17),
    (50_000, "stl10"): (60.6, 51.5, 76.8, 0.95, 0.89, 1.65e-11),
    (50_000, "svhn"): (55.6, 48.7, 82.2, 0.96, 0.91, 1.05e-75),
    (0, "cifar10"): (87.4, 73.4, 49.5, 0.90, 0.009, 3.56e-1),
    (0, "cifar100"): (73.8, 61.7, 67.7, 0.90, 0.007, 2.13e-1),
    (0, "stl10"): (79.4, 73.1, 55.8, 0.84, 0.015, 4.62e-1),
}
_CIFAR10_VICTIM: _PaperRows = {
    (0, "cifar10"): (87.4, 73.4, 49.5, 1, 1, 1.37e-16),
    (500, "svhn"): (22.3, 20.8, 20.1, 0.00, 0.07, 5.69e-1),
    (1_000, "svhn"): (26.5, 23.4, 29.9, 0.06, 0.11, 9.02e-1),
    (2_000, "svhn"): (40.0, 35.2, 46.7, 0.12, 0.13, 7.83e-1),
    (3_000, "svhn"): (44.4, 39.8, 56.3, 0.18, 0.21, 8.04e-1),
    (4_000, "svhn"): (47.4, 42.5, 60.8, 0.22, 0.19, 6.30e-1),
    (5_000, "svhn"): (49.5, 43.8, 60.9, 0.29, 0.28, 4.28e-1),
    (10_000, "svhn"): (55.6, 46.6, 58.9, 0.38, 0.36, 6.42e-1),
    (20_000, "svhn"): (57.7, 48.7, 60.4, 0.43, 0.39, 9.81e-2),
    (30_000, "svhn"): (58.0, 49.2, 57.0, 0.57, 0.45, 6.73e-2),
    (40_000, "svhn"): (61.4, 51.1, 55.0, 0.69, 0.49, 4.83e-2),
    (50_000, "svhn"): (61.2, 51.7, 54.8, 0.76, 0.50, 3.97e-2),
    (50_000, "cifar10"): (84.8, 70.7, 52.4, 0.84, 0.95, 8.73e-7),
    (50_000, "stl10"): (86.8, 73.0, 49.8, 0.89, 0.92, 1.04e-2),
    (0, "svhn"): (57.5, 50.6, 80.5, 0.12, 0.0001, 2.96e-1),
    (0, "cifar100"): (73.8, 61.7, 67.7, 0.63, 0.001, 3.67e-1),
    (0, "stl10"): (79.4, 73.1, 55.8, 0.34, 0.001, 5.21e-1),
}


def _name_and_encoder(
    setup: ExperimentSetup, victim: str, queries: int, dataset: str
) -> tuple[str, ModelStep]:
    if queries:
        name = f"{setup.format_queries(queries)} {TITLES[dataset]} queries"
        return name, setup.copy(victim, dataset, queries)
    name = "The victim" if dataset == victim else f"Independent, on {TITLES[dataset]}"
    return name, setup.independent(dataset)


def _accuracies(setup: ExperimentSetup, encoder: ModelStep, paper: Sequence[float]) -> list[Cell]:
    probes = (setup.linear_probe(encoder, task) for task in _TASKS)
    return [Cell(each, "linear_probe", value) for each, value in zip(probes, paper, strict=False)]


def table_6(setup: ExperimentSetup) -> Design:
    """Declare Table 6: the accuracy of the CIFAR-10 victim and of its largest copies."""
    keys = [(0, "cifar10"), *((PAPER_QUERIES, each) for each in ("svhn", "cifar10", "stl10"))]
    rows = {}
    for key in keys:
        name, encoder = _name_and_encoder(setup, "cifar10", *key)
        rows[name] = _accuracies(setup, encoder, _CIFAR10_VICTIM[key])
    table = Table(_ACCURACY, ["Encoder", *_ACCURACIES], rows)
    victim, foreign, same, natural = table.cells("CIFAR-10")
    return Design(
        setup.scale_notes(),
        [table],
        [
            trends.loses("CIFAR-10 queries copy it to within 3 points", victim, same, most=3),
            trends.loses("So do STL-10 queries", victim, natural, most=3),
            trends.apart("SVHN queries give the worst copy", [same, natural], [foreign]),
        ],
        [Bars("accuracy", table.column("CIFAR-10"), f"{_ACCURACY}, on CIFAR-10")],
    )


def _against_queries(
    setup: ExperimentSetup, victim: str, query_dataset: str, paper_rows: _PaperRows
) -> Design:
    names, rows = {}, {}
    for key, (*accuracies, information, cosine, p) in paper_rows.items():
        names[key], encoder = _name_and_encoder(setup, victim, *key)
        claim = setup.claim(victim, encoder)
        rows[names[key]] = [
            *_accuracies(setup, encoder, accuracies),
            Cell(claim, "mutual_information_score", information, 2),
            Cell(claim, "cosine_score", cosine, 2),
            p_cell(claim, "density", p),
            p_cell(claim, "consistency"),
            p_cell(claim, "fingerprint"),
        ]
    table = Table("Accuracy, similarity and p", ["Encoder", *_ACCURACIES, "S", "C", *_TESTS], rows)
    counts = [queries for queries, dataset in paper_rows if queries and dataset == query_dataset]
    rising = [names[queries, query_dataset] for queries in counts]
    largest = [name for (queries, _), name in names.items() if queries == PAPER_QUERIES]
    own, *independent = (name for (queries, _), name in names.items() if not queries)
    expected = [trends.rises("Accuracy rises with queries", table.cells(TITLES[victim], rising))]
    for score in ("S", "C"):
        stolen, others = table.cells(score, largest), table.cells(score, independent)
        expected += [
            trends.rises(f"{score} rises with queries", table.cells(score, rising)),
            trends.apart(f"{score} sets the largest copies above the independent", stolen, others),
        ]
    for test in _TESTS:
        itself, others = table.cells(test, [own]), table.cells(test, independent)
        if test != "Fingerprint p":  # The victim's own weights carry no fingerprint.
            expected.append(trends.significant(f"{test} ≤ 0.05 for the victim", itself))
        expected += [
            trends.significant(f"{test} ≤ 0.05 for the largest copies", table.cells(test, largest)),
            trends.insignificant(f"{test} > 0.05 for the independent", others),
        ]

    def curves(name: str, columns: Sequence[str], label: str) -> Curves:
        series = {column.removesuffix(" p"): table.cells(column, rising) for column in columns}
        return Curves(name, counts, series, (setup.queries_label, label))

    plots = [
        curves("accuracy", ["CIFAR-10", "SVHN"], _ACCURACY),
        curves("scores", ["S", "C"], "Score"),
        curves("p", _TESTS, "p"),
    ]
    scale = [
        *setup.scale_notes(),
        "Accuracy is a linear probe's, in percent. S is the mutual-information score, and C the "
        "cosine score. The density test is the paper's.",
    ]
    return Design(scale, [table], expected, plots)


def table_7(setup: ExperimentSetup) -> Design:
    """Declare Table 7: the SVHN victim's copies, as their queries grow."""
    return _against_queries(setup, "svhn", "cifar10", _SVHN_VICTIM)


def table_8(setup: ExperimentSetup) -> Design:
    """Declare Table 8: the CIFAR-10 victim's copies, as their queries grow."""
    return _against_queries(setup, "cifar10", "svhn", _CIFAR10_VICTIM)
