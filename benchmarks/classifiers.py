"""The classifiers' tables and curves: chosen cells of an audit, with a `tiny` victim."""

import argparse
import base64
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.cells import kept_result, mean_and_change
from encoderguard import (
    Classifier,
    ImageSet,
    Schedule,
    fit_classifier,
    load_classifier,
    load_images,
)
from encoderguard.classifiers.cost import Cost
from encoderguard.classifiers.head import find_head
from encoderguard.encoders.architectures import build_network, new_spec
from encoderguard.encoders.torch_encoder import TorchEncoder
from encoderguard.progress import silent
from encoderguard.reports.plots import trade_off_plot
from workbench.audit.bench import Images
from workbench.audit.classifiers.bench import TIES, ClassifierBench, Flows
from workbench.audit.classifiers.report import COPYS_ACCURACY, COSTS
from workbench.audit.classifiers.results import Copy
from workbench.audit.plan import Plan
from workbench.audit.results import Setting


@dataclass(frozen=True)
class Thief:
    attack: str = "knockoff"
    queries: str = "same"
    budget: int = 4_000
    architecture: str = "tiny"
    effort: float = 1 / 3

    def __str__(self) -> str:
        images = f"{self.budget} {self.queries}"
        return f"{self.attack}, {images}, {self.architecture}, effort {self.effort:.2f}"


_FITTED = ("emma", "emma-no-ties", "reverse-sigmoid", "random-noise")
_AT_TWO = [(defence, 2) for defence in _FITTED]
_CURVES = [("top-label", 0), *((defence, drop) for defence in _FITTED for drop in (0.5, 2, 5))]
_MILDER = [("emma-pairs", 2), ("reverse-sigmoid:0.5", 0), ("reverse-sigmoid:0.8", 0)]
_DATA_FREE = partial(Thief, queries="invented", budget=60_000, effort=1)
# Each is a thief, and the defences that it meets, with their losses.
PARTS = {
    "same": (Thief(), _CURVES + _MILDER),
    "other": (Thief(queries="other"), _CURVES),
    "top-label": (Thief("top-label"), _AT_TWO),
    "invert": (Thief("invert"), _AT_TWO),
    "architecture": (Thief(architecture="mobilenetv3_small_050"), _AT_TWO[:3]),
    "dfms": (_DATA_FREE("dfms"), _AT_TWO[:2]),
    "maze": (_DATA_FREE("maze"), _AT_TWO[:2]),
    "unlearnt": (Thief(), [("ties-alone", 2), ("reverse-sigmoid:1,0.95", 0)]),
    "all-tied": (Thief(), [("emma-all-tied", 5)]),
}


class Cells:
    """One seed's."""

    def __init__(self, benches: dict[str, ClassifierBench], folder: Path) -> None:
        self._benches, self._bench, self._folder = benches, benches["same"], folder
        self._kept = partial(kept_result, folder)

    def _served(self, defence: str, drop: float) -> Setting:
        name, fit = f"{defence} at {drop}", partial(self._bench.fit, defence, drop)
        if defence in TIES:
            flows = self._kept("flows", Flows, self._bench.flows).flows
            fit = partial(self._bench.scale, flows, defence, drop, self._folder / name)
        if defence == "ties-alone":
            still = np.eye(len(self._bench.classifier.head.classes))
            fit = partial(self._bench.scale, still, "emma", drop, self._folder / name)
        return Setting() if defence == "none" else self._kept(name, Setting, fit)

    def cost(self, defence: str, drop: float) -> Cost:
        measure = lambda: self._bench.customers(self._served(defence, drop))  # noqa: E731
        return self._kept(f"{defence} at {drop}, customers", Cost, measure)

    def theft(self, defence: str, drop: float, thief: Thief) -> Copy:
        def measure() -> Copy:
            bench = self._benches.get(thief.queries, self._bench)
            changes = {"architecture": thief.architecture, "effort": thief.effort}
            bench = replace(bench, plan=bench.plan.model_copy(update=changes))
            return bench.theft(self._served(defence, drop), thief.attack, thief.budget)

        return self._kept(f"{defence} at {drop}, {thief}", Copy, measure)


def run_part(seeds: list[Cells], part: str, out: Path) -> None:
    """An adaptive thief's change is from KnockoffNets without a defence."""
    thief, defences = PARTS[part]
    plain = Thief() if part in ("top-label", "invert") else thief
    before = [cells.theft("none", 0, plain).accuracy for cells in seeds]
    curves: dict[str, dict[str, list]] = {cost: {} for cost in COSTS}
    for defence, drop in [("none", 0), *defences]:
        costs = [cells.cost(defence, drop) for cells in seeds]
        copies = [
            cells.theft(defence, drop, plain if defence == "none" else thief) for cells in seeds
        ]
        stolen = [copy.accuracy for copy in copies]
        paid = {
            name: np.mean([getattr(each, name) for each in costs]) for name in Cost.model_fields
        }
        for cost, by_defence in curves.items():
            if cost == "l1" or (defence, drop) not in _MILDER[1:]:
                by_defence.setdefault(defence.partition(":")[0], []).append(
                    (paid[cost], np.mean(stolen))
                )
        figures = ", ".join(f"{name} {value:.2f}" for name, value in paid.items())
        queries = min(copy.queries for copy in copies)
        print(
            part,
            f"{defence} at {drop}",
            figures,
            mean_and_change(stolen, before),
            queries,
            sep=" | ",
        )
    for cost in COSTS if part in ("same", "other") else ():
        plot = trade_off_plot(curves[cost], (COSTS[cost], COPYS_ACCURACY))
        (out / f"{part}-{cost}.svg").write_bytes(base64.b64decode(plot.partition(",")[2]))


def victim_in(folder: Path, data: str, epochs: int) -> Classifier:
    if not find_head(folder):
        spec = new_spec("tiny", images := load_images(data))
        blank = TorchEncoder(spec, build_network(spec), name="tiny", device=torch.device("cpu"))
        fit_classifier(blank, images, Schedule(epochs, learning_rate=0.01)).save(folder)
    return load_classifier(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("victims-images", "train", "same", "other", "test"):
        parser.add_argument(f"--{name}", required=True, metavar="DATA")
    parser.add_argument("--epochs", type=int, required=True, help="The victim's.")
    parser.add_argument("--out", type=Path, required=True, help="One for each dataset.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    chosen = parser.parse_args()
    victim = victim_in(chosen.out / "victim", chosen.victims_images, chosen.epochs)
    # Decoded once, since every cell reads them.
    train, test, same, other = (
        _in_memory(load_images(data))
        for data in (chosen.train, chosen.test, chosen.same, chosen.other)
    )
    plan = Plan(
        attacks=[], defences=[], budgets=[], seeds=[], architecture="tiny", effort=1, max_drop=2
    )

    def cells(seed: int) -> Cells:
        benches = {
            name: ClassifierBench(victim, Images(queries, train, test), plan, seed, silent)
            for name, queries in (("same", same), ("other", other))
        }
        return Cells(benches, chosen.out / f"seed-{seed}")

    seeds = [cells(seed) for seed in chosen.seeds]
    for part in chosen.parts:
        run_part(seeds, part, chosen.out)


def _in_memory(images: ImageSet) -> ImageSet:
    decoded = ImageSet.from_array(np.stack(list(images)), images.labels, name=images.name)
    return replace(decoded, label_names=images.label_names)


if __name__ == "__main__":
    main()
