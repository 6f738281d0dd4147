"""The `demo` command."""

import time
from pathlib import Path
from typing import Annotated

import typer

from encoderguard.terminal import options
from encoderguard.terminal.output import show
from encoderguard.terminal.progress import run_with_progress


def demo(
    *,
    data: Annotated[str, typer.Option("--data", metavar="DATA", help=options.DATA_HELP)] = "sample",
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder to write. By default runs/demo-DATE-TIME."),
    ] = None,
    effort: options.Effort = 1.0,
    seed: options.Seed = 0,
    device: options.Device = "auto",
    force: options.Force = False,
    skip_unreadable: options.SkipUnreadable = False,
    as_json: options.AsJson = False,
) -> None:
    """Serve, steal and arbitrate, end to end, in a few minutes.

    \b
    Example:
      encoderguard demo --data 'cifar10/train-*.parquet' --out runs/cifar10
    """
    started = time.monotonic()
    from workbench.demo.runner import run_demo
    from workbench.demo.summary import describe

    out = out or Path(time.strftime("runs/demo-%Y%m%d-%H%M%S"))
    with run_with_progress(seed, device, force, skip_unreadable, seconds_between_lines=15) as run:
        summary = run_demo(data, out, started=started, effort=effort, run=run)
    show(summary.model_dump(mode="json"), describe(summary, out), as_json=as_json)
