"""An owner who sells marked answers, its rivals, and the table in which they are reported."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

from attacker_client.adaptive.tactics import Comparison
from encoderguard.terminal.output import format_p_value
from workbench.reproduce import trends
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.design import Cell, Table, Trend
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.products import Product
from workbench.reproduce.steps.arbitration import DefaultRegisterStep
from workbench.reproduce.steps.checks import AccuracyStep, CheckStep, Reading
from workbench.reproduce.steps.models import DINOV2, RESNET18, RESNET50, ImportStep, ModelStep
from workbench.reproduce.steps.purchases import CustomerCostStep, PurchaseStep
from workbench.reproduce.steps.rivals import ComparedStep, FrozenCopyStep, ProjectedStep
from workbench.reproduce.steps.vectors import EmbedStep, VectorsStep

OWNER_IMAGES, PROBES, QUERIES = 5_000, 4_000, 6_000
PUBLIC_MODELS = {
    "ResNet-18": ImportStep(RESNET18, 64),
    "ResNet-50": ImportStep(RESNET50, 64),
    "DINOv2-small": ImportStep(DINOV2, 70),
}
MARKS = {"the default mark": False, "`--embedding-only`": True}
"""For each mark's name in a table, whether it depends on the embedding alone."""
SIZES_NOTE = "The ResNets run at 64 pixels, and DINOv2-small at 70."

_HEADER = ("Suspect", "p", "Accounts named", "The account's p", "Innocents named", "Accuracy, %")
_VECTORS = Product()

Rows: TypeAlias = dict[str, list[Cell | None]]


@dataclass(frozen=True)
class Market:
    """A registered victim, and the images of its owner and its rivals. It declares their steps."""

    setup: ExperimentSetup
    registration: DefaultRegisterStep
    probes: ImageSlice
    """The owner's images on which a suspect is read. No rival trains on them."""
    queries: ImageSlice
    """The rival's own images."""

    @classmethod
    def of(
        cls,
        setup: ExperimentSetup,
        victim: ModelStep,
        *,
        embedding_only: bool = False,
        owner_images: int = OWNER_IMAGES,
    ) -> Self:
        """Return the market of a victim whose owner has so many CIFAR-10 images."""
        owned = setup.beyond_pool("cifar10", owner_images)
        return cls(
            setup,
            DefaultRegisterStep(victim, owned, embedding_only),
            setup.beyond_pool("cifar10", min(PROBES, owner_images)),
            setup.thief_images(QUERIES),
        )

    def with_new_key(self) -> Self:
        """Return the market after the owner has registered again, for a new basis and key."""
        number = self.registration.number + 1
        return replace(self, registration=replace(self.registration, number=number))

    def clean(self, images: ImageSlice) -> EmbedStep:
        """Return the victim's unmarked embeddings of some images."""
        return EmbedStep(self.registration.victim, images)

    def bought(self, images: ImageSlice, shares: tuple[int, ...] = (1,)) -> PurchaseStep:
        """Return the marked answers to some images. `shares` spreads them over accounts."""
        return PurchaseStep(self.registration, self.clean(images), shares)

    def compared(
        self, images: ImageSlice, how: Comparison, directions: int | None = None
    ) -> ComparedStep:
        """Return what two accounts make of their answers to the same images."""
        return ComparedStep(self.bought(images), self.bought(images, (0, 1)), how, directions)

    def embedded(self, encoder: ModelStep) -> EmbedStep:
        """Return an encoder's vectors of the probes."""
        return EmbedStep(encoder, self.probes)

    def projected(
        self, copy: ModelStep, fit_on: ImageSlice, components: int | None = None
    ) -> ProjectedStep:
        """Return a copy's leading components on the probes, or else all, whitened and rotated."""
        return ProjectedStep(self.embedded(copy), EmbedStep(copy, fit_on), components)

    def frozen_copy(
        self, backbone: ModelStep, answers: VectorsStep, queries: int | None = None
    ) -> FrozenCopyStep:
        """Return the probes' vectors by a linear head on a backbone, fitted to `answers`."""
        features = EmbedStep(backbone, answers.shown)
        return FrozenCopyStep(self.embedded(backbone), features, answers, queries)

    def search(self, searches: int, among: int = 1_000) -> Product:
        """Return so many searches among so many of the probes, both scaled by the fraction."""
        preset = self.setup.preset
        images = min(preset.images(among), len(self.probes))
        return Product("search", images, min(images, preset.queries(searches)))

    def reading(
        self, suspect: VectorsStep, product: Product = _VECTORS, panel: Sequence[ModelStep] = ()
    ) -> Reading:
        """Return the owner's reading of a suspect's outputs for the probes, with a shadow panel."""
        backbones = tuple(map(self.embedded, panel))
        return Reading(self.registration, self.clean(self.probes), suspect, product, backbones)

    def row(
        self,
        suspect: VectorsStep,
        product: Product = _VECTORS,
        *,
        panel: Sequence[ModelStep] = (),
        accounts: int = 1,
    ) -> list[Cell | None]:
        """Return a suspect's row of a `suspects_table`. So many `accounts` bought its answers."""
        check = CheckStep(self.reading(suspect, product, panel), accounts)
        return [
            Cell(check, "p", form="p", summary="largest"),
            Cell(check, "named", form=0, summary="total", out_of=accounts),
            Cell(check, "account's p", form="p", summary="largest"),
            Cell(check, "innocents named", form=0, summary="total"),
            Cell(AccuracyStep.of(suspect, product.form), "accuracy"),
        ]

    def baseline(self, model: ModelStep) -> list[Cell | None]:
        """Return the row of a model that is there only for its accuracy."""
        step = AccuracyStep(self.embedded(model), "vectors")
        return [None, None, None, None, Cell(step, "accuracy")]

    def costs(self, images: int = 5_000) -> list[Cell | None]:
        """Return the mark's row of a `costs_table`, as measured on so many test images."""
        step = CustomerCostStep(self.bought(self.setup.test_images("cifar10", images)))
        return [
            Cell(step, "cosine", form=4, summary="smallest"),
            Cell(step, "recall", form=3, summary="smallest"),
            Cell(step, "clean probe"),
            Cell(step, "probe"),
        ]

    def notes(self) -> list[str]:
        """Return the notes that explain a `suspects_table` to a stranger."""
        return [
            f"The owner registers with {self.registration.probes}, at the default strength and "
            "with 100,000 slots. Registering, serving and buying go over HTTP. Each seed has its "
            "own basis, key and training, and the same images.",
            f"A suspect is read as `check` reads it, on the first {len(self.probes):,} of those "
            "images unless its row has fewer. No rival has trained on them.",
            "p bounds the chance that an innocent suspect looks as guilty, and is corrected for "
            "all of the readings. An account is named at the level 0.01. Its p is also corrected "
            "for all of the slots, and is that of the weakest account, or n/a if one is not named.",
            "The accuracy is a linear probe's on CIFAR-10's classes, fitted on each half of the "
            f"{len(self.probes):,} images and tested on the other. For a search it is that of the "
            "vectors behind it, and for a classifier its own.",
        ]


