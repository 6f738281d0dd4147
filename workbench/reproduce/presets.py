"""The scale of an experiment. This file imports nothing heavy."""

from dataclasses import dataclass
from typing import Literal

PresetName = Literal["cpu", "paper"]

_FEWEST_IMAGES, _FEWEST_QUERIES = 200, 20


@dataclass(frozen=True)
class Preset:
    name: PresetName
    architecture: str
    smaller_architecture: str
    """Where the paper has a ResNet-18."""
    pool: int
    trains_beyond_pool: bool
    victim_epochs: int
    other_epochs: int
    """Of independent encoders."""
    copy_epochs: int | None
    """None leaves them to `steal`."""
    batch_size: int
    learning_rate: float
    copy_rate: float
    query_share: float
    """Of the queries and fine-tuning images in the dataset-inference paper."""
    probed: int
    audited_queries: int
    invented_queries: int
    fraction: float = 1

    def images(self, count: int) -> int:
        return max(min(count, _FEWEST_IMAGES), round(count * self.fraction))

    def queries(self, count: float) -> int:
        return max(_FEWEST_QUERIES, round(count * self.fraction))

    def times(self, count: int) -> int:
        """Of epochs, and anything else that is repeated."""
        return max(min(count, 1), round(count * self.fraction))

    def effort(self, full: float = 1) -> float:
        return max(0.01, round(full * self.fraction, 3))


PRESETS: dict[PresetName, Preset] = {
    "cpu": Preset(
        "cpu",
        architecture="tiny",
        smaller_architecture="tiny",
        pool=4_000,
        trains_beyond_pool=False,
        victim_epochs=120,
        other_epochs=100,
        copy_epochs=None,
        batch_size=64,
        learning_rate=0.003,
        copy_rate=0.01,
        query_share=0.1,
        probed=5_000,
        audited_queries=6_000,
        invented_queries=60_000,
    ),
    "paper": Preset(
        "paper",
        architecture="resnet34-cifar",
        smaller_architecture="resnet18-cifar",
        pool=20_000,
        trains_beyond_pool=True,
        victim_epochs=200,
        other_epochs=100,
        copy_epochs=100,
        batch_size=256,
        learning_rate=0.001,
        copy_rate=0.001,
        query_share=1,
        probed=50_000,
        audited_queries=50_000,
        invented_queries=1_000_000,
    ),
}
