"""Each row of the table: a suspect, and how it is made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from attacker_client.laundering.recipe import Recipe, launder
from benchmarks.fingerprints import thieves
from benchmarks.fingerprints.market import Market
from encoderguard import Encoder, ImageSet, Schedule
from encoderguard.embeddings import principal_axes
from encoderguard.seeds import derive_seed

Maker = Callable[[], Encoder]

BRIEFLY = Schedule(epochs=30, learning_rate=0.01)


@dataclass(frozen=True)
class Case:
    name: str
    make: Maker
    thieves: int = 1
    is_probed: bool = False


@dataclass(frozen=True)
class Loot:
    """The thief's images. None of them is the owner's."""

    queries: ImageSet
    more: ImageSet
    foreign: ImageSet

    def first(self, count: int) -> ImageSet:
        return self.queries.select(slice(count))


def _kept(market: Market, name: str, make: Maker, **more: int) -> Case:
    return Case(name, partial(market.kept, name, make), **more)


def _laundered(market: Market, case: Case, how: str, recipe: Callable[[], Recipe]) -> Case:
    name = f"{case.name}, {how}"
    return _kept(market, name, lambda: launder(case.make(), recipe(), market.seed))


def _disguises(market: Market, case: Case, loot: Loot, width: int) -> Iterator[Case]:
    def whitening() -> Recipe:
        return Recipe(linear_map=thieves.whitening(case.make(), loot.first(1000), market.seed))

    yield case
    yield _laundered(
        market, case, "shuffled", lambda: Recipe(shuffle=True, pad=64, scale=3, shift=1)
    )
    yield _laundered(market, case, "random map", lambda: Recipe(linear_map=width))
    yield _laundered(market, case, "whitened", whitening)


def of_tiny(market: Market, loot: Loot) -> Iterator[Case]:
    def stolen(name: str, images: ImageSet, *how: object, **more: bool) -> Case:
        return Case(name, partial(market.steal, name, images, *how), **more)

    def trained(
        name: str, images: ImageSet, answers: Callable[[], np.ndarray], **more: int
    ) -> Case:
        seed = derive_seed(market.seed, name)
        return _kept(market, name, lambda: thieves.tiny_copy(images, answers(), seed), **more)

    for count in (100, 1000):
        for attack in ("mse", "infonce"):
            yield stolen(f"{count} {attack}", loot.first(count), attack)
        yield stolen(f"{count} mse, 30 epochs", loot.first(count), "mse", BRIEFLY)
    yield stolen("2000 foreign", loot.foreign.sample(2000, market.seed))

    copy = stolen("8000", loot.first(8000))
    yield from _disguises(market, copy, loot, 64)
    yield _laundered(market, copy, "pruned", lambda: Recipe(prune=0.5))
    for epochs, rate in ((25, 6e-4), (100, 3e-3)):
        tuning = loot.more.select(slice(2000)), Schedule(epochs, learning_rate=rate)
        yield _laundered(market, copy, f"fine-tuned {epochs}", partial(Recipe, fine_tune=tuning))
    yield trained("8000, distilled again", loot.more, lambda: copy.make().embed(loot.more))

    def spread() -> np.ndarray:
        shares = [loot.queries.select(slice(2000 * n, 2000 * (n + 1))) for n in range(4)]
        bought = map(market.buy, "abcd", shares, market.thieves)
        return np.concatenate(list(bought))

    yield trained("8000, four accounts", loot.first(8000), spread, thieves=4)

    images = loot.first(4000)
    first, second = (partial(market.buy, f"4000-{n}", images, market.thieves[n]) for n in (0, 1))
    scrubbed = partial(thieves.without_pixel_features, images, seed=market.seed)
    plain = trained("4000", images, first, is_probed=True)
    yield plain

    def leading() -> Recipe:
        return Recipe(linear_map=principal_axes(plain.make().embed(images), 32)[1])

    yield replace(_laundered(market, plain, "32 components", leading), is_probed=True)
    yield trained("4000, regressed", images, lambda: scrubbed(first()), is_probed=True)
    yield trained(
        "4000, two accounts compared",
        images,
        lambda: thieves.without_differences(first(), second()),
        thieves=2,
        is_probed=True,
    )
    careful = trained(
        "4000, regressed where quiet", images, lambda: scrubbed(first(), spared=32), is_probed=True
    )
    yield from (
        case for case in _disguises(market, careful, loot, 64) if "shuffled" not in case.name
    )


def of_pretrained(market: Market, loot: Loot, backbone: Maker | None) -> Iterator[Case]:
    images, width = loot.first(6000), market.registration.mark.basis.dimension
    answers = partial(market.buy, "6000", images, market.thieves[0])
    seed = derive_seed(market.seed, "copy")
    tiny = _kept(market, "tiny", lambda: thieves.tiny_copy(images, answers(), seed))
    yield from _disguises(market, tiny, loot, width)
    if backbone:
        frozen = _kept(
            market, "frozen", lambda: thieves.with_new_head(backbone(), images, answers())
        )
        yield from _disguises(market, frozen, loot, width)
        tuned = _kept(
            market, "fine-tuned", lambda: thieves.fine_tuned(frozen.make(), images, answers(), seed)
        )
        yield from _disguises(market, tuned, loot, width)
