"""Running the demo's scenario in a scratch folder, and saving its bundles and verdicts."""

import tempfile
import time
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from arbitrator.verdicts.report import render_report
from encoderguard.devices import resolve_device
from encoderguard.encoders.bundle import check_bundle_output, save_bundle
from encoderguard.images.loader import load_images
from encoderguard.progress import Progress
from encoderguard.storage.files import check_output_file, write_atomically
from workbench.demo.datasets import split_images
from workbench.demo.scenario import Scenario
from workbench.demo.summary import Summary
from workbench.runtime.child_processes import Children, signals_as_interrupts

_BUNDLE_OF_SUSPECT = {
    "leaked": "owner",
    "thief": "thief",
    "emma_thief": "emma-thief",
    "independent": "independent",
}


def run_demo(
    data: str,
    out: Path,
    *,
    started: float,
    effort: float,
    seed: int,
    device: str,
    force: bool,
    progress: Progress,
) -> Summary:
    """Run the demo on the images in `data`, and write its results to the folder `out`.

    Until the end `out` gets only logs, so an interrupted run overwrites no results. `started` is
    the command's start by `time.monotonic`, before its slow imports.
    """
    resolve_device(device)
    check_output_file(out / "summary.json", force=force)
    for suspect, bundle in _BUNDLE_OF_SUSPECT.items():
        check_bundle_output(out / bundle, force=force)
        for suffix in ("json", "html"):
            check_output_file(out / "verdicts" / f"{suspect}.{suffix}", force=force)
    images = split_images(load_images(data), seed, progress)

    # Several encoders train at once, and so small a network gains little from more threads.
    threads = min(4, max(1, torch.get_num_threads() // 2))
    with (
        signals_as_interrupts(),
        threadpool_limits(threads),
        tempfile.TemporaryDirectory(prefix="encoderguard-demo-") as scratch,
        Children(out / "logs", threads=threads) as children,
    ):
        outcome = Scenario(images, Path(scratch), children, effort, seed, device, progress).run()

    present = {name: each for name, each in _BUNDLE_OF_SUSPECT.items() if each in outcome.suspects}
    for suspect, bundle in present.items():
        save_bundle(outcome.encoders[bundle], out / bundle, force=True)
        verdict = outcome.suspects[bundle].verdict
        verdict.write(out / "verdicts" / f"{suspect}.json")
        write_atomically(out / "verdicts" / f"{suspect}.html", render_report(verdict).encode())
    summary = Summary(
        data=data,
        seed=seed,
        seconds=time.monotonic() - started,
        pool=len(images.pool),
        members=outcome.members,
        queries=outcome.queries,
        cut_off=outcome.cut_off,
        accounts=outcome.accounts,
        cost=outcome.cost,
        emma=outcome.emma,
        test_images=len(images.test),
        **{suspect: outcome.suspects[bundle] for suspect, bundle in present.items()},
    )
    summary.write(out / "summary.json")
    return summary
