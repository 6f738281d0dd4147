"""Tables 9 to 12 of Dziedzic et al. (2022): how far other encoders are from a victim."""

from collections.abc import Sequence

from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.design import Bars, Cell, Design, Table
from workbench.reproduce.experiments.setup import NO_IMAGENET, ExperimentSetup

_NAMES = {**TITLES, "imagenet": "ImageNet"}
# For each victim, the datasets of its three copies, and of its two independent encoders.
_OTHERS = {
    "cifar10": ("svhn", "cifar10", "stl10", "svhn", "cifar100"),
    "svhn": ("svhn", "cifar10", "stl10", "cifar10", "cifar100"),
    "imagenet": ("svhn", "cifar10", "imagenet", "svhn", "cifar100"),
}
_COPIES = 3


def _distances(
    setup: ExperimentSetup, figure: str, title: str, paper_columns: Sequence[Sequence[float]]
) -> Design:
    """Declare a table of one distance. `paper_columns` has the paper's figures for each victim."""
    columns: dict[str, dict[str, Cell]] = {}
    for (victim, datasets), column in zip(_OTHERS.items(), paper_columns, strict=True):
        cells = columns[victim] = {}
        for index, (dataset, paper) in enumerate(zip(datasets, column, strict=True)):
            is_copy = index < _COPIES
            row = f"{'Stolen with' if is_copy else 'Independent, on'} {_NAMES[dataset]}"
            if victim == "imagenet":
                cells[row] = Cell(NO_IMAGENET, figure, paper, 2)
            else:
                other = setup.copy(victim, dataset) if is_copy else setup.independent(dataset)
                cells[row] = Cell(setup.claim(victim, other), figure, paper, 2)
    names = sorted({row for cells in columns.values() for row in cells}, reverse=True)
    rows = {row: [cells.get(row) for cells in columns.values()] for row in names}
    header = ["Encoder", *(f"{_NAMES[victim]} victim" for victim in columns)]
    expected, plots = [], []
    for victim in ("cifar10", "svhn"):
        listed = list(columns[victim].values())
        copies, others, to = listed[:_COPIES], listed[_COPIES:], f"the {_NAMES[victim]} victim"
        expected.append(
            trends.apart(f"Copies are more like {to} than the independent are", copies, others)
            if figure == "cosine"
            else trends.apart(f"The independent are farther from {to} than copies", others, copies)
        )
        plots.append(Bars(victim, columns[victim], f"{title} to {to}"))
    scale = [*setup.scale_notes(), "Each embedding is centred and normalised first."]
    if figure in ("l1", "linf") and setup.preset.architecture == "tiny":
        scale.append("This distance depends on the dimension: ours is 128, and the paper's 512.")
    return Design(scale, [Table(title, header, rows)], expected, plots)


def table_9(setup: ExperimentSetup) -> Design:
    """Declare Table 9: the ℓ1 distance from each victim to copies and independent encoders."""
    paper_columns = (
        (14.74, 5.19, 6.24, 22.20, 23.65),
        (6.92, 11.92, 7.22, 22.17, 23.13),
        (25.78, 24.89, 16.68, 35.45, 38.96),
    )
    return _distances(setup, "l1", "ℓ1 distance", paper_columns)


def table_10(setup: ExperimentSetup) -> Design:
    """Declare Table 10: the ℓ2 distance from each victim to copies and independent encoders."""
    paper_columns = (
        (0.49, 0.16, 0.19, 0.71, 0.71),
        (0.21, 0.39, 0.23, 0.70, 0.71),
        (0.55, 0.53, 0.33, 0.71, 0.71),
    )
    return _distances(setup, "l2", "Half the ℓ2 distance", paper_columns)


def table_11(setup: ExperimentSetup) -> Design:
    """Declare Table 11: the ℓ∞ distance from each victim to copies and independent encoders."""
    paper_columns = (
        (0.13, 0.06, 0.08, 0.256, 0.263),
        (0.10, 0.19, 0.12, 0.31, 0.31),
        (0.27, 0.26, 0.15, 0.33, 0.27),
    )
    return _distances(setup, "linf", "ℓ∞ distance", paper_columns)


def table_12(setup: ExperimentSetup) -> Design:
    """Declare Table 12: the cosine of each victim with copies and independent encoders."""
    paper_columns = (
        (0.50, 0.95, 0.92, 0.00013, 0.0007),
        (0.91, 0.69, 0.89, 0.009, -0.007),
        (0.39, 0.43, 0.78, 0.002, -0.0018),
    )
    return _distances(setup, "cosine", "Cosine", paper_columns)
