"""The pools and encoders of the ownership experiments. Each is made once, and kept."""

import hashlib
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from arbitrator.ownership.duplicates import duplicate_groups
from arbitrator.ownership.references import References, score_references, train_references
from arbitrator.ownership.results import Settings
from arbitrator.ownership.views import Views
from arbitrator.secret import Secret
from arbitrator.splitting import Split, draw_split
from encoderguard import Encoder, ImageSet, Schedule, load_encoder, save_bundle, train_simclr
from encoderguard.devices import resolve_device
from encoderguard.encoders.architectures import new_spec
from encoderguard.progress import silent
from encoderguard.seeds import derive_seed
from encoderguard.training.distillation import train_copy
from encoderguard.training.losses import mse

VICTIM = Schedule(epochs=120, batch_size=64)


def thief_schedule(queries: int) -> Schedule:
    """With few answers a thief can afford many passes over them."""
    return Schedule(epochs=max(15, round(4500 / queries**0.55)), batch_size=64, learning_rate=0.01)


def secret_of(*purpose: object) -> Secret:
    return Secret(key=hashlib.sha256(repr(purpose).encode()).hexdigest())


def in_memory(images: ImageSet) -> ImageSet:
    return ImageSet.from_array(np.stack(list(images)), images.labels, name=images.name)


def kept(folder: Path, make: Callable[[], Encoder]) -> Encoder:
    if not (folder / "encoder.json").exists():
        print(f"Training {folder}", file=sys.stderr, flush=True)
        save_bundle(make(), folder, force=True)
    return load_encoder(folder)


def kept_references(path: Path, views: Views, settings: Settings, seed: int) -> References:
    if not path.exists():
        print(f"Training {path}", file=sys.stderr, flush=True)
        trained = train_references(views, settings, seed=seed, device="auto", progress=silent)
        score_references(trained, views, silent).write(path)
    return References.read(path)


class Cast:
    """One seed's enrolled pool, its victim, and the images that are left for others."""

    def __init__(self, images: ImageSet, pool_size: int, seed: int, folder: Path) -> None:
        order = np.random.default_rng(derive_seed(seed, "cast")).permutation(len(images))
        self.pool = in_memory(images.select(np.sort(order[:pool_size])))
        self._images, self._others = images, order[pool_size:]
        self.seed, self.folder = seed, folder

    def others(self, count: int) -> ImageSet:
        return in_memory(self._images.select(np.sort(self._others[:count])))

    @cached_property
    def split(self) -> Split:
        hashes = self.pool.hashes()
        groups = [hashes[first] for first in duplicate_groups(self.pool)]
        return draw_split(groups, secret_of("split", self.seed))

    def train(self, name: str, images: Callable[[], ImageSet], schedule: Schedule) -> Encoder:
        seed = derive_seed(self.seed, name)
        return kept(self.folder / name, lambda: train_simclr(images(), schedule, seed=seed))

    @cached_property
    def victim(self) -> Encoder:
        return self.train("victim", lambda: self.pool.select(self.split.training), VICTIM)

    def copy(self, name: str, queries: Callable[[], ImageSet], schedule: Schedule) -> Encoder:
        """`steal`'s training with `mse`, on what the service would answer."""

        def make() -> Encoder:
            images = queries()
            return train_copy(
                images,
                self.victim.embed(images),
                new_spec("tiny", images),
                mse,
                schedule,
                seed=derive_seed(self.seed, name),
                device=resolve_device(),
            )

        return kept(self.folder / name, make)
