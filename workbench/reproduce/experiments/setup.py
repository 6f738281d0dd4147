"""The victims, copies and independent encoders that the experiments share."""

from dataclasses import dataclass

from arbitrator.dataset_inference.outcomes import InferenceSettings
from workbench.reproduce.datasets import DatasetLoader, ImageSlice
from workbench.reproduce.presets import Preset
from workbench.reproduce.steps.arbitration import ClaimStep, EnrolStep, RegisterStep
from workbench.reproduce.steps.models import (
    EvaluateStep,
    FineTuneStep,
    LaunderStep,
    ModelStep,
    ScheduleOptions,
    ServableStep,
    TrainOptions,
    TrainStep,
)
from workbench.reproduce.steps.purchases import StealOptions, StealStep

NO_IMAGENET = "ImageNet and the paper's ResNet-50 victim are in neither preset"
PAPER_QUERIES = 50_000
_VICTIMS = ("cifar10", "svhn")
_WHOLE_DATASET = 100_000  # No dataset has more images.
_MIN_FOR_TACTICS = 400  # Regressing pixel features out takes more answers than it has features.


@dataclass(frozen=True)
class ExperimentSetup:
    """Declares the steps that experiments share, at a preset's scale and on the user's datasets.

    Numbers of images, queries and epochs are given at full scale, and scaled here.
    """

    preset: Preset
    datasets: DatasetLoader

    @property
    def pool_size(self) -> int:
        """The number of images that a victim's owner enrols."""
        return self.preset.images(self.preset.pool_size)

    @property
    def inference_settings(self) -> InferenceSettings:
        """The arbitrator's default settings for dataset inference, scaled by the fraction."""
        usual, repeats = InferenceSettings(), self.preset.repeats
        return InferenceSettings(
            views=max(2, repeats(usual.views)), reference_epochs=repeats(usual.reference_epochs)
        )

    def train_options(self, epochs: int, architecture: str | None = None) -> TrainOptions:
        """Return the options for training an encoder, by default of the preset's architecture."""
        preset = self.preset
        return TrainOptions(
            architecture=architecture or preset.architecture,
            epochs=preset.repeats(epochs),
            batch_size=preset.batch_size,
            learning_rate=preset.learning_rate,
        )

    def enrolment(self, dataset: str) -> EnrolStep:
        """Return the enrolment of a pool from the start of a dataset."""
        pool, settings = self.datasets.take(dataset, 0, self.pool_size), self.inference_settings
        return EnrolStep(pool, settings.views, settings.reference_epochs)

    def victim(self, dataset: str) -> TrainStep:
        """Return the victim that is trained on a dataset's enrolled images."""
        options, rest = self.train_options(self.preset.victim_epochs), None
        if self.preset.trains_beyond_pool:
            rest = self._up_to(dataset, self.pool_size, _WHOLE_DATASET)
        return TrainStep(self.enrolment(dataset), options, rest)

    def _up_to(self, dataset: str, start: int, count: int) -> ImageSlice:
        stop = start + self.preset.images(count)
        return self.datasets.take(dataset, start, stop, "unlabeled", at_most=True)

    def registration(self, dataset: str) -> RegisterStep:
        """Return the registration of a dataset's victim."""
        return RegisterStep(self.victim(dataset), self.enrolment(dataset))

    def independent(self, dataset: str) -> TrainStep:
        """Return an encoder that is trained on a dataset, and owes nothing to another's victim.

        As in the paper, each of the two victims is the other's independent encoder.
        """
        if dataset in _VICTIMS:
            return self.victim(dataset)
        preset = self.preset
        count = _WHOLE_DATASET if preset.trains_beyond_pool else preset.pool_size // 2
        options = self.train_options(preset.independent_epochs, preset.smaller_architecture)
        return TrainStep(self._up_to(dataset, 0, count), options)

    def scaled_queries(self, paper_count: int) -> int:
        """Return how many queries we send where the dataset-inference paper sends so many."""
        return self.preset.queries(paper_count * self.preset.query_share)

    def format_queries(self, paper_count: int) -> str:
        """Write our number of queries with the paper's in brackets, such as "500 (5K)"."""
        return f"{self.scaled_queries(paper_count):,} ({thousands(paper_count)})"

    @property
    def queries_label(self) -> str:
        """The label of an axis that counts the paper's queries, with our share of them."""
        share = self.scaled_queries(PAPER_QUERIES) / PAPER_QUERIES
        ours = "" if share == 1 else f", of which we have {100 * share:.2g}%"
        return f"The paper's queries{ours}"

    def last_images(self, dataset: str, count: int) -> ImageSlice:
        """Return the last `count` images of a dataset, for a thief. `count` is not scaled.

        A pool comes from the start of a dataset, so these are the least likely to be in it.
        """
        return self.datasets.take(dataset, -count, None, "unlabeled")

    def thief_images(self, count: int) -> ImageSlice:
        """Return CIFAR-10's last `count` images. Even a trial has enough for every tactic."""
        return self.last_images("cifar10", max(_MIN_FOR_TACTICS, self.preset.queries(count)))

    def copy(self, victim: str, dataset: str, paper_count: int = PAPER_QUERIES) -> StealStep:
        """Return the paper's InfoNCE copy of a registered victim, with queries from `dataset`."""
        preset = self.preset
        is_smaller = (victim, dataset) == ("cifar10", "stl10")
        epochs = preset.copy_epochs or (None if preset.fraction == 1 else 100)
        architecture = preset.smaller_architecture if is_smaller else preset.architecture
        options = self._steal_options("infonce", architecture, epochs and preset.repeats(epochs))
        queries = self.last_images(dataset, self.scaled_queries(paper_count))
        return StealStep(self.registration(victim), queries, options)

    def thorough_epochs(self, queries: int) -> int:
        """Return the epochs of a thorough thief, who makes more passes over fewer answers."""
        return self.preset.repeats(max(15, round(4500 / queries**0.55)))

    def thorough_options(self, queries: int, attack: str = "mse") -> StealOptions:
        """Return the options of a thorough thief, which our own experiments use."""
        return self._steal_options(attack, self.preset.architecture, self.thorough_epochs(queries))

    def _steal_options(self, attack: str, architecture: str, epochs: int | None) -> StealOptions:
        return StealOptions(
            attack=attack,
            architecture=architecture,
            epochs=epochs,
            batch_size=self.preset.batch_size,
            learning_rate=self.preset.copy_learning_rate,
        )

    def thorough_copy(
        self, served: ServableStep, dataset: str, count: int, attack: str = "mse"
    ) -> StealStep:
        """Return a thorough thief's copy, made from the last `count` images of a dataset."""
        queries = self.last_images(dataset, self.preset.queries(count))
        return StealStep(served, queries, self.thorough_options(count, attack))

    def beyond_pool(self, dataset: str, count: int, after: int = 0) -> ImageSlice:
        """Return `count` images that follow a dataset's pool, once `after` have been skipped."""
        start = self.pool_size + self.preset.images(after)
        return self.datasets.take(dataset, start, start + self.preset.images(count))

    def fine_tuned(self, copy: ModelStep, epochs: int, learning_rate: float) -> FineTuneStep:
        """Return a copy that is trained further, on images that its victim's pool does not hold."""
        schedule = ScheduleOptions(epochs=self.preset.repeats(epochs), learning_rate=learning_rate)
        return FineTuneStep(copy, schedule, self.beyond_pool("cifar10", 2_000, after=5_000))

    def shuffled(self, copy: ModelStep) -> LaunderStep:
        """Return a copy whose embeddings are shuffled, padded, scaled and shifted."""
        return LaunderStep(copy, {"shuffle": True, "pad": 64, "scale": 3, "shift": 1})

    def launderings(self, copy: ModelStep) -> dict[str, ModelStep]:
        """Return a copy in each of the usual disguises, by the names of their rows."""
        tuned = self.fine_tuned(copy, 25, self.preset.learning_rate / 5)
        return {
            "Shuffled, padded, tripled and shifted": self.shuffled(copy),
            "A random map to 64 dimensions": LaunderStep(copy, {"linear_map": 64}),
            "Pruned by half": LaunderStep(copy, {"prune": 0.5}),
            "Fine-tuned for 25 epochs, at a fifth of the rate": tuned,
        }

    def claim(self, victim: str, suspect: ModelStep) -> ClaimStep:
        """Return the claim of a dataset's victim against a suspect."""
        return ClaimStep(self.registration(victim), suspect)

    def test_images(self, dataset: str, count: int) -> ImageSlice:
        """Return up to `count` of a dataset's labelled test images."""
        stop = self.preset.images(count)
        return self.datasets.take(dataset, 0, stop, "test", labelled=True, at_most=True)

    def linear_probe(self, encoder: ModelStep, dataset: str) -> EvaluateStep:
        """Return the evaluation of an encoder on a dataset's labels."""
        count = self.preset.images(self.preset.probe_images)
        train = self.datasets.take(dataset, 0, count, labelled=True, at_most=True)
        return EvaluateStep(encoder, train, self.test_images(dataset, self.preset.probe_images))

    def describe_victim(self) -> str:
        """Return a sentence for a table's notes, on how the victims are trained."""
        preset, epochs = self.preset, self.preset.repeats(self.preset.victim_epochs)
        seen = "all but the held-out half" if preset.trains_beyond_pool else "half"
        return (
            f"A victim is `{preset.architecture}`, trained for {epochs} epochs on {seen} of an "
            f"enrolled pool of {self.pool_size:,} images."
        )

    def scale_notes(self) -> list[str]:
        """Return a table's notes on how our scale compares with the dataset-inference paper's."""
        preset = self.preset
        is_steals_default = not preset.copy_epochs and preset.fraction == 1
        epochs = "30 to 120" if is_steals_default else preset.repeats(preset.copy_epochs or 100)
        return [
            f"{self.describe_victim()} The paper's is a ResNet-34, trained for 200 epochs on "
            "50,000 images or more.",
            f"A copy is `{preset.architecture}`, trained with InfoNCE for {epochs} epochs on up to "
            f"{self.scaled_queries(PAPER_QUERIES):,} answers. The paper's is a ResNet, "
            f"trained for 100 on up to {PAPER_QUERIES:,}.",
            "The answers are bought over HTTP and carry the fingerprint. Scores and p-values are "
            "from the arbitrator's verdict, and p is not corrected for the number of tests.",
        ]


def thousands(count: int) -> str:
    """Write a count as the paper does, such as 500 or 5K."""
    return f"{count // 1000}K" if count >= 1000 else str(count)
