"""Rivals who use several accounts, to hide one behind another or to dilute each one's mark."""

from collections.abc import Callable
from functools import partial

from attacker_client.adaptive.tactics import Comparison
from workbench.reproduce.datasets import ImageSlice
from workbench.reproduce.design import Bars, Design, Table
from workbench.reproduce.experiments import markets
from workbench.reproduce.experiments.markets import MARKS, PUBLIC_MODELS, Market
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.steps.rivals import ProjectedStep
from workbench.reproduce.steps.vectors import VectorsStep

_COMPARISONS: dict[str, tuple[Comparison, int | None]] = {
    "Two accounts, averaged": ("average", None),
    "Two accounts, 4 directions dropped": ("drop", 4),
    "Two accounts, 32 directions dropped": ("drop", 32),
    "Two accounts, all differences dropped": ("drop", None),
    "Two accounts, the difference regressed out": ("regress", None),
}
_SPREAD_OVER_8 = "Spread over 8 accounts"
_SHARES = {
    "One account": (1,),
    _SPREAD_OVER_8: (1,) * 8,
    "Spread over 32 accounts": (1,) * 32,
    "90% on one account, 10% on another": (9, 1),
}


def _tables(market: Market, mark: str) -> list[Table]:
    """Return the tables of a reseller's vectors, of few and of many searches, and of a copy."""
    rivals: dict[str, tuple[Callable[[ImageSlice], VectorsStep], int]] = {}
    for name, shares in _SHARES.items():
        rivals[name] = partial(market.bought, shares=shares), len(shares)
    for name, (how, directions) in _COMPARISONS.items():
        rivals[name] = partial(market.compared, how=how, directions=directions), 2
    backbone, vectors, copies = PUBLIC_MODELS["ResNet-18"], {}, {}
    for name, (answers, count) in rivals.items():
        vectors[name] = market.row(answers(market.probes), accounts=count)
        copy = market.frozen_copy(backbone, answers(market.queries))
        copies[name] = market.row(copy, accounts=count)
    regressed = market.compared(market.probes, "regress")
    whitened = ProjectedStep(regressed, regressed)
    vectors["That, then whitened and rotated"] = market.row(whitened, accounts=2)
    vectors["The victim, unmarked"] = market.baseline(market.registration.victim)
    copies["The public backbone"] = market.baseline(backbone)
    titled = [("A reseller's vectors", vectors)]
    for search in (market.search(300), market.search(markets.PROBES, among=markets.PROBES)):
        rows = {
            name: market.row(answers(market.probes), search, accounts=count)
            for name, (answers, count) in rivals.items()
        }
        titled.append((f"A reseller's {search.searches:,} searches among {search.images:,}", rows))
    titled.append(("A copy's vectors", copies))
    return [markets.suspects_table(f"{title}, with {mark}", rows) for title, rows in titled]


def accounts(setup: ExperimentSetup) -> Design:
    """Declare the experiment on accounts that compare their answers, or share out the queries."""
    by_mark = []
    for mark, embedding_only in MARKS.items():
        market = Market.of(setup, PUBLIC_MODELS["DINOv2-small"], embedding_only=embedding_only)
        by_mark.append(_tables(market, mark))
    resellers, _few_searches, searches, copies = zip(*by_mark, strict=True)
    tables = [table for of_mark in by_mark for table in of_mark]
    expected = [
        markets.named("The vectors of two accounts that compare", resellers, list(_COMPARISONS)),
        markets.named("The vectors of 8 accounts", resellers, [_SPREAD_OVER_8], 8),
        markets.named("Many searches of two accounts that compare", searches, list(_COMPARISONS)),
        markets.named("Many searches of 8 accounts", searches, [_SPREAD_OVER_8], 8),
        markets.reach("Every copy", copies),
        markets.no_innocent_named(tables),
    ]
    notes = [
        "The victim is DINOv2-small. A reseller shows the answers that it buys. A copy is a frozen "
        f"ResNet-18 with a linear head, fitted to the answers to {market.queries}. "
        + markets.SIZES_NOTE,
        "Two accounts that compare each buy every image, and average the answers. They then drop "
        "the leading directions of their difference, or all of them, or remove what the "
        "difference predicts. Where that leaves nothing, p is n/a. Accounts that share out the "
        "queries buy the images in turn.",
        *market.notes(),
    ]
    plots = [Bars(str(n), each.column("p"), f"p: {each.title}") for n, each in enumerate(copies, 1)]
    return Design(notes, tables, expected, plots)
