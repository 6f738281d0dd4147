"""Steps that make or measure an encoder or a classifier without any server."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, NotRequired, TypedDict

from typing_extensions import override

from attacker_client.laundering.recipe import Recipe
from encoderguard.defences.emma.settings import DEFAULT_MAX_DROP, AdapterSettings
from encoderguard.images.archives import zip_images
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import reopen_images
from encoderguard.importers.choices import Choices
from encoderguard.storage.files import atomic_write
from encoderguard.training.loop import Schedule
from workbench.operations.conversion import import_encoder, launder_encoder
from workbench.operations.defences import fit_emma
from workbench.operations.encoders import evaluate_model, train_classifier, train_encoder
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.steps.base import Figures, Step, StepContext

RESNET18, DINOV2 = "hf:timm/resnet18.a1_in1k", "hf:facebook/dinov2-small"
RESNET50, SIGLIP = "hf:timm/resnet50.a1_in1k", "hf:google/siglip-base-patch16-224"


class ScheduleOptions(TypedDict):
    """The arguments of a training `Schedule`."""

    epochs: int
    batch_size: NotRequired[int]
    learning_rate: float


class TrainOptions(TypedDict):
    """An architecture, and the schedule to train it on."""

    architecture: str
    epochs: int
    batch_size: int
    learning_rate: float


class EmmaOptions(TypedDict):
    """The options of `emma` that experiments set."""

    max_drop: NotRequired[float]
    ties: NotRequired[int | None]
    effort: float


class LaunderOptions(TypedDict, total=False):
    """The arguments of a laundering `Recipe`, apart from fine-tuning."""

    prune: float
    linear_map: int
    shuffle: bool
    pad: int
    scale: float
    shift: float


class TrainingSetStep(Step):
    """A step that leaves images to train on."""

    @abstractmethod
    def training_set(self, context: StepContext) -> Path:
        """Return the file that holds the images."""


class ServableStep(Step):
    """A step that leaves something that a service can sell."""

    is_served_from_cache: ClassVar[bool] = False
    """Whether the service takes an image's clean embedding from the run's cache, if it is there."""

    @abstractmethod
    def files_to_serve(self, context: StepContext) -> dict[str, Path]:
        """Return the files that make up the service, by the names of `serve`'s options."""


class ModelStep(ServableStep):
    """A step that leaves the bundle of an encoder or a classifier."""

    def bundle(self, context: StepContext) -> Path:
        """Return the bundle's folder."""
        return self.folder(context) / "encoder"

    @override
    def files_to_serve(self, context: StepContext) -> dict[str, Path]:
        return {"encoder": self.bundle(context)}


@dataclass(frozen=True)
class TrainStep(ModelStep):
    """Trains an encoder with SimCLR, on `images` and any `extra_images`."""

    description_format = "Trained(images={images}, options={options}, more={extra_images})"

    images: ImageSlice | TrainingSetStep
    options: TrainOptions
    extra_images: ImageSlice | None = None

    @property
    @override
    def title(self) -> str:
        return f"training an encoder on {self.all_images[0].title}"

    @override
    def run(self, context: StepContext) -> None:
        images, options = self.images, self.options
        data = images.data if isinstance(images, ImageSlice) else images.training_set(context)
        if self.extra_images:
            joined = ImageSet.join(
                [reopen_images(data), self.extra_images.load()], name="The images"
            )
            with atomic_write(data := self.folder(context) / "images.zip") as file:
                zip_images(joined, file)
        schedule = Schedule(options["epochs"], options["batch_size"], options["learning_rate"])
        out, run = self.bundle(context), context.run_options(self.own_seed(context))
        train_encoder(data, out, schedule, architecture=options["architecture"], run=run)


@dataclass(frozen=True)
class ImportStep(ModelStep):
    """Imports a published checkpoint, for square images of `input_size` pixels."""

    title_format = "importing {checkpoint}"
    description_format = "Published(checkpoint={checkpoint}, input_size={input_size})"

    checkpoint: str
    input_size: int

    @override
    def run(self, context: StepContext) -> None:
        pool = "cls" if self.checkpoint == DINOV2 else None  # A ViT's file does not settle this.
        choices, out = Choices(input_size=self.input_size, pool=pool), self.bundle(context)
        import_encoder(self.checkpoint, out, choices, run=context.run_options())


