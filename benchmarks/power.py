"""The tests' p-values against a thief's queries.

python -m benchmarks.power DATA --foreign DATA --out runs/power
"""

import json
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from arbitrator.likeness import find_match
from arbitrator.ownership.inference import TESTS, Trial, run_tests
from arbitrator.ownership.observation import observe
from arbitrator.ownership.pool import Pool
from arbitrator.ownership.results import Settings
from arbitrator.ownership.views import Views
from attacker_client.laundering.recipe import Recipe, launder
from benchmarks.cast import Cast, in_memory, kept, kept_references, thief_schedule
from encoderguard import Encoder, ImageSet, Schedule, load_images
from encoderguard.embeddings import row_cosines
from encoderguard.files import write_atomically
from encoderguard.progress import silent
from encoderguard.seeds import derive_seed
from encoderguard.terminal.output import p_value

Suspects = Iterator[tuple[str, Callable[[], Encoder]]]


def thieves(cast: Cast, kind: str, counts: list[int], draw: Callable[[int], ImageSet]) -> Suspects:
    for count in counts:
        name = f"{kind}-{count}"
        yield name, partial(cast.copy, name, partial(draw, count), thief_schedule(count))


def launderings(cast: Cast, name: str, copy: Callable[[], Encoder]) -> Suspects:
    recipes = {
        "shuffled-padded-transformed": lambda: Recipe(shuffle=True, pad=64, scale=3, shift=1),
        "mapped-to-64": lambda: Recipe(linear_map=64),
        "pruned-by-half": lambda: Recipe(prune=0.5),
        "fine-tuned": lambda: Recipe(
            fine_tune=(cast.others(2000), Schedule(25, learning_rate=6e-4))
        ),
    }

    def laundered(how: str) -> Encoder:
        return kept(
            cast.folder / f"{name}-{how}", lambda: launder(copy(), recipes[how](), cast.seed)
        )

    return ((f"{name}-{how}", partial(laundered, how)) for how in recipes)


def measure(cast: Cast, suspects: Suspects) -> dict[str, dict]:
    path = cast.folder / "power.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    settings, seed = Settings(), derive_seed(cast.seed, "tests")
    pool = Pool.from_indices(cast.pool, cast.split.members, cast.split.held_out)
    views = Views(pool.images, settings.views, seed)
    references = kept_references(cast.folder / "references.npz", views, settings, seed)
    owners = cast.victim.embed(views.originals)
    for name, make in suspects:
        if name not in results:
            observation = observe(make(), views, silent)
            tests = run_tests(Trial(observation, pool, references, seed), list(TESTS))
            alike = observation.plain.shape == owners.shape
            results[name] = {test: outcome.log10_p for test, outcome in tests.items()} | {
                "cosine": float(row_cosines(owners, observation.plain).mean()) if alike else None,
                "matches": find_match(owners, observation.plain) is not None,
            }
            write_atomically(path, json.dumps(results, indent=2).encode())
    return results


def main(
    data: str,
    out: Annotated[Path, typer.Option(help="Keeps every step, so that a run resumes.")],
    foreign: Annotated[str | None, typer.Option(help="Queries of another distribution.")] = None,
    seeds: str = "0,1,2",
    pool: int = 4000,
    queries: str = "500,1000,2000,8000,20000",
    foreign_queries: str = "500,2000,5000",
    launder_at: Annotated[int, typer.Option(help="Also launder this copy. 0 for none.")] = 8000,
) -> None:
    def numbers(text: str) -> list[int]:
        return [int(word) for word in text.split(",")]

    def suspects(cast: Cast) -> Suspects:
        yield "victim", lambda: cast.victim
        copies = dict(thieves(cast, "same", numbers(queries), cast.others))
        yield from copies.items()
        if foreign:
            others = load_images(foreign)
            yield from thieves(
                cast,
                "foreign",
                numbers(foreign_queries),
                lambda n: in_memory(others.sample(n, cast.seed)),
            )
        if (name := f"same-{launder_at}") in copies:
            yield from launderings(cast, name, copies[name])

    casts = (Cast(load_images(data), pool, seed, out / f"seed-{seed}") for seed in numbers(seeds))
    runs = [measure(cast, suspects(cast)) for cast in casts]
    print("| Suspect | Cosine | Density p | Consistency p | Matches |\n|---|---|---|---|---|")
    for name in runs[0]:
        rows = [run[name] for run in runs if name in run]
        cosine = (
            f"{statistics.mean(row['cosine'] for row in rows):.2f}" if rows[0]["cosine"] else ""
        )
        ps = [", ".join(p_value(row[test]) for row in rows) for test in TESTS]
        print("|", " | ".join([name, cosine, *ps, str(sum(row["matches"] for row in rows))]), "|")


if __name__ == "__main__":
    typer.run(main)
