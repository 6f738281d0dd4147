"""The defences' tables: chosen cells of an audit, with a pretrained ResNet-18 as the victim."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.cast import kept
from benchmarks.cells import kept_result, mean_and_change
from encoderguard import load_encoder, load_images
from encoderguard.emma.aim import DEFAULT_MAX_DROP
from encoderguard.progress import silent
from workbench.audit.bench import Bench, Images, Marking
from workbench.audit.fitting import Fitter
from workbench.audit.plan import Plan, Thief, adaptive_thieves
from workbench.audit.remembering import Remembering
from workbench.audit.results import Copy, Customers, Floor, Setting

VICTIM, VICTIMS_SIZE = "hf:timm/resnet18.a1_in1k", 128
BUDGET = 6_000

_PLAIN = ["cont-steal", "principal"]
# In the order in which they run. A thief is an attack or a tactic, with any other architecture.
CELLS = {
    "table": {"none": _PLAIN, "emma": _PLAIN, "noise": ["cont-steal"]},
    "adaptive": {"emma": ["whitens 64 directions", "drops 16 directions"]},
    "undoing": {"emma": ["whitens, and links neighbours"]},
    "floor": {},
    "coverage": {"coverage": ["principal", "discards noisy answers", "uses 4 accounts"]},
    "neighbours": {"emma-neighbours": [*_PLAIN, "neighbours"]},
    "no-offset": {"emma-no-offset": ["cont-steal"]},
    "variants": {"emma-adaptive": ["principal"], "noise": ["principal"]},
    "architecture": {name: ["cont-steal as resnet10t"] for name in ("none", "emma")},
    "attacks": {"none": ["stolen-encoder", "infonce", "mse"]},
}
_TACTICS = {thief.name: thief for thief in adaptive_thieves("any:defence")}
_EFFORT_IF_LARGER = 0.4


class Cells:
    """One seed's."""

    def __init__(self, bench: Bench, folder: Path) -> None:
        self._bench, self._folder = bench, folder
        self._kept = partial(kept_result, folder)

    def _served(self, defence: str) -> tuple:
        bench = self._bench
        mark = self._kept("mark", Marking, bench.marking).mark
        if defence == "none":
            return mark, Setting()
        fitter = Fitter(bench.encoder, lambda: bench.owned, bench.plan, bench.seed, silent)
        fit = partial(fitter.fit, defence, self._folder / "defences" / defence)
        return mark, self._kept(defence, Setting, fit)

    def customers(self, defence: str) -> Customers:
        measure = lambda: self._bench.customers(*self._served(defence))  # noqa: E731
        return self._kept(f"{defence}, customers", Customers, measure)

    def theft(self, defence: str, thief: str) -> Copy:
        name, _, architecture = thief.partition(" as ")
        bench = self._bench
        if architecture:
            changes = {"architecture": architecture, "effort": _EFFORT_IF_LARGER}
            bench = replace(bench, plan=bench.plan.model_copy(update=changes))
        how = _TACTICS.get(name, Thief(name, name))
        measure = lambda: bench.theft(*self._served(defence), how, BUDGET)  # noqa: E731
        return self._kept(f"{defence}, {thief}", Copy, measure)

    def floor(self) -> Floor:
        return self._kept("floor", Floor, partial(self._bench.floor, BUDGET))


def print_cells(seeds: list[Cells], defence: str, thieves: list[str]) -> None:
    """A tactic's change is from the default attack without a defence."""
    ours, theirs = ([cells.customers(name) for cells in seeds] for name in (defence, "none"))
    readers = {
        "probe": lambda each: each.broad.probe,
        "kNN": lambda each: each.broad.knn,
        "recall, %": lambda each: 100 * each.broad.recall,
        f"narrow, {ours[0].narrow_queries} queries": lambda each: each.narrow_probe,
    }
    for name, read in readers.items():
        print(f"{defence} | {name} | {mean_and_change([*map(read, ours)], [*map(read, theirs)])}")
    for thief in thieves:
        copies = [cells.theft(defence, thief) for cells in seeds]
        before = [
            cells.theft("none", "principal" if thief in _TACTICS else thief) for cells in seeds
        ]
        probes = ([copy.probe for copy in each] for each in (copies, before))
        convicted = sum(bool(copy.convicted) for copy in copies)
        print(
            f"{defence} | {thief} | {mean_and_change(*probes)} | convicted {convicted}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("queries", "train", "test"):
        parser.add_argument(f"--{name}", required=True, metavar="DATA")
    parser.add_argument("--out", type=Path, required=True, help="One for each dataset.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--parts", nargs="+", choices=CELLS, default=list(CELLS))
    chosen = parser.parse_args()
    victim = kept(chosen.out / "victim", lambda: load_encoder(VICTIM).at_size(VICTIMS_SIZE))
    encoder = Remembering(victim, chosen.out / "embeddings")
    images = Images(*map(load_images, (chosen.queries, chosen.train, chosen.test)))
    plan = Plan(
        attacks=_PLAIN,
        defences=[],
        budgets=[BUDGET],
        seeds=chosen.seeds,
        architecture="tiny",
        effort=1,
        max_drop=DEFAULT_MAX_DROP,
    )
    seeds = [
        Cells(Bench(encoder, images, plan, seed, silent), chosen.out / f"seed-{seed}")
        for seed in chosen.seeds
    ]
    for part in chosen.parts:
        if part == "floor":
            print(f"floor | {sum(cells.floor().probe for cells in seeds) / len(seeds):.1f}")
        for defence, thieves in CELLS[part].items():
            print_cells(seeds, defence, thieves)
        encoder.save()


if __name__ == "__main__":
    main()
