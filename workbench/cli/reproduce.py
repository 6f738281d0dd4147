"""The `reproduce` command, which runs the papers' experiments and our own."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from encoderguard.errors import EncoderGuardError
from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import showing_progress
from workbench.reproduce.catalogue import EVERYTHING, EXPERIMENTS, choose_experiments
from workbench.reproduce.presets import PRESETS, PresetName

_DATA_HELP = (
    "A dataset (cifar10, cifar100, svhn, stl10 or fashion) and where it lies. A whole download "
    "gives its test images too. Otherwise name them, as cifar10-test=DATA."
)


def _list_experiments(*, as_json: bool) -> None:
    listed = [
        {"name": name, "title": each.title, "source": each.source}
        for name, each in EXPERIMENTS.items()
    ]
    width = max(map(len, EXPERIMENTS))
    lines = [f"{name:{width}}  {each.title}" for name, each in EXPERIMENTS.items()]
    show({"experiments": listed}, lines, as_json=as_json)


def reproduce(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="NAME...", help=f"Experiments from --list, or `{EVERYTHING}`."),
    ] = None,
    *,
    data: Annotated[
        list[str] | None, typer.Option("--data", metavar="NAME=DATA", help=_DATA_HELP)
    ] = None,
    preset: Annotated[
        PresetName, typer.Option(help="The scale: cpu takes hours on two cores, paper needs a GPU.")
    ] = "cpu",
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder for tables, plots and steps.")
    ] = Path("runs/reproduce"),
    download: Annotated[
        bool | None,
        typer.Option(help="Fetch missing datasets. By default only --preset paper does."),
    ] = None,
    fraction: Annotated[
        float, typer.Option(help="Multiply all images, queries and epochs by this, for a trial.")
    ] = 1,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many seeds, from --seed.")] = 1,
    jobs: Annotated[
        int | None,
        typer.Option(
            min=1, max=64, help="How many steps run at once. By default one a core, up to 4."
        ),
    ] = None,
    listing: Annotated[bool, typer.Option("--list", help="Show the experiments.")] = False,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Run the papers' experiments and our own, and write their tables and plots.

    Experiments with the same --out share their steps. Run it again to go on after an interruption.

    \b
    Example:
      encoderguard reproduce di-8 --data cifar10=data/cifar10 --data svhn=data/svhn
    """
    if listing:
        _list_experiments(as_json=as_json)
        return
    chosen = choose_experiments(names or [])
    if not 0 < fraction <= 1:
        raise EncoderGuardError(f"--fraction must be above 0 and at most 1, not {fraction}.")
    from workbench.reproduce import runner
    from workbench.reproduce.report.text import for_terminal

    with showing_progress() as progress:
        results = runner.reproduce(
            chosen,
            replace(PRESETS[preset], fraction=fraction),
            runner.RunSettings(out, range(seed, seed + seeds), device),
            data=data or [],
            may_download=preset == "paper" if download is None else download,
            skip_unreadable=skip_unreadable,
            jobs=jobs,
            force=force,
            progress=progress,
        )
    text = [part for each in results for part in for_terminal(each)]
    text += [f"Wrote {out / each.name}.md, with its JSON and plots." for each in results]
    fields = {"out": str(out), "experiments": [each.model_dump(mode="json") for each in results]}
    show(fields, text, as_json=as_json)
