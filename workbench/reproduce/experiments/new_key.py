"""Whether a customer's index still works, and is still traced, after the owner changes its key."""

from workbench.reproduce import trends
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.design import Bars, Cell, Design, Table
from workbench.reproduce.experiments import markets
from workbench.reproduce.experiments.markets import MARKS, PUBLIC_MODELS, Market
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.products import Product
from workbench.reproduce.steps.checks import RecallStep
from workbench.reproduce.steps.rivals import MixedStep
from workbench.reproduce.steps.vectors import VectorsStep


def _recall_table(old: Market, images: ImageSlice, mark: str) -> Table:
    clean, before, after = old.clean(images), old.bought(images), old.with_new_key().bought(images)
    queries: dict[str, VectorsStep] = {"Unmarked": clean, "Old key": before, "New key": after}
    indexes = queries | {
        "Half old, half new": MixedStep(before, after),
        "Half unmarked, half new": MixedStep(clean, after),
    }
    rows = {
        name: [
            Cell(RecallStep(clean, vectors, index), "recall", form=3, summary="smallest")
            for index in indexes.values()
        ]
        for name, vectors in queries.items()
    }
    return Table(f"Recall@10 by the index's vectors, with {mark}", ["Queries", *indexes], rows)


def _tracing_table(old: Market, mark: str) -> Table:
    new, search = old.with_new_key(), old.search(300)
    index = MixedStep(old.bought(old.probes), new.bought(new.probes))
    products = {
        f"{search.searches} searches among {search.images:,}": search,
        f"The vectors of {search.images:,} images": Product("vectors", search.images),
    }
    rows = {
        f"{name}, under the {age} key": market.row(index, product)
        for name, product in products.items()
        for age, market in (("old", old), ("new", new))
    }
    return markets.suspects_table(f"An index that is half old and half new, with {mark}", rows)


def new_key(setup: ExperimentSetup) -> Design:
    """Declare the experiment on searches between vectors under an old key, a new key and none."""
    images, recalls, tracings = setup.test_images("cifar10", 5_000), [], []
    for mark, embedding_only in MARKS.items():
        market = Market.of(setup, PUBLIC_MODELS["DINOv2-small"], embedding_only=embedding_only)
        recalls.append(_recall_table(market, images, mark))
        tracings.append(_tracing_table(market, mark))
    new_queries = [cell for table in recalls for cell in table.rows["New key"] if cell]
    expected = [
        trends.at_least("New queries keep a recall@10 of 0.9 in any index", new_queries, 0.9),
        markets.reach("A mixed index, under either key", tracings),
        markets.named("A mixed index, under either key", tracings, list(tracings[0].rows)),
        markets.no_innocent_named(tracings),
    ]
    notes = [
        "The victim is DINOv2-small at 70 pixels. A new key is a second registration, which has a "
        "new basis too. The customer keeps its account.",
        f"Recall is measured among {images} of the test set, each of which is also a query. It is "
        "the share of the unmarked search's 10 results that are found.",
        *market.notes(),
    ]
    by_index = dict(zip(recalls[0].header[1:], new_queries, strict=False))
    plot = Bars("recall", by_index, "Recall@10 of new queries, by the index")
    return Design(notes, [*recalls, *tracings], expected, [plot])