def suspects_table(title: str, rows: Mapping[str, Sequence[Cell | None]]) -> Table:
    """Return a table whose rows are each a `Market.row` or a `Market.baseline`."""
    return Table(title, _HEADER, rows)


def costs_table(rows: Mapping[str, Sequence[Cell | None]]) -> Table:
    """Return a table whose rows are each a `Market.costs`."""
    header = ["Victim", "Cosine", "Recall@10", "Clean probe, %", "Marked probe, %"]
    return Table("What the mark costs customers", header, rows)


def reach(
    subject: str, tables: Sequence[Table], rows: Sequence[str] | None = None, level: float = 0.01
) -> Trend:
    """State that the p of each of the tables' `rows` is at most `level`."""
    cells = [cell for table in tables for cell in table.cells("p", rows)]
    statement = f"{subject}: p is below {format_p_value(math.log10(level))}"
    return trends.significant(statement, cells, level)


def named(subject: str, tables: Sequence[Table], rows: Sequence[str], least: int = 1) -> Trend:
    """State that each of the tables' `rows` names at least so many of its accounts."""
    cells = [cell for table in tables for cell in table.cells("Accounts named", rows)]
    who = "an account is" if least == 1 else f"all {least} accounts are"
    return trends.at_least(f"{subject}: {who} named", cells, least)


def no_innocent_named(tables: Sequence[Table]) -> Trend:
    """State that no row of the tables names an account that had no part in its suspect."""
    cells = [cell for table in tables for cell in table.cells("Innocents named")]
    return trends.at_most("No innocent account is named", cells, 0)
