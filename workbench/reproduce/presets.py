"""The scales at which experiments run. This file imports nothing heavy, so `--help` is quick."""

from dataclasses import dataclass
from typing import Literal

PresetName = Literal["cpu", "paper"]

_MIN_IMAGES, _MIN_QUERIES = 200, 20


@dataclass(frozen=True)
class Preset:
    """The architectures, sizes and training schedules that all experiments share."""

    name: PresetName
    architecture: str
    smaller_architecture: str
    """The architecture to use where the paper has a ResNet-18."""
    pool_size: int
    """How many images a victim's owner enrols."""
    trains_beyond_pool: bool
    """Whether a victim also trains on the rest of its dataset, outside the enrolled pool."""
    victim_epochs: int
    independent_epochs: int
    copy_epochs: int | None
    """How many epochs a copy trains for. None leaves that to `steal`'s default."""
    batch_size: int
    learning_rate: float
    copy_learning_rate: float
    query_share: float
    """Our share of the queries and fine-tuning images that the dataset-inference paper uses."""
    probe_images: int
    """The most images that a linear probe is fitted on, and the most that it is tested on."""
    audited_queries: int
    """A thief's budget in the audit of an encoder."""
    invented_queries: int
    """The budget of a data-free thief, who invents the images."""
    fraction: float = 1
    """The factor by which a trial run multiplies all images, queries and epochs."""
    encoder_max_drop: float | None = None
    """The points that an encoder's defences may cost a customer. None leaves the usual limit."""

    def images(self, count: int) -> int:
        """Scale a number of images by the fraction, but not to below 200."""
        return max(min(count, _MIN_IMAGES), round(count * self.fraction))

    def queries(self, count: float) -> int:
        """Scale a number of queries by the fraction, and return at least 20."""
        return max(_MIN_QUERIES, round(count * self.fraction))

    def repeats(self, count: int) -> int:
        """Scale a number of epochs, keys or other repeats by the fraction, but not to below 1."""
        return max(min(count, 1), round(count * self.fraction))

    def effort(self, full: float = 1) -> float:
        """Scale an `effort` option by the fraction, and return at least 0.01."""
        return max(0.01, round(full * self.fraction, 3))


PRESETS: dict[PresetName, Preset] = {
    "cpu": Preset(
        "cpu",
        architecture="tiny",
        smaller_architecture="tiny",
        pool_size=4_000,
        trains_beyond_pool=False,
        victim_epochs=120,
        independent_epochs=100,
        copy_epochs=None,
        batch_size=64,
        learning_rate=0.003,
        copy_learning_rate=0.01,
        query_share=0.1,
        probe_images=5_000,
        audited_queries=6_000,
        invented_queries=60_000,
    ),
    "paper": Preset(
        "paper",
        architecture="resnet34-cifar",
        smaller_architecture="resnet18-cifar",
        pool_size=20_000,
        trains_beyond_pool=True,
        victim_epochs=200,
        independent_epochs=100,
        copy_epochs=100,
        batch_size=256,
        learning_rate=0.001,
        copy_learning_rate=0.001,
        query_share=1,
        probe_images=50_000,
        audited_queries=50_000,
        invented_queries=1_000_000,
    ),
}
