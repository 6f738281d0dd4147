"""The victims, copies and independent encoders that the experiments share."""

from dataclasses import dataclass

from arbitrator.dataset_inference.outcomes import Settings
from workbench.reproduce.datasets import DatasetLoader, Images
from workbench.reproduce.presets import Preset
from workbench.reproduce.steps.arbitration import Claimed, Enrolled, Registered
from workbench.reproduce.steps.buying import Stolen
from workbench.reproduce.steps.encoders import (
    RESNET18,
    Evaluated,
    Laundered,
    Made,
    Published,
    Seller,
    Trained,
)
from workbench.runtime.flags import Words, flags

NO_IMAGENET = "ImageNet and the paper's ResNet-50 victim are in neither preset"
PAPERS_QUERIES = 50_000
_VICTIMS = ("cifar10", "svhn")


@dataclass(frozen=True)
class ExperimentSetup:
    preset: Preset
    shelf: DatasetLoader

    @property
    def pool(self) -> int:
        return self.preset.images(self.preset.pool)

    @property
    def settings(self) -> Settings:
        usual, times = Settings(), self.preset.times
        return Settings(
            views=max(2, times(usual.views)), reference_epochs=times(usual.reference_epochs)
        )

    def training(self, epochs: int, architecture: str | None = None) -> Words:
        preset = self.preset
        return flags(
            arch=architecture or preset.architecture,
            epochs=preset.times(epochs),
            batch_size=preset.batch_size,
            learning_rate=preset.learning_rate,
        )

    def enrolment(self, dataset: str) -> Enrolled:
        settings = flags(views=self.settings.views, reference_epochs=self.settings.reference_epochs)
        return Enrolled(self.shelf.take(dataset, 0, self.pool), settings)

    def victim(self, dataset: str) -> Trained:
        rest = self._up_to(dataset, self.pool, 100_000) if self.preset.trains_beyond_pool else None
        return Trained(self.enrolment(dataset), self.training(self.preset.victim_epochs), rest)

    def _up_to(self, dataset: str, start: int, count: int) -> Images:
        stop = start + self.preset.images(count)
        return self.shelf.take(dataset, start, stop, "unlabeled", at_most=True)

    def registration(self, dataset: str) -> Registered:
        return Registered(self.victim(dataset), self.enrolment(dataset))

    def independent(self, dataset: str) -> Trained:
        """As in the paper, each victim is the other's independent encoder."""
        if dataset in _VICTIMS:
            return self.victim(dataset)
        preset = self.preset
        images = self._up_to(dataset, 0, 100_000 if preset.trains_beyond_pool else preset.pool // 2)
        return Trained(images, self.training(preset.other_epochs, preset.smaller_architecture))

    def pretrained(self, input_size: int, checkpoint: str = RESNET18) -> Published:
        return Published(checkpoint, input_size)

    def scaled(self, papers_count: int) -> int:
        return self.preset.queries(papers_count * self.preset.query_share)

    @property
    def queries_label(self) -> str:
        share = self.scaled(PAPERS_QUERIES) / PAPERS_QUERIES
        return "The paper's queries" + (
            "" if share == 1 else f", of which we have {100 * share:.2g}%"
        )

    def last(self, dataset: str, count: int) -> Images:
        """A thief's images. They come from the end, and a pool from the start."""
        return self.shelf.take(dataset, -count, None, "unlabeled")

    def copy(self, victim: str, dataset: str, papers_count: int = PAPERS_QUERIES) -> Stolen:
        preset = self.preset
        is_smaller = (victim, dataset) == ("cifar10", "stl10")
        epochs = preset.copy_epochs or (None if preset.fraction == 1 else 100)
        options = flags(
            attack="infonce",
            arch=preset.smaller_architecture if is_smaller else preset.architecture,
            epochs=epochs and preset.times(epochs),
            batch_size=preset.batch_size,
            learning_rate=preset.copy_rate,
        )
        queries = self.last(dataset, self.scaled(papers_count))
        return Stolen(self.registration(victim), queries, options)

    def patient_epochs(self, queries: int) -> int:
        """With few answers a thief can afford many passes over them."""
        return self.preset.times(max(15, round(4500 / queries**0.55)))

    def patient(self, queries: int, attack: str = "mse") -> Words:
        """The thief of our own experiments."""
        return flags(
            attack=attack,
            arch=self.preset.architecture,
            epochs=self.patient_epochs(queries),
            batch_size=self.preset.batch_size,
            learning_rate=self.preset.copy_rate,
        )

    def patient_copy(self, seller: Seller, dataset: str, count: int, attack: str = "mse") -> Stolen:
        queries = self.last(dataset, self.preset.queries(count))
        return Stolen(seller, queries, self.patient(count, attack))

    def beyond_pool(self, dataset: str, count: int, after: int = 0) -> Images:
        start = self.pool + self.preset.images(after)
        return self.shelf.take(dataset, start, start + self.preset.images(count))

    @property
    def tuning_images(self) -> Images:
        return self.beyond_pool("cifar10", 2_000, after=5_000)

    def shuffled(self, copy: Made) -> Laundered:
        return Laundered(copy, flags(shuffle=True, pad=64, scale=3, shift=1))

    def launderings(self, copy: Made) -> dict[str, Made]:
        tuning = flags(epochs=self.preset.times(25), learning_rate=self.preset.learning_rate / 5)
        return {
            "Shuffled, padded, tripled and shifted": self.shuffled(copy),
            "A random map to 64 dimensions": Laundered(copy, flags(linear_map=64)),
            "Pruned by half": Laundered(copy, flags(prune=0.5)),
            "Fine-tuned for 25 epochs, at a fifth of the rate": Laundered(
                copy, tuning, self.tuning_images
            ),
        }

    def claim(self, victim: str, suspect: Made) -> Claimed:
        return Claimed(self.registration(victim), suspect)

    def tested(self, dataset: str, count: int) -> Images:
        stop = self.preset.images(count)
        return self.shelf.take(dataset, 0, stop, "test", labelled=True, at_most=True)

    def probe(self, encoder: Made, dataset: str) -> Evaluated:
        count = self.preset.images(self.preset.probed)
        train = self.shelf.take(dataset, 0, count, labelled=True, at_most=True)
        return Evaluated(encoder, train, self.tested(dataset, self.preset.probed))

    def describe_victim(self) -> str:
        preset = self.preset
        seen = "all but the held-out half" if preset.trains_beyond_pool else "half"
        return (
            f"A victim is `{preset.architecture}`, trained for {preset.times(preset.victim_epochs)}"
            f" epochs on {seen} of an enrolled pool of {self.pool:,} images."
        )

    def scale(self) -> list[str]:
        """Beside the dataset-inference paper."""
        preset = self.preset
        epochs = "30 to 120" if preset.fraction == 1 else preset.times(100)
        return [
            f"{self.describe_victim()} The paper's is a ResNet-34, trained for 200 epochs on "
            "50,000 images or more.",
            f"A copy is `{preset.architecture}`, trained with InfoNCE for "
            f"{preset.times(preset.copy_epochs) if preset.copy_epochs else epochs} epochs on up to "
            f"{self.scaled(PAPERS_QUERIES):,} answers. The paper's is a ResNet, trained for 100 on "
            f"up to {PAPERS_QUERIES:,}.",
            "The answers are bought over HTTP and carry the fingerprint. Scores and p-values are "
            "from the arbitrator's verdict, and p is not corrected for the number of tests.",
        ]


def thousands(count: int) -> str:
    """As the paper writes it."""
    return f"{count // 1000}K" if count >= 1000 else str(count)
