"""Steps that make an encoder or a classifier without a server, and the one that measures it."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path

from encoderguard.images.archives import zip_images
from encoderguard.images.image_set import ImageSet
from encoderguard.images.loader import load_images
from encoderguard.storage.files import atomic_write
from workbench.reproduce.datasets import Images
from workbench.reproduce.lab import Lab
from workbench.reproduce.step import Figures, Step
from workbench.runtime.flags import Words, flags

RESNET18, DINOV2 = "hf:timm/resnet18.a1_in1k", "hf:facebook/dinov2-small"


class Stock(Step):
    """A step that leaves images to train on."""

    @abstractmethod
    def data(self, lab: Lab) -> Path: ...


class Seller(Step):
    """A step that leaves something to serve."""

    @abstractmethod
    def serving(self, lab: Lab) -> Words:
        """The options of `serve`."""


class Made(Seller):
    """A step that leaves a bundle."""

    def bundle(self, lab: Lab) -> Path:
        return lab.folder(self) / "encoder"

    def serving(self, lab: Lab) -> Words:
        return flags(encoder=self.bundle(lab))

    def make(self, lab: Lab, *command: object) -> Figures:
        lab.command(*command, *flags(out=self.bundle(lab), seed=lab.seed_for(self), force=True))
        return {}


@dataclass(frozen=True)
class Trained(Made):
    images: Images | Stock
    options: Words
    more: Images | None = None

    @property
    def title(self) -> str:
        images = self.images if isinstance(self.images, Images) else self.images.all_images()[0]
        return f"training an encoder on {images.title}"

    def run(self, lab: Lab, folder: Path) -> Figures:
        data = self.images.data if isinstance(self.images, Images) else self.images.data(lab)
        if self.more:
            joined = ImageSet.join([load_images(data), self.more.load()], name="The images")
            with atomic_write(data := folder / "images.zip") as file:
                zip_images(joined, file)
        return self.make(lab, "train", data, *self.options)


@dataclass(frozen=True)
class Published(Made):
    checkpoint: str
    input_size: int

    @property
    def title(self) -> str:
        return f"importing {self.checkpoint}"

    def run(self, lab: Lab, folder: Path) -> Figures:
        pool = "cls" if self.checkpoint == DINOV2 else None  # `import` asks, for a ViT.
        options = flags(input_size=self.input_size, pool=pool, out=self.bundle(lab), force=True)
        lab.command("import", self.checkpoint, *options)
        return {}


@dataclass(frozen=True)
class Supervised(Made):
    start: Made
    images: Images
    options: Words

    @property
    def title(self) -> str:
        return f"training a classifier on {self.images}"

    def serving(self, lab: Lab) -> Words:
        return flags(classifier=self.bundle(lab))

    def run(self, lab: Lab, folder: Path) -> Figures:
        return self.make(lab, "classifier", self.start.bundle(lab), self.images.data, *self.options)


@dataclass(frozen=True)
class Adapted(Seller):
    victim: Made
    images: Images
    options: Words

    @property
    def title(self) -> str:
        return f"fitting EMMA to {self.images}"

    def serving(self, lab: Lab) -> Words:
        return (*self.victim.serving(lab), "--emma", lab.folder(self) / "emma")

    def run(self, lab: Lab, folder: Path) -> Figures:
        options = flags(out=folder / "emma", seed=lab.seed, force=True)
        lab.command("emma", self.victim.bundle(lab), self.images.data, *self.options, *options)
        return {}


@dataclass(frozen=True)
class Laundered(Made):
    copy: Made
    options: Words
    tuned_on: Images | None = None

    @property
    def title(self) -> str:
        return f"fine-tuning a copy on {self.tuned_on}" if self.tuned_on else "laundering a copy"

    def run(self, lab: Lab, folder: Path) -> Figures:
        tuning = flags(fine_tune=self.tuned_on.data if self.tuned_on else None)
        return self.make(lab, "launder", self.copy.bundle(lab), *self.options, *tuning)


@dataclass(frozen=True)
class Evaluated(Step):
    """`linear_probe` and `knn`, or without `train` a classifier's `accuracy`."""

    model: Made
    train: Images | None
    test: Images

    @property
    def title(self) -> str:
        return f"evaluating on {self.test}"

    def run(self, lab: Lab, folder: Path) -> Figures:
        options = flags(train=self.train.data if self.train else None, test=self.test.data)
        return lab.command("evaluate", self.model.bundle(lab), *options)
