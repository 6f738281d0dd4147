"""Run one step of each kind that the experiments have, at a small fraction of a preset.

It finds in minutes a fault that would end a whole run after hours.

python -m benchmarks.step_trial OUT --data NAME=DATA [--preset paper] [--fraction 0.001]
"""

import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import torch
import typer

from encoderguard.progress import silent
from workbench.reproduce.catalogue import EXPERIMENTS
from workbench.reproduce.datasets import DatasetLoader, parse_data_options
from workbench.reproduce.experiments.setup import ExperimentSetup
from workbench.reproduce.presets import PRESETS, PresetName
from workbench.reproduce.runner import RunSettings, declare, run_for_each_seed
from workbench.reproduce.steps.base import Step, in_dependency_order

_MAX_DROP = 25  # A trial judges an adapter on as few as 40 images, of 2.5 points each.


def _kind(step: Step) -> tuple[type, ...]:
    """Return a step's class, and its victim's, since an encoder and a classifier differ so much."""
    return type(step), type(getattr(step, "victim", None))


def one_of_each_kind(steps: Sequence[Step]) -> list[Step]:
    """Return few steps that include every kind among `steps`, each after all that it needs."""
    by_kind, chosen = defaultdict(list), list[Step]()
    for step in steps:
        by_kind[_kind(step)].append(step)
    # A kind with many needs goes first, and brings other kinds with it.
    for kind in sorted(by_kind, key=lambda k: -min(len(s.with_all_needs) for s in by_kind[k])):
        if kind not in map(_kind, chosen):
            chosen = min((in_dependency_order([*chosen, each]) for each in by_kind[kind]), key=len)
    return chosen


def main(
    out: Path,
    data: Annotated[list[str], typer.Option(help="As for `reproduce`.")],
    preset: PresetName = "paper",
    fraction: float = 0.001,
    device: str = "auto",
) -> None:
    """Run the steps, and print each one's seconds. The same command goes on after a failure."""
    loader = DatasetLoader(parse_data_options(data), out / "data")
    scaled = replace(PRESETS[preset], fraction=fraction, encoder_max_drop=_MAX_DROP)
    setup = ExperimentSetup(scaled, loader)
    declared = (step for name in EXPERIMENTS for step in declare(name, setup).steps())
    steps, settings = (
        one_of_each_kind(in_dependency_order(declared)),
        RunSettings(out, range(1), device),
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        settings.open_contexts(Path(scratch), torch.get_num_threads()) as contexts,
    ):
        for step in steps:
            run_for_each_seed([step], contexts, silent)
            seconds = step.result(contexts[0]).seconds
            print(f"{seconds:6.0f} s  {type(step).__name__}: {step.title}", flush=True)
    print(f"All {len(steps)} steps ran, of {len(set(map(type, steps)))} classes.")


if __name__ == "__main__":
    typer.run(main)
