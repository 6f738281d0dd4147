"""Tables 15 and 16 of Dziedzic et al. (2022): what fine-tuning leaves of the evidence."""

from collections.abc import Mapping

from workbench.reproduce import trends
from workbench.reproduce.datasets import TITLES
from workbench.reproduce.design import Cell, Curves, Design, Table, Trend, p_cell
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.models import FineTuneStep, ModelStep, ScheduleOptions

_HEADER = ("Fine-tuning", "Density p", "Δμ", "Consistency p", "Fingerprint p", "C")
_TESTS = [name for name in _HEADER if name.endswith(" p")]

# The paper's p and Δμ, by the number of images and the epochs of fine-tuning.
_PaperRows = Mapping[tuple[int, int], tuple[float, float]]


def _cells(setup: ExperimentSetup, victim: str, suspect: ModelStep, *paper: float) -> list[Cell]:
    claim, (p, gap) = setup.claim(victim, suspect), paper or (None, None)
    return [
        p_cell(claim, "density", p),
        Cell(claim, "density gap", gap, 2),
        p_cell(claim, "consistency"),
        p_cell(claim, "fingerprint"),
        Cell(claim, "cosine_score", form=2),
    ]


def _table(setup: ExperimentSetup, victim: str, paper_rows: _PaperRows) -> Table:
    preset, copy = setup.preset, setup.copy(victim, "cifar10")
    rows = {"None": _cells(setup, victim, copy)}
    for (images, epochs), figures in paper_rows.items():
        schedule = ScheduleOptions(
            epochs=preset.repeats(epochs),
            batch_size=preset.batch_size,
            learning_rate=preset.learning_rate,
        )
        count = setup.scaled_queries(images)
        tuned = FineTuneStep(copy, schedule, setup.last_images("cifar10", count))
        ours = "" if preset.repeats(epochs) == epochs else f"{preset.repeats(epochs)} in place of "
        name = f"{setup.format_queries(images)} images, {ours}{epochs} epochs"
        rows[name] = _cells(setup, victim, tuned, *(figures if victim == "svhn" else ()))
    return Table(f"A copy of the {TITLES[victim]} victim", _HEADER, rows)


def _design(setup: ExperimentSetup, paper: _PaperRows, x_values: list[int], label: str) -> Design:
    """Declare both victims' tables. `x_values` and `label` are for the plots' horizontal axis."""
    tables = {victim: _table(setup, victim, paper) for victim in ("svhn", "cifar10")}
    expected: list[Trend] = []
    plots = []
    for victim, table in tables.items():
        tuned, of = list(table.rows)[1:], f"for the {TITLES[victim]} victim"
        expected.append(trends.falls(f"Δμ falls with fine-tuning, {of}", table.cells("Δμ", tuned)))
        series = {test.removesuffix(" p"): table.cells(test, tuned) for test in _TESTS}
        for test, cells in series.items():
            expected.append(trends.significant(f"{test} p ≤ 0.05 throughout, {of}", cells))
        plots.append(Curves(victim, x_values, series, (label, f"p, {of}")))
    scale = [
        *setup.scale_notes(),
        "The copy from the most CIFAR-10 queries is trained on with SimCLR, on CIFAR-10 and at the "
        "victim's learning rate. Δμ is the gap in log-likelihood between members and others.",
        "The paper has the SVHN victim alone, and the density test alone.",
    ]
    return Design(scale, list(tables.values()), expected, plots)


def table_15(setup: ExperimentSetup) -> Design:
    """Declare Table 15: a copy that is fine-tuned on more and more images."""
    paper_rows = {
        (5_000, 5): (3.24e-16, 7.03),
        (10_000, 5): (1.82e-16, 7.14),
        (20_000, 5): (6.91e-14, 6.09),
        (50_000, 5): (5.28e-12, 5.53),
    }
    label = setup.queries_label.replace("queries", "images")
    return _design(setup, paper_rows, [images for images, _ in paper_rows], label)


def table_16(setup: ExperimentSetup) -> Design:
    """Declare Table 16: a copy that is fine-tuned for more and more epochs."""
    paper_rows = {
        (50_000, 5): (5.28e-12, 5.53),
        (50_000, 10): (8.73e-6, 4.62),
        (50_000, 25): (6.81e-1, 1.34),
        (50_000, 50): (1.73e-1, 0.92),
        (50_000, 100): (8.53e-1, -0.53),
    }
    return _design(setup, paper_rows, [epochs for _, epochs in paper_rows], "Epochs of fine-tuning")
