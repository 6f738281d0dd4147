"""Tables 15 and 16 of Dziedzic et al. (2022): what fine-tuning leaves of the evidence."""

from collections.abc import Mapping

from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.experiments.setup import ExperimentSetup, thousands
from workbench.reproduce.sheet import Cell, Curves, Sheet, Table, Trend, p_cell
from workbench.reproduce.steps.encoders import Laundered, Made
from workbench.runtime.flags import flags

_HEADER = ("Fine-tuning", "Density p", "Δμ", "Consistency p", "Fingerprint p", "C")
_TESTS = [name for name in _HEADER if name.endswith(" p")]

# From images and epochs to p and Δμ.
_Papers = Mapping[tuple[int, int], tuple[float, float]]


def _cells(cast: ExperimentSetup, victim: str, suspect: Made, *papers: float) -> list[Cell]:
    claim, (p, gap) = cast.claim(victim, suspect), papers or (None, None)
    return [
        p_cell(claim, "density", p),
        Cell(claim, "density gap", gap, 2),
        p_cell(claim, "consistency"),
        p_cell(claim, "fingerprint"),
        Cell(claim, "cosine_score", form=2),
    ]


def _table(cast: ExperimentSetup, victim: str, papers: _Papers) -> Table:
    preset, copy = cast.preset, cast.copy(victim, "cifar10")
    rows = {"None": _cells(cast, victim, copy)}
    for (images, epochs), figures in papers.items():
        options = flags(
            epochs=preset.times(epochs),
            batch_size=preset.batch_size,
            learning_rate=preset.learning_rate,
        )
        tuned = Laundered(copy, options, cast.last("cifar10", cast.scaled(images)))
        ours = "" if preset.times(epochs) == epochs else f"{preset.times(epochs)} in place of "
        name = f"{cast.scaled(images):,} ({thousands(images)}) images, {ours}{epochs} epochs"
        rows[name] = _cells(cast, victim, tuned, *(figures if victim == "svhn" else ()))
    return Table(f"A copy of the {TITLES[victim]} victim", _HEADER, rows)


def _sheet(cast: ExperimentSetup, papers: _Papers, varied: int, label: str) -> Sheet:
    """`varied` is the place in a key of what the rows vary."""
    tables = {victim: _table(cast, victim, papers) for victim in ("svhn", "cifar10")}
    found: list[Trend] = []
    plots = []
    for victim, table in tables.items():
        tuned, of = list(table.rows)[1:], f"for the {TITLES[victim]} victim"
        found.append(trends.falls(f"Δμ falls with fine-tuning, {of}", table.cells("Δμ", tuned)))
        series = {test.removesuffix(" p"): table.cells(test, tuned) for test in _TESTS}
        for test, cells in series.items():
            found.append(trends.significant(f"{test} p ≤ 0.05 throughout, {of}", cells))
        plots.append(Curves(victim, [key[varied] for key in papers], series, (label, f"p, {of}")))
    scale = [
        *cast.scale(),
        "The copy from the most CIFAR-10 queries is trained on with SimCLR, on CIFAR-10 and at the "
        "victim's learning rate. Δμ is the gap in log-likelihood between members and others.",
        "The paper has the SVHN victim alone, and the density test alone.",
    ]
    return Sheet(scale, list(tables.values()), found, plots)


def table_15(cast: ExperimentSetup) -> Sheet:
    papers = {
        (5_000, 5): (3.24e-16, 7.03),
        (10_000, 5): (1.82e-16, 7.14),
        (20_000, 5): (6.91e-14, 6.09),
        (50_000, 5): (5.28e-12, 5.53),
    }
    return _sheet(cast, papers, 0, cast.queries_label.replace("queries", "images"))


def table_16(cast: ExperimentSetup) -> Sheet:
    papers = {
        (50_000, 5): (5.28e-12, 5.53),
        (50_000, 10): (8.73e-6, 4.62),
        (50_000, 25): (6.81e-1, 1.34),
        (50_000, 50): (1.73e-1, 0.92),
        (50_000, 100): (8.53e-1, -0.53),
    }
    return _sheet(cast, papers, 1, "Epochs of fine-tuning")