@dataclass(frozen=True)
class ClassifierStep(ModelStep):
    """Trains a classifier on top of an encoder. Without `fine_tuning` only its head is fitted."""

    title_format = "training a classifier on {images}"
    description_format = "Supervised(start={encoder}, images={images}, options={fine_tuning})"

    encoder: ModelStep
    images: ImageSlice
    fine_tuning: ScheduleOptions | None = None

    @override
    def files_to_serve(self, context: StepContext) -> dict[str, Path]:
        return {"classifier": self.bundle(context)}

    @override
    def run(self, context: StepContext) -> None:
        schedule = Schedule(**self.fine_tuning) if self.fine_tuning else None
        out, run = self.bundle(context), context.run_options(self.own_seed(context))
        train_classifier(self.encoder.bundle(context), self.images.data, out, schedule, run=run)


@dataclass(frozen=True)
class EmmaStep(ServableStep):
    """Fits the EMMA defence to a victim, which is then served behind it."""

    title_format = "fitting EMMA to {images}"
    description_format = "Adapted(victim={victim}, images={images}, options={options})"

    victim: ModelStep
    images: ImageSlice
    options: EmmaOptions

    @override
    def files_to_serve(self, context: StepContext) -> dict[str, Path]:
        return self.victim.files_to_serve(context) | {"emma": self.folder(context) / "emma"}

    @override
    def run(self, context: StepContext) -> None:
        fit_emma(
            self.victim.bundle(context),
            self.images.data,
            self.files_to_serve(context)["emma"],
            AdapterSettings(max_drop=self.options.get("max_drop", DEFAULT_MAX_DROP)),
            ties=self.options.get("ties"),
            effort=self.options["effort"],
            run=context.run_options(),
        )


@dataclass(frozen=True)
class DisguiseStep(ModelStep):
    """A step that launders a copy, as a thief would who wants to hide where it came from."""

    copy: ModelStep

    @abstractmethod
    def recipe(self, context: StepContext) -> Recipe:
        """Return the changes to make to the copy."""

    @override
    def run(self, context: StepContext) -> None:
        recipe, run = self.recipe(context), context.run_options(self.own_seed(context))
        launder_encoder(self.copy.bundle(context), self.bundle(context), recipe, run=run)


@dataclass(frozen=True)
class LaunderStep(DisguiseStep):
    """Prunes a copy or transforms its embeddings, without training it."""

    title_format = "laundering a copy"
    description_format = "Laundered(copy={copy}, options={options}, tuned_on=None)"

    options: LaunderOptions

    @override
    def recipe(self, context: StepContext) -> Recipe:
        return Recipe(**self.options)


@dataclass(frozen=True)
class FineTuneStep(DisguiseStep):
    """Trains a copy further with SimCLR, on the thief's own images."""

    title_format = "fine-tuning a copy on {images}"
    description_format = "Laundered(copy={copy}, options={schedule}, tuned_on={images})"

    schedule: ScheduleOptions
    images: ImageSlice

    @override
    def recipe(self, context: StepContext) -> Recipe:
        return Recipe(fine_tune=(self.images.load(), Schedule(**self.schedule)))


@dataclass(frozen=True)
class SupervisedStep(FineTuneStep):
    """Trains a copy further on the labels of the thief's own images."""

    title_format = "fine-tuning a copy on the labels of {images}"
    description_format = "Laundered(copy={copy}, options={schedule}, labelled={images})"

    @override
    def recipe(self, context: StepContext) -> Recipe:
        return replace(super().recipe(context), supervised=True)


@dataclass(frozen=True)
class EvaluateStep(Step):
    """Measures a model, in percent.

    Its figures are an encoder's `linear_probe` and `knn`, which need `train`, and a classifier's
    `accuracy`.
    """

    title_format = "evaluating on {test}"
    description_format = "Evaluated(model={model}, train={train}, test={test})"

    model: ModelStep
    train: ImageSlice | None
    test: ImageSlice

    @override
    def run(self, context: StepContext) -> Figures:
        model, train = self.model.bundle(context), self.train.data if self.train else None
        return evaluate_model(model, train=train, test=self.test.data, run=context.run_options())
