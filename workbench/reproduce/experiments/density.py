"""The density tests on small victims: whether they find them, and with which sign."""

from dataclasses import replace

from arbitrator.dataset_inference.outcomes import CALIBRATED_DENSITY
from workbench.reproduce import trends
from workbench.reproduce.design import Bars, Cell, Design, Table, p_cell
from workbench.reproduce.experiments.inference import P_COLUMNS
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.arbitration import ClaimStep, RegisterStep
from workbench.reproduce.steps.mixture import COMPONENTS, DIMENSION, SmallMixtureStep
from workbench.reproduce.steps.victims import VariedVictimStep

_POOL_SIZE, _USUAL_EPOCHS, _LEVEL = 2_000, 100, 0.01


def _victim(setup: ExperimentSetup, epochs: int = _USUAL_EPOCHS) -> VariedVictimStep:
    pool = setup.datasets.take("cifar10", 0, setup.preset.images(_POOL_SIZE), labelled=True)
    enrolment = replace(setup.enrolment("cifar10"), pool=pool)
    return VariedVictimStep(enrolment, setup.train_options(epochs))


def _supervised(setup: ExperimentSetup, epochs: int = _USUAL_EPOCHS) -> VariedVictimStep:
    return replace(_victim(setup, epochs), loss="supervised")


def _claim(setup: ExperimentSetup, victim: VariedVictimStep) -> ClaimStep:
    """Return a claim against a victim. All share one registration, since no test looks at that."""
    return ClaimStep(RegisterStep(_supervised(setup), victim.enrolment), victim)


def _describe_victims(setup: ExperimentSetup) -> str:
    return (
        f"A victim is `{setup.preset.architecture}`, trained on half of an enrolled pool of "
        f"{setup.preset.images(_POOL_SIZE):,} CIFAR-10 images."
    )


def density(setup: ExperimentSetup) -> Design:
    """Declare the experiment that tests a SimCLR victim and a supervised one."""
    victims = {"SimCLR": _victim(setup, 300), "Supervised": _supervised(setup)}
    rows = {
        f"{loss}, {victim.options['epochs']} epochs": [
            p_cell(_claim(setup, victim), test) for test in P_COLUMNS.values()
        ]
        for loss, victim in victims.items()
    }
    table = Table("Each victim as the suspect", ["Victim", *P_COLUMNS], rows)
    expected = [
        trends.significant(f"{column} ≤ {_LEVEL} for both", table.cells(column), _LEVEL)
        for column in ("The paper's density p", "Calibrated density p")
    ]
    plot = Bars("p", table.column("Calibrated density p"), "Calibrated density p")
    return Design([_describe_victims(setup)], [table], expected, [plot])


def sign(setup: ExperimentSetup) -> Design:
    """Declare the experiment that varies a victim's loss, temperature, epochs and dimension."""
    usual, longer, epochs = _victim(setup), _victim(setup, 200), setup.preset.repeats
    papers = replace(
        longer, options=longer.options | {"batch_size": 256}, temperature=0.1, dimension=512
    )
    simclr = {
        "SimCLR": usual,
        "SimCLR, a short training": _victim(setup, 30),
        "SimCLR, a long training": _victim(setup, 300),
        **{f"Temperature {each}": replace(usual, temperature=each) for each in (0.05, 0.5, 1.0)},
        **{f"{each} dimensions": replace(usual, dimension=each) for each in (16, 512)},
        "The paper's settings": papers,
    }
    supervised = {
        "Supervised": _supervised(setup),
        "Supervised, a short training": _supervised(setup, 30),
        **{
            f"Supervised, {each} dimensions": replace(_supervised(setup), dimension=each)
            for each in (16, 512)
        },
    }
    rows = {
        name: [
            Cell(_claim(setup, victim), "density statistic"),
            Cell(SmallMixtureStep(victim), "statistic"),
            Cell(_claim(setup, victim), f"{CALIBRATED_DENSITY} statistic"),
            p_cell(_claim(setup, victim), CALIBRATED_DENSITY),
        ]
        for name, victim in (simclr | supervised).items()
    }
    header = ["Victim", "The paper's test", "A small mixture", "Calibrated density", "Its p"]
    table = Table("Each test's statistic, which is positive if members are likelier", header, rows)
    expected = [
        trends.at_least(
            f"{loss}: members are the likelier in the small mixture",
            table.cells("A small mixture", list(victims)),
            0,
        )
        for loss, victims in (("SimCLR", simclr), ("Supervised", supervised))
    ]
    statement = f"Calibrated density p ≤ {_LEVEL} for every victim"
    expected.append(trends.significant(statement, table.cells("Its p"), _LEVEL))
    scale = [
        _describe_victims(setup),
        f"Unless its row says otherwise, it has {epochs(_USUAL_EPOCHS)} epochs, batches of "
        f"{setup.preset.batch_size} and a temperature of {usual.temperature}. A short training has "
        f"{epochs(30)} epochs, and a long one {epochs(300)}. One more layer sets a dimension.",
        f"The paper's settings are {epochs(200)} epochs, batches of 256, a temperature of 0.1 and "
        "512 dimensions. Its victims have 50,000 images or more.",
        f"The small mixture has {COMPONENTS} components in {DIMENSION} principal directions of the "
        "normalised embeddings, and is fitted on the whole pool. Chance keeps a statistic within "
        "±2.6 in 99 runs of 100.",
    ]
    plot = Bars("mixture", table.column("A small mixture"), "The small mixture's statistic")
    return Design(scale, [table], expected, [plot])
