"""Tables 13 and 14 of Dziedzic et al. (2022): a copy's similarity against its queries."""

from collections.abc import Sequence

from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.design import Cell, Curves, Design, Table
from workbench.reproduce.experiments.setup import NO_IMAGENET, ExperimentSetup, thousands

_PAIRS = (("cifar10", "svhn"), ("cifar10", "stl10"), ("svhn", "cifar10"), ("svhn", "stl10"))
_QUERIES = (500, 5_000, 10_000, 20_000, 30_000, 50_000)
_IMAGENET_QUERIES = (5_000, 10_000, 50_000, 100_000, 200_000, 250_000)
_CORNER = "Victim ← queries"


def _scores(
    setup: ExperimentSetup, figure: str, title: str, paper_rows: Sequence[Sequence[float]]
) -> Design:
    """Declare a table of one score.

    `paper_rows` has the paper's figures for each of `_PAIRS`, and then its two rows for ImageNet.
    """
    rows = {
        f"{TITLES[victim]} ← {TITLES[dataset]}": [
            Cell(setup.claim(victim, setup.copy(victim, dataset, queries)), figure, paper, 2)
            for queries, paper in zip(_QUERIES, row, strict=True)
        ]
        for (victim, dataset), row in zip(_PAIRS, paper_rows, strict=False)
    }
    missing = {
        f"ImageNet ← {dataset}": [Cell(NO_IMAGENET, figure, paper, 2) for paper in row]
        for dataset, row in zip(("SVHN", "ImageNet"), paper_rows[len(_PAIRS) :], strict=True)
    }
    header = [_CORNER, *map(setup.format_queries, _QUERIES)]
    imagenet_header = [_CORNER, *(f"({thousands(each)})" for each in _IMAGENET_QUERIES)]
    return Design(
        setup.scale_notes(),
        [Table(title, header, rows), Table("The ImageNet victim", imagenet_header, missing)],
        [trends.rises(f"It rises with queries for {name}", cells) for name, cells in rows.items()],
        [Curves("score", _QUERIES, rows, (setup.queries_label, title))],
    )


def table_13(setup: ExperimentSetup) -> Design:
    """Declare Table 13: a copy's ℓ2 score, as its queries grow."""
    paper_rows = (
        (0.322, 0.372, 0.411, 0.421, 0.475, 0.511),
        (0.564, 0.749, 0.781, 0.795, 0.811, 0.807),
        (0.386, 0.459, 0.516, 0.551, 0.580, 0.614),
        (0.458, 0.611, 0.667, 0.736, 0.738, 0.769),
        (0.390, 0.418, 0.444, 0.446, 0.452, 0.450),
        (0.407, 0.493, 0.448, 0.515, 0.661, 0.674),
    )
    return _scores(setup, "l2_score", "ℓ2 score", paper_rows)


def table_14(setup: ExperimentSetup) -> Design:
    """Declare Table 14: a copy's cosine score, as its queries grow."""
    paper_rows = (
        (0.073, 0.205, 0.294, 0.318, 0.433, 0.508),
        (0.606, 0.869, 0.901, 0.913, 0.927, 0.923),
        (0.235, 0.400, 0.518, 0.582, 0.632, 0.689),
        (0.396, 0.682, 0.767, 0.852, 0.856, 0.887),
        (0.254, 0.320, 0.377, 0.383, 0.395, 0.391),
        (0.295, 0.480, 0.386, 0.526, 0.766, 0.783),
    )
    return _scores(setup, "cosine_score", "Cosine score", paper_rows)
