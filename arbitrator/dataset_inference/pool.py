"""The images that dataset inference runs on, divided into members and held-out images."""

from dataclasses import dataclass

import numpy as np

from arbitrator.dataset_inference.duplicates import duplicate_groups
from encoderguard.arrays import Indices
from encoderguard.errors import DataError
from encoderguard.images.image_set import ImageSet
from encoderguard.seeds import derive_seed

MIN_IMAGES_PER_SIDE = 20
MIN_IMAGES = 2 * MIN_IMAGES_PER_SIDE


@dataclass(frozen=True)
class Pool:
    """Distinct images, of which as many are members as are held out.

    Their order says nothing of the split. `members` and `held_out` are positions in `images`.
    """

    images: ImageSet
    members: Indices
    held_out: Indices

    @classmethod
    def from_indices(cls, images: ImageSet, members: list[int], held_out: list[int]) -> "Pool":
        """Make the pool of a split that was drawn at random, from positions in `images`.

        The images keep their order, which gives nothing away about such a split.
        """
        chosen = np.sort(members + held_out)
        is_member = np.isin(chosen, members)
        return cls(images.select(chosen), np.flatnonzero(is_member), np.flatnonzero(~is_member))

    @classmethod
    def from_sets(cls, members: ImageSet, held_out: ImageSet, seed: int) -> "Pool":
        """Make a shuffled pool from a split that the caller made.

        The larger side is cut at random to the size of the smaller. A group of near duplicates
        counts once, and not at all if it lies on both sides.
        """
        sides = [members.distinct(), held_out.distinct()]
        if shared := sides[0].keys() & sides[1].keys():
            example = min(shared, key=sides[0].__getitem__)
            raise DataError(
                f"The members and the held-out images overlap: {len(shared):,} image(s) are in "
                f"both, such as member {sides[0][example]}, which is held-out image "
                f"{sides[1][example]}. Remove them from the held-out set."
            )
        both = ImageSet.join([members, held_out], name="the pool")
        first, second = np.split(duplicate_groups(both), [len(members)])
        kept = [np.setdiff1d(first, second), np.setdiff1d(second, first)]
        count = min(map(len, kept))
        if count < MIN_IMAGES_PER_SIDE:
            raise DataError(
                f"Dataset inference needs at least {MIN_IMAGES_PER_SIDE} distinct images on each "
                f"side. There are {len(kept[0])} members and {len(kept[1])} held out."
            )
        generator = np.random.default_rng(derive_seed(seed, "pool"))
        joined = both.select(np.concatenate([generator.permutation(side)[:count] for side in kept]))
        order = generator.permutation(2 * count)
        return cls(
            joined.select(order), np.flatnonzero(order < count), np.flatnonzero(order >= count)
        )

    def sample(self, per_side: int, seed: int) -> tuple[Indices, "Pool"]:
        """Draw at most `per_side` images from each side. Return their rows, and their own pool."""
        generator = np.random.default_rng(derive_seed(seed, "sample"))
        members, held_out = (
            generator.permutation(side)[:per_side].tolist()
            for side in (self.members, self.held_out)
        )
        return np.sort(members + held_out), self.from_indices(self.images, members, held_out)
