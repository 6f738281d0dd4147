"""Stronger thieves, who start from a pretrained backbone and try to lose the mark."""

from workbench.reproduce import trends
from workbench.reproduce.design import Bars, Design
from workbench.reproduce.experiments import markets
from workbench.reproduce.experiments.markets import PUBLIC_MODELS, Market
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.models import ScheduleOptions, SupervisedStep
from workbench.reproduce.steps.purchases import (
    StealOptions,
    StealStep,
    TacticalStealStep,
    TacticsOptions,
)
from workbench.reproduce.steps.rivals import CleanedStep
from workbench.reproduce.steps.vectors import EmbedStep, VectorsStep

_BACKBONE, _TEACHER = PUBLIC_MODELS["ResNet-18"], PUBLIC_MODELS["ResNet-50"]
_PUBLIC, _FINE_TUNED = "The public backbone", "Fine-tuned on the answers"
_VIEWS, _SUPERVISED_EPOCHS = 4, 2
_WITH_TEACHER: dict[str, TacticsOptions] = {
    "CSE, which removes 10 directions": {"cse": 10},
    "CSE, which removes 50 directions": {"cse": 50},
    "Each answer is half the teacher's": {"teacher_share": 0.5},
    "Each answer is 90% the teacher's": {"teacher_share": 0.9},
    "A tenth of the answers are bought": {"stolen_share": 0.1},
}
_INFORMED: dict[str, TacticsOptions] = {
    "Regresses pixel features out": {"regress_pixels": 32},
    "Regresses curves out": {"regress_curves": 32},
}


def _frozen(market: Market) -> dict[str, VectorsStep]:
    """Return the copies with a linear head, each of whose thieves first changes its answers."""
    bought, teacher = market.bought(market.queries), EmbedStep(_TEACHER, market.queries)
    answers: dict[str, VectorsStep] = {"Plain": bought}
    answers |= {name: CleanedStep(bought, each, teacher) for name, each in _WITH_TEACHER.items()}
    answers |= {name: CleanedStep(bought, each) for name, each in _INFORMED.items()}
    copies: dict[str, VectorsStep] = {
        name: market.frozen_copy(_BACKBONE, each) for name, each in answers.items()
    }
    averaging = TacticalStealStep(
        market.registration,
        market.queries,
        StealOptions(epochs=0),
        backbone=_BACKBONE,
        tactics={"views": _VIEWS, "average_views": True},
    )
    return copies | {f"Averages {_VIEWS} views of each image": market.embedded(averaging)}


def _fine_tuned(market: Market) -> dict[str, VectorsStep]:
    """Return the copy whose whole backbone is trained, as it is and laundered."""
    preset = market.setup.preset
    options = StealOptions(fine_tune=True, epochs=None if preset.fraction == 1 else 1)
    copy = StealStep(market.registration, market.queries, options, backbone=_BACKBONE)
    epochs = preset.repeats(_SUPERVISED_EPOCHS)
    schedule = ScheduleOptions(epochs=epochs, batch_size=64, learning_rate=0.0005)
    supervised = SupervisedStep(copy, schedule, market.queries)
    return {
        _FINE_TUNED: market.embedded(copy),
        "That, then whitened and rotated": market.projected(copy, market.queries),
        "Fine-tuned on the answers, then on labels": market.embedded(supervised),
    }


def thieves(setup: ExperimentSetup) -> Design:
    """Declare the experiment on thieves who work to lose the mark, and what that costs them."""
    market = Market.of(setup, PUBLIC_MODELS["DINOv2-small"])
    baselines = {
        _PUBLIC: market.baseline(_BACKBONE),
        "The victim, unmarked": market.baseline(market.registration.victim),
    }
    tuned, frozen = tables = [
        markets.suspects_table(
            title, {name: market.row(each) for name, each in copies.items()} | baselines
        )
        for title, copies in (
            ("A fine-tuned backbone", _fine_tuned(market)),
            ("A frozen backbone", _frozen(market)),
        )
    ]
    gain = (tuned.cells("Accuracy, %", [row]) for row in (_FINE_TUNED, _PUBLIC))
    expected = [
        trends.apart("Fine-tuning gains on the public backbone", *gain),
        *(markets.reach(table.title, [table]) for table in tables),
        markets.no_innocent_named(tables),
    ]
    notes = [
        "The victim is DINOv2-small, with the default mark. Every copy starts from ResNet-18, and "
        f"its thief has {market.queries}. The public teacher is ResNet-50. {markets.SIZES_NOTE}",
        "The fine-tuned copy is `steal --fine-tune`. Training on labels is `launder --supervised`, "
        f"for {setup.preset.repeats(_SUPERVISED_EPOCHS)} epochs on the same images.",
        "A frozen backbone gets a linear head, by ridge regression. CSE is by Shetty et al. "
        "(2024). With a tenth bought, the teacher labels the other images. The thieves who regress "
        "know how the mark is made, and spare 32 leading components. Averaging pays for each view.",
        *market.notes(),
    ]
    plots = [
        Bars(name, table.column("p"), f"p: {table.title}")
        for name, table in (("fine-tuned", tuned), ("frozen", frozen))
    ]
    return Design(notes, tables, expected, plots)
