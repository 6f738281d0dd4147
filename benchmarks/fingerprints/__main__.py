"""The fingerprint against each thief, over HTTP, as the worst of the seeds.

python -m benchmarks.fingerprints TRAIN --test DATA --foreign DATA --out runs/power
"""

from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from benchmarks.cast import Cast, in_memory
from benchmarks.fingerprints import cases, thieves
from benchmarks.fingerprints.market import Market
from encoderguard import ImageSet, load_encoder, load_images
from encoderguard.fingerprint.sample import Sample
from encoderguard.fingerprint.strength import Meter
from encoderguard.fingerprint.terms import COLLECTION
from encoderguard.terminal.output import p_value
from workbench.children import Children
from workbench.registering import halved_probe


def customers_cost(market: Market, test: ImageSet) -> dict:
    """On images that the strength was not set on."""
    if not (path := market.victim.with_name(f"{market.victim.name}-customers.npy")).exists():
        np.save(path, load_encoder(market.victim).embed(test))
    mark = market.registration.mark
    clean = Sample.of(test, np.load(path), mark.basis.preprocessing)
    features = mark.basis.features(clean.embeddings, clean.thumbnails)
    marked = mark.marker().mark(clean.embeddings, features, market.thieves[0])
    cost = Meter(clean.embeddings[:COLLECTION]).cost(marked[:COLLECTION])
    probes = [halved_probe(rows, test.labels) for rows in (clean.embeddings, marked)]
    return {"cosine": cost.cosine, "recall": cost.recall, "probe": probes}


def examine(market: Market, case: cases.Case, test: ImageSet) -> dict:
    suspect = case.make()
    probe = halved_probe(suspect.embed(test), test.labels) if case.is_probed else None
    return market.claim(suspect, case.thieves) | {"probe": probe}


def describe_cost(name: str, runs: list[dict]) -> str:
    changes = ", ".join(f"{run['probe'][1] - run['probe'][0]:+.2f}" for run in runs)
    cosine, recall = (min(run[key] for run in runs) for key in ("cosine", "recall"))
    clean = np.mean([run["probe"][0] for run in runs])
    return f"| {name} | {cosine:.4f} | {recall:.3f} | {clean:.1f} | {changes} |"


def describe(name: str, runs: list[dict]) -> str:
    named = f"{sum(len(run['named']) for run in runs)} of {sum(run['thieves'] for run in runs)}"
    probes = [run["probe"] for run in runs if run["probe"]]
    cells = [
        name,
        p_value(max(run["log10_p"] for run in runs)),
        named,
        str(sum(run["innocents_named"] for run in runs)),
        f"{np.mean(probes):.1f}" if probes else "",
    ]
    return f"| {' | '.join(cells)} |"


def main(
    data: str,
    test: Annotated[str, typer.Option(help="Labelled images, for the customers' cost.")],
    foreign: Annotated[str, typer.Option(help="Images of another distribution.")],
    out: Annotated[Path, typer.Option(help="Shares its victims with benchmarks.power.")],
    seed: Annotated[list[int] | None, typer.Option(help="By default 0, 1 and 2.")] = None,
    victim: Annotated[list[str] | None, typer.Option(help="By default all three.")] = None,
) -> None:
    images, customers = load_images(data), in_memory(load_images(test))
    costs, results = defaultdict(list), defaultdict(list)
    for each in seed or [0, 1, 2]:
        cast = Cast(images, 4000, each, out / f"seed-{each}")
        others = cast.others(17_000)
        owned, *shares = (
            others.select(slice(*ends)) for ends in ((0, 5000), (5000, 13_000), (13_000, 17_000))
        )
        loot = cases.Loot(*shares, load_images(foreign))
        for name in victim or ["tiny", *thieves.PRETRAINED]:
            bundle = Path(
                (cast.victim if name == "tiny" else thieves.pretrained_bundle(name, out)).name
            )
            folder = cast.folder / f"marked-{name}"
            with Children(folder / "logs", threads=torch.get_num_threads()) as children:
                market = Market(bundle, owned, each, folder, children)
                backbone = partial(thieves.pretrained_bundle, "resnet18", out)
                rows = (
                    cases.of_tiny(market, loot)
                    if name == "tiny"
                    else cases.of_pretrained(
                        market, loot, backbone if name == "dinov2-small" else None
                    )
                )
                cost = market.record("cost", partial(customers_cost, market, customers))
                costs[name].append(cost)
                for case in rows:
                    found = market.record(case.name, partial(examine, market, case, customers))
                    results[f"{name}: {case.name}"].append(found)
    print("| Victim | Least cosine | Least recall | Probe | Its change in each seed |")
    print("\n".join(describe_cost(name, runs) for name, runs in costs.items()), end="\n\n")
    print("| Case | Largest p | Thieves named | Innocents named | Copy's probe |")
    print("\n".join(describe(name, runs) for name, runs in results.items()))


if __name__ == "__main__":
    typer.run(main)
